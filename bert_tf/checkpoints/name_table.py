"""Name tables: where a format keeps each of our weights. One table both reads and writes."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.registry import architecture_of

Shape = tuple[int, ...]
# Each of these is whole or absent.
OPTIONAL_LAYERS = ("pooler", "masked_lm", "next_sentence", "classifier", "span")
# The top-level layers that any task may use. Any other is a head, and belongs to the task that trained it.
_SHARED_LAYERS = re.compile(r"embeddings|layer_\d+|final_norm|pooler|masked_lm|next_sentence")


class StoredTensors(NamedTuple):
    """The variables of a file, read one at a time so that memory holds one copy of the model."""

    path: str
    shapes: Mapping[str, Shape]
    read: Callable[[str], np.ndarray]


@dataclasses.dataclass(frozen=True)
class StoredName:
    """A format's name for one weight, and its layout there."""

    name: str
    transposed: bool = False
    # The shape there, if the format gives the attention heads an axis.
    split: Shape | None = None
    # Other names for the same weight. All that a file has must hold the same values.
    aliases: tuple[str, ...] = ()
    # Whether the task decides the shape, and not the config.
    any_shape: bool = False
    # The weight is this one of so many equal parts, which are stacked along the stored tensor's first axis.
    part: int = 0
    parts: int = 1

    def shape(self, ours: Shape) -> Shape:
        shape = self.split or (ours[::-1] if self.transposed else ours)
        return (shape[0] * self.parts, *shape[1:]) if self.parts > 1 else shape

    def write(self, weight: np.ndarray) -> np.ndarray:
        laid_out = weight.T if self.transposed else weight.reshape(self.shape(weight.shape))
        return np.ascontiguousarray(laid_out, np.float32)

    def read(self, value: np.ndarray, ours: Shape) -> np.ndarray:
        if self.parts > 1:
            value = np.split(value, self.parts)[self.part]
        return np.ascontiguousarray(value.T if self.transposed else value.reshape(ours), np.float32)


NameTable = dict[str, StoredName]


def make_table(
    config: BertConfig,
    leaves: Mapping[str, str],
    block: Callable[[int], str],
    in_block: Mapping[str, str],
    others: Mapping[str, str | None],
) -> NameTable:
    """A format's table, from its names for our layers. The weights of a layer that has no name are left out.

    Args:
        leaves: what follows a layer's name, for each of kernel, bias, gamma, beta and embeddings.
        block: how the names in the Transformer block with this index begin.
        in_block: the rest of the name, for each layer of a block.
        others: the whole name, for the layers outside the blocks.
    """
    layers = dict(others)
    for index in range(config.num_hidden_layers):
        layers |= {f"layer_{index}/{ours}": block(index) + theirs for ours, theirs in in_block.items()}
    table = {}
    for name in weight_shapes(config, outputs=0):
        layer, _, leaf = name.rpartition("/")
        if layers.get(layer):
            table[name] = StoredName(f"{layers[layer]}{leaves[leaf]}")
    return table


def split_heads(table: NameTable, config: BertConfig) -> NameTable:
    """`table` for a format whose attention weights have an axis for the heads, as Keras's do."""
    hidden, heads = config.hidden_size, (config.num_attention_heads, config.head_size)
    splits: dict[str, Shape] = {"attention_output/kernel": (*heads, hidden)}
    for name in ("query", "key", "value"):
        splits |= {f"{name}/kernel": (hidden, *heads), f"{name}/bias": heads}
    return {
        name: dataclasses.replace(entry, split=splits.get(name.partition("/")[2]))
        for name, entry in table.items()
    }


def weight_shapes(config: BertConfig, outputs: int) -> dict[str, Shape]:
    """Every weight that a model may have, if its classifier has so many outputs."""
    hidden = config.hidden_size
    return architecture_of(config).shapes(config) | {
        "classifier/kernel": (hidden, outputs),
        "classifier/bias": (outputs,),
        "span/kernel": (hidden, 2),
        "span/bias": (2,),
    }


def top_layer(name: str) -> str:
    """`layer_0` for the weight `layer_0/query/kernel`."""
    return name.partition("/")[0]


def is_head(name: str) -> bool:
    """Whether a weight or a top-level layer belongs to one fine-tuning task."""
    return not _SHARED_LAYERS.fullmatch(top_layer(name))


def read_weights(
    tensors: StoredTensors, table: NameTable, config: BertConfig, set_aside: Mapping[str, str]
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Our weights, and the outcome of every variable. `set_aside` explains those that are no weights."""
    found = {}
    for ours, entry in table.items():
        names = [name for name in (entry.name, *entry.aliases) if name in tensors.shapes]
        if names:
            found[ours] = names
    _check_names(tensors, table, found, set_aside, config.family)
    shapes = _checked_shapes(tensors, table, found, config)
    weights, variable_map = {}, dict(set_aside)
    for ours, (name, *copies) in found.items():
        value = tensors.read(name)
        if not value.dtype.name.startswith(("float", "bfloat")):
            raise UserError(f"{name} in {tensors.path} is {value.dtype}. Use the model before quantization.")
        for copy in copies:
            if not np.array_equal(value, tensors.read(copy)):
                raise UserError(
                    f"{copy} in {tensors.path} differs from {name}, to which the model ties it. "
                    "Use a model with tied weights."
                )
            variable_map[copy] = "tied copy"
        weights[ours], variable_map[name] = table[ours].read(value, shapes[ours]), ours
    return weights, variable_map


def _check_names(
    tensors: StoredTensors,
    table: NameTable,
    found: Mapping[str, list[str]],
    set_aside: Mapping[str, str],
    family: str,
) -> None:
    absent = set(OPTIONAL_LAYERS) - {top_layer(ours) for ours in found}
    missing = [
        entry.name for ours, entry in table.items() if ours not in found and top_layer(ours) not in absent
    ]
    unexpected = sorted(set(tensors.shapes).difference(set_aside, *found.values()))
    problems = [f"lacks {_some(missing)}"] if missing else []
    problems += [f"holds {_some(unexpected)}, for which the model has no place"] if unexpected else []
    if problems:
        raise UserError(
            f"{tensors.path} {', and '.join(problems)}. "
            f"Check that it is of the type {family!r}, with standard heads, and that the config is its own."
        )


def _checked_shapes(
    tensors: StoredTensors, table: NameTable, found: Mapping[str, list[str]], config: BertConfig
) -> dict[str, Shape]:
    stored = {ours: tensors.shapes[names[0]] for ours, names in found.items()}
    shapes = weight_shapes(config, outputs=int(np.prod(stored.get("classifier/bias", 0))))
    shapes |= {ours: shape for ours, shape in stored.items() if table[ours].any_shape}
    for ours, shape in stored.items():
        expected = table[ours].shape(shapes[ours])
        if shape != expected:
            raise UserError(
                f"{found[ours][0]} in {tensors.path} has the shape {list(shape)}, but the config calls for "
                f"{list(expected)}. Use the config that came with these weights."
            )
    return shapes


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
