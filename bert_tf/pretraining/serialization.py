"""Writes `tf.train.Example`s with NumPy, for a whole chunk at once: protobuf takes one integer at a time."""

import itertools
from typing import NamedTuple

import numpy as np

from bert_tf.data.batching import Examples


class _Bytes(NamedTuple):
    """A byte string for each example: those of its row of `data` that are marked in `kept`."""

    data: np.ndarray  # uint8 [examples, width]
    kept: np.ndarray  # bool [examples, width]
    sizes: np.ndarray  # [examples]


def serialize(examples: Examples) -> list[bytes]:
    """One record for each example, holding the same bytes as protobuf's deterministic serialization."""
    count = len(examples["input_ids"])
    if not count:
        return []
    entries = []
    for name in sorted(examples):
        values = examples[name].reshape(count, -1)
        if values.dtype.kind == "f":  # Feature.float_list is field 2, and Feature.int64_list field 3.
            feature = _field(2, _field(1, [_fixed(values.astype("<f4").view(np.uint8))]))
        else:
            feature = _field(3, _field(1, [_varints(values)]))
        entries += _field(1, [*_field(1, [_constant(name.encode(), count)]), *_field(2, feature)])
    parts = _field(1, entries)
    data, kept = np.hstack([part.data for part in parts]), np.hstack([part.kept for part in parts])
    joined = data[kept].tobytes()
    ends = np.cumsum(sum(part.sizes for part in parts)).tolist()
    return [joined[start:end] for start, end in itertools.pairwise([0, *ends])]


def _field(number: int, content: list[_Bytes]) -> list[_Bytes]:
    """A length-delimited field: its tag, its size, its content."""
    sizes = np.sum([part.sizes for part in content], axis=0)
    return [_constant(bytes([number << 3 | 2]), len(sizes)), _varints(sizes[:, None]), *content]


def _varints(values: np.ndarray) -> _Bytes:
    """Seven bits to a byte, lowest first, with the top bit set on every byte but a number's last."""
    width = -(-int(values.max()).bit_length() // 7)
    if width <= 1:
        return _fixed(values.astype(np.uint8))
    data, kept = np.empty((*values.shape, width), np.uint8), np.ones((*values.shape, width), bool)
    sizes = np.full(len(values), values.shape[1])
    for index in range(width - 1):
        goes_on = values > 127
        data[..., index] = values.astype(np.uint8) | goes_on * np.uint8(128)
        kept[..., index + 1] = goes_on
        sizes += goes_on.sum(axis=1, dtype=np.int32)
        values = values >> 7
    data[..., -1] = values
    return _Bytes(data.reshape(len(data), -1), kept.reshape(len(data), -1), sizes)


def _constant(content: bytes, count: int) -> _Bytes:
    return _fixed(np.broadcast_to(np.frombuffer(content, np.uint8), (count, len(content))))


def _fixed(data: np.ndarray) -> _Bytes:
    return _Bytes(data, np.broadcast_to(True, data.shape), np.full(len(data), data.shape[1]))
