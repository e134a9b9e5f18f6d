import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data import batching
from bert_tf.data.batching import Chunk, DataPosition, Stream, TrainingData
from bert_tf.errors import UserError


def numbered(sizes):
    chunks = [{"n": part} for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])]
    return TrainingData(lambda epoch, skip: map(Chunk.of, chunks[skip:]), "")


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 12), st.integers(0, 8))
def test_a_stream_covers_each_epoch_once_and_resumes_anywhere(sizes, batch_size, steps):
    total, stream = sum(sizes), Stream(numbered(sizes), 7, DataPosition())
    seen = [n for _ in range(steps) for n in stream.take(batch_size)["n"]]
    resumed = Stream(numbered(sizes), 7, stream.place)
    rest = list(stream.take(2 * total)["n"])
    assert list(resumed.take(2 * total)["n"]) == rest
    for epoch in np.reshape((seen + rest)[: 2 * total], (2, total)):
        assert sorted(epoch) == list(range(total))


def test_the_order_depends_on_the_seed_and_the_epoch():
    first, second = (Stream(numbered([50]), seed, DataPosition()).take(100)["n"].tolist() for seed in (1, 2))
    assert first != second
    assert first[:50] != first[50:]


def test_no_examples_is_an_error():
    with pytest.raises(UserError, match="no examples"):
        Stream(TrainingData(lambda epoch, skip: iter([]), ""), 0, DataPosition())


@given(st.lists(st.integers(-5, 2**31 - 1), min_size=1, max_size=9), st.integers(0, 12), st.integers(1, 5))
def test_a_batch_has_the_values_and_then_zeros(values, start, size):
    batch = batching.as_batch(batching.compact({"n": np.array(values, np.int32)}), start, size)
    assert batch["n"].tolist() == (values[start:] + [0] * size)[:size]
