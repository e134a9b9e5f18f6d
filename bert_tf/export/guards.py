"""What an exported graph refuses, so that no request can exhaust the server or get a wrong answer.

Each function returns its tensors, which exist only once the checks have passed.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.task import Task
from bert_tf.text import sequences

MAX_INPUTS = 4096  # Rows in a request. Each of a row's choices counts.
MAX_POSITIONS = 4 << 20  # Windows in a request, times their length.
MAX_BYTES = 4 << 20  # Of text in a request.
MAX_PADDED_WORDS = 8 << 20  # In a request to a tagger: its texts, times the words of the longest.
_USUAL_OVERLAP = 4  # The windows that show one token of a question's context.

Rule = tuple[tf.Tensor, str]  # What must be true of a request, and what to say if it is not.


def checked_texts(task: Task, texts: Tensors) -> Tensors:
    first, *others = texts.values()
    count, size, limit = tf.size(first, tf.int64), sum(map(_bytes, texts.values())), _max_bytes(task)
    if "choices" in texts:  # The context is read once with each choice.
        width = tf.maximum(tf.shape(texts["choices"], tf.int64)[1], 1)
        count, size = count * width, size + _bytes(first) * (width - 1)
    rules = [
        _few_enough(count),
        (size <= limit, f"The request has over {limit:,} bytes of text. Send less at once."),
    ]
    unequal = f"{' and '.join(texts)} have different numbers of rows. Give each row all of them."
    return _after([*rules, *((tf.shape(other)[0] == tf.shape(first)[0], unequal) for other in others)], texts)


def checked_windows(texts: Tensors, features: Tensors) -> Tensors:
    if "text" not in features:  # The task truncates, and has one sequence for each input.
        return features
    too_many = f"The windows on this request's text hold over {MAX_POSITIONS:,} tokens. Send less at once."
    rules = [(tf.size(features["input_ids"]) <= MAX_POSITIONS, too_many)]
    if "word_mask" in features:
        words = tf.math.segment_sum(tf.reduce_sum(features["word_mask"], axis=1), features["text"])
        fits = tf.reduce_max(words) <= MAX_PADDED_WORDS // tf.maximum(tf.size(texts["text"]), 1)
        rules.append(
            (fits, "Every row of the answer would be padded to one very long text. Send that text alone.")
        )
    return _after(rules, features)


def checked_tokens(config: BertConfig, cls_id: int, tokens: Tensors) -> Tensors:
    """Takes the ids, the mask and the segments in that order, and masks what the server padded them with.

    TF Serving pads a tensor with its first element: `[CLS]`, under a mask of 1. No real sequence
    ends with `[CLS]`, so a final run of them is padding.
    """
    ids_name, mask_name, segments_name = names = list(tokens)
    shape, positions = tf.shape(tokens[ids_name]), config.max_position_embeddings
    same = tf.reduce_all([tf.shape(values) == shape for values in tokens.values()])
    fits = (shape[-1] >= 1) & (shape[-1] <= positions)
    rules = [
        (same, f"{', '.join(names)} must have one shape."),
        (fits, f"{ids_name} must have a length from 1 to {positions}."),
        _few_enough(tf.reduce_prod(tf.cast(shape[:-1], tf.int64))),
    ]
    tokens = _after(rules, tokens)

    ids, mask, segments = (tokens[name] for name in names)
    opens = (ids[..., :1] == cls_id) & (mask[..., :1] == 1)
    rules = [
        _within(ids_name, ids, config.vocab_size),
        _within(mask_name, mask, 2),
        _within(segments_name, segments, config.type_vocab_size),
        (
            tf.reduce_all(opens | (mask == 0)),
            f"Each sequence must begin with [CLS], id {cls_id}, and have its padding at the end.",
        ),
    ]
    real_to_come = tf.cumsum(mask * tf.cast(ids != cls_id, tf.int32), axis=-1, reverse=True)
    return _after(rules, {**tokens, mask_name: tf.where(real_to_come > 0, mask, 0)})


def _max_bytes(task: Any) -> int:
    if task.name != "squad":
        return MAX_BYTES
    # Windows are made before they can be counted, so a short stride must come with less text.
    room = task.max_seq_length - task.max_query_length - sequences.markers(task.tokenizer, 2)
    return min(MAX_BYTES, MAX_BYTES * _USUAL_OVERLAP * min(task.doc_stride, room) // task.max_seq_length)


def _bytes(texts: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.strings.length(texts), tf.int64))


def _few_enough(count: tf.Tensor) -> Rule:
    return count <= MAX_INPUTS, f"The request has over {MAX_INPUTS:,} inputs. Send fewer at once."


def _within(name: str, values: tf.Tensor, limit: int) -> Rule:
    return tf.reduce_all((values >= 0) & (values < limit)), f"{name} must be from 0 to {limit - 1}."


def _after(rules: Sequence[Rule], tensors: Tensors) -> Tensors:
    # The raw op, because `tf.debugging` wraps each check in a conditional, which every call would pay for.
    checks = [tf.raw_ops.Assert(condition=holds, data=[message]) for holds, message in rules]
    with tf.control_dependencies(checks):
        return {name: tf.identity(values) for name, values in tensors.items()}
