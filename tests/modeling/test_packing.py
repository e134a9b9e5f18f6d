import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.modeling import packing

LENGTHS = st.lists(st.integers(1, 12), min_size=1, max_size=9).map(np.array)


def mask_of(lengths):
    return np.arange(12) < lengths[:, None]


@given(LENGTHS)
def test_the_host_and_the_graph_pack_alike(lengths):
    for ours, theirs in zip(
        packing.pack(mask_of(lengths)), packing.pack_in_graph(tf.constant(mask_of(lengths))), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@given(LENGTHS, st.integers(0, 5), st.integers(0, 2))
def test_fixed_shapes_give_each_token_a_slot_in_its_examples_row(lengths, spare_tokens, spare_rows):
    least = packing.needs(lengths, 12)
    packed = packing.pack(
        mask_of(lengths), packing.Capacity(least.tokens + spare_tokens, least.rows + spare_rows)
    )
    assert packed.token_of_slot.shape == (least.rows + spare_rows, 12)
    slots, cells = packed.slot_of_token[: least.tokens], packed.cell_of_token[: least.tokens]
    assert packed.token_of_slot.ravel()[slots].tolist() == list(range(least.tokens))
    assert (packed.example_of_slot.ravel()[slots] == cells // 12 + 1).all()
    assert all(len(set(slots[cells // 12 == example] // 12)) == 1 for example in range(len(lengths)))
