"""How good a model's vectors are: for pairs with a score, and for search, beside the starting model and BM25."""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from bert_tf import files
from bert_tf.tasks import diagnostics
from bert_tf.tasks.base import METRICS_BEFORE, Diagnostics, Evaluation, Rows
from bert_tf.tasks.embedding import ranking
from bert_tf.tasks.embedding.pairs import Kind, Pairs

Embed = Callable[[Sequence[str], str | None], np.ndarray]  # Texts and their role, to vectors.
_Scored = tuple[dict[str, float], Callable[[], Rows]]  # Metrics, and the table of mistakes.


class Scorer:
    """Scores a model on `pairs`. After training, `before` is the starting model and `train` its data."""

    def __init__(self, pairs: Pairs, train: Pairs | None, before: Embed | None) -> None:
        self._pairs, self._train, self._before = pairs, train, before
        self._search = None if pairs.kind is Kind.SCORED else pairs.retrieval()
        self._metrics_before: dict[str, float] = {}

    def evaluate(self, embed: Embed, similarity: str, sizes: Sequence[int]) -> Evaluation:
        metrics, mistakes = self._score(embed, similarity, sizes)
        if self._before:
            self._metrics_before, self._before = self._score(self._before, similarity, sizes)[0], None
        written = (
            {METRICS_BEFORE: files.to_json(self._metrics_before, 2) + "\n"} if self._metrics_before else {}
        )
        return Evaluation(metrics, files=written, explain=lambda: self._explain(mistakes()))

    def _score(self, embed: Embed, similarity: str, sizes: Sequence[int]) -> _Scored:
        rows, search = self._pairs.rows, self._search
        texts = (
            (list(search.queries.values()), list(search.documents.values()))
            if search
            else ([row.anchor for row in rows], [row.positive for row in rows])
        )
        first, second = map(embed, texts, self._pairs.kind.roles)
        score = functools.partial(self._by_search if search else self._by_scores, similarity)
        metrics, mistakes = score(first, second)
        name = next(iter(metrics))
        for size in (size for size in sizes if size < first.shape[1]):
            metrics[f"{name}_dim_{size}"] = score(first[:, :size], second[:, :size])[0][name]
        return metrics, mistakes

    def _by_scores(self, similarity: str, first: np.ndarray, second: np.ndarray) -> _Scored:
        first, second = (ranking.comparable(each, similarity) for each in (first, second))
        order = {"euclidean": 2, "manhattan": 1}.get(similarity)
        return self._correlated(
            -np.linalg.norm(first - second, order, axis=1) if order else np.sum(first * second, 1)
        )

    def _correlated(self, similarities: np.ndarray) -> _Scored:
        from scipy import stats

        rows = self._pairs.rows
        truth = np.array([row.score for row in rows])
        x, y = (stats.rankdata(each) / len(rows) for each in (truth, similarities))

        def pearson(
            a: np.ndarray, b: np.ndarray, aa: np.ndarray, bb: np.ndarray, ab: np.ndarray
        ) -> np.ndarray:
            return np.clip((ab - a * b) / np.sqrt((aa - a * a) * (bb - b * b)), -1, 1)

        def mistakes() -> Rows:
            worst = np.argsort(-np.abs(x - y), kind="stable")[: diagnostics.MOST_MISTAKES]
            return ["text", "text_b", "score", "similarity", "where"], [
                [*rows[at][:2], rows[at].score, round(float(similarities[at]), 4), rows[at].where]
                for at in worst
            ]

        interval = diagnostics.bootstrap_interval("spearman", [x, y, x * x, y * y, x * y], pearson)
        return correlations(truth, similarities) | interval, mistakes

    def _by_search(self, similarity: str, queries: np.ndarray, documents: np.ndarray) -> _Scored:
        queries, documents = (ranking.comparable(each, similarity) for each in (queries, documents))
        return self._ranked(ranking.nearest(queries, documents, ranking.DEPTH + 1, similarity))

    def _ranked(self, hits: list[ranking.Hits]) -> _Scored:
        assert self._search
        queries, documents, judged, own_ids = self._search
        ids = list(documents)
        run = {query: [ids[row] for row, _ in each] for query, each in zip(queries, hits, strict=True)}
        for query in queries.keys() & own_ids:
            run[query] = [id for id in run[query] if id != query]
        values = ranking.by_query(run, judged)

        def mistakes() -> Rows:
            rows = []
            for _, query in sorted(zip(values["ndcg_at_10"], judged, strict=True)):
                ranks = [rank for rank, id in enumerate(run[query], 1) if id in judged[query]]
                relevant = run[query][ranks[0] - 1] if ranks else next(iter(judged[query]))
                if ranks[:1] != [1]:
                    found = documents[run[query][0]]
                    rows.append([queries[query], documents.get(relevant), min(ranks, default=None), found])
            return ["query", "relevant", "rank", "found_first"], rows[: diagnostics.MOST_MISTAKES]

        return ranking.metrics(values), mistakes

    def _explain(self, mistakes: Rows) -> Diagnostics:
        rows, search = self._pairs.rows, self._search
        found = Diagnostics(
            {"mistakes.csv": mistakes}, warnings=diagnostics.few_rows(len(search.queries if search else rows))
        )
        if self._metrics_before:
            found.baselines["start"] = self._metrics_before
        if search:
            hits = ranking.Bm25(list(search.documents.values())).search(
                search.queries.values(), ranking.DEPTH + 1
            )
            found.baselines["bm25"] = self._ranked(hits)[0]
            if len(search.documents) <= ranking.DEPTH:
                found.warnings.append(
                    f"The queries search only {len(search.documents)} documents, which is easier than a real corpus."
                )
        if self._train:
            # A query that was trained on flatters the score whatever its documents are.
            parts = 2 if self._pairs.kind is Kind.SCORED else 1
            seen = [row[:2][:parts] for row in self._train.rows]
            found.warnings.extend(diagnostics.leaks(seen, [(row[:2][:parts], row.where) for row in rows]))
        return found


def correlations(truth: np.ndarray, similarities: np.ndarray) -> dict[str, float]:
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):  # A constant has no correlation, and scores 0.
        values = stats.spearmanr(truth, similarities).statistic, np.corrcoef(truth, similarities)[0, 1]
    return dict(zip(("spearman", "pearson"), np.nan_to_num(values).tolist(), strict=True))
