"""The shape of a model, in the original's words, whatever its architecture."""

import dataclasses
from collections.abc import Mapping
from typing import Any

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
_OF_RELATIVES = ("family", "embedding_size", "position_offset", "classifier_dropout", "family_fields")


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
        family: Transformers' `model_type`, such as "bert", "roberta" or "modernbert".
        embedding_size: the embeddings' width, if ELECTRA projects them to `hidden_size`.
        position_offset: the rows that RoBERTa has before the first position's, beyond `max_position_embeddings`.
        classifier_dropout: the rate under the head, if not `hidden_dropout_prob`.
        family_fields: the settings that only this family has, under Transformers' names.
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
    family_fields: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    other_fields: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    def __post_init__(self) -> None:
        for name, limit in MAX_DIMENSIONS.items():
            check_count(name, getattr(self, name), limit)
        for name in _FRACTIONS:
            check_fraction(name, getattr(self, name))
        if self.embedding_size is not None:
            check_count("embedding_size", self.embedding_size, MAX_DIMENSIONS["hidden_size"])
        if self.classifier_dropout is not None:
            check_fraction("classifier_dropout", self.classifier_dropout)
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
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: values[name] for name in names if name in values})

    def to_dict(self) -> dict[str, Any]:
        """A plain BERT's has the original's fields alone, as stored runs and `.keras` files expect."""
        values, plain = dataclasses.asdict(self), BertConfig()
        del values["other_fields"]
        for name in _OF_RELATIVES:
            if values[name] == getattr(plain, name):
                del values[name]
        return values


def check_count(name: str, value: Any, limit: int) -> None:
    if type(value) is not int or not 1 <= value <= limit:
        raise UserError(f"{name} is {value!r}; it must be a whole number from 1 to {limit:,}.")


def check_fraction(name: str, value: Any) -> None:
    if type(value) not in (int, float) or not 0 <= value < 1:
        raise UserError(f"{name} is {value!r}; it must be a number from 0 to below 1.")
