"""The two models of a search: the encoder that makes the vectors, and the cross-encoder that reranks."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.rows import REGRESSION
from bert_tf.errors import UserError
from bert_tf.export.loaded_task import LoadedTask, load_task
from bert_tf.export.traced_steps import TracedSteps
from bert_tf.inference.predictor import Opened, Predictor
from bert_tf.options.fields import fill, options_of, pick
from bert_tf.options.search import WindowOptions
from bert_tf.options.starts import FOR_SENTENCES
from bert_tf.options.tasks import EmbeddingOptions, RoleOptions
from bert_tf.tasks import answering, catalog
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding import ranking
from bert_tf.tasks.embedding.encoder import embed
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.weights import digest, with_numbered_labels
from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor

log = logging.getLogger(__name__)

Model = str | os.PathLike[str] | Predictor

_PROBE = "In 1843, Ada wrote from Zürich to 北京: it COST 4.50!"
_BATCH_SIZE = 128
_SPARE_PIECES = 3  # A window that starts inside a word may split into more pieces than it did in its text.


class Encoder:
    """Makes the vectors of queries and documents. `options` are those of `OPTIONS` that the user set."""

    OPTIONS = (EmbeddingOptions, RoleOptions, WindowOptions)

    def __init__(self, opened: Opened, options: Mapping[str, Any]) -> None:
        checkpoint = opened.checkpoint
        if checkpoint.settings.get("pair"):
            raise UserError(
                f"{opened.source} scores pairs of texts, and makes no vectors. Give it as --reranker."
            )
        if checkpoint.export and checkpoint.task != Embedding.name:
            raise UserError(
                f"{opened.source} was exported for {checkpoint.task}. Export it with --task=embedding."
            )
        own = options_of(*self.OPTIONS)
        self.options = {
            name: value for name, value in (opened.options | dict(options)).items() if name in own
        }
        self.source = _lasting_name(opened.source, checkpoint)
        self.is_sentence_encoder = checkpoint.sentence is not None
        task: Any = catalog.text_task(checkpoint, Embedding, **pick(EmbeddingOptions, self.options))
        self.task: Embedding = task.with_prompts(fill(RoleOptions, self.options))
        self.similarity = self.task.modules.similarity
        self.in_windows = self.options.get("truncation") == "windows"
        self._loaded, self._export = load_task(self.task, checkpoint, _BATCH_SIZE), checkpoint.export
        self._query_task = self.task.in_role("query")
        self._query_steps = TracedSteps(self._query_task)

    def queries(self, texts: Sequence[str]) -> np.ndarray:
        vectors, truncated = embed(self._query_task, texts, self._loaded.infer, self._query_steps)
        answering.report_truncation(self._query_task, truncated, len(texts))
        return ranking.comparable(vectors, self.similarity)

    def documents(self, texts: Sequence[str]) -> tuple[list[np.ndarray], int]:
        """Each text's vectors, with a row for each window, and the number of texts that were cut."""
        task = self.task.in_role("document")
        parts = _windows(task, texts) if self.in_windows else [[text] for text in texts]
        vectors, truncated = embed(task, [part for each in parts for part in each], self._loaded.infer)
        ends = np.cumsum([len(each) for each in parts])
        return np.split(
            ranking.comparable(vectors, self.similarity), ends[:-1]
        ), 0 if self.in_windows else truncated

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """What an index records. The probe's vectors stand for the tokenizer, the pooling and the prompts."""
        export, loaded = self._export, self._loaded
        weights = digest(loaded.model) if isinstance(loaded, LoadedTask) else export and export.weights_sha256
        rounding = f"{export.format} {export.precision}" if export and export.precision != "float32" else None
        probes = (
            embed(self.task.in_role(role), [_PROBE], self._loaded.infer)[0] for role in ("query", "document")
        )
        return {
            "source": self.source,
            "options": self.options,
            "similarity": self.similarity,
            "max_seq_length": self.task.max_seq_length,
            "in_windows": self.in_windows,
            "weights_sha256": weights,
            **({"rounding": rounding} if rounding else {}),
            "probe": np.concatenate([each[0] for each in probes]).astype(float).round(6).tolist(),
        }


def new_encoder(
    model: Model | None, options: Mapping[str, Any], replaced: Mapping[str, Any] | None, is_english: bool
) -> Encoder:
    """The encoder for a new index: `model`, or that of the index which is `replaced`, or one for the language."""
    if model:
        encoder = Encoder(Opened.of(model), options)
    elif replaced:
        encoder = Encoder(_open_recorded(replaced), replaced["options"] | dict(options))
    else:
        default = FOR_SENTENCES.english if is_english else FOR_SENTENCES.multilingual
        log.info("No --init_checkpoint: taking %s.", default.name)
        encoder = Encoder(Opened.of(default.name), options)
    if not encoder.is_sentence_encoder:
        log.warning(
            "%s was not trained to make sentence vectors, and will search badly. Train it with "
            "run_embedding, or give a sentence encoder.",
            encoder.source,
        )
    return encoder


def own_encoder(
    folder: str, recorded: Mapping[str, Any], model: Model | None, options: Mapping[str, Any]
) -> Encoder:
    """The model that an index was built with. Its recorded name and options stand in for those not given."""
    opened = Opened.of(model) if model else _open_recorded(recorded)
    encoder = Encoder(opened, recorded["options"] | opened.options | dict(options))
    if not is_same_model(recorded, encoder.description):
        built, asked = _as_flags(recorded), _as_flags(encoder.description)
        difference = "which has changed since" if built == asked else f"not with {asked}"
        raise UserError(
            f"The index in {folder} was built with {built}, {difference}. Other vectors cannot be compared with "
            "its own. Use the same, or build it again with --corpus_file and --overwrite_index."
        )
    return encoder


def _open_recorded(recorded: Mapping[str, Any]) -> Opened:
    try:
        return Opened.of(recorded["source"])
    except UserError as error:
        raise UserError(
            f"The index's model does not open. {error} If it has moved, give --init_checkpoint."
        ) from None


def _as_flags(description: Mapping[str, Any]) -> str:
    return description["source"] + "".join(
        f" --{name}={value!r}" for name, value in description["options"].items()
    )


def is_same_model(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two descriptions give the same vectors, but for the rounding of another processor."""
    exact = ("similarity", "max_seq_length", "in_windows", "weights_sha256")
    first, second = np.array(one["probe"]), np.array(other["probe"])
    # With few bits, one rounding the other way moves all after it.
    tolerance = 0.15 if one.get("rounding") else 5e-3
    return (
        all(one.get(name) == other.get(name) for name in (*exact, "rounding"))
        and first.shape == second.shape
        and bool(np.linalg.norm(first - second) < tolerance * np.linalg.norm(first))
    )


def _lasting_name(source: str, checkpoint: Checkpoint) -> str:
    """One that finds the same model from any folder, and after the Hub's copy has changed."""
    if checkpoint.origin.get("name") == source.partition("@")[0]:
        return "{name}@{commit}".format(**checkpoint.origin)
    return source if "://" in source else os.path.abspath(os.path.expanduser(source))


def _windows(task: Embedding, texts: Sequence[str]) -> list[list[str]]:
    """Each text in parts that fit the model beside its prompt, and overlap by a fifth."""
    tokenizer = task.tokenizer
    whole = task.max_seq_length - sequences.markers(tokenizer, 1) - len(tokenizer.encode([task.prefix])[0])
    room = max(whole - _SPARE_PIECES, 1)
    stride = max(room * 4 // 5, 1)
    pieces = tokenizer.tokenize_with_offsets(as_tensor(texts))
    return [
        [text]
        if len(starts) <= whole
        else [
            text[starts[first] : ends[min(first + room, len(ends)) - 1]]
            for first in range(0, len(starts) - room + stride, stride)
        ]
        for text, starts, ends in zip(texts, pieces.starts.to_list(), pieces.ends.to_list(), strict=True)
    ]


class Reranker:
    """A classifier of pairs, with one output or with two labels of which the second means relevant."""

    def __init__(self, opened: Opened) -> None:
        checkpoint = with_numbered_labels(opened.checkpoint)
        is_regression = checkpoint.settings.get("problem_type") == REGRESSION
        if (
            checkpoint.task != Classification.name
            or checkpoint.settings.get("pair") is False
            or len(checkpoint.labels) > (1 if is_regression else 2)
        ):
            raise UserError(
                f"--reranker={opened.source} does not give one score to a pair of texts. "
                "Give a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2."
            )
        task: Any = catalog.text_task(checkpoint, None, **opened.options | {"pair": True})
        self._label = task.positive_label or (task.labels or [None])[-1]
        if len(task.labels) == 2:
            log.info("The reranker's score is the probability of %r.", self._label)
        self._loaded = load_task(dataclasses.replace(task, top_k=None), checkpoint)

    def scores(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        answers = self._loaded.answer({"text": query, "text_b": text} for query, text in pairs)
        return [
            answer["score"]
            if "score" in answer
            else (answer.get("scores") or answer["probabilities"])[self._label]
            for answer in answers
        ]
