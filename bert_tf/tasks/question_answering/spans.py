"""A question's windows on its context, and its best answer spans in them, as TensorFlow graphs."""

import tensorflow as tf

from bert_tf.modeling.model import Tensors
from bert_tf.options.tasks import QuestionOptions
from bert_tf.tasks.base import ABSENT
from bert_tf.text import sequences
from bert_tf.text.strings import Pieces, cut
from bert_tf.text.tokenizer import TextTokenizer


def windows(
    tokenizer: TextTokenizer, options: QuestionOptions, texts: Tensors
) -> tuple[sequences.Windows, Pieces]:
    """The windows, each of which opens with its question, and the pieces of the contexts."""
    question = tokenizer.tokenize(texts["question"])
    question = sequences.truncate(
        question, tf.minimum(sequences.lengths_of(question), options.max_query_length)
    )
    pieces = tokenizer.tokenize_with_offsets(texts["context"])
    return sequences.slide(
        tokenizer, pieces.ids, options.max_seq_length, options.doc_stride, question
    ), pieces


def best(
    options: QuestionOptions, texts: Tensors, features: Tensors, outputs: Tensors, count: int
) -> Tensors:
    """Each question's `count` best spans over all its windows, `[questions, count]`, and its null logits."""
    length, longest = options.max_seq_length, min(options.max_answer_length, options.max_seq_length)
    start_logits = tf.where(features["may_start"], outputs["start_logits"], ABSENT)
    end_logits = tf.where(features["may_end"], outputs["end_logits"], ABSENT)
    end_logits = tf.pad(end_logits, [[0, 0], [0, longest]], constant_values=ABSENT)
    # The score of every span, by its start and its length less one: `[windows, length, longest]`.
    ends = tf.range(length)[:, None] + tf.range(longest)
    all_scores = start_logits[..., None] + tf.gather(end_logits, ends, axis=1)
    count = min(count, length * longest)
    scores, spans = tf.math.top_k(tf.reshape(all_scores, [-1, length * longest]), count)  # [windows, count]

    questions = tf.size(texts["context"])
    window, present = sequences.rows_by_text(features["text"], questions)  # [questions, most windows]
    scores = tf.where(present[..., None], tf.gather(scores, window), 2 * ABSENT)
    scores, ranked = tf.math.top_k(tf.reshape(scores, [questions, tf.shape(window)[1] * count]), count)
    best_window = tf.gather(window, ranked // count, batch_dims=1)
    span = tf.gather(tf.reshape(spans, [-1]), best_window * count + ranked % count)
    found = scores > ABSENT / 2

    def at(values: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return sequences.take(tf.reshape(values, [-1]), best_window * length + position, found)

    # The null answer points at [CLS]. It counts in the window that believes in it least.
    nulls = tf.stack([outputs["start_logits"][:, 0], outputs["end_logits"][:, 0]], axis=1)
    least = tf.argmin(tf.where(present, tf.gather(tf.reduce_sum(nulls, 1), window), -ABSENT), axis=1)
    first, last = span // longest, span // longest + span % longest
    start, end = at(features["starts"], first), at(features["ends"], last)
    return {
        "found": found,
        "text": cut(texts["context"], start, end),
        "start": start,
        "end": end,
        "start_logit": at(outputs["start_logits"], first),
        "end_logit": at(outputs["end_logits"], last),
        "null_logits": tf.gather(nulls, tf.gather(window, least, batch_dims=1)),
    }
