"""The masked language model and next-sentence prediction, and the paper's ablations of them."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import MaskedLm
from bert_tf.modeling.layers import dense
from bert_tf.modeling.layout import shape_of
from bert_tf.modeling.model import Bert, Tensors
from bert_tf.modeling.ops import Mode, vocabulary_cross_entropy
from bert_tf.pretraining.examples import Source
from bert_tf.tasks.base import TOKEN_INPUTS, BaseTask, Evaluation, Infer, cross_entropy, mean_losses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining(BaseTask):
    name = "pretraining"
    forward_inputs = (*TOKEN_INPUTS, "masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
    sparse_losses = ("masked_lm",)

    next_sentence: bool = True

    @classmethod
    def _defaults(cls, checkpoint: Checkpoint) -> dict[str, Any]:
        return super()._defaults(checkpoint) | {"next_sentence": checkpoint.config.family == "bert"}

    def build_model(self, config: BertConfig) -> Bert:
        heads: list[keras.layers.Layer] = [MaskedLm(config, name="masked_lm")]
        if self.next_sentence:
            heads.append(dense(config, config.hidden_size, 2, name="next_sentence"))
        return Bert(config, heads, pooler=self.next_sentence)

    def examples(self, records: Examples, left_to_right: bool) -> Examples:
        """A left-to-right model, whose records are not masked, predicts each token from the one before."""
        examples = dict(records)
        if not self.tokenizer.spec.marks_segments:
            examples["segment_ids"] = np.zeros_like(records["segment_ids"])
        if left_to_right:
            ids = records["input_ids"]
            examples["masked_lm_positions"] = np.broadcast_to(np.arange(ids.shape[1] - 1), ids[:, 1:].shape)
            examples["masked_lm_ids"] = ids[:, 1:]
            examples["masked_lm_weights"] = records["input_mask"][:, 1:].astype(np.float32)
        return examples | {"next_sentence_weights": np.ones(len(records["input_ids"]), np.float32)}

    def scored_examples(
        self, source: Source, count: int, is_auto: bool, masked_lm_prob: float | None = None
    ) -> Examples:
        """The first `count` examples of a fixed shuffle, so that every run is scored on the same pairs and masks."""
        options = source.options
        if is_auto and source.is_text:  # The original's cap would cut the masks of a long sequence.
            fraction = masked_lm_prob or options.masked_lm_prob
            most = max(options.max_predictions_per_seq, math.ceil(fraction * options.max_seq_length))
            options = dataclasses.replace(options, masked_lm_prob=fraction, max_predictions_per_seq=most)
        records = batching.concatenate(list(source.with_options(options, seed=0).first(count)))
        return self.examples(records, left_to_right=not options.masked)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        """Logits exist only for the positions to predict, and are too large to return."""
        layout = model.lay_out(batch, mode)
        size, slots = shape_of(batch["masked_lm_positions"])
        used = batch.get("masked_lm_slots", tf.range(size * slots))
        index_type = tf.int32 if mode.fixed_shapes else tf.int64  # As in `PackedLayout`, to stay on a GPU.
        positions, ids = (
            tf.gather(tf.cast(tf.reshape(batch[f"masked_lm_{name}"], [-1]), index_type), used)
            for name in ("positions", "ids")
        )
        wanted = tf.concat([layout.summary_index(), layout.token_index(used // slots, positions)], axis=0)
        summaries, states = tf.split(model(batch, layout=layout, mode=mode, only=wanted), [size, -1])
        logits = model.predict_words(states, mode)

        def in_slots(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.scatter_nd(used[:, None], values, [size * slots]), [size, slots])

        outputs = {
            "masked_lm_loss": in_slots(vocabulary_cross_entropy(ids, logits)),
            "masked_lm_guess": in_slots(tf.argmax(logits, axis=1, output_type=index_type)),
        }
        if self.next_sentence:
            pooled = model.encoder.pool_tokens(summaries)
            outputs["next_sentence_logits"] = tf.cast(model.heads["next_sentence"](pooled), tf.float32)
        return outputs

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        losses = {"masked_lm": outputs["masked_lm_loss"]}
        if self.next_sentence:
            losses["next_sentence"] = cross_entropy(
                batch["next_sentence_labels"], outputs["next_sentence_logits"]
            )
        return losses

    def evaluate(self, examples: Examples, infer: Infer) -> Evaluation:
        outputs = infer(examples)
        losses = mean_losses(self, examples, outputs)
        metrics = {"loss": sum(losses.values())} | {f"{name}_loss": loss for name, loss in losses.items()}
        counted = examples["masked_lm_weights"] > 0
        metrics["masked_lm_accuracy"] = float(
            np.mean((outputs["masked_lm_guess"] == examples["masked_lm_ids"])[counted])
        )
        # A chosen token that was left as it is can be copied, which flatters the loss over all of them.
        shown = np.take_along_axis(examples["input_ids"], examples["masked_lm_positions"], axis=1)
        hidden = counted & (shown == self.tokenizer.id_of(self.tokenizer.special.mask))
        if hidden.any():
            metrics["mask_token_loss"] = float(outputs["masked_lm_loss"][hidden].mean())
        if self.next_sentence:
            guess = outputs["next_sentence_logits"].argmax(axis=1)
            metrics["next_sentence_accuracy"] = float(np.mean(guess == examples["next_sentence_labels"]))
        return Evaluation(metrics)
