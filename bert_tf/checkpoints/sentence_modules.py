"""What sentence-transformers puts on an encoder: pooling, dense layers, normalisation and prompts."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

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
        dense = []
        for n, module in enumerate(self.dense):
            own = {
                leaf: weights.get(f"sentence_dense_{n}/{leaf}", old) for leaf, old in module.weights.items()
            }
            dense.append(module._replace(weights=own))
        return dataclasses.replace(self, dense=tuple(dense))

    def with_options(self, settings: Mapping[str, Any]) -> Self:
        """The modules with which sentence-transformers gives the vectors of an embedding task with these settings."""
        changes: dict[str, Any] = {name: settings.get(name) for name in ("max_seq_length", "truncate_dim")}
        changes["normalize"] = bool(settings.get("normalize"))
        if settings.get("pooling"):
            changes |= {"pooling": (settings["pooling"],), "refusal": None}
        if settings.get("prompt") is not None:
            changes |= {
                "prompts": self.prompts | {"default": settings["prompt"]},
                "default_prompt_name": "default",
            }
        elif settings.get("prompt_name"):
            changes["default_prompt_name"] = settings["prompt_name"]
        return dataclasses.replace(self, **changes)
