"""`bert_tf.Index`: a corpus that was embedded once, and answers queries."""

import collections
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.inference.predictor import Opened, Predictor
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import Given, checked, fill, options_of, refuse_unknown
from bert_tf.options.search import CorpusTableOptions, SearchOptions
from bert_tf.search import store
from bert_tf.search.models import Encoder, Reranker, is_same_model
from bert_tf.tasks.answering import to_python
from bert_tf.tasks.embedding import documents, ranking
from bert_tf.tasks.embedding.ranking import Hits
from bert_tf.tasks.embedding.task import Embedding

Model = str | os.PathLike[str] | Predictor


class Index:
    """Finds the documents that are nearest to a query, by an exact search. The answers are the `search` binary's.

    >>> index = Index.build(None, "articles.csv", "out/articles")
    >>> index.search(["How do I get my money back?"], top_k=1)
    [[{'id': '17', 'score': 0.6123, 'text': 'Refunds reach your account within five days.'}]]

    Args:
        index_dir: a folder that `Index.build` or `search` wrote.
        model: where the index's model is now, if it has moved. Any other model is refused.
    """

    def __init__(self, index_dir: str | os.PathLike[str], model: Model | Encoder | None = None) -> None:
        self._store = store.Store(os.path.expanduser(index_dir))
        self._encoder = model if isinstance(model, Encoder) else own_encoder(self._store.folder, model, {})
        self._rerankers: dict[Model, Reranker] = {}

    @classmethod
    def build(
        cls, model: Model | None, corpus: Any, index_dir: str | os.PathLike[str], **options: Any
    ) -> Self:
        """Embeds `corpus` into `index_dir`, or goes on with a stopped run, or finds that it is done.

        Args:
            model: anything that `--init_checkpoint` takes, or a `Predictor`. None is the default sentence encoder.
            corpus: a table or text file, a BEIR folder, a table in memory, or a list of texts or of dicts.
            index_dir: a local folder.
            **options: the `search` binary's flags for the corpus and the model, such as `truncation="windows"`.
        """
        folder = os.path.expanduser(index_dir)
        given = _checked(options, CorpusTableOptions, *Encoder.OPTIONS)
        reading = fill(CorpusTableOptions, given)
        read = documents.read_documents(
            in_memory.as_documents(corpus, "corpus"), fill(TableOptions, given), reading.id_column
        )
        if store.read_description(folder) and not reading.overwrite_index:
            encoder = own_encoder(folder, model, given)
        else:
            encoder = Encoder(Opened.of(model or Embedding.default_model), given)
        store.build(folder, read, encoder, reading.overwrite_index)
        return cls(folder, encoder)

    def __len__(self) -> int:
        return len(self._store)

    def search(self, queries: Iterable[str], top_k: int = 10, **options: Any) -> list[list[dict[str, Any]]]:
        """For each query, its best documents in order, as dicts of `id`, `score` and `text`.

        Args:
            queries: a list, Series or array of texts.
            top_k: the most results for each.
            **options: `hybrid`, `bm25_weight`, `reranker` (a name, a path or a `Predictor`) and `rerank_depth`.
        """
        if isinstance(queries, str | Mapping) or hasattr(queries, "columns"):
            raise TypeError("search takes a list of texts: write search([query]).")
        texts, model = list(queries), options.get("reranker")
        given = _checked(options | {"top_k": top_k, "reranker": model and "given"}, SearchOptions)
        how = fill(SearchOptions, given)
        how.check(given)
        for number, text in enumerate(texts):
            if not (isinstance(text, str) and text.strip()):
                raise UserError(f"Query {number} is {text!r}. Give a text with some words.")
        depth = max(how.top_k, how.rerank_depth) if model else how.top_k
        results = self._first_results(texts, depth, how) if texts else []
        return [each[: how.top_k] for each in (self._reranked(texts, results, model) if model else results)]

    def _first_results(
        self, queries: list[str], count: int, how: SearchOptions
    ) -> list[list[dict[str, Any]]]:
        if how.hybrid:
            depth = max(count, ranking.DEPTH)
            both = zip(self._nearest(queries, depth), self._bm25.search(queries, depth), strict=True)
            hits = [_fused(*each, how.bm25_weight)[:count] for each in both]
        else:
            hits = self._nearest(queries, count)
        return [[_result(self._store[number], score) for number, score in each] for each in hits]

    def _nearest(self, queries: list[str], count: int) -> list[Hits]:
        """A document in windows has the score of its best one."""
        vectors, owners = self._store.vectors, self._store.owners
        find = functools.partial(
            ranking.nearest, self._encoder.queries(queries), vectors, similarity=self._encoder.similarity
        )
        if owners is None:
            return find(count=count)
        wanted = rows = min(count, len(self))
        while True:
            rows *= 4
            best = [{int(owners[row]): score for row, score in reversed(each)} for each in find(count=rows)]
            if all(len(each) >= wanted for each in best):
                return [_best_first(each)[:count] for each in best]

    @functools.cached_property
    def _bm25(self) -> ranking.Bm25:
        return self._store.bm25()

    def _reranked(
        self, queries: Sequence[str], results: list[list[dict[str, Any]]], model: Model
    ) -> list[list[dict[str, Any]]]:
        if model not in self._rerankers:
            self._rerankers = {model: Reranker(Opened.of(model))}
        pairs = [
            (query, found["text"]) for query, each in zip(queries, results, strict=True) for found in each
        ]
        scores = iter(self._rerankers[model].scores(pairs))
        rescored = [[_result(found, next(scores)) for found in each] for each in results]
        return [sorted(each, key=lambda found: -found["score"]) for each in rescored]


def _checked(options: Given, *groups: type) -> dict[str, Any]:
    refuse_unknown(options, [name for name in options_of(*groups) if name != "bilstm"])
    return checked({name: value for name, value in options.items() if value is not None}, *groups)


def own_encoder(folder: str, model: Model | None, options: Given) -> Encoder:
    """The model that the index was built with. Its name and options stand in for those that are not given."""
    recorded = store.Store(folder).description["model"]
    try:
        opened = Opened.of(model or recorded["source"])
    except UserError as error:
        if model:
            raise
        raise UserError(
            f"The model of {folder} does not open. {error} If it has moved, give --init_checkpoint."
        ) from None
    encoder = Encoder(opened, recorded["options"] | opened.options | dict(options))
    if not is_same_model(recorded, encoder.describe()):
        built, asked = (
            each["source"] + "".join(f" --{name}={value!r}" for name, value in each["options"].items())
            for each in (recorded, vars(encoder))
        )
        raise UserError(
            f"The index in {folder} was built with {built}, "
            f"{'which has changed since' if built == asked else f'not with {asked}'}. Other vectors cannot be "
            "compared with its own. Use the same, or build it again with --corpus_file and --overwrite_index."
        )
    return encoder


def _result(document: Given, score: float) -> dict[str, Any]:
    return {"id": document["id"], "score": to_python(np.float32(score)), "text": document["text"]}


def _best_first(scores: Mapping[int, float]) -> Hits:
    return sorted(scores.items(), key=lambda hit: (-hit[1], hit[0]))


def _fused(by_vectors: Hits, by_words: Hits, bm25_weight: float) -> Hits:
    """A weighted sum of both scores, each scaled to run from 0 to 1 in its list (Bruch et al., 2023)."""
    total: dict[int, float] = collections.defaultdict(float)
    for hits, weight in ((by_vectors, 1 - bm25_weight), (by_words, bm25_weight)):
        if hits and weight:
            # A short list of BM25's holds all that match, and the rest of the corpus scores 0.
            top, bottom = hits[0][1], hits[-1][1] if len(hits) == len(by_vectors) else 0
            for number, score in hits:
                total[number] += weight * ((score - bottom) / (top - bottom) if top > bottom else 1)
    return _best_first(total)
