"""What an architecture tells the rest of the package: its config, its layers and its weights' names.

Our name for a weight is the path of its layers, such as `layer_0/query/kernel` (see `weights.py`).
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras

from bert_tf.modeling.blocks import BaseEmbeddings, Block
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense

Shapes = dict[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfigFormat:
    """Where Transformers' `config.json` of a family differs from the fields of `BertConfig`."""

    # Their name for a field of ours.
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # What Transformers assumes where the file is silent.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # For some of their fields, the values that our layers compute. Any other is refused.
    supported: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    # From their values to those of our fields that take more than renaming, and back.
    read: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda values: {}
    write: Callable[[BertConfig], dict[str, Any]] = lambda config: {}
    # Fields of their config.json that `write` gives again under other names, so that the old ones must be dropped.
    restated: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Names:
    """Transformers' name for each of our layers. Layers with the same name are stored side by side in one matrix."""

    body: str  # The prefix that `{body}` stands for. The folder of an encoder with no head leaves it out.
    blocks: str  # The list of Transformer blocks.
    in_block: Mapping[str, str]
    others: Mapping[str, str]
    # Changes to `others` for one task. An empty name says that the task's class has no such layer.
    by_task: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    # Further names under which a file may hold one of our weights.
    copies: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    # Patterns for the variables that Transformers does not read either, each with what it is.
    unused: Mapping[str, str] = dataclasses.field(default_factory=dict)


def _dense_pooler(config: BertConfig) -> keras.layers.Layer:
    return dense(config, config.hidden_size, config.hidden_size, name="pooler")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """One family of models. The defaults are BERT's."""

    title: str  # How Transformers' classes begin, as in RobertaModel.
    tokenizer_class: str  # For a folder that names none.
    config_format: ConfigFormat = dataclasses.field(default_factory=ConfigFormat)
    names: Names
    shapes: Callable[[BertConfig], Shapes]  # Of the encoder, the pooler and the pretraining heads.

    embeddings: type[BaseEmbeddings]
    block: type[Block]
    final_norm: Callable[[BertConfig], keras.layers.Layer] | None = None
    # Whether attention with queries and keys of zero gives each token the mean of its example.
    # Only then can a classifier get a layer that takes that mean: see tasks/mean_layer.py.
    attends_evenly: bool = True

    # The pooler is the layer under a classifier, whatever Transformers calls it.
    pooler: Callable[[BertConfig], keras.layers.Layer] = _dense_pooler
    pooler_act: str = "tanh"
    pools_by_mean: Callable[[BertConfig], bool] = lambda config: False  # Otherwise it reads one token.
    pooler_on_tokens: bool = False  # Whether it also stands under the heads that read every token.
    masked_lm_act: str | None = None  # If not the config's `hidden_act`.

    @property
    def has_segments(self) -> bool:
        return self.embeddings.has_segments
