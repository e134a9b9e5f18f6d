"""The public tokenizer, which also turns texts into the inputs of a `BertEncoder`."""

import logging
import os
from typing import Any, Self

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.loading import load_without_weights
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer

log = logging.getLogger(__name__)


class Tokenizer(TextTokenizer):
    """Splits text into word pieces exactly as Google's `FullTokenizer` does, or as a model's own tokenizer does.

    >>> tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    >>> tokenizer.encode(["Hello, world"])
    [[7592, 1010, 2088]]
    >>> tokenizer(["Hello, world", "Hello"])["input_ids"].numpy().tolist()
    [[101, 7592, 1010, 2088, 102], [101, 7592, 102, 0, 0]]

    Args:
        vocab_file: the path of a `vocab.txt`, or its tokens.
        do_lower_case: whether to lower the case and strip accents, as uncased models need.
    """

    _positions = BertConfig.max_position_embeddings

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str]) -> Self:
        """The tokenizer of anything that `--init_checkpoint` takes."""
        model = load_without_weights(os.fspath(source))
        tokenizer = cls(model.vocab, model.do_lower_case, model.tokenizer_spec)
        positions = model.config.max_position_embeddings
        tokenizer._positions = min(model.tokenizer_spec.max_length or positions, positions)
        return tokenizer

    @tf.autograph.experimental.do_not_convert  # It branches only on what is known when tracing.
    def __call__(
        self, text: Any, text_b: Any = None, *, max_seq_length: int | None = None
    ) -> dict[str, tf.Tensor]:
        """`input_ids`, `input_mask` and `segment_ids`, with `[CLS]`, `[SEP]` and padding. It works in `tf.data`.

        Args:
            text: strings `[batch]`, or pairs `[batch, 2]`, which give `[batch, length]`. One string gives `[length]`.
            text_b: the second text of each pair, in the shape of `text`.
            max_seq_length: the length to cut and pad to. Without it, the length is the longest text's,
                up to the model's number of positions.
        """
        texts = [_strings(value) for value in (text, text_b) if value is not None]
        if text_b is None and texts[0].shape.rank == 2 and texts[0].shape[1] in (1, 2):
            texts = tf.unstack(texts[0], axis=1)
        if texts[0].shape.rank not in (0, 1) or not texts[0].shape.is_compatible_with(texts[-1].shape):
            shapes = " and ".join(str(each.shape) for each in texts)
            raise UserError(f"The texts have the shape {shapes}. Give a list, two of one length, or pairs.")
        if max_seq_length is not None and (type(max_seq_length) is not int or max_seq_length < 5):
            raise UserError(f"max_seq_length is {max_seq_length!r}; it must be a whole number of 5 or more.")

        limit = max_seq_length or self._positions
        segments = [self.tokenize(tf.reshape(each, [-1])) for each in texts]
        inputs = sequences.truncate_and_assemble(self, segments, limit)
        truncated = inputs.pop("truncated")
        pad_id = self._ids.get(self.special.pad)
        if pad_id:
            inputs["input_ids"] = tf.where(inputs["input_mask"] > 0, inputs["input_ids"], pad_id)
        if tf.executing_eagerly() and (count := np.count_nonzero(truncated)):
            log.warning(
                "%s of %s inputs were truncated to %d tokens.", f"{count:,}", f"{len(truncated):,}", limit
            )
        if not max_seq_length:
            longest = tf.maximum(tf.reduce_max(tf.reduce_sum(inputs["input_mask"], axis=1)), 0)
            inputs = {name: values[:, :longest] for name, values in inputs.items()}
        return inputs if texts[0].shape.rank else {name: values[0] for name, values in inputs.items()}


def _strings(texts: Any) -> tf.Tensor:
    if tf.is_tensor(texts) and texts.dtype == tf.string:
        return texts
    array = np.asarray(texts, object)
    for number, text in enumerate(array.flat):
        if not isinstance(text, str):
            raise UserError(f"Text {number} is {str(text)[:80]!r}, which is not a string.")
    return tf.reshape(as_tensor(array.flat), array.shape)
