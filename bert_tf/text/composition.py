"""Unicode's NFC, which joins a letter and its accents into one character, and the way back to the text as given."""

import tensorflow as tf
import tensorflow_text as tf_text

from bert_tf.text.arrays import following, repeat, row_ids
from bert_tf.text.strings import CUT, Pieces, split_at_cuts, valid_utf8

# NFC changes only these: a character with the marks or Hangul vowels behind it, or one character outside ASCII.
_CLUSTER = r"(?s).[\p{M}\x{1160}-\x{11FF}]+|[^\x00-\x7F]"
_MAX_CLUSTER_BYTES = 1000  # NFC sorts a run of marks in quadratic time, so a longer cluster stays as it is.


def compose(texts: tf.Tensor) -> tf.Tensor:
    """Strings `[texts]` in NFC."""
    parts, composed = _composed_parts(texts)
    return tf.strings.unsorted_segment_join(composed, row_ids(parts.row_splits), tf.size(texts))


def in_original(texts: tf.Tensor, pieces: Pieces) -> Pieces:
    """`pieces` has offsets in `compose(texts)`, and the result has them in `texts`."""
    parts, composed = _composed_parts(texts)
    old, new = (tf.strings.length(each, unit="UTF8_CHAR") for each in (parts.values, composed))
    old_bounds, new_bounds = (tf.pad(tf.cumsum(lengths), [[1, 0]]) for lengths in (old, new))
    # For each composed character of all the texts, where it begins and ends among the original characters.
    # The characters of a part correspond one to one, and the last takes in all that NFC has joined.
    within = tf.range(new_bounds[-1]) - repeat(new_bounds[:-1], new)
    part_end = repeat(old_bounds[1:], new)
    begin = tf.minimum(repeat(old_bounds[:-1], new) + within, part_end - 1)
    end = tf.where(following(within, 0) == 0, part_end, begin + 1)

    first_part = tf.gather(parts.row_splits, row_ids(pieces.ids.row_splits))
    old_origin, new_origin = tf.gather(old_bounds, first_part), tf.gather(new_bounds, first_part)
    ends = tf.gather(tf.pad(end, [[1, 0]]), new_origin + pieces.ends.values) - old_origin
    starts = tf.gather(tf.concat([begin, old_bounds[-1:]], 0), new_origin + pieces.starts.values) - old_origin
    return Pieces(pieces.ids, pieces.ids.with_values(starts), pieces.ids.with_values(ends))


def _composed_parts(texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Each text's clusters and the stretches between them, `[texts, (parts)]`, and each part in NFC."""
    parts = split_at_cuts(tf.strings.regex_replace(valid_utf8(texts), _CLUSTER, CUT + rb"\0" + CUT))
    is_short = tf.strings.length(parts.values) <= _MAX_CLUSTER_BYTES
    composed = tf_text.normalize_utf8(tf.where(is_short, parts.values, ""), "NFC")
    return parts, tf.where(is_short, composed, parts.values)
