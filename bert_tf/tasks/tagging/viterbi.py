"""The likeliest valid sequence of tags, as a TensorFlow graph.

A tagger judges each word alone, so on little data it often changes the type in the middle of a name. That turns
one entity into two wrong ones. Ruling such sequences out needs no training.
"""

from collections.abc import Sequence

import tensorflow as tf

from bert_tf.runtime.tagging import transitions


def best_tags(labels: Sequence[str], logits: tf.Tensor, word_mask: tf.Tensor) -> tf.Tensor:
    """`[windows, words]` from logits `[windows, words, labels]`. In each window, the real words come first."""
    # Padding scores 0 for any tag, and O may follow any, so it changes nothing for the words before it.
    logits = tf.where(word_mask[..., None] > 0, logits, 0.0)
    by_word, allowed = tf.transpose(logits, [1, 0, 2]), tf.constant(transitions(labels))

    def forwards(before: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        """The score of the best sequence that ends in each tag, `[windows, labels]`."""
        return tf.reduce_max(before[:, :, None] + allowed, axis=1) + own

    def backwards(following: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.argmax(scores + tf.gather(tf.transpose(allowed), following), axis=1, output_type=tf.int32)

    scores = tf.scan(forwards, by_word, tf.zeros_like(by_word[0]))
    follows_any = int(transitions(labels).min(axis=0).argmax())  # Such as O. It stands after the last word.
    outside = tf.fill([tf.shape(logits)[0]], follows_any)
    return tf.transpose(tf.scan(backwards, scores, outside, reverse=True))
