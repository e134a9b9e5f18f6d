import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import BiLstm
from bert_tf.modeling.ops import Mode


@pytest.mark.parametrize("packed", [True, False])
def test_the_bilstm_has_the_outputs_and_gradients_of_keras_with_a_mask(packed):
    keras.utils.set_random_seed(0)
    ours = BiLstm(BertConfig(vocab_size=9, hidden_size=8, num_attention_heads=2), inputs=5, depth=1)
    theirs = keras.layers.Bidirectional(keras.layers.LSTM(4, return_sequences=True))
    theirs.build((None, None, 5))
    theirs.set_weights(ours.get_weights())
    values, upstream = tf.random.normal([4, 7, 5]), tf.random.normal([4, 7, 8])
    lengths = tf.constant([6, 1, 0, 3])
    real = tf.sequence_mask(lengths, 7)

    @tf.function
    def outputs_and_gradients(layer, **arguments):
        with tf.GradientTape() as tape:
            tape.watch(values)
            outputs = tf.where(real[..., None], layer(values, **arguments), 0.0)
        gradients = tape.gradient(outputs, [values, *layer.trainable_weights], upstream)
        return [tf.convert_to_tensor(tensor) for tensor in (outputs, *gradients)]

    found = outputs_and_gradients(ours, lengths=lengths, mode=Mode(fixed_shapes=not packed))
    for actual, expected in zip(found, outputs_and_gradients(theirs, mask=real), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
