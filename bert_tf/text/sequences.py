"""Fitting word pieces into the model's length: truncation, sliding windows, `[CLS]` and `[SEP]`.

Only core ops are used, which every TF Serving build has.
"""

from typing import NamedTuple

import tensorflow as tf

from bert_tf.text.tokenizer import TextTokenizer

_USUAL_LENGTH = 512


def lengths_of(pieces: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(pieces.row_lengths(), tf.int32)


def assemble(tokenizer: TextTokenizer, segments: list[tf.RaggedTensor], length: int) -> dict[str, tf.Tensor]:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, as the three `[n, length]` inputs. RoBERTa doubles the middle."""
    column, special = tf.range(length), tokenizer.special
    input_ids = tf.where(column == 0, tokenizer.id_of(special.cls), 0)
    start = tf.ones_like(lengths_of(segments[0]))[:, None]
    ends: list[tf.Tensor] = []
    for segment in segments:
        separator = start + lengths_of(segment)[:, None]
        index = tf.cast(segment.row_starts(), tf.int32)[:, None] + column - start
        input_ids += take(segment.values, index, (column >= start) & (column < separator))
        start = separator + (1 if len(ends) + 1 == len(segments) else tokenizer.spec.separators)
        input_ids = tf.where(
            (column >= separator) & (column < start), tokenizer.id_of(special.sep), input_ids
        )
        ends.append(start)
    return {
        "input_ids": input_ids,
        "input_mask": tf.cast(column < ends[-1], tf.int32),
        "segment_ids": tf.cast(
            (column >= ends[0 if tokenizer.spec.marks_segments else -1]) & (column < ends[-1]), tf.int32
        ),
    }


def markers(tokenizer: TextTokenizer, segments: int) -> int:
    """The `[CLS]` and `[SEP]` that a sequence of so many texts has."""
    return 2 + (segments - 1) * tokenizer.spec.separators


def take(values: tf.Tensor, index: tf.Tensor, inside: tf.Tensor) -> tf.Tensor:
    """`values[index]` where `inside`, and zero elsewhere."""
    return tf.gather(tf.pad(values, [[1, 0]]), tf.where(inside, index + 1, 0))


def truncate_and_assemble(
    tokenizer: TextTokenizer, segments: list[tf.RaggedTensor], length: int, truncation: str | None = None
) -> dict[str, tf.Tensor]:
    """Like `assemble`, shortening the longer segment first as the original does. Adds `truncated` `[n]`."""
    room, truncation = length - markers(tokenizer, len(segments)), truncation or tokenizer.spec.truncation
    lengths = [lengths_of(segment) for segment in segments]
    kept = [tf.minimum(lengths[0], room)]
    if len(segments) == 2:
        odd = tf.cast(lengths[0] > lengths[1], tf.int32) if tokenizer.spec.favours_longer else 1
        kept = [tf.minimum(lengths[0], tf.maximum((room + odd) // 2, room - lengths[1]))]
        kept.append(tf.minimum(lengths[1], room - kept[0]))
    shortened = [truncate(segment, count, truncation) for segment, count in zip(segments, kept, strict=True)]
    truncated = {"truncated": tf.add_n(lengths) > room}
    if length <= _USUAL_LENGTH:
        return assemble(tokenizer, shortened, length) | truncated
    # Most of so long a limit is padding, which is much quicker to append than to assemble.
    width = tf.maximum(tf.reduce_max(tf.add_n(kept)), 0) + length - room
    return {
        name: tf.ensure_shape(tf.pad(values, [[0, 0], [0, length - width]]), [None, length])
        for name, values in assemble(tokenizer, shortened, width).items()
    } | truncated


def truncate(pieces: tf.RaggedTensor, count: tf.Tensor, truncation: str = "head") -> tf.RaggedTensor:
    """`count` pieces of each row: its head, its tail, or half from each."""
    from_head = {"head": count, "tail": 0 * count, "head_and_tail": (count + 1) // 2}[truncation]
    position = tf.ragged.range(count)
    row = position.value_rowids()
    skipped = tf.where(
        position.values < tf.gather(from_head, row), 0, tf.gather(lengths_of(pieces) - count, row)
    )
    index = tf.gather(tf.cast(pieces.row_starts(), tf.int32), row) + position.values + skipped
    return position.with_values(tf.gather(pieces.values, index))


class Windows(NamedTuple):
    """Overlapping windows on long texts. The last three fields are `[windows, length]`."""

    inputs: dict[str, tf.Tensor]
    text: tf.Tensor  # Which text each window shows.
    piece: tf.Tensor  # For each position, its index among the pieces of all texts.
    inside: tf.Tensor  # Whether the position holds a piece of the text.
    max_context: tf.Tensor  # Whether this window, of all that show the piece, has most context round it.


def slide(
    tokenizer: TextTokenizer,
    pieces: tf.RaggedTensor,
    length: int,
    stride: int,
    question: tf.RaggedTensor | None = None,
) -> Windows:
    """At least one window for each text, `stride` pieces apart, each after the text's `question` if any."""
    sizes = lengths_of(pieces)
    offset = tf.ones_like(sizes) if question is None else lengths_of(question) + markers(tokenizer, 2) - 1
    room = length - offset - 1
    step = tf.minimum(room, stride)
    starts = tf.ragged.range(0, tf.maximum(sizes - room, 0) + step, step)
    text = tf.cast(starts.value_rowids(), tf.int32)
    size = tf.minimum(tf.gather(sizes, text) - starts.values, tf.gather(room, text))
    first = tf.gather(tf.cast(pieces.row_starts(), tf.int32), text) + starts.values

    shown = tf.ragged.range(first, first + size)
    segments = [shown.with_values(tf.gather(pieces.values, shown.values))]
    if question is not None:
        segments.insert(0, tf.gather(question, text))

    left = tf.range(length) - tf.gather(offset, text)[:, None]
    right = size[:, None] - 1 - left
    inside = (left >= 0) & (right >= 0)
    piece = first[:, None] + left
    # The original's measure: the smaller side, then a hundredth of the size, then the earlier window.
    count = tf.size(text, tf.int64)
    context_score = (
        tf.cast(100 * tf.minimum(left, right) + size[:, None], tf.int64) * count - tf.range(count)[:, None]
    )
    best = tf.math.unsorted_segment_max(context_score, tf.where(inside, piece, -1), tf.size(pieces.values))
    max_context = inside & (context_score == take(best, piece, inside))
    return Windows(assemble(tokenizer, segments, length), text, piece, inside, max_context)


def in_windows(
    tokenizer: TextTokenizer, segments: list[tf.RaggedTensor], length: int
) -> dict[str, tf.Tensor]:
    """All of the last segment, in windows that overlap by a fifth, each with its `text`.

    The first of two segments opens every window, and gives way to the second as in `truncate_and_assemble`.
    """
    *others, pieces = segments
    lead, truncated = None, tf.zeros_like(lengths_of(pieces), tf.bool)
    if others:
        room = length - markers(tokenizer, 2)
        kept = tf.minimum(
            lengths_of(others[0]), tf.maximum(room // 2, room - tf.maximum(lengths_of(pieces), 1))
        )
        lead, truncated = truncate(others[0], kept), kept < lengths_of(others[0])
    windows = slide(tokenizer, pieces, length, max((length // len(segments) - 2) * 4 // 5, 1), lead)
    return windows.inputs | {"text": windows.text, "truncated": truncated}


def rows_by_text(text: tf.Tensor, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Groups rows, which are sorted by their `text`: an index `[texts, most rows]`, and where it is valid."""
    counts = tf.math.unsorted_segment_sum(tf.ones_like(text), text, texts)
    column = tf.range(tf.maximum(tf.reduce_max(counts), 1))
    present = column < counts[:, None]
    return tf.where(present, tf.cumsum(counts, exclusive=True)[:, None] + column, 0), present
