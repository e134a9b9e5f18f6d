"""Name tables: where a format keeps each of our weights. One table both reads and writes."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig

Shape = tuple[int, ...]
DENSE = ("kernel", "bias")
NORM = ("gamma", "beta")
# Each of these is whole or absent.
OPTIONAL_LAYERS = ("pooler", "masked_lm", "next_sentence", "classifier", "span")
# The top-level layers that any task may use. Any other is a head, and belongs to the task that trained it.
_SHARED_LAYERS = re.compile(r"embeddings|layer_\d+|pooler|masked_lm|next_sentence")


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

    def shape(self, ours: Shape) -> Shape:
        return self.split or (ours[::-1] if self.transposed else ours)

    def write(self, weight: np.ndarray) -> np.ndarray:
        laid_out = weight.T if self.transposed else weight.reshape(self.shape(weight.shape))
        return np.ascontiguousarray(laid_out, np.float32)

    def read(self, value: np.ndarray, ours: Shape) -> np.ndarray:
        return np.ascontiguousarray(value.T if self.transposed else value.reshape(ours), np.float32)


NameTable = dict[str, StoredName]


def layer(ours: str, leaves: Iterable[str], *entries: str | StoredName) -> NameTable:
    """The rows for one of our layers: `layer("pooler", DENSE, "pool/w", "pool/b")`."""
    return {
        f"{ours}/{leaf}": StoredName(entry) if isinstance(entry, str) else entry
        for leaf, entry in zip(leaves, entries, strict=True)
    }


def split_heads(table: NameTable, config: BertConfig) -> NameTable:
    """`table` for a format whose attention weights have an axis for the heads, as Keras's do."""
    hidden = config.hidden_size
    heads = (config.num_attention_heads, hidden // config.num_attention_heads)
    splits: dict[str, Shape] = {"attention_output/kernel": (*heads, hidden)}
    for name in ("query", "key", "value"):
        splits |= {f"{name}/kernel": (hidden, *heads), f"{name}/bias": heads}
    return {
        name: dataclasses.replace(entry, split=splits.get(name.partition("/")[2]))
        for name, entry in table.items()
    }


def weight_shapes(config: BertConfig, outputs: int) -> dict[str, Shape]:
    """Every weight that a model may have, if its classifier has so many outputs."""
    hidden, inner, narrow = config.hidden_size, config.intermediate_size, config.embedding_width
    shapes: dict[str, Shape] = {
        "embeddings/word/embeddings": (config.vocab_size, narrow),
        "embeddings/position/embeddings": (config.position_offset + config.max_position_embeddings, narrow),
        "masked_lm/bias": (config.vocab_size,),
    }
    if config.traits.has_segments:
        shapes["embeddings/segment/embeddings"] = (config.type_vocab_size, narrow)
    dense = {"pooler": (hidden, hidden), "masked_lm/transform": (hidden, narrow)}
    dense |= {"embeddings/projection": (narrow, hidden)} if config.embedding_size else {}
    dense |= {"next_sentence": (hidden, 2), "classifier": (hidden, outputs), "span": (hidden, 2)}
    norms = {"embeddings/norm": narrow, "masked_lm/norm": narrow}
    for i in range(config.num_hidden_layers):
        for name in ("query", "key", "value", "attention_output"):
            dense[f"layer_{i}/{name}"] = (hidden, hidden)
        dense |= {f"layer_{i}/intermediate": (hidden, inner), f"layer_{i}/output": (inner, hidden)}
        norms |= {f"layer_{i}/attention_norm": hidden, f"layer_{i}/output_norm": hidden}
    for name, shape in dense.items():
        shapes |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    return shapes | {f"{name}/{leaf}": (width,) for name, width in norms.items() for leaf in NORM}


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
    found = {
        ours: names
        for ours, entry in table.items()
        if (names := [name for name in (entry.name, *entry.aliases) if name in tensors.shapes])
    }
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
                    f"{copy} in {tensors.path} differs from {name}, to which BERT ties it. "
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
    problems += [f"holds {_some(unexpected)}, for which BERT has no place"] if unexpected else []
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
        if shape != (expected := table[ours].shape(shapes[ours])):
            raise UserError(
                f"{found[ours][0]} in {tensors.path} has the shape {list(shape)}, but the config calls for "
                f"{list(expected)}. Use the config that came with these weights."
            )
    return shapes


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
