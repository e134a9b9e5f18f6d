import numpy as np
import pytest

from bert_tf.modeling.config import BertConfig
from bert_tf.pretraining.initialization import initial_weights
from tests import samples


def attention_targets(config, weights, ids, head):
    """Where each token's query scores highest in the first layer, worked out without the model's code."""
    states = (
        weights["embeddings/word/embeddings"][ids] + weights["embeddings/position/embeddings"][: len(ids)]
    )
    states = (states - states.mean(axis=1, keepdims=True)) / states.std(axis=1, keepdims=True)
    query, key = (
        np.split(states @ weights[f"layer_0/{name}/kernel"], config.num_attention_heads, axis=1)[head]
        for name in ("query", "key")
    )
    return (query @ key.T).argmax(axis=1)


@pytest.mark.parametrize(("hidden", "heads"), [(128, 2), (768, 12)])
@pytest.mark.parametrize(("left_to_right", "offsets"), [(False, (-1, 1)), (True, (-1, -2))])
def test_two_heads_start_on_their_neighbours_at_every_position(hidden, heads, left_to_right, offsets):
    config = BertConfig(1000, hidden, 1, heads, 32, left_to_right=left_to_right)
    records = samples.masked_records(count=200)
    weights = initial_weights(config, [records], markers=(2, 3), seed=0)
    ids = np.random.default_rng(0).choice(records["input_ids"][:, 7], 512)
    for head, offset in enumerate(offsets):
        found = attention_targets(config, weights, ids, head) - np.arange(512)
        assert np.mean(found[2:-1] == offset) > 0.99


def test_words_with_like_neighbours_start_alike_and_the_bias_is_their_frequency():
    rng = np.random.default_rng(0)
    kinds = np.tile(np.arange(4), (300, 6))  # Each kind of word, of ten words, follows the kind before it.
    records = samples.masked_records(300) | {
        "input_ids": 10 + 10 * kinds + rng.integers(10, size=kinds.shape)
    }
    records |= {"input_mask": np.ones_like(kinds), "masked_lm_weights": np.zeros((300, 6))}
    weights = initial_weights(BertConfig(60, 64, 1, 2, 32), [records], markers=(2, 3), seed=0)
    words = weights["embeddings/word/embeddings"][10:50]
    nearest = np.argsort(words @ words.T, axis=1)[:, -10:]
    assert (nearest // 10 == np.arange(40)[:, None] // 10).all()
    frequency = np.bincount(records["input_ids"].ravel(), minlength=60) / kinds.size
    np.testing.assert_allclose(np.exp(weights["masked_lm/bias"]), frequency, atol=2e-4)
