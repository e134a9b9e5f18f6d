"""Embeds a corpus once, and finds the documents that answer each query.

  bert-tf search --corpus_file=articles.csv --index_dir=out/articles --query='How do I get a refund?'
  bert-tf search --index_dir=out/articles --query_file=queries.txt --hybrid --output_file=found.csv

It prints a line of JSON for each query, with its `results`: `id`, `score` and `text`.
"""

import os

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist, check_exists
from bert_tf.options.fields import fill, options_of, pick, refuse
from bert_tf.options.model import ModelOptions
from bert_tf.options.search import CorpusTableOptions, SearchOptions, WindowOptions
from bert_tf.options.tasks import EmbeddingOptions, RoleOptions

_MODEL_OPTIONS = options_of(EmbeddingOptions, RoleOptions, WindowOptions).keys() - {
    "bilstm",
    "max_seq_length",
}


def define_flags(define: Define) -> None:
    define.string("index_dir", None, "The folder that holds the index, or is to hold it.", required=True)
    define.string(
        "corpus_file", None, "A table, a file with a text on each line, or a BEIR folder, to index."
    )
    define.string(
        "init_checkpoint",
        None,
        "The sentence encoder. The default is the index's own, or else all-MiniLM-L6-v2.",
    )
    define.repeated("query", "A query. Repeat the flag for more.")
    define.string(
        "query_file", None, "A table of queries, a file with one on each line, or - for standard input."
    )
    define.string(
        "query_column", None, "That table's column of queries, where its header doesn't make it plain."
    )
    define.string(
        "qrels_file",
        None,
        "Judgements, in BEIR's or TREC's format. The scores and the run go into --index_dir. "
        "A BEIR folder's bring their queries.",
    )
    define.string(
        "output_file",
        None,
        "A .csv, .tsv, .xlsx or .parquet file, with a row for each result. Any other gets JSON Lines.",
    )
    define.options(SearchOptions, CorpusTableOptions)
    define.integer("max_seq_length", None, "Tokens in a sequence. The default is the model's own.", minimum=5)
    define.options(EmbeddingOptions, RoleOptions, WindowOptions, only=_MODEL_OPTIONS)


def check_flags(flags: Flags) -> None:
    stated = given(flags)
    fill(SearchOptions, stated).check(stated)
    ModelOptions(init_checkpoint=flags.reranker).check_paths()
    check_all_exist(flags.corpus_file)
    check_all_exist(flags.query_file)
    check_exists(flags.qrels_file)
    if flags.query:
        refuse(stated, ["query_file", "qrels_file"], "with --query")
        if not all(map(str.strip, flags.query)):
            raise UserError("A --query is empty. Give some words.")
    if not flags.query_file:
        refuse(stated, ["query_column"], "without --query_file")
    if not flags.corpus_file:
        refuse(stated, options_of(CorpusTableOptions).keys() - {"encoding"}, "without --corpus_file")
    if not (flags.query or flags.query_file or flags.qrels_file):
        if not flags.corpus_file:
            raise UserError("Give --corpus_file to build an index, or --query or --query_file to search it.")
        refuse(stated, ["output_file", *options_of(SearchOptions)], "without a query")


def main(flags: Flags) -> None:
    from bert_tf import files
    from bert_tf.data import formats, output_tables
    from bert_tf.search import runs, store
    from bert_tf.search.index import Index, own_encoder
    from bert_tf.tasks.embedding import documents, pairs

    qrels = flags.qrels_file and (pairs.beir_judgements(flags.qrels_file, "test") or flags.qrels_file)
    judged = documents.read_judgements(qrels, flags.encoding) if qrels else None
    queries = _queries(flags, qrels)
    if judged:
        documents.check_judged_queries(judged, set(queries), qrels)
        if not flags.query_file:  # A BEIR folder has the queries of all its splits in one file.
            queries = {id: queries[id] for id in judged}
    if flags.output_file:
        read = [
            path
            for source in (flags.corpus_file, flags.query_file, qrels)
            if source
            for path in formats.expand(source)
        ]
        files.check_outputs(
            [flags.output_file], [*read, *(os.path.join(flags.index_dir, name) for name in store.OWN_FILES)]
        )
    options = given(flags, "max_seq_length", *_MODEL_OPTIONS)
    if flags.corpus_file:
        options |= pick(CorpusTableOptions, given(flags))
        index = Index.build(flags.init_checkpoint, flags.corpus_file, flags.index_dir, **options)
    else:
        index = Index(flags.index_dir, own_encoder(flags.index_dir, flags.init_checkpoint, options))

    how = {"top_k": flags.top_k} | pick(SearchOptions, given(flags))
    how |= {"rerank_depth": flags.rerank_depth} if flags.reranker else {}
    answers = (
        runs.scored(index, flags.index_dir, queries, judged, qrels, how)
        if judged
        else runs.answers(index, queries, how)
    )
    if not flags.output_file:
        for answer in answers:
            print(files.to_json(answer), flush=True)
    elif flags.output_file.lower().endswith(output_tables.EXTENSIONS):
        output_tables.write_records(
            flags.output_file, (row for answer in answers for row in runs.as_rows(answer))
        )
    else:
        with files.writing(flags.output_file) as file:
            for answer in answers:
                file.write(files.to_json(answer) + "\n")


def _queries(flags: Flags, qrels: str | None) -> dict[str, str]:
    """By their ids."""
    from bert_tf.tasks.embedding import documents

    if not (flags.query_file or qrels):
        return {str(number): text for number, text in enumerate(flags.query or (), 1)}
    beir = os.path.dirname(os.path.dirname(os.path.abspath(qrels or "")))
    source = documents.beir_file(flags.query_file or beir, "queries.jsonl") or flags.query_file
    if not source:
        raise UserError("--qrels_file needs the queries that it judges, in --query_file.")
    return documents.read_queries(
        source, TableOptions(encoding=flags.encoding, text_column=flags.query_column)
    )
