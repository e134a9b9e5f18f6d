"""An encoder with the heads of one task."""

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoded, Encoder
from bert_tf.modeling.heads import BiLstm
from bert_tf.modeling.layers import Layer
from bert_tf.modeling.layout import Layout
from bert_tf.modeling.ops import Mode

Tensors = Mapping[str, tf.Tensor]


class Bert(Layer):
    """A batch is `input_ids`, `input_mask` and `segment_ids`, each `[batch, length]`.

    `bilstm` puts a recurrent layer between the encoder and the heads, as the paper does to help a
    left-to-right model.
    """

    def __init__(
        self, config: BertConfig, heads: Sequence[keras.layers.Layer], pooler: bool, bilstm: bool = False
    ) -> None:
        super().__init__(config, name="bert")
        self.encoder = Encoder(config, pooler, name="encoder")
        self.heads = {head.name: head for head in heads}
        self.bilstm = BiLstm(config, config.hidden_size, depth=1, name="bilstm") if bilstm else None

    def encode(self, batch: Tensors, mode: Mode) -> Encoded:
        return self.encoder.encode(
            batch["input_ids"], batch["input_mask"], batch["segment_ids"], mode.branch(0)
        )

    def lay_out(self, batch: Tensors, mode: Mode) -> Layout:
        return self.encoder.lay_out(batch["input_mask"], mode)

    def call(self, batch: Tensors, *, layout: Layout, mode: Mode, only: tf.Tensor | None = None) -> tf.Tensor:
        """The final states `[tokens, hidden]` of all tokens, or of `only` some."""
        ids, segments = batch["input_ids"], batch["segment_ids"]
        if self.bilstm is None:
            return self.encoder(ids, segments, layout=layout, mode=mode.branch(0), only=only)[-1]
        states = layout.unflatten(self.encoder(ids, segments, layout=layout, mode=mode.branch(0))[-1])
        lengths = tf.reduce_sum(tf.cast(layout.mask, tf.int32), axis=1)
        states = self.bilstm(states, lengths=lengths, mode=mode.branch(1))
        cells = layout.flatten(tf.range(layout.batch * layout.length))
        return tf.gather(
            tf.reshape(states, [-1, self.config.hidden_size]),
            cells if only is None else tf.gather(cells, only),
        )

    def classify(self, states: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Dropout, then the classifier: `[n, hidden]` to float32 logits."""
        states = ops.dropout(states, self.config.hidden_dropout_prob, mode.branch(2))
        return tf.cast(self.heads["classifier"](states), tf.float32)

    def classify_examples(self, batch: Tensors, mode: Mode) -> tf.Tensor:
        """Logits `[batch, classes]` from each example's pooled output."""
        layout = self.lay_out(batch, mode)
        summaries = self(batch, layout=layout, mode=mode, only=layout.summary_index())
        return self.classify(self.encoder.pool_tokens(summaries), mode)

    def predict_words(self, states: tf.Tensor, mode: Mode) -> tf.Tensor:
        """`[n, hidden]` to logits `[n, vocab]`."""
        table = tf.convert_to_tensor(self.encoder.embeddings.word.embeddings.value)
        return self.heads["masked_lm"](states, table, mode=mode)
