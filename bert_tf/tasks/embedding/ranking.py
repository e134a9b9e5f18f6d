"""Ranking documents by their vectors or their words, and scoring a ranking. faiss, bm25s and trec_eval do the work."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.tasks import diagnostics
from bert_tf.tasks.embedding.documents import Judgements
from bert_tf.text.wordpiece import words_of

DEPTH = 100  # The results of each query that the metrics read.

Hits = list[tuple[int, float]]  # One query's rows and their scores, the best first.
Run = Mapping[str, Sequence[str]]  # By query id, the documents' ids, the best first.


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def comparable(vectors: np.ndarray, similarity: str) -> np.ndarray:
    """The vectors as `nearest` takes them."""
    return np.ascontiguousarray(unit(vectors) if similarity == "cosine" else vectors, np.float32)


def nearest(queries: np.ndarray, vectors: np.ndarray, count: int, similarity: str) -> list[Hits]:
    """An exact search. As in sentence-transformers, a distance's score is its negative."""
    import faiss

    metric = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1}.get(
        similarity, faiss.METRIC_INNER_PRODUCT
    )
    scores, rows = faiss.knn(queries, vectors, min(count, len(vectors)), metric)
    if metric != faiss.METRIC_INNER_PRODUCT:
        scores = -np.sqrt(scores.clip(0)) if metric == faiss.METRIC_L2 else -scores
    return [list(zip(*each, strict=True)) for each in zip(rows.tolist(), scores.tolist(), strict=True)]


@dataclasses.dataclass(frozen=True)
class Bm25:
    """Lucene's BM25 on lower-cased words, with English stems and without English stop words."""

    engine: Any

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        ids = {"": 0}  # Stands in for a text with no word.
        numbered = [[ids.setdefault(term, len(ids)) for term in terms] or [0] for terms in _terms(texts)]
        engine = _bm25s().BM25()
        engine.index((numbered, ids), show_progress=False)
        return cls(engine)

    @classmethod
    def load(cls, folder: str) -> Self:
        return cls(_bm25s().BM25.load(folder, mmap=True, show_progress=False))

    def save(self, folder: str) -> None:
        self.engine.save(folder, show_progress=False)

    def search(self, queries: Iterable[str], count: int) -> list[Hits]:
        """Only documents that share a word with the query."""
        found = []
        for terms in _terms(queries):
            scores = self.engine.get_scores(terms) if terms else np.zeros(0)
            rows = np.flatnonzero(scores > 0)
            rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
            found.append(list(zip(rows.tolist(), scores[rows].tolist(), strict=True)))
        return found


def _bm25s() -> Any:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets itself to DEBUG.
    return bm25s


def _terms(texts: Iterable[str]) -> Iterable[list[str]]:
    from Stemmer import Stemmer

    stemmer, stop_words = Stemmer("english"), set(_bm25s().stopwords.STOPWORDS_EN)
    for text in texts:
        words = words_of(text.casefold())
        yield stemmer.stemWords([word for word in words if word[0].isalnum() and word not in stop_words])


def by_query(run: Run, judged: Judgements) -> dict[str, np.ndarray]:
    """Each metric's value for each query of `judged`, in order."""
    import pytrec_eval

    def measured(measure: str, depth: int) -> np.ndarray:
        # Ranks stand in for scores, as trec_eval would break a tie by the ids.
        ranked = {query: {id: -float(rank) for rank, id in enumerate(run[query][:depth])} for query in judged}
        values = pytrec_eval.RelevanceEvaluator(judged, {measure}).evaluate(ranked)
        return np.array([values.get(query, {}).get(measure, 0.0) for query in judged])

    return {
        "ndcg_at_10": measured("ndcg_cut_10", 10),
        "mrr_at_10": measured("recip_rank", 10),
        "recall_at_10": measured("recall_10", 10),
        "recall_at_100": measured("recall_100", DEPTH),
    }


def metrics(values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The means of `by_query`, and the first one's interval."""
    means = {name: float(each.mean()) for name, each in values.items()}
    return means | diagnostics.bootstrap_interval("ndcg_at_10", [values["ndcg_at_10"]], lambda mean: mean)
