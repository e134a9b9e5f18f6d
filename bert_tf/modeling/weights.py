"""Our names for weights: the path of layer names, such as `layer_0/query/kernel`."""

from collections.abc import Mapping

import keras
import numpy as np


def named_weights(layer: keras.layers.Layer) -> dict[str, keras.Variable]:
    """The weights below `layer`. The encoder's names have no prefix, wherever it stands."""
    children = layer._flatten_layers(include_self=False, recursive=False)
    named: dict[str, keras.Variable] = {}
    for child in children:
        prefix = "" if child.name == "encoder" else f"{child.name}/"
        named |= {prefix + name: weight for name, weight in named_weights(child).items()}
    inherited = {id(weight) for weight in named.values()}
    return named | {weight.name: weight for weight in layer.weights if id(weight) not in inherited}


def assign_weights(layer: keras.layers.Layer, weights: Mapping[str, np.ndarray]) -> None:
    """Sets every weight of `layer`; `weights` may hold more."""
    for name, variable in named_weights(layer).items():
        variable.assign(weights[name])
