"""The encoder of any architecture: embeddings, Transformer blocks and the pooler."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from bert_tf.modeling import ops
from bert_tf.modeling.blocks import Block
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Layer
from bert_tf.modeling.layout import Layout, PackedLayout, PaddedLayout
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.registry import architecture_of


@dataclasses.dataclass(frozen=True)
class HiddenStates:
    """`layers` holds the embeddings' output and then each layer's, all `[tokens, hidden]`."""

    layout: Layout
    layers: list[tf.Tensor]

    def sequence(self, layer: int = -1) -> tf.Tensor:
        """One of `layers` as float32 `[batch, length, hidden]`."""
        return self.layout.unflatten(tf.cast(self.layers[layer], tf.float32))


@keras.saving.register_keras_serializable("bert_tf")
class Encoder(Layer):
    """The embeddings, the Transformer blocks and, if wanted, the pooler. Call `hidden_states` to run it."""

    def __init__(self, config: BertConfig, pooler: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        architecture = architecture_of(config)
        self.embeddings = architecture.embeddings(config, name="embeddings")
        self.blocks = [
            architecture.block(config, index, name=f"layer_{index}")
            for index in range(config.num_hidden_layers)
        ]
        self.embeddings.build((None, None))  # For `summary`, which shows the output shapes of built layers.
        for block in self.blocks:
            block.build((None, config.hidden_size))
        self.final_norm = architecture.final_norm(config) if architecture.final_norm else None
        self.pooler = architecture.pooler(config) if pooler else None
        self.pools_by_mean = architecture.pools_by_mean(config)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pooler": self.pooler is not None}

    def lay_out(self, input_mask: tf.Tensor, mode: Mode) -> Layout:
        if mode.fixed_shapes and not mode.packing:
            return PaddedLayout(input_mask, self.config)
        return PackedLayout(input_mask, self.config, mode.packing, has_spare=mode.fixed_shapes)

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor,
        *,
        layout: Layout,
        mode: Mode,
        only: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """The flat output of the embeddings and of each layer. The last holds `only` the given tokens, if any."""
        layers = [self.embeddings(input_ids, segment_ids, layout=layout, mode=mode.branch(0))]
        positions = self.embeddings.relative_positions(layout, mode)
        for number, block in enumerate(self.blocks, 1):
            arguments = {"layout": layout, "mode": mode.branch(number)}
            arguments["only"] = only if number == len(self.blocks) else None
            if mode.recompute:
                layers.append(self._recomputed(block, layers[-1], arguments))
            else:
                layers.append(block(layers[-1], positions=positions, **arguments))
        if self.final_norm is not None:
            layers[-1] = self.final_norm(layers[-1])
        return layers

    def _recomputed(self, block: Block, hidden: tf.Tensor, arguments: dict[str, Any]) -> tf.Tensor:
        """Runs a block so that the backward pass runs it again, and need not keep its inner tensors."""

        def run(hidden: tf.Tensor) -> tf.Tensor:
            # A tensor from outside this function would get no gradient, so the positions are computed again.
            positions = self.embeddings.relative_positions(arguments["layout"], arguments["mode"])
            return block(hidden, positions=positions, **arguments)

        return tf.recompute_grad(run)(hidden)

    def hidden_states(
        self, input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor, mode: Mode = Mode()
    ) -> HiddenStates:
        """Every layer's output for every token of a `[batch, length]` batch."""
        layout = self.lay_out(tf.convert_to_tensor(input_mask), mode)
        return HiddenStates(layout, self(input_ids, segment_ids, layout=layout, mode=mode))

    def pool(self, encoded: HiddenStates) -> tf.Tensor:
        """The pooler's vector for each example, `[batch, hidden]`."""
        if self.pools_by_mean:
            return self.pool_tokens(encoded.layout.means(encoded.layers[-1]))
        return self.pool_tokens(tf.gather(encoded.layers[-1], encoded.layout.summary_index()))

    def pool_tokens(self, states: tf.Tensor) -> tf.Tensor:
        """The pooler, on any `[n, hidden]`."""
        assert self.pooler is not None
        return ops.activate(self.pooler(states), architecture_of(self.config).pooler_act, Mode())
