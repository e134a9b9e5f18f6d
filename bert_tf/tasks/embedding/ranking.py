"""Ranking documents by their vectors or their words, and scoring a ranking."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from bert_tf.tasks import diagnostics
from bert_tf.tasks.embedding import words
from bert_tf.tasks.embedding.documents import Judgements
from bert_tf.text.language import SAMPLE_SIZE, language_of

DEPTH = 100  # The results of each query that the metrics read.
K1, B = 1.5, 0.75  # How soon BM25 tires of a repeated term, and how much it corrects for a text's length.
_SCORES_AT_ONCE = 1 << 26

Hits = list[tuple[int, float]]  # One query's rows and their scores, the best first.
Run = Mapping[str, Sequence[str]]  # By query id, the documents' ids, the best first.


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def comparable(vectors: np.ndarray, similarity: str) -> np.ndarray:
    """The vectors as `nearest` takes them."""
    return np.ascontiguousarray(unit(vectors) if similarity == "cosine" else vectors, np.float32)


def nearest(queries: np.ndarray, vectors: np.ndarray, count: int, similarity: str) -> list[Hits]:
    """An exact search. As in sentence-transformers, a distance's score is its negative."""
    import faiss  # Slow to import.

    distances = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1}
    metric = distances.get(similarity, faiss.METRIC_INNER_PRODUCT)
    scores, rows = faiss.knn(queries, vectors, min(count, len(vectors)), metric)
    if similarity in distances:
        scores = -np.sqrt(scores.clip(0)) if similarity == "euclidean" else -scores
    return [list(zip(*each, strict=True)) for each in zip(rows.tolist(), scores.tolist(), strict=True)]


def rows_of_scores(queries: np.ndarray, vectors: np.ndarray, similarity: str) -> Iterator[np.ndarray]:
    """Each query's score for every vector. A later row overwrites an earlier one."""
    import faiss  # Slow to import.

    step = max(_SCORES_AT_ONCE // len(vectors), 1)
    buffer = np.empty((min(step, len(queries)), len(vectors)), np.float32)
    for first in range(0, len(queries), step):
        some = queries[first : first + step]
        if similarity == "manhattan":
            yield from -faiss.pairwise_distances(some, vectors, faiss.METRIC_L1)
        elif similarity == "euclidean":
            yield from -np.sqrt(faiss.pairwise_distances(some, vectors).clip(0))
        else:
            yield from np.matmul(some, vectors.T, out=buffer[: len(some)])


def best_with_ties(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest scores, and of all that equal the last of those but for rounding."""
    if len(scores) <= count:
        return np.arange(len(scores))
    sample = scores[:: max(len(scores) // (1000 * count), 1)]
    # The best of a sample rule out nearly all scores, which is quicker than to partition them all.
    places = np.flatnonzero(scores >= _lowest_tie(sample, count))
    return places[scores[places] >= _lowest_tie(scores[places], count)]


def _lowest_tie(scores: np.ndarray, count: int) -> float:
    least = np.partition(scores, -count)[-count]
    return least - 1e-6 * max(abs(least), 1)


def _hits(scores: np.ndarray, count: int) -> Hits:
    rows = best_with_ties(scores, count)
    rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
    return list(zip(rows.tolist(), scores[rows].tolist(), strict=True))


class Bm25:
    """Lucene's BM25 over texts in memory, with stems that fit their language."""

    def __init__(self, texts: Sequence[str]) -> None:
        spread_out = texts[:: max(len(texts) // SAMPLE_SIZE, 1)]
        self._analyzer = words.Analyzer(language_of(spread_out))
        ids = {"": 0}  # Stands in for a text with no word.
        numbered = [
            [ids.setdefault(term, len(ids)) for term in self._analyzer.terms(text)] or [0] for text in texts
        ]
        self._engine = words.import_bm25s().BM25(k1=K1, b=B)
        self._engine.index((numbered, ids), show_progress=False)

    def search(self, queries: Iterable[str], count: int) -> list[Hits]:
        """Only documents that share a term with the query."""
        found = []
        for terms in map(self._analyzer.terms, queries):
            hits = _hits(self._engine.get_scores(terms), count) if terms else []
            found.append([(row, score) for row, score in hits if score > 0])
        return found


def id_order(id: str) -> tuple[int, str]:
    """Sorts ids that are whole numbers by their value."""
    return len(id), id


def best_first(hits: Iterable[tuple[str, float]]) -> list[tuple[str, float]]:
    """Ids with their scores. The ids settle ties, so that the order in which documents came plays no part."""
    return sorted(hits, key=lambda hit: (-hit[1], id_order(hit[0])))


def fused(
    by_vectors: list[tuple[str, float]], by_words: list[tuple[str, float]], bm25_weight: float
) -> list[tuple[str, float]]:
    """A weighted sum of both scores, each scaled to run from 0 to 1 in its list (Bruch et al., 2023)."""
    total: dict[str, float] = collections.defaultdict(float)
    for hits, weight in ((by_vectors, 1 - bm25_weight), (by_words, bm25_weight)):
        if not (hits and weight):
            continue
        top = hits[0][1]
        # A short list of BM25's holds all that match, and the rest of the corpus scores 0.
        bottom = hits[-1][1] if len(hits) == len(by_vectors) else 0
        for id, score in hits:
            total[id] += weight * ((score - bottom) / (top - bottom) if top > bottom else 1)
    return best_first(total.items())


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
