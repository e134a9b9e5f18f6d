"""ModernBERT's `config.json`. Transformers 4 and 5 state the layers' kinds differently, and both read what we write."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.errors import UserError
from bert_tf.modeling.architecture import ConfigFormat
from bert_tf.modeling.config import MAX_DIMENSIONS, BertConfig, check_count, check_fraction

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


@dataclasses.dataclass(frozen=True)
class Settings:
    """A config's `family_fields`."""

    global_attn_every_n_layers: int = 3  # The first layer is global.
    local_attention: int = 128  # In the other layers, a token sees half as many tokens each way.
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    embedding_dropout: float = 0.0
    classifier_pooling: str = "cls"

    def __post_init__(self) -> None:
        for name in ("global_attn_every_n_layers", "local_attention"):
            check_count(name, getattr(self, name), MAX_DIMENSIONS["max_position_embeddings"])
        check_fraction("embedding_dropout", self.embedding_dropout)
        for theta in (self.global_rope_theta, self.local_rope_theta):
            if type(theta) not in (int, float) or theta <= 0:
                raise UserError(f"rope_theta is {theta!r}; it must be a positive number.")

    def is_global(self, index: int) -> bool:
        return index % self.global_attn_every_n_layers == 0


def settings_of(config: BertConfig) -> Settings:
    return Settings(**config.family_fields)


def _read(values: Mapping[str, Any]) -> dict[str, Any]:
    stated = {name: values[name] for name in dataclasses.asdict(Settings()) if name in values}
    for kind, name in ((_GLOBAL, "global_rope_theta"), (_LOCAL, "local_rope_theta")):
        rope = (values.get("rope_parameters") or {}).get(kind) or {}
        if rope.get("rope_type", "default") != "default":
            raise UserError(f"rope_type is {rope['rope_type']!r}, and bert-tf has only the default one.")
        if "rope_theta" in rope:
            stated[name] = rope["rope_theta"]
    kinds = values.get("layer_types") or []
    if kinds:
        stated["global_attn_every_n_layers"] = [*kinds, _GLOBAL].index(_GLOBAL, 1)
    settings = Settings(**stated)
    if any((kind == _GLOBAL) != settings.is_global(index) for index, kind in enumerate(kinds)):
        raise UserError(f"layer_types must have {_GLOBAL} first, and then at even intervals.")
    return {"family_fields": dataclasses.asdict(settings)}


FORMAT = ConfigFormat(
    renamed={
        "hidden_act": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    defaults={
        "max_position_embeddings": 8192,
        "norm_eps": 1e-5,
        "mlp_dropout": 0.0,
        "attention_dropout": 0.0,
        "classifier_dropout": 0.0,
    },
    supported={
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), (False,)),
        "decoder_bias": (True,),
        "classifier_activation": ("gelu",),
        "classifier_pooling": ("cls", "mean"),
        "rope_scaling": (),
    },
    read=_read,
    write=lambda config: dataclasses.asdict(settings_of(config)),
    restated=("layer_types", "rope_parameters"),
)
