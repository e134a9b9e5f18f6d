import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf import BertConfig, UserError
from bert_tf.checkpoints.config_files import read_config
from bert_tf.modeling import ops
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layout import PackedLayout
from bert_tf.modeling.ops import Mode
from tests.support import ROOT

SMALL = BertConfig(50, 16, 2, 2, 32, max_position_embeddings=12, initializer_range=0.3)
ENCODER = Encoder(SMALL)


# The encoder and pooler of Google's releases. The paper rounds Base and Large to 110 and 340 million.
@pytest.mark.parametrize(
    ("name", "count"), [("tiny", 4_385_920), ("base", 109_482_240), ("large", 335_141_888)]
)
def test_parameter_counts(name, count):
    config = read_config(str(ROOT / "configs" / f"{name}.json"))
    encoder = Encoder(dataclasses.replace(config, num_hidden_layers=1))  # The layers are all alike.
    assert encoder.count_params() + (config.num_hidden_layers - 1) * encoder.blocks[0].count_params() == count


@settings(max_examples=15)
@given(st.lists(st.lists(st.booleans(), min_size=12, max_size=12), min_size=1, max_size=6))
def test_packing_changes_no_state_whatever_the_mask(mask):
    mask = np.array(mask)
    ids = tf.constant(np.random.default_rng(0).integers(0, 50, mask.shape), tf.int32)
    packed, padded = (
        ENCODER.hidden_states(ids, mask, ids % 2, Mode(fixed_shapes=not flag)).sequence()
        for flag in (True, False)
    )
    np.testing.assert_allclose(packed[mask], padded[mask], atol=1e-5)


def test_short_examples_share_a_row_and_padding_has_no_place():
    layout = PackedLayout(tf.sequence_mask([3, 10, 4, 7, 6], 12), SMALL)
    assert layout.flatten(tf.zeros([5, 12])).shape == [30]
    assert layout.to_rows(tf.zeros([30, 16])).shape == [3, 2, 10, 8]


@pytest.mark.parametrize("packed", [True, False])
def test_left_to_right_never_sees_ahead(packed):
    encoder = Encoder(dataclasses.replace(SMALL, left_to_right=True))
    ids = tf.constant([[1, 2, 3, 4, 0], [1, 2, 9, 9, 0]])
    encoded = encoder.hidden_states(ids, ids > 0, 0 * ids, Mode(fixed_shapes=not packed))
    states, pooled = encoded.sequence(), encoder.pool(encoded)
    np.testing.assert_allclose(states[0, :2], states[1, :2], atol=1e-6)
    assert np.abs(pooled[0] - pooled[1]).max() > 0.01


def test_dropout_has_its_rate_and_a_mask_for_each_use():
    mode = Mode(seed=tf.constant([1, 2]))
    first, again, other = (ops.dropout(tf.ones([999, 501]), 0.1, mode.branch(n)).numpy() for n in (0, 0, 1))
    assert (first == again).all()
    assert np.mean(first == 0) == pytest.approx(0.1, abs=2e-3)
    assert first.mean() == pytest.approx(1, abs=2e-3)
    assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.01, abs=1e-3)


def plain_layer_norm(x):
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return (x - mean) / tf.sqrt(variance) * x[0] + x[1]


TRAINING, LABELS = Mode(seed=tf.constant([0, 0])), tf.range(6)


def mask_for(x):
    return ops.dropout(tf.ones(x.shape), 0.3, TRAINING)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: ops.activate(x, "gelu", TRAINING), lambda x: tf.nn.gelu(x, approximate=True)),
        (lambda x: ops.activate(x, "gelu_erf", TRAINING), tf.nn.gelu),
        (lambda x: ops.dropout(x, 0.3, TRAINING), lambda x: x * mask_for(x)),
        (lambda x: ops.softmax_with_dropout(x, 0.3, TRAINING), lambda x: tf.nn.softmax(x) * mask_for(x)),
        (lambda x: ops.layer_norm(x, x[0], x[1], 1e-12), plain_layer_norm),
        (
            lambda x: ops.vocabulary_cross_entropy(LABELS, 30 * x),
            lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(LABELS, 30 * x),
        ),
    ],
)
def test_written_out_gradients_equal_autodiff(ours, theirs):
    x = tf.random.stateless_normal([6, 9], [1, 2], stddev=3)
    results = []
    for function in (ours, theirs):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        results.append((y, tape.gradient(y, x, tf.random.stateless_normal(y.shape, [3, 4]))))
    for mine, expected in zip(*results, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "field",
    [{"hidden_size": 770}, {"num_hidden_layers": 10**6}, {"vocab_size": "9"}, {"hidden_act": "swish"}],
)
def test_a_wrong_config_names_its_field(field):
    with pytest.raises(UserError, match=next(iter(field))):
        BertConfig(**field)
