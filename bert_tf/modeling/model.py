"""An encoder with the heads of one task."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder, HiddenStates
from bert_tf.modeling.heads import BiLstm
from bert_tf.modeling.layers import Layer
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.registry import architecture_of

Tensors = Mapping[str, tf.Tensor]

_TOKEN_HEADS = ("classifier", "span", "masked_lm")  # Without `pooler`, these read every token.


class Bert(Layer):
    """What a task's `forward` gets: the encoder, and the task's `heads` by name.

    A batch is `input_ids`, `input_mask` and `segment_ids`, each `[batch, length]`. Most tasks need only
    `pooled_output` or `sequence_output`:

    >>> logits = model.heads["stars"](model.dropout(model.pooled_output(batch, mode), mode))

    Args:
        config: the encoder's shape.
        heads: built layers, each with a name.
        pooler: whether the task calls `pooled_output`.
        bilstm: puts a recurrent layer on the encoder, as the paper does to help a left-to-right model.
    """

    def __init__(
        self, config: BertConfig, heads: Sequence[keras.layers.Layer], pooler: bool, bilstm: bool = False
    ) -> None:
        super().__init__(config, name="bert")
        has_token_head = not pooler and any(head.name in _TOKEN_HEADS for head in heads)
        self._pooler_on_tokens = has_token_head and architecture_of(config).pooler_on_tokens
        self.encoder = Encoder(config, pooler or self._pooler_on_tokens, name="encoder")
        self.heads = {head.name: head for head in heads}
        self.bilstm = BiLstm(config, config.hidden_size, depth=1, name="bilstm") if bilstm else None

    def hidden_states(self, batch: Tensors, mode: Mode) -> HiddenStates:
        return self.encoder.hidden_states(
            batch["input_ids"], batch["input_mask"], batch["segment_ids"], mode.branch(0)
        )

    def lay_out(self, batch: Tensors, mode: Mode) -> Layout:
        return self.encoder.lay_out(batch["input_mask"], mode)

    def call(self, batch: Tensors, *, layout: Layout, mode: Mode, only: tf.Tensor | None = None) -> tf.Tensor:
        """The final states `[tokens, hidden]` of all tokens, or of `only` some."""
        ids, segments = batch["input_ids"], batch["segment_ids"]
        if self.bilstm is None:
            states = self.encoder(ids, segments, layout=layout, mode=mode.branch(0), only=only)[-1]
        else:
            states = self.encoder(ids, segments, layout=layout, mode=mode.branch(0))[-1]
            states = self.bilstm.read_tokens(states, layout, mode.branch(1), only)
        return self.encoder.pool_tokens(states) if self._pooler_on_tokens else states

    def sequence_output(self, batch: Tensors, mode: Mode) -> tf.Tensor:
        """The final states, `[batch, length, hidden]`. Those at padding mean nothing."""
        layout = self.lay_out(batch, mode)
        return layout.unflatten(self(batch, layout=layout, mode=mode))

    def summary(self, batch: Tensors, mode: Mode) -> tf.Tensor:
        """What the pooler reads of each example, `[batch, hidden]`. Mostly that is the state of `[CLS]`."""
        layout = self.lay_out(batch, mode)
        if self.encoder.pools_by_mean:
            return layout.means(self(batch, layout=layout, mode=mode))
        return self(batch, layout=layout, mode=mode, only=layout.summary_index())

    def pooled_output(self, batch: Tensors, mode: Mode) -> tf.Tensor:
        """One vector for each example, `[batch, hidden]`, for a classifier to read."""
        return self.encoder.pool_tokens(self.summary(batch, mode))

    def dropout(self, states: tf.Tensor, mode: Mode) -> tf.Tensor:
        """The config's dropout, in training only. It repeats exactly when a run resumes, as Keras's would not."""
        own = self.config.classifier_dropout
        return ops.dropout(states, self.config.hidden_dropout_prob if own is None else own, mode.branch(2))

    def classify(self, states: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Dropout, then the head named `classifier`: `[n, hidden]` to float32 logits."""
        return tf.cast(self.heads["classifier"](self.dropout(states, mode)), tf.float32)

    def predict_words(self, states: tf.Tensor, mode: Mode) -> tf.Tensor:
        """`[n, hidden]` to logits `[n, vocab]`."""
        return self.heads["masked_lm"](states, self.encoder.embeddings.word.whole(), mode=mode)
