"""Guessing the word at each `[MASK]`. This is the one task in which those six characters are not plain text."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import MaskedLm
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode
from bert_tf.options.tasks import FillMaskOptions
from bert_tf.tasks.base import Record
from bert_tf.tasks.task import Task
from bert_tf.text import sequences
from bert_tf.text.strings import CUT, WHITESPACE, split_at_cuts, valid_utf8
from bert_tf.text.vocabulary import MASK


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMask(FillMaskOptions, Task):
    """A mask beyond `max_seq_length` is cut off with the rest of the text."""

    name = "fill_mask"

    def build_model(self, config: BertConfig) -> Bert:
        return Bert(config, [MaskedLm(config, name="masked_lm")], pooler=False)

    def encode(self, texts: Tensors) -> Tensors:
        # Either spelling does for any model. The mask takes the space before it, which BPE would make a piece of.
        pattern = f"[{WHITESPACE}]*({re.escape(MASK)}|{re.escape(self.tokenizer.special.mask)})"
        parts = split_at_cuts(
            tf.strings.regex_replace(valid_utf8(texts["text"]), pattern, CUT), skip_empty=False
        )
        pieces = self.tokenizer.tokenize(parts.values)
        # Every part gets a mask behind it, and each text's last mask is then dropped.
        masks = tf.fill([tf.size(parts.values), 1], self.tokenizer.id_of(self.tokenizer.special.mask))
        ids = parts.with_values(tf.concat([pieces, masks], axis=1)).merge_dims(1, 2)
        ids = sequences.truncate(ids, tf.maximum(sequences.lengths_of(ids) - 1, 0))
        return sequences.truncate_and_assemble(self.tokenizer, [ids], self.max_seq_length)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """The best ids and their probabilities, `[batch, length, top_k]`. Only those at masks mean anything."""
        layout = model.lay_out(batch, mode)
        is_mask = layout.flatten(batch["input_ids"]) == self.tokenizer.id_of(self.tokenizer.special.mask)
        # Fixed shapes cannot depend on the number of masks, so they pay for every position.
        wanted = tf.where(is_mask)[:, 0] if not mode.fixed_shapes else tf.range(tf.size(is_mask, tf.int64))
        logits = model.predict_words(model(batch, layout=layout, mode=mode, only=wanted), mode)
        known = len(self.tokenizer.vocab)
        probabilities, ids = tf.math.top_k(tf.nn.softmax(logits)[:, :known], min(self.top_k, known))

        def in_place(values: tf.Tensor) -> tf.Tensor:
            return layout.unflatten(
                tf.scatter_nd(wanted[:, None], values, [tf.size(is_mask, tf.int64), values.shape[1]])
            )

        return {"ids": in_place(ids), "probabilities": in_place(probabilities)}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        """Tokens and probabilities `[texts, most masks, top_k]`, padded, and the `count` of masks."""
        is_mask = tf.cast(
            features["input_ids"] == self.tokenizer.id_of(self.tokenizer.special.mask), tf.int32
        )
        count = tf.reduce_sum(is_mask, axis=1)
        present, positions = tf.math.top_k(is_mask, tf.maximum(tf.reduce_max(count), 1))
        ids, probabilities = (
            tf.gather(outputs[name], positions, batch_dims=1) for name in ("ids", "probabilities")
        )
        words = [self.tokenizer.as_text(token).strip() or token for token in self.tokenizer.vocab]
        return {
            "tokens": tf.where(present[..., None] > 0, tf.gather(words, ids), ""),
            "probabilities": tf.where(present[..., None] > 0, probabilities, 0.0),
            "count": count,
        }

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        def guesses(tokens: list[str], probabilities: list[float]) -> list[dict[str, Any]]:
            return [
                {"token": token, "probability": p} for token, p in zip(tokens, probabilities, strict=True)
            ]

        return [
            {"masks": list(map(guesses, row["tokens"][: row["count"]], row["probabilities"]))}
            for row in super().records(inputs, answers)
        ]
