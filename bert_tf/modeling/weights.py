"""Our names for layers and weights: the path of layer names, such as `layer_0/query/kernel`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np


def named_layers(layer: keras.layers.Layer, prefix: str = "") -> Iterator[tuple[str, keras.layers.Layer]]:
    """`layer` and all below it, parents first, each with the prefix of its weights' names."""
    yield prefix, layer
    for child in _children(layer):
        yield from named_layers(child, prefix + _prefix(child))


def named_weights(layer: keras.layers.Layer) -> dict[str, keras.Variable]:
    named = {
        _prefix(child) + name: weight
        for child in _children(layer)
        for name, weight in named_weights(child).items()
    }
    inherited = {id(weight) for weight in named.values()}
    return named | {weight.name: weight for weight in layer.weights if id(weight) not in inherited}


def assign_weights(layer: keras.layers.Layer, weights: Mapping[str, np.ndarray]) -> None:
    """Sets every weight of `layer`; `weights` may hold more. They include what LoRA added, so its factors become 0."""
    for name, variable in named_weights(layer).items():
        variable.assign(np.zeros(variable.shape) if is_lora(name) else weights[name])


def is_lora(name: str) -> bool:
    return name.endswith(("/lora_kernel_a", "/lora_kernel_b"))


def merged_weights(layer: keras.layers.Layer) -> dict[str, np.ndarray]:
    """The weights' values, with LoRA's products added to their matrices."""
    # Views of the variables' memory: a copy would add a third to the peak of training.
    values = {
        name: np.asarray(memoryview(weight.value.value())) for name, weight in named_weights(layer).items()
    }
    for name in [name for name in values if name.endswith("/lora_kernel_a")]:
        prefix = name.removesuffix("lora_kernel_a")
        product = values.pop(name) @ values.pop(f"{prefix}lora_kernel_b")
        values[f"{prefix}kernel"] = values[f"{prefix}kernel"] + product
    return values


def _prefix(layer: keras.layers.Layer) -> str:
    """The encoder's weights have the same names wherever it stands."""
    return "" if layer.name == "encoder" else f"{layer.name}/"


def _children(layer: keras.layers.Layer) -> Iterator[keras.layers.Layer]:
    if isinstance(layer, keras.Sequential):
        return iter(layer.layers)
    return _layers_in(value for name, value in vars(layer).items() if not name.startswith("_"))


def _layers_in(values: Iterable[Any]) -> Iterator[keras.layers.Layer]:
    for value in values:
        if isinstance(value, keras.layers.Layer):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from _layers_in(value.values() if isinstance(value, dict) else value)
