"""Embeds a corpus once, keeps it up to date, and finds the documents that answer each query.

  bert-tf search --corpus_file=articles.csv --index_dir=out/articles --query='How do I get a refund?'
  bert-tf search --index_dir=out/articles --query_file=queries.txt --hybrid --where=year=2020
  bert-tf search --index_dir=out/articles --update_index

It prints a line of JSON for each query, with its `results`: `id`, `score`, `text` and `fields`.
"""

import os

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, check_all_exist, check_exists, check_output_format
from bert_tf.options.fields import fill, options_of, pick, refuse
from bert_tf.options.model import ModelOptions
from bert_tf.options.search import CorpusTableOptions, IndexingOptions, SearchOptions, WindowOptions
from bert_tf.options.tasks import EmbeddingOptions, RoleOptions

COMMON_FLAGS = (
    "index_dir", "corpus_file", "init_checkpoint", "text_column", "id_column", "language", "truncation",
    "query", "query_file", "where", "qrels_file", "duplicates", "output_file",
    *options_of(IndexingOptions, SearchOptions),
)  # fmt: skip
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
        "The sentence encoder. The default is the index's own, or else a MiniLM for the corpus's language.",
    )
    define.repeated("query", "A query. Repeat the flag for more.")
    define.string(
        "query_file", None, "A table of queries, a file with one on each line, or - for standard input."
    )
    define.string(
        "query_column", None, "That table's column of queries, where its header doesn't make it plain."
    )
    define.repeated("where", "A filter: year=2020, year=2019,2020 or 'year>=2018'. Repeat the flag for more.")
    define.string(
        "qrels_file",
        None,
        "Judgements, in BEIR's or TREC's format. The scores and the run go into --index_dir. "
        "A BEIR folder's bring their queries.",
    )
    define.real(
        "duplicates", None, "List the pairs of documents with this cosine or more, such as 0.95.", 0.01, 1
    )
    define.string(
        "output_file",
        None,
        "A .csv, .tsv, .xlsx or .parquet file, with a row for each result. Any other gets JSON Lines.",
    )
    define.options(SearchOptions, IndexingOptions, CorpusTableOptions)
    define.integer("max_seq_length", None, "Tokens in a sequence. The default is the model's own.", minimum=5)
    define.options(EmbeddingOptions, RoleOptions, WindowOptions, only=_MODEL_OPTIONS)


def check_flags(flags: Flags) -> None:
    stated = given(flags)
    fill(SearchOptions, stated).check(stated)
    ModelOptions(init_checkpoint=flags.reranker).check_paths()
    check_all_exist(flags.corpus_file)
    check_all_exist(flags.query_file)
    check_exists(flags.qrels_file)
    check_output_format(flags.output_file)
    if flags.query:
        refuse(stated, ["query_file", "qrels_file"], "with --query")
        if not all(map(str.strip, flags.query)):
            raise UserError("A --query is empty. Give some words.")
    if not flags.query_file:
        refuse(stated, ["query_column"], "without --query_file")
    builds = flags.corpus_file or flags.update_index
    if not builds:
        refuse(
            stated,
            ["overwrite_index", *options_of(CorpusTableOptions).keys() - {"encoding"}],
            "without --corpus_file",
        )
    if flags.duplicates:
        refuse(
            stated,
            ["query", "query_file", "qrels_file", "where", *options_of(SearchOptions)],
            "with --duplicates",
        )
    elif not (flags.query or flags.query_file or flags.qrels_file):
        if not builds:
            raise UserError("Give --corpus_file to build an index, or --query or --query_file to search it.")
        refuse(stated, ["output_file", "where", *options_of(SearchOptions)], "without a query")


def main(flags: Flags) -> None:
    from bert_tf.data.converters import beir
    from bert_tf.search import filters, runs
    from bert_tf.search.index import Index
    from bert_tf.tasks.embedding import documents

    qrels = flags.qrels_file and (beir.judgements_file(flags.qrels_file, "test") or flags.qrels_file)
    query_file = _query_file(flags, qrels)
    _check_outputs(flags, [query_file, qrels])
    filters.parse(flags.where or [])  # A mistyped condition is refused before the corpus is embedded.
    queries = {str(number): text for number, text in enumerate(flags.query or (), 1)}
    if query_file:
        reading = TableOptions(encoding=flags.encoding, text_column=flags.query_column)
        queries = documents.read_queries(query_file, reading)
    judged = documents.read_judgements(qrels, flags.encoding) if qrels else None
    if judged:
        documents.check_judged_queries(judged, set(queries), qrels)
        if not flags.query_file:  # A BEIR folder has the queries of all its splits in one file.
            queries = {id: queries[id] for id in judged}

    options = given(flags, "max_seq_length", *_MODEL_OPTIONS)
    if flags.corpus_file or flags.update_index:
        options |= given(flags, *options_of(CorpusTableOptions, IndexingOptions))
        index = Index.build(flags.init_checkpoint, flags.corpus_file, flags.index_dir, **options)
    else:
        index = Index(flags.index_dir, flags.init_checkpoint, **options)

    how = {"top_k": flags.top_k, "where": flags.where} | pick(SearchOptions, given(flags))
    if flags.duplicates:
        runs.write(index.duplicates(flags.duplicates), flags.output_file)
    elif judged:
        runs.write(runs.scored(index, flags.index_dir, queries, judged, qrels, how), flags.output_file)
    else:
        runs.write(runs.answers(index, queries, how), flags.output_file)


def _query_file(flags: Flags, qrels: str | None) -> str | None:
    """A BEIR folder's judgements bring their queries."""
    from bert_tf.data.converters import beir

    if flags.query_file or not qrels:
        return beir.file_in(flags.query_file, "queries.jsonl") or flags.query_file
    path = beir.file_in(beir.folder_of(os.path.abspath(qrels)), "queries.jsonl")
    if not path:
        raise UserError("--qrels_file needs the queries that it judges, in --query_file.")
    return path


def _check_outputs(flags: Flags, inputs: list[str | None]) -> None:
    """The corpus and the model that the index was built from count as inputs, even if no flag names them."""
    from bert_tf import outputs
    from bert_tf.data.converters import beir
    from bert_tf.search import store, upgrade

    header = store.read_header(flags.index_dir)
    own_files = [os.path.join(flags.index_dir, name) for name in upgrade.own_files(flags.index_dir)]
    outputs.check_inputs_survive(own_files, inputs, "--index_dir")
    if not flags.output_file:
        return
    if os.path.realpath(flags.output_file) in map(os.path.realpath, own_files):
        raise UserError(f"{flags.output_file} is a file of the index. Choose another --output_file.")
    corpora = [
        beir.file_in(path, "corpus.jsonl") or path for path in (flags.corpus_file, header.get("corpus_file"))
    ]
    models = [flags.init_checkpoint, flags.reranker, header.get("model", {}).get("source")]
    outputs.check_file(flags.output_file, [*inputs, *corpora, *own_files], models)
