"""The shape of a BERT model."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from bert_tf.errors import UserError

ACTIVATIONS = ("gelu", "gelu_erf", "relu", "tanh", "linear")

# Far above any published BERT, and low enough to refuse a slip of the hand before it fills the memory.
MAX_DIMENSIONS = {
    "vocab_size": 4_000_000,
    "hidden_size": 16_384,
    "num_hidden_layers": 256,
    "num_attention_heads": 256,
    "intermediate_size": 65_536,
    "max_position_embeddings": 65_536,
    "type_vocab_size": 1_024,
}
MAX_PARAMETERS = 20_000_000_000
_FRACTIONS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range", "layer_norm_eps")
_OF_RELATIVES = ("family", "embedding_size", "position_offset", "classifier_dropout")


class Family(NamedTuple):
    """What BERT's relatives do otherwise, where their configs have no field for it."""

    pooler_act: str = "tanh"  # The dense layer under the classifier is a pooler, whatever they call it.
    masked_lm_act: str | None = None  # If not `hidden_act`.
    has_segments: bool = True


FAMILIES = {
    "bert": Family(),
    "roberta": Family(masked_lm_act="gelu_erf"),
    "xlm-roberta": Family(masked_lm_act="gelu_erf"),
    "distilbert": Family("relu", has_segments=False),
    "electra": Family("gelu_erf", "gelu_erf"),
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The fields of the original's `bert_config.json`. The defaults are BERT-Base, uncased.

    >>> BertConfig(hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512)

    Args:
        vocab_size, max_position_embeddings, type_vocab_size: rows of the word, position and segment embeddings.
        hidden_size: the width of each token's state, which `num_attention_heads` must divide.
        intermediate_size: the width inside each layer's feed-forward network.
        hidden_act: "gelu" is the original's tanh form, and "gelu_erf" what Hub configs call "gelu".
        initializer_range: the deviation of new weights.
        left_to_right: a token attends only to itself and the tokens before it.
        family: Transformers' `model_type`: bert, roberta, xlm-roberta, distilbert or electra.
        embedding_size: the embeddings' width, if ELECTRA projects them to `hidden_size`.
        position_offset: the rows that RoBERTa has before the first position's, beyond `max_position_embeddings`.
        classifier_dropout: the rate under the head, if not `hidden_dropout_prob`.
        other_fields: the rest of a `config.json`, which is written back as it came.
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    left_to_right: bool = False
    family: str = "bert"
    embedding_size: int | None = None
    position_offset: int = 0
    classifier_dropout: float | None = None
    other_fields: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise UserError(f"family is {self.family!r}; it must be one of {', '.join(FAMILIES)}.")
        if self.embedding_size is not None and self.embedding_size not in range(
            1, MAX_DIMENSIONS["hidden_size"]
        ):
            raise UserError(f"embedding_size is {self.embedding_size!r}; it must be a width such as 128.")
        for name, limit in MAX_DIMENSIONS.items():
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= limit:
                raise UserError(f"{name} is {value!r}; it must be a whole number from 1 to {limit:,}.")
        for name in (*_FRACTIONS, *["classifier_dropout"] * (self.classifier_dropout is not None)):
            value = getattr(self, name)
            if type(value) not in (int, float) or not 0 <= value < 1:
                raise UserError(f"{name} is {value!r}; it must be a number from 0 to below 1.")
        if self.hidden_size % self.num_attention_heads:
            raise UserError(
                f"hidden_size {self.hidden_size} is not a multiple of "
                f"num_attention_heads {self.num_attention_heads}."
            )
        if self.hidden_act not in ACTIVATIONS:
            raise UserError(f"hidden_act is {self.hidden_act!r}; it must be one of {', '.join(ACTIVATIONS)}.")
        per_layer = 4 * self.hidden_size + 2 * self.intermediate_size
        if self.hidden_size * (self.vocab_size + self.num_hidden_layers * per_layer) > MAX_PARAMETERS:
            raise UserError(f"These dimensions give over {MAX_PARAMETERS:,} parameters, which is the limit.")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "BertConfig":
        """Takes the fields that describe the model; Google's own files hold others that no code reads."""
        return cls(
            **{field.name: values[field.name] for field in dataclasses.fields(cls) if field.name in values}
        )

    def to_dict(self) -> dict[str, Any]:
        """A plain BERT's has the original's fields alone, as stored runs and `.keras` files expect."""
        values = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare
        }
        return {
            name: v
            for name, v in values.items()
            if name not in _OF_RELATIVES or v != getattr(BertConfig, name)
        }
