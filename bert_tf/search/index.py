"""`bert_tf.Index`: a corpus that was embedded once, takes updates, and answers queries."""

import functools
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.inference.predictor import Opened
from bert_tf.options.fields import checked, fill, options_of, pick, refuse, refuse_unknown
from bert_tf.options.search import CorpusTableOptions, IndexingOptions, SearchOptions
from bert_tf.search import building, exact, filters, models, store, updates, upgrade
from bert_tf.search.graph import Graph
from bert_tf.search.models import Encoder, Model, Reranker
from bert_tf.search.store import Snapshot
from bert_tf.tasks.embedding import ranking

log = logging.getLogger(__name__)

Results = list[dict[str, Any]]
Loaded = TypeVar("Loaded")


class Index:
    """Finds the documents that are nearest to a query. The answers are the `search` binary's.

    Each call sees the index as it is then, with the updates of other processes.

    >>> index = Index.build(None, "articles.csv", "out/articles")
    >>> index.search(["How do I get my money back?"], top_k=1, where={"year": 2020})
    [[{'id': '17', 'score': 0.6123, 'text': 'Refunds take five days.', 'fields': {'year': 2020}}]]

    Args:
        index_dir: a folder that `Index.build` or `search` wrote.
        model: where the index's model is now, if it has moved. Any other model is refused.
        **options: the model's options. They are refused if they would give other vectors than the index's.
    """

    def __init__(
        self, index_dir: str | os.PathLike[str], model: Model | Encoder | None = None, **options: Any
    ) -> None:
        # The two differ only for an old index in a read-only folder, which is converted into a temporary one.
        self._folder = self._readable = os.path.expanduser(index_dir)
        if upgrade.is_old(self._folder) and os.access(self._folder, os.W_OK):
            with store.locked(self._folder):
                upgrade.in_place(self._folder)
        elif upgrade.is_old(self._folder):
            self._converted = tempfile.TemporaryDirectory()  # It is deleted with this object.
            self._readable = self._converted.name
            upgrade.convert(self._folder, self._readable)
        self._folder, self._readable = os.path.abspath(self._folder), os.path.abspath(self._readable)
        if not isinstance(model, Encoder):
            model = models.own_encoder(
                self._folder, self.description.model, model, _checked(options, *Encoder.OPTIONS)
            )
        self._encoder = model
        self._rerankers: dict[Model, Reranker] = {}
        self._cache: dict[str, tuple[str, Any]] = {}
        self._cache_lock = threading.Lock()

    @classmethod
    def build(
        cls, model: Model | None, corpus: Any, index_dir: str | os.PathLike[str], **options: Any
    ) -> Self:
        """Embeds `corpus` into `index_dir`, or goes on with a stopped run, or finds that it is done.

        Args:
            model: anything that `--init_checkpoint` takes, or a `Predictor`. None is the model of the index
                that is there, or else the default sentence encoder.
            corpus: a table or text file, a BEIR folder, a table in memory, or a list of texts or of dicts.
            index_dir: a local folder.
            **options: the `search` binary's flags for the corpus and the model, such as `update_index=True`.
        """
        given = _checked(options, IndexingOptions, CorpusTableOptions, *Encoder.OPTIONS)
        folder = os.path.expanduser(index_dir)
        encoder = building.build(
            folder, corpus, model, given, pick(CorpusTableOptions, given), fill(IndexingOptions, given)
        )
        return cls(folder, encoder)

    @property
    def description(self) -> store.Description:
        """The index's model, corpus file and language."""
        with store.reading(self._readable) as snapshot:
            return snapshot.description

    def __len__(self) -> int:
        return self.description.documents

    def __contains__(self, id: object) -> bool:
        with store.reading(self._readable) as snapshot:
            return bool(snapshot.column("SELECT 1 FROM documents WHERE id = ?", str(id)))

    def add(self, rows: Any, **options: Any) -> updates.Changes:
        """Adds documents, or replaces those with the same id. Only new texts are embedded.

        >>> index.add([{"id": "18", "text": "Parcels take three days.", "year": 2021}])
        Changes(added=1, changed=0, removed=0)

        Args:
            rows: anything that `build` takes as a corpus, with an id in each row.
            **options: `text_column`, `id_column` and the like, where they differ from those of the build.
        """
        if isinstance(rows, Mapping):
            raise TypeError("add takes a list of rows: write add([row]).")
        if isinstance(rows, list | tuple) and not rows:
            return updates.Changes(0, 0, 0)
        # The row numbers that pandas gives by default are no ids. They would replace the first documents.
        is_numbered = (
            isinstance(rows, pd.DataFrame | pd.Series)
            and rows.index.name is None
            and rows.index.equals(pd.RangeIndex(len(rows)))
        )
        source = in_memory.as_texts(rows, "rows") if is_numbered else in_memory.as_documents(rows, "rows")
        refuse(options, ["language"], "on some rows alone")
        reading = building.options_to_keep(self.description) | _checked(options, CorpusTableOptions)
        return self._update(lambda update: update.add(building.read(source, reading, needs_ids=True)))

    def remove(self, ids: Iterable[str | int]) -> updates.Changes:
        """Removes documents. If an id is not in the index, it is refused and none is removed.

        >>> index.remove(["17", "18"])
        Changes(added=0, changed=0, removed=2)
        """
        if isinstance(ids, str):
            raise TypeError("remove takes a list of ids: write remove([id]).")
        return self._update(lambda update: update.remove(map(str, ids)))

    def _update(self, prepare: Callable[[updates.Update], None]) -> updates.Changes:
        with store.locked(self._folder):
            description = self.description
            with updates.begin(self._folder) as update:
                prepare(update)
                return building.finish(self._folder, update, self._encoder_for(description), description)

    def search(
        self, queries: Iterable[str], top_k: int = 10, where: filters.Where | None = None, **options: Any
    ) -> list[Results]:
        """For each query, its best documents in order, as dicts of `id`, `score`, `text` and `fields`.

        Args:
            queries: a list, Series or array of texts.
            top_k: the most results for each.
            where: the fields that a result must have, as in `{"lang": ["de", "fr"], "year": {">=": 2018}}`.
            **options: `approximate`, `hybrid`, `bm25_weight`, `reranker` (a name, a path or a `Predictor`)
                and `rerank_depth`.
        """
        if isinstance(queries, str | Mapping) or hasattr(queries, "columns"):
            raise TypeError("search takes a list of texts: write search([query]).")
        texts, reranker = list(queries), options.get("reranker")
        reranker_name = str(reranker) if reranker else None  # The option is a text, but a Predictor will do.
        given = _checked(options | {"top_k": top_k, "reranker": reranker_name}, SearchOptions)
        how = fill(SearchOptions, given)
        how.check(given)
        for number, text in enumerate(texts):
            if not (isinstance(text, str) and text.strip()):
                raise UserError(f"Query {number} is {text!r}. Give a text with some words.")
        conditions = filters.parse(where or {})
        with store.reading(self._readable) as snapshot:
            if not (texts and snapshot.description.documents):
                return [[] for _ in texts]
            among = filters.passing(snapshot, conditions) if conditions else None
            count = max(how.top_k, how.rerank_depth) if reranker else how.top_k
            results = [
                [snapshot.result(id, _shortest(score)) for id, score in hits]
                for hits in self._hits(snapshot, texts, count, among, how)
            ]
        if reranker:
            results = self._reranked(texts, results, reranker)
        return [each[: how.top_k] for each in results]

    def _hits(
        self, snapshot: Snapshot, queries: list[str], count: int, among: np.ndarray | None, how: SearchOptions
    ) -> list[list[tuple[str, float]]]:
        """Each query's ids and scores, the best first."""
        depth = max(count, ranking.DEPTH) if how.hybrid else count

        def in_order(numbers: np.ndarray, scores: np.ndarray) -> list[tuple[str, float]]:
            hits = zip(snapshot.ids(numbers.tolist()), scores.tolist(), strict=True)
            return ranking.best_first(hits)[:depth]

        encoder = self._encoder_for(snapshot.description)
        vectors = encoder.queries(queries)
        # The graph's recall was measured without a filter, and a filter can leave it no way to the results.
        if how.approximate and among is None:
            graph = self._loaded("graph", snapshot, functools.partial(Graph, encoder=encoder))
            by_vectors = graph.nearest(snapshot, vectors, depth)
        else:
            by_vectors = self._loaded("vectors", snapshot, exact.Vectors.read).nearest(vectors, depth, among)
        if not how.hybrid:
            return [in_order(*scored) for scored in by_vectors]
        by_words = self._loaded("words", snapshot, exact.Bm25).best(snapshot, queries, depth, among)
        return [
            ranking.fused(in_order(*first), in_order(*second), how.bm25_weight)[:count]
            for first, second in zip(by_vectors, by_words, strict=True)
        ]

    def _reranked(self, queries: Sequence[str], results: list[Results], model: Model) -> list[Results]:
        reranker = self._rerankers.get(model) or Reranker(Opened.of(model))
        self._rerankers = {model: reranker}
        pairs = [
            (query, found["text"]) for query, each in zip(queries, results, strict=True) for found in each
        ]
        scores = iter(reranker.scores(pairs))
        rescored = [[found | {"score": _shortest(next(scores))} for found in each] for each in results]
        return [sorted(each, key=lambda found: -found["score"]) for each in rescored]

    def duplicates(self, min_score: float) -> Results:
        """Each pair of documents whose vectors have a cosine of `min_score` or more, once, the closest first.

        >>> index.duplicates(0.95)
        [{'id': '3', 'other_id': '17', 'score': 0.991, 'text': 'Refunds take 5 days.', 'other_text': '...'}]
        """
        if not (isinstance(min_score, int | float | np.floating) and 0 < min_score <= 1):
            raise UserError(
                f"The least score of duplicates is {min_score!r}. Give a cosine up to 1, such as 0.95."
            )
        with store.reading(self._readable) as snapshot:
            return exact.duplicates(
                snapshot, self._loaded("vectors", snapshot, exact.Vectors.read), min_score
            )

    def _encoder_for(self, description: store.Description) -> Encoder:
        """Another run may have overwritten the index with another model's vectors."""
        encoder = self._encoder
        if not models.is_same_model(description.model, encoder.description):
            encoder = self._encoder = models.own_encoder(self._folder, description.model, None, {})
        return encoder

    def _loaded(self, name: str, snapshot: Snapshot, load: Callable[[Snapshot], Loaded]) -> Loaded:
        """A part of the index that stays in memory until the next update."""
        revision = snapshot.description.revision
        with self._cache_lock:
            if name in self._cache and self._cache[name][0] != revision:
                del self._cache[name]  # The old one is freed before the new one is read.
            if name not in self._cache:
                self._cache[name] = revision, load(snapshot)
            return self._cache[name][1]


def _checked(options: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    refuse_unknown(options, [name for name in options_of(*groups) if name != "bilstm"])
    return checked({name: value for name, value in options.items() if value is not None}, *groups)


def _shortest(score: float) -> float:
    """With no more digits than float32 holds."""
    return float(str(np.float32(score)))
