"""Answering a set of queries: their results as rows, and with judgements, TREC's run file and its scores."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from bert_tf import files
from bert_tf.data import batching
from bert_tf.options.fields import Given
from bert_tf.search import store
from bert_tf.search.index import Index
from bert_tf.tasks.embedding import documents, ranking
from bert_tf.tasks.embedding.documents import Judgements

log = logging.getLogger(__name__)

Results = list[dict[str, Any]]
_QUERIES_AT_ONCE = 1024


def answers(index: Index, queries: Mapping[str, str], options: Given) -> Iterator[dict[str, Any]]:
    for ids in batching.in_chunks(queries, _QUERIES_AT_ONCE):
        found = index.search([queries[id] for id in ids], **options)
        for id, results in zip(ids, found, strict=True):
            yield {"query_id": id, "query": queries[id], "results": results}


def as_rows(answer: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for rank, result in enumerate(answer["results"], 1):
        yield {"query_id": answer["query_id"], "query": answer["query"], "rank": rank} | result


def scored(
    index: Index, folder: str, queries: Mapping[str, str], judged: Judgements, path: str, options: Given
) -> list[dict[str, Any]]:
    """`answers`, after writing their scores and their run into the index. `path` is that of `judged`."""
    wanted = set().union(*judged.values())
    documents.check_judged_documents(
        judged, {each["id"] for each in store.Store(folder) if each["id"] in wanted}, path
    )
    top_k = options["top_k"]
    first_stage = {name: value for name, value in options.items() if not name.startswith("rerank")}
    found = list(answers(index, queries, first_stage | {"top_k": max(top_k, ranking.DEPTH)}))
    if options.get("reranker"):
        reranked = answers(index, queries, {**options, "top_k": max(top_k, options["rerank_depth"])})
        found = [
            head | {"results": _continued(head["results"], whole["results"])}
            for head, whole in zip(reranked, found, strict=True)
        ]
    run = {answer["query_id"]: [result["id"] for result in answer["results"]] for answer in found}
    metrics = ranking.metrics(ranking.by_query(run, judged))
    with files.writing(os.path.join(folder, store.RUN)) as file:
        for row in (row for answer in found for row in as_rows(answer)):
            file.write(
                f"{_word(row['query_id'])} Q0 {_word(row['id'])} {row['rank']} {row['score']} bert-tf\n"
            )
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
