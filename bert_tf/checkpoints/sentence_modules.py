"""What sentence-transformers puts on an encoder: pooling, dense layers, normalisation and prompts."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


class DenseModule(NamedTuple):
    activation: str  # PyTorch's class, such as "Tanh".
    weights: dict[str, np.ndarray]  # `kernel`, and `bias` if it has one.


@dataclasses.dataclass(frozen=True)
class SentenceModules:
    pooling: tuple[str, ...] = ("mean",)  # Several stand side by side.
    include_prompt: bool = True  # Whether the prompt's tokens are pooled.
    dense: tuple[DenseModule, ...] = dataclasses.field(default=(), compare=False)
    normalize: bool = False
    max_seq_length: int | None = None
    do_lower_case: bool = False  # Before the tokenizer sees the text.
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)
    default_prompt_name: str | None = None
    similarity: str = "cosine"
    truncate_dim: int | None = None
    # Why its vectors cannot be made here. The encoder can still be fine-tuned.
    refusal: str | None = None

    def weights(self) -> dict[str, np.ndarray]:
        return {
            f"sentence_dense_{n}/{leaf}": value
            for n, each in enumerate(self.dense)
            for leaf, value in each.weights.items()
        }

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> Self:
        """With those of its weights that `weights` has, by their names in `self.weights()`."""
        dense = (
            each._replace(
                weights={
                    leaf: weights.get(f"sentence_dense_{n}/{leaf}", old) for leaf, old in each.weights.items()
                }
            )
            for n, each in enumerate(self.dense)
        )
        return dataclasses.replace(self, dense=tuple(dense))
