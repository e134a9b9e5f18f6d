"""Answering a set of queries: writing their results, and with judgements, TREC's run file and its scores."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import files
from bert_tf.data import batching, output_tables
from bert_tf.data.converters import beir
from bert_tf.errors import UserError
from bert_tf.options.fields import fill
from bert_tf.options.search import SearchOptions
from bert_tf.search import store
from bert_tf.search.index import Index, Results
from bert_tf.tasks.embedding import documents, ranking
from bert_tf.tasks.embedding.documents import Judgements

log = logging.getLogger(__name__)

_QUERIES_AT_ONCE = 1024


def answers(index: Index, queries: Mapping[str, str], options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for ids in batching.in_chunks(queries, _QUERIES_AT_ONCE):
        found = index.search([queries[id] for id in ids], **options)
        for id, results in zip(ids, found, strict=True):
            yield {"query_id": id, "query": queries[id], "results": results}


def write(records: Iterable[dict[str, Any]], path: str | None) -> None:
    """Writes answers, or pairs of duplicates, to a table, to JSON Lines, or with no path to standard output."""
    if not output_tables.is_table(path):
        output_tables.write_json_lines(path, records)
        return
    rows = [row for record in records for row in _as_rows(record)]
    columns = dict.fromkeys(name for row in rows for name in row)  # Documents may differ in their fields.
    output_tables.write_records(str(path), (columns | row for row in rows))


def _as_rows(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each result, with a column for each field. A field such as `score` becomes `fields.score`."""
    if "results" not in record:
        yield record
    for rank, result in enumerate(record.get("results", ()), 1):
        row = {"query_id": record["query_id"], "query": record["query"], "rank": rank} | result
        fields = row.pop("fields")
        yield row | {f"fields.{name}" if name in row else name: value for name, value in fields.items()}


def scored(
    index: Index,
    folder: str,
    queries: Mapping[str, str],
    judged: Judgements,
    path: str,
    options: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """`answers`, after writing their scores and their run into the index. `path` is that of `judged`."""
    for name in (store.METRICS, store.RUN):
        if os.path.exists(os.path.join(folder, name)) and not store.has_scores(folder):
            raise UserError(f"{folder} holds a {name} that no search wrote. Move it elsewhere.")
    wanted = set().union(*judged.values())
    documents.check_judged_documents(judged, {id for id in wanted if id in index}, path)
    top_k, own_ids = options["top_k"], beir.own_ids(judged, path)

    def others(count: int, **changes: Any) -> list[dict[str, Any]]:
        """The answers, without the documents that are the queries themselves."""
        spare = 1 if any(id in index for id in own_ids) else 0
        found = list(answers(index, queries, {**options, **changes, "top_k": count + spare}))
        for answer in found:
            own = answer["query_id"] if answer["query_id"] in own_ids else None
            answer["results"] = [result for result in answer["results"] if result["id"] != own][:count]
        return found

    found = others(max(top_k, ranking.DEPTH), reranker=None, rerank_depth=None)
    if options.get("reranker"):
        reranked = others(max(top_k, fill(SearchOptions, options).rerank_depth))
        for answer, head in zip(found, reranked, strict=True):
            answer["results"] = _continued(head["results"], answer["results"])
    run = {answer["query_id"]: [result["id"] for result in answer["results"]] for answer in found}
    metrics = ranking.metrics(ranking.by_query(run, judged))
    with files.writing(os.path.join(folder, store.RUN)) as file:
        for answer in found:
            for rank, result in enumerate(answer["results"], 1):
                query, document = _word(answer["query_id"]), _word(result["id"])
                file.write(f"{query} Q0 {document} {rank} {result['score']} {store.RUN_TAG}\n")
    files.write_json(os.path.join(folder, store.METRICS), metrics)
    shown = ", ".join(
        f"{name} {value:.4f}" for name, value in metrics.items() if not name.endswith(("_low", "_high"))
    )
    log.info(
        "On %d judged queries: %s. %s and %s are in %s.", len(judged), shown, store.METRICS, store.RUN, folder
    )
    return [answer | {"results": answer["results"][:top_k]} for answer in found]


def _continued(reranked: Results, first: Results) -> Results:
    """The results that the reranker did not read follow, with scores that keep them in order."""
    read, lowest = {result["id"] for result in reranked}, min((each["score"] for each in reranked), default=0)
    rest = (result for result in first if result["id"] not in read)
    return reranked + [result | {"score": lowest - step} for step, result in enumerate(rest, 1)]


def _word(id: str) -> str:
    """TREC's columns are separated by spaces."""
    return re.sub(r"\s", "%20", id)
