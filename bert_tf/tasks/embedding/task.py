"""One vector for a text, and training such vectors so that texts that belong together lie close.

A training example is several texts, `[texts, length]`: an anchor, its positive, and any hard negatives.
"""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any, Self, cast

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.sentence_files import ACTIVATIONS
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layout import Layout, shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.tasks import EmbeddingFiles, EmbeddingTrainingOptions, RoleOptions
from bert_tf.tasks.base import ABSENT, TOKEN_INPUTS, Infer, Record, cross_entropy
from bert_tf.tasks.embedding import negatives
from bert_tf.tasks.embedding.metrics import Embed, Scorer, correlations
from bert_tf.tasks.embedding.pairs import Kind, Pairs, read_splits
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.task import CHUNK_SIZE, Prepared, Request, Task
from bert_tf.text import sequences
from bert_tf.text.strings import as_array, as_tensor

_SHARPNESS = 20.0  # Turns cosines into logits, as sentence-transformers' models were trained.
_MOST_KNOWN = 16  # Of a query's documents, those that are recognised wherever they stand in its batch.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Embedding(EmbeddingTrainingOptions, Task):
    """`layers` index the Transformer layers as a Python list does. Several are joined side by side."""

    name = "embedding"
    file_options = EmbeddingFiles
    forward_inputs = (*TOKEN_INPUTS, "prompt_tokens")
    kept_layers = ("pooler",)  # Transformers expects one.

    layers: tuple[int, ...] = (-1,)

    def __post_init__(self) -> None:
        modules = self.modules
        if modules.refusal and not self.pooling:
            raise UserError(f"{modules.refusal} To use the encoder without its modules, give --pooling.")
        if self.prompt_name is not None and self.prompt is not None:
            raise UserError("--prompt and --prompt_name both give the prompt. Leave one out.")
        if self.prompt_name not in (None, *modules.prompts):
            raise UserError(
                f"--prompt_name={self.prompt_name} is not among the model's prompts "
                f"({', '.join(modules.prompts) or 'none'}). Give its text in --prompt."
            )
        if modules.dense and len(self.layers) * len(self.poolings) != len(modules.pooling):
            raise UserError(
                "The model's Dense module needs its own pooling of one layer. Leave out --layers and --pooling."
            )
        if not all(size.isdecimal() and int(size) for size in self.dimensions or ()):
            raise UserError("--dimensions must be whole numbers from 1, as in 384,128,64.")

    @property
    def sizes(self) -> list[int]:
        return sorted(set(map(int, self.dimensions or ())), reverse=True)

    @property
    def modules(self) -> SentenceModules:
        return self.sentence_modules or SentenceModules()

    @property
    def poolings(self) -> tuple[str, ...]:
        return (self.pooling,) if self.pooling else self.modules.pooling

    @property
    def prefix(self) -> str:
        named = self.modules.prompts.get(self.prompt_name or self.modules.default_prompt_name or "", "")
        return named if self.prompt is None else self.prompt

    def with_prompts(self, given: RoleOptions) -> Self:
        """With every prompt in its modules, where sentence-transformers finds them. `--prompt` replaces the model's."""
        prompts, default = dict(self.modules.prompts), self.modules.default_prompt_name
        if self.prompt is not None or self.prompt_name:
            prompts, default = dict.fromkeys(("default", *_PROMPT_NAMES), self.prefix), "default"
        roles = {"query": given.query_prompt, "document": given.document_prompt}
        prompts |= {role: prompt for role, prompt in roles.items() if prompt is not None}
        if prompts == self.modules.prompts:
            return self
        modules = dataclasses.replace(self.modules, prompts=prompts, default_prompt_name=default)
        return dataclasses.replace(self, sentence_modules=modules, prompt=None, prompt_name=None)

    def in_role(self, role: str | None) -> Self:
        """With the prompt of a "query" or a "document", if the model has one."""
        for name in (name for name in _PROMPT_NAMES.get(role or "", ()) if name in self.modules.prompts):
            return dataclasses.replace(self, prompt=self.modules.prompts[name], prompt_name=None)
        return self

    def roles(self, kind: Kind) -> tuple[str | None, str | None]:
        """Those of a pair's two texts."""
        return ("query", "document") if kind is Kind.MATCHED else (None, None)

    def width(self, config: BertConfig) -> int:
        pooled = len(self.layers) * len(self.poolings) * config.hidden_size
        whole = self.modules.dense[-1].weights["kernel"].shape[1] if self.modules.dense else pooled
        return min(whole, self.truncate_dim or whole)

    @classmethod
    def makers_options(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        modules = checkpoint.sentence or SentenceModules()
        return {"normalize": modules.normalize} | (
            {"truncate_dim": modules.truncate_dim} if modules.truncate_dim else {}
        )

    def settings(self) -> dict[str, Any]:
        stated = super().settings() | (
            {} if self.poolings[1:] or self.modules.refusal else {"pooling": self.poolings[0]}
        )
        return {name: value for name, value in stated.items() if value is not None}

    def body_of(self, checkpoint: Checkpoint) -> Checkpoint:
        """sentence-transformers would run every layer of a classifier's."""
        return checkpoint if self.sentence_modules else super().body_of(checkpoint)

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        layers = []
        for number, (activation, weights) in enumerate(self.modules.dense):
            inputs, outputs = weights["kernel"].shape
            activation = ACTIVATIONS[activation].replace("gelu_erf", "gelu")
            layers.append(
                keras.layers.Dense(outputs, activation, "bias" in weights, name=f"sentence_dense_{number}")
            )
            layers[-1].build((None, inputs))
        return layers

    def build_model(self, config: BertConfig) -> Bert:
        depth = config.num_hidden_layers
        for layer in self.layers:
            if not -depth <= layer < depth:
                raise UserError(
                    f"--layers has {layer}, but the model has {depth} layers. Use {-depth} to {depth - 1}."
                )
        return Bert(config, self.heads(config), pooler=False)

    def strings(self, inputs: Sequence[Record]) -> Examples:
        texts = super().strings(inputs)
        if any(record.get("text_b") for record in inputs):
            texts["text_b"] = as_array(record.get("text_b") or "" for record in inputs)
        return texts

    def encode(self, texts: Tensors) -> Tensors:
        """Where there is a `text_b` with any pieces, it makes a pair."""
        texts = {**texts, "text": self.prefix + texts["text"]} if self.prefix else texts
        if self.modules.do_lower_case:
            texts = {name: tf.strings.lower(values, encoding="utf-8") for name, values in texts.items()}
        segments = [self.tokenizer.tokenize(texts[name]) for name in ("text", "text_b") if name in texts]
        single = sequences.truncate_and_assemble(self.tokenizer, segments[:1], self.max_seq_length)
        if not self.modules.include_prompt:
            single["prompt_tokens"] = tf.fill(tf.shape(texts["text"]), self.prompt_tokens)
        if len(segments) == 1:
            return single
        pair = sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length)
        is_pair = sequences.lengths_of(segments[1]) > 0
        return single | {name: tf.compat.v1.where(is_pair, pair[name], single[name]) for name in pair}

    def states(self, model: Bert, batch: Tensors, mode: Mode) -> tuple[tf.Tensor, Layout]:
        """The chosen layers, `[tokens, layers * hidden]`."""
        encoded = model.hidden_states(batch, mode)
        states = tf.concat([encoded.layers[1:][layer] for layer in self.layers], axis=1)
        return tf.cast(states, tf.float32), encoded.layout

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        *rows, length = shape_of(batch["input_ids"])
        states, layout = self.states(
            model, {name: tf.reshape(batch[name], [-1, length]) for name in TOKEN_INPUTS}, mode
        )
        vector = self._pooled(model, batch, states, layout)
        return {"embedding": tf.reshape(vector, [*rows, vector.shape[1]]) if rows[1:] else vector}

    def _pooled(self, model: Bert, batch: Tensors, states: tf.Tensor, layout: Layout) -> tf.Tensor:
        mask = layout.mask
        if not self.modules.include_prompt:
            skipped = tf.reshape(batch.get("prompt_tokens", self.prompt_tokens), [-1, 1])
            mask &= tf.range(layout.length) >= skipped
        vector = tf.concat([_pool(pooling, states, layout, mask) for pooling in self.poolings], axis=1)
        for number in range(len(self.modules.dense)):
            vector = tf.cast(model.heads[f"sentence_dense_{number}"](vector), tf.float32)
        vector = tf.math.l2_normalize(vector, axis=1) if self.normalize else vector
        return vector[:, : self.truncate_dim] if self.truncate_dim else vector

    @functools.cached_property
    def prompt_tokens(self) -> int:
        """With the [CLS] before them."""
        with tf.init_scope():
            prompt = self.prefix.lower() if self.modules.do_lower_case else self.prefix
            return 1 + len(self.tokenizer.encode([prompt])[0]) if prompt else 0

    def vectors(self, texts: Sequence[str], infer: Infer) -> tuple[np.ndarray, int]:
        """Also the number of texts that were cut."""
        chunks = batching.in_chunks(texts, CHUNK_SIZE)
        examples = batching.concatenate(
            [batching.compact(self.encode({"text": as_tensor(chunk)})) for chunk in chunks]
        )
        return infer(_trimmed(examples))["embedding"], int(examples["truncated"].sum())

    def embedder(self, infer: Infer) -> Embed:
        def embed(texts: Sequence[str], role: str | None) -> np.ndarray:
            vectors, truncated = self.in_role(role).vectors(texts, infer)
            self.report_truncation(truncated, len(texts))
            return vectors

        return embed

    # Training

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        files, start, seed = request.files, request.start, request.seed
        reading = fill(TableOptions, vars(files))
        train, dev = read_splits(
            files.train_file, files.eval_file, reading, request.holds_out, seed, files.negative_column
        )
        test = cls.read(files.predict_file, files, labelled=False) if files.predict_file else []
        trains = request.run.do_train
        options = {"max_seq_length": cls.makers_length(start)} | ({"normalize": True} if trains else {})
        task = cls.for_checkpoint(start, **options | request.options).with_prompts(files)
        if max(task.sizes, default=0) > task.width(start.config):
            raise UserError(
                f"--dimensions has {task.sizes[0]}, but the vectors have {task.width(start.config)}."
            )
        task = task._as_sentence_encoder() if trains else task
        before = task._untrained(request) if trains and start.weights else None
        scorer = Scorer(dev, train, before) if dev else None
        if train:
            train = train.partnered(seed)
            _check_can_learn(train, files.mine_negatives, can_mine=bool(before))
            if before and files.mine_negatives:
                train = negatives.mined(train, files.mine_negatives, before, task.roles(train.kind))
        return Prepared(
            task,
            task.pair_examples(train) if train else {},
            lambda task, infer: cast(Scorer, scorer).evaluate(task, task.embedder(infer)),
            lambda task, infer, folder: task.write_predictions(test, infer, folder),
            train,
            [{"text": text} for text in dict.fromkeys(t for row in dev.rows for t in row[:2] if t)]
            if dev
            else (),
        )

    def _as_sentence_encoder(self) -> Self:
        """With modules that say all that its options do, so that sentence-transformers gives the same vectors."""
        stated: dict[str, Any] = {
            name: getattr(self, name) for name in ("normalize", "max_seq_length", "truncate_dim")
        }
        modules = dataclasses.replace(
            self.modules, pooling=self.poolings, similarity="cosine", refusal=None, **stated
        )
        return dataclasses.replace(self, sentence_modules=modules)

    def _untrained(self, request: Request) -> Embed:
        """The starting model. It is loaded only when asked, and embeds a corpus only once."""
        weights = dict(request.start.weights)  # Training empties the request's.
        start = dataclasses.replace(request.start, weights=weights)

        @functools.lru_cache(maxsize=2)
        def embed(texts: tuple[str, ...], role: str | None) -> np.ndarray:
            assert request.inference_of
            return self.embedder(request.inference_of(self, start))(texts, role)

        return lambda texts, role: embed(tuple(texts), role)

    def pair_examples(self, pairs: Pairs) -> Examples:
        """`text_ids` number the distinct texts from 1, and `known` has those that are right for the anchor."""
        ids: dict[str, int] = {}
        each = [
            [ids.setdefault(text, len(ids) + 1) for text in (*row[:2], *row.negatives)] for row in pairs.rows
        ]
        text_ids, texts, parts = _padded(each), ["", *ids], []
        for role, slots in zip(self.roles(pairs.kind), np.split(text_ids, [1], axis=1), strict=True):
            distinct, index = np.unique(slots, return_inverse=True)
            encoded = self.in_role(role).encode_all({"text": texts[id]} for id in distinct)
            encoded["input_mask"][distinct == 0] = 0
            parts.append(batching.select(encoded, index.reshape(slots.shape)))
        examples = _trimmed(
            {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
        )
        examples["pair_weights"] = np.ones(len(each), np.float32)
        if pairs.kind is Kind.SCORED:
            scores = np.array([row.score for row in pairs.rows])
            return examples | {"score": ((scores - scores.min()) / np.ptp(scores)).astype(np.float32)}
        groups = {name: (number, rows) for number, (name, rows) in enumerate(pairs.groups().items(), 1)}
        known = [
            [
                ids[row.anchor],
                ids[row.positive],
                *(ids[other.positive] for other in groups[row.group][1][:_MOST_KNOWN]),
            ]
            for row in pairs.rows
        ]
        group = np.array([groups[row.group][0] for row in pairs.rows], np.int32)
        return examples | {"text_ids": text_ids, "known": _padded(known), "group": group}

    def facts(self, examples: Examples) -> dict[str, Any]:
        return {"has_negatives": "score" not in examples}

    def compared_output(self, features: Collection[str]) -> str | None:
        return None if "score" in features else "embedding"

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """The mean over the whole vectors and each of their `dimensions` (Kusupati et al., 2022)."""
        whole, losses = tf.convert_to_tensor(outputs["embedding"]), []
        for size in sorted({*self.sizes, whole.shape[-1]}):
            vectors = tf.math.l2_normalize(whole[..., :size], axis=2)
            if "score" in batch:
                losses.append(
                    tf.square(tf.reduce_sum(vectors[:, 0] * vectors[:, 1], axis=1) - batch["score"])
                )
            else:
                losses.append(cross_entropy(tf.range(shape_of(whole)[0]), _logits(batch, vectors)))
        return {"pair": tf.add_n(losses) / len(losses)}

    def scores(self, examples: Examples, outputs: Examples) -> dict[str, float]:
        vectors = tf.math.l2_normalize(outputs["embedding"], axis=2).numpy()
        if "score" in examples:
            return correlations(examples["score"], np.sum(vectors[:, 0] * vectors[:, 1], axis=1))
        logits = _logits(examples, vectors).numpy()
        return {"mrr": np.mean(1 / np.sum(logits >= logits.diagonal()[:, None], axis=1))}

    # Exporting

    def portable_outputs(self, model: Bert, tokens: Tensors, mode: Mode) -> Tensors:
        states, layout = self.states(model, tokens, mode)
        vector = self._pooled(model, tokens, states, layout)
        return {"last_hidden_state": layout.unflatten(states), "sentence_embedding": vector}

    def from_portable(self, inputs: Examples, outputs: Examples) -> Examples:
        return outputs if "embedding" in outputs else {"embedding": outputs["sentence_embedding"]}

    def other_signatures(self, checkpoint: Checkpoint) -> list[Task]:
        if (
            not (checkpoint.has("masked_lm") and self.tokenizer.special.mask in checkpoint.vocab)
            or self.modules.dense
        ):
            return []
        return [FillMask(tokenizer=self.tokenizer, **FillMask.defaults(checkpoint.config))]


def _logits(batch: Tensors, vectors: tf.Tensor) -> tf.Tensor:
    """Each anchor against every other text of the batch, the positives first: `[examples, candidates]`."""
    count, texts, size = shape_of(tf.convert_to_tensor(vectors))
    candidates = tf.reshape(tf.transpose(vectors[:, 1:], [1, 0, 2]), [-1, size])
    ids = tf.reshape(tf.transpose(batch["text_ids"][:, 1:]), [1, -1])
    # No negatives: an empty place, a copy of a right text, and the positive of another anchor of the same group.
    excluded = tf.pad(
        tf.equal(batch["group"][:, None], batch["group"]), [[0, 0], [0, count * (texts - 2)]]
    ) | (ids == 0)
    for known in tf.unstack(batch["known"], axis=1):
        excluded |= known[:, None] == ids
    is_own = tf.range(count)[:, None] == tf.range(count * (texts - 1))
    return tf.where(
        excluded & ~is_own, ABSENT, _SHARPNESS * tf.matmul(vectors[:, 0], candidates, transpose_b=True)
    )


def _check_can_learn(train: Pairs, mine_negatives: int, can_mine: bool) -> None:
    if mine_negatives and (train.kind is Kind.SCORED or not can_mine):
        raise UserError("--mine_negatives needs a pretrained model, and pairs without a score. Leave it out.")
    if train.kind is Kind.SCORED and len({row.score for row in train.rows}) < 2:
        raise UserError(
            "All training pairs have the same score. If they all belong together, delete that column."
        )
    if train.kind is not Kind.SCORED and len(train.groups()) < 2 and not train.rows[0].negatives:
        raise UserError(
            "The training data has only one query or label, so nothing is a negative. Add others."
        )


def _padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.array(list(itertools.zip_longest(*rows, fillvalue=0)), np.int32).T.copy()


def _trimmed(examples: Examples) -> Examples:
    """Without the columns that are padding in every text."""
    longest = examples["input_mask"].sum(axis=-1).max()
    return examples | {name: np.ascontiguousarray(examples[name][..., :longest]) for name in TOKEN_INPUTS}


def _pool(pooling: str, states: tf.Tensor, layout: Layout, mask: tf.Tensor) -> tf.Tensor:
    """`[tokens, depth]` to `[batch, depth]`, over the tokens in `mask`."""
    weights, rows = tf.cast(mask, tf.float32), tf.range(layout.batch)
    positions = tf.cast(tf.range(1, tf.shape(mask)[1] + 1), tf.float32)
    if pooling in ("cls", "lasttoken"):
        rank = 1 / positions if pooling == "cls" else positions
        return tf.gather(
            states, layout.token_index(rows, tf.argmax(weights * rank, axis=1, output_type=tf.int32))
        )
    if pooling == "max":
        return tf.reduce_max(tf.where(tf.expand_dims(mask, 2), layout.unflatten(states), ABSENT), axis=1)
    weights = weights * positions if pooling == "weightedmean" else weights
    total = tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1e-9)
    sums = layout.totals(states * layout.flatten(weights)[:, None])
    return sums / (tf.sqrt(total) if pooling == "mean_sqrt_len_tokens" else total)
