"""From each word's tag to the entities of a text, as a TensorFlow graph."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from bert_tf.modeling.model import Tensors
from bert_tf.runtime.tagging import split_tag
from bert_tf.text import sequences
from bert_tf.text.strings import cut


def from_tags(
    labels: Sequence[str], texts: tf.Tensor, features: Tensors, logits: tf.Tensor, tags: tf.Tensor
) -> Tensors:
    """Entities `[texts, most entities]`, padded, and their `count`. A score is the mean over the entity's words.

    Args:
        labels: the tags, such as O, B-PER and I-PER.
        texts: `[texts]`.
        features: their windows, from `windows.on_text`.
        logits: `[windows, words, labels]`.
        tags: `[windows, words]`, the index of each word's label.
    """
    # From here on, a tensor has a row for each word of all the texts.
    words = tf.where(features["word_mask"] > 0)
    text = tf.gather(features["text"], words[:, 0])
    tag = tf.gather_nd(tags, words)
    probability = tf.gather(tf.nn.softmax(tf.gather_nd(logits, words)), tag, batch_dims=1)

    prefixes, types = zip(*map(split_tag, labels), strict=True)
    kind = tf.gather(types, tag)
    opens = tf.gather([prefix in "BSU" for prefix in prefixes], tag)
    closes = tf.gather([prefix in "ELSU" for prefix in prefixes], tag)
    follows_break = tf.roll(closes, 1, 0) | (kind != tf.roll(kind, 1, 0)) | (text != tf.roll(text, 1, 0))
    is_inside = kind != ""
    begins = tf.boolean_mask(opens | follows_break | (tf.range(tf.size(tag)) == 0), is_inside)
    entity = tf.cumsum(tf.cast(begins, tf.int32)) - 1  # The number of the entity of each word that is in one.

    text_of_entity = tf.math.segment_min(tf.boolean_mask(text, is_inside), entity)
    index, present = sequences.rows_by_text(text_of_entity, tf.size(texts))

    def by_text(reduce: Callable[..., tf.Tensor], per_word: tf.Tensor) -> tf.Tensor:
        return sequences.take(reduce(tf.boolean_mask(per_word, is_inside), entity), index, present)

    starts = by_text(tf.math.segment_min, tf.gather_nd(features["word_starts"], words))
    ends = by_text(tf.math.segment_max, tf.gather_nd(features["word_ends"], words))
    return {
        "entities": cut(texts, starts, ends),
        "types": tf.where(present, tf.gather(types, by_text(tf.math.segment_min, tag)), ""),
        "starts": starts,
        "ends": ends,
        "scores": by_text(tf.math.segment_mean, probability),
        "count": tf.reduce_sum(tf.cast(present, tf.int32), axis=1),
    }


def with_prefix(label: str) -> str:
    return "-".join(filter(None, split_tag(label)))
