"""One vector for a text: its prompt, the encoder's states, their pooling and the model's own last layers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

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
from bert_tf.options.tasks import EmbeddingTrainingOptions, RoleOptions
from bert_tf.tasks.answering import CHUNK_SIZE
from bert_tf.tasks.base import TOKEN_INPUTS, Infer
from bert_tf.tasks.embedding.pooling import pool
from bert_tf.tasks.task import Task
from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor

# The names under which sentence-transformers looks for the prompt of each role.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceEncoder(EmbeddingTrainingOptions, Task):
    """The half of the embedding task that answers. `Embedding` adds its training."""

    name = "embedding"
    forward_inputs = (*TOKEN_INPUTS, "prompt_tokens")
    optional_inputs = ("text_b",)
    always_stored = ("max_seq_length", "bilstm", "normalize", "layers")

    # Indices into the list of Transformer layers. The states of several are joined side by side.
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

    @classmethod
    def _defaults(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        modules = checkpoint.sentence or SentenceModules()
        values: dict[str, Any] = {"normalize": modules.normalize, "truncate_dim": modules.truncate_dim}
        if len(modules.pooling) == 1 and not modules.refusal:
            values["pooling"] = modules.pooling[0]
        return super()._defaults(checkpoint) | values

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, **options: Any) -> Self:
        task = super().for_checkpoint(checkpoint, **options)
        whole = dataclasses.replace(task, truncate_dim=None).width(checkpoint.config)
        if (options.get("truncate_dim") or 0) > whole:
            raise UserError(
                f"--truncate_dim is {task.truncate_dim}, but the model's vectors have only {whole}."
            )
        return task

    @property
    def modules(self) -> SentenceModules:
        return self.sentence_modules or SentenceModules()

    @property
    def keeps_mean_layer(self) -> bool:  # type: ignore[override]
        """sentence-transformers would run every layer of a classifier that has its files."""
        return self.sentence_modules is not None

    @property
    def poolings(self) -> tuple[str, ...]:
        return (self.pooling,) if self.pooling else self.modules.pooling

    def width(self, config: BertConfig) -> int:
        pooled = len(self.layers) * len(self.poolings) * config.hidden_size
        whole = self.modules.dense[-1].weights["kernel"].shape[1] if self.modules.dense else pooled
        return min(whole, self.truncate_dim or whole)

    # Prompts

    @property
    def prefix(self) -> str:
        """The text that goes before each input."""
        named = self.modules.prompts.get(self.prompt_name or self.modules.default_prompt_name or "", "")
        return named if self.prompt is None else self.prompt

    @functools.cached_property
    def prompt_tokens(self) -> int:
        """The tokens of the prefix, with the [CLS] before them."""
        with tf.init_scope():
            prompt = self.prefix.lower() if self.modules.do_lower_case else self.prefix
            return 1 + len(self.tokenizer.encode([prompt])[0]) if prompt else 0

    def with_prompts(self, roles: RoleOptions) -> Self:
        """With every prompt in its modules, where sentence-transformers finds them. `prompt` replaces the model's."""
        prompts, default = dict(self.modules.prompts), self.modules.default_prompt_name
        if self.prompt is not None or self.prompt_name:
            prompts, default = dict.fromkeys(("default", *_PROMPT_NAMES), self.prefix), "default"
        by_role = {"query": roles.query_prompt, "document": roles.document_prompt}
        prompts |= {role: prompt for role, prompt in by_role.items() if prompt is not None}
        if prompts == self.modules.prompts:
            return self
        modules = dataclasses.replace(self.modules, prompts=prompts, default_prompt_name=default)
        return dataclasses.replace(self, sentence_modules=modules, prompt=None, prompt_name=None)

    def in_role(self, role: str | None) -> Self:
        """With the prompt of a "query" or a "document", if the model has one."""
        for name in _PROMPT_NAMES.get(role or "", ()):
            if name in self.modules.prompts:
                return dataclasses.replace(self, prompt=self.modules.prompts[name], prompt_name=None)
        return self

    # The model

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        layers = []
        for number, (activation, weights) in enumerate(self.modules.dense):
            inputs, outputs = weights["kernel"].shape
            activation = ACTIVATIONS[activation].replace("gelu_erf", "gelu")
            layer = keras.layers.Dense(
                outputs, activation, "bias" in weights, name=f"sentence_dense_{number}"
            )
            layer.build((None, inputs))
            layers.append(layer)
        return layers

    def build_model(self, config: BertConfig) -> Bert:
        depth = config.num_hidden_layers
        for layer in self.layers:
            if not -depth <= layer < depth:
                raise UserError(
                    f"--layers has {layer}, but the model has {depth} layers. Use {-depth} to {depth - 1}."
                )
        return Bert(config, self.heads(config), pooler=False)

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

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """An example is one text or, in training, several: `[texts, length]`."""
        *rows, length = shape_of(batch["input_ids"])
        flat = {name: tf.reshape(batch[name], [-1, length]) for name in TOKEN_INPUTS}
        vector = self.pooled(model, batch, *self.states(model, flat, mode))
        return {"embedding": tf.reshape(vector, [*rows, vector.shape[1]]) if len(rows) == 2 else vector}

    def states(self, model: Bert, batch: Tensors, mode: Mode) -> tuple[tf.Tensor, Layout]:
        """The chosen layers, `[tokens, layers * hidden]`."""
        encoded = model.hidden_states(batch, mode)
        states = tf.concat([encoded.layers[1:][layer] for layer in self.layers], axis=1)
        return tf.cast(states, tf.float32), encoded.layout

    def pooled(self, model: Bert, batch: Tensors, states: tf.Tensor, layout: Layout) -> tf.Tensor:
        """From `states` to the finished vectors, `[batch, width]`."""
        mask = layout.mask
        if not self.modules.include_prompt:
            skipped = tf.reshape(batch.get("prompt_tokens", self.prompt_tokens), [-1, 1])
            mask &= tf.range(layout.length) >= skipped
        vector = tf.concat([pool(pooling, states, layout, mask) for pooling in self.poolings], axis=1)
        for number in range(len(self.modules.dense)):
            vector = tf.cast(model.heads[f"sentence_dense_{number}"](vector), tf.float32)
        vector = tf.math.l2_normalize(vector, axis=1) if self.normalize else vector
        return vector[:, : self.truncate_dim] if self.truncate_dim else vector


def embed(
    task: SentenceEncoder, texts: Sequence[str], infer: Infer, traced: Any = None
) -> tuple[np.ndarray, int]:
    """The texts' vectors, and the number of texts that were cut. `traced` has the task's `encode` as a graph."""
    encode, chunks = (traced or task).encode, batching.in_chunks(texts, CHUNK_SIZE)
    examples = batching.concatenate([batching.compact(encode({"text": as_tensor(each)})) for each in chunks])
    return infer(trimmed(examples))["embedding"], int(examples["truncated"].sum())


def trimmed(examples: Examples) -> Examples:
    """Without the columns that are padding in every text."""
    longest = examples["input_mask"].sum(axis=-1).max()
    return examples | {name: np.ascontiguousarray(examples[name][..., :longest]) for name in TOKEN_INPUTS}
