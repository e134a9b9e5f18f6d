"""DeBERTa-v3's `config.json`. The other layouts that this file can describe, such as v2's convolution, are refused."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.errors import UserError
from bert_tf.modeling.architecture import ConfigFormat
from bert_tf.modeling.config import MAX_DIMENSIONS, BertConfig, check_count


@dataclasses.dataclass(frozen=True)
class Settings:
    """A config's `family_fields`."""

    position_buckets: int = 256  # For the distances in one direction.
    max_relative_positions: int = 512  # The distance at which the last bucket begins.

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            check_count(name, value, MAX_DIMENSIONS["max_position_embeddings"])
        if not 1 <= self.position_buckets // 2 < self.max_relative_positions - 1:
            raise UserError("position_buckets must be from 2 to below twice max_relative_positions.")


def settings_of(config: BertConfig) -> Settings:
    return Settings(**config.family_fields)


_V3: dict[str, Any] = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
    "pooler_hidden_act": "gelu",
    "type_vocab_size": 0,
}


def _read(values: Mapping[str, Any]) -> dict[str, Any]:
    reach = values.get("max_relative_positions", -1)
    if reach == -1:
        reach = values.get("max_position_embeddings", 512)
    settings = Settings(values.get("position_buckets", -1), reach)
    # As in the other families with no segment embeddings, the ids of two segments are accepted and not used.
    return {"family_fields": dataclasses.asdict(settings), "type_vocab_size": 2}


def _write(config: BertConfig) -> dict[str, Any]:
    # With `legacy`, Transformers looks for the masked-LM head under BERT's names.
    return _V3 | dataclasses.asdict(settings_of(config)) | {"legacy": True}


FORMAT = ConfigFormat(
    renamed={"classifier_dropout": "cls_dropout"},
    defaults={
        "layer_norm_eps": 1e-7,
        "relative_attention": False,
        "position_biased_input": True,
        "share_att_key": False,
        "norm_rel_ebd": "none",
        "pos_att_type": [],
    },
    supported={
        **{name: (value,) for name, value in _V3.items()},
        "pos_att_type": (["p2c", "c2p"], ["c2p", "p2c"], "p2c|c2p", "c2p|p2c"),
        "conv_kernel_size": (0,),
    },
    read=_read,
    write=_write,
)
