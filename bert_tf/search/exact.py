"""Scoring every document, by its vectors or by its words."""

import collections
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.data import batching
from bert_tf.errors import UserError
from bert_tf.search.store import Snapshot
from bert_tf.tasks.embedding import ranking, words

Scored = tuple[np.ndarray, np.ndarray]  # Some documents' numbers, and their scores.

_MANY_QUERIES, _SPARE = 20, 10
_MOST_PAIRS = 1_000_000
_TILE = 2048  # `similar_pairs` compares this many documents with as many others at once.


@dataclasses.dataclass(frozen=True)
class Vectors:
    """Some documents' vectors in memory. A document that was read in windows has several rows."""

    numbers: np.ndarray  # [documents], rising.
    starts: np.ndarray  # [documents + 1]: each document's first row, and the end of the last.
    rows: np.ndarray  # [vectors, width]
    similarity: str

    @classmethod
    def read(cls, snapshot: Snapshot, numbers: np.ndarray | None = None) -> Self:
        """Those of all documents, or of those with these numbers."""
        width, count = snapshot.description.width, snapshot.description.documents
        query, parameters = "SELECT number, vectors FROM vectors", []
        if numbers is not None:
            query += " WHERE number IN (SELECT value FROM json_each(?))"
            parameters, count = [json.dumps(numbers.tolist())], len(numbers)
        cursor = snapshot.db.execute(query + " ORDER BY number", parameters)
        rows = np.empty((count, width), "<f4")
        found, ends = [], [0]
        for block in batching.in_chunks(cursor, 256):
            first = ends[-1]
            for number, blob in block:
                found.append(number)
                ends.append(ends[-1] + len(blob) // (4 * width))
            if ends[-1] > len(rows):  # There are windows, and so more rows than documents.
                rows.resize((ends[-1] * 5 // 4, width), refcheck=False)
            content = b"".join(blob for _, blob in block)
            rows[first : ends[-1]] = np.frombuffer(content, "<f4").reshape(-1, width)
        similarity = snapshot.description.model["similarity"]
        return cls(np.array(found, np.int64), np.array(ends), rows[: ends[-1]], similarity)

    def nearest(self, queries: np.ndarray, count: int, among: np.ndarray | None = None) -> Iterator[Scored]:
        """For each query, the `count` best of the documents `among`, and all that tie with the last of them."""
        # faiss is twice as quick for many queries, but it knows nothing of filters and windows.
        is_plain = among is None and len(self.rows) == len(self.numbers)
        if is_plain and len(queries) >= _MANY_QUERIES:
            found = self._by_faiss(queries, count)
        else:
            found = self._by_scanning(queries, count, among)
        for query, places in zip(queries, found, strict=True):
            yield self.numbers[places], np.array([self._score(query, place) for place in places], np.float32)

    def _by_scanning(self, queries: np.ndarray, count: int, among: np.ndarray | None) -> Iterator[np.ndarray]:
        allowed = None if among is None else np.searchsorted(self.numbers, among)
        for scores in ranking.rows_of_scores(queries, self.rows, self.similarity):
            if len(self.rows) > len(self.numbers):  # A document has the score of its best window.
                scores = np.maximum.reduceat(scores, self.starts[:-1])
            if allowed is None:
                yield ranking.best_with_ties(scores, count)
            else:
                yield allowed[ranking.best_with_ties(scores[allowed], count)]

    def _by_faiss(self, queries: np.ndarray, count: int) -> Iterator[np.ndarray]:
        proposed = ranking.nearest(queries, self.rows, count + _SPARE, self.similarity)
        for query, hits in zip(queries, proposed, strict=True):
            places, scores = map(np.array, zip(*hits, strict=True))
            best = ranking.best_with_ties(scores, count)
            if len(best) == count + _SPARE:  # The ties may go on beyond what faiss returned.
                yield from self._by_scanning(query[None], count, None)
            else:
                yield places[best]

    def _score(self, query: np.ndarray, place: int) -> float:
        """A matrix product rounds by a row's place in it, so equal vectors tie only when scored one by one."""
        rows = self.rows[self.starts[place] : self.starts[place + 1]]
        if self.similarity in ("euclidean", "manhattan"):
            return -np.linalg.norm(rows - query, 1 if self.similarity == "manhattan" else 2, axis=1).min()
        return (rows * query).sum(axis=1).max()

    def similar_pairs(self, min_score: float) -> Iterator[tuple[int, int, float]]:
        """Each pair of numbers whose cosine is `min_score` or more, once. A document is the mean of its windows."""
        for first in range(0, len(self.numbers), _TILE):
            left = self._directions(first)
            for second in range(first, len(self.numbers), _TILE):
                cosines = left @ self._directions(second).T
                is_close = cosines >= min_score - 1e-6  # Exact copies can get 0.9999999.
                for row, column in np.argwhere(is_close).tolist():
                    if first + row < second + column:
                        one, other = self.numbers[[first + row, second + column]].tolist()
                        yield one, other, min(round(float(cosines[row, column]), 6), 1.0)

    def _directions(self, first: int) -> np.ndarray:
        """A vector of length 1 for each document of the tile that begins at `first`."""
        starts = self.starts[first : first + _TILE + 1]
        rows = self.rows[starts[0] : starts[-1]]
        if len(rows) >= len(starts):
            rows = np.add.reduceat(rows, starts[:-1] - starts[0])
        return ranking.unit(rows)


def duplicates(snapshot: Snapshot, vectors: Vectors, min_score: float) -> list[dict[str, Any]]:
    """The similar pairs with their ids and texts, the closest first."""
    pairs = list(itertools.islice(vectors.similar_pairs(min_score), _MOST_PAIRS + 1))
    if len(pairs) > _MOST_PAIRS:
        raise UserError(f"Over {_MOST_PAIRS:,} pairs reach {min_score}. Ask for a higher score.")

    @functools.cache
    def document(number: int) -> tuple[str, str]:
        return snapshot.db.execute("SELECT id, text FROM documents WHERE number = ?", [number]).get

    found = []
    for first, second, score in pairs:
        both = sorted([document(first), document(second)], key=lambda each: ranking.id_order(each[0]))
        (id, text), (other_id, other_text) = both
        found.append({"id": id, "other_id": other_id, "score": score, "text": text, "other_text": other_text})
    return sorted(found, key=lambda pair: (-pair["score"], pair["id"], pair["other_id"]))


class Bm25:
    """Lucene's BM25 on the counts that FTS5 keeps. FTS5's own formula gives common words no weight at all."""

    def __init__(self, snapshot: Snapshot) -> None:
        rows = snapshot.db.execute("SELECT rowid, max(length, 1) FROM words ORDER BY rowid")
        self._numbers, lengths = np.fromiter(rows, np.dtype((np.int64, 2))).T.copy()
        self._saturation = ranking.K1 * (1 - ranking.B + ranking.B * lengths / lengths.mean())

    def best(
        self, snapshot: Snapshot, queries: Sequence[str], count: int, among: np.ndarray | None
    ) -> Iterator[Scored]:
        """As `Vectors.nearest`, but only documents that share a term with the query are found."""
        analyzer = words.Analyzer(snapshot.description.language)
        for query in queries:
            scores = np.zeros(len(self._numbers))
            for term, repeats in collections.Counter(analyzer.terms(query)).items():
                (occurrences,) = snapshot.column(
                    "SELECT json_group_array(doc) FROM occurrences WHERE term = ?", term
                )
                numbers, counts = np.unique(json.loads(occurrences), return_counts=True)
                places = np.searchsorted(self._numbers, numbers)
                idf = math.log(1 + (len(scores) - len(numbers) + 0.5) / (len(numbers) + 0.5))
                scores[places] += repeats * idf * counts / (counts + self._saturation[places])
            matches = np.flatnonzero(scores)
            if among is not None:
                matches = matches[np.isin(self._numbers[matches], among)]
            best = matches[ranking.best_with_ties(scores[matches], count)]
            yield self._numbers[best], scores[best].astype(np.float32)
