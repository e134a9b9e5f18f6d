"""What a pretraining example holds, and what supplies it.

input_ids, input_mask, segment_ids: int32 [examples, max_seq_length]
masked_lm_positions, masked_lm_ids (int32), masked_lm_weights (float32): [examples, max_predictions_per_seq]
next_sentence_labels: int32 [examples], 1 where the second segment is random
"""

import abc
import copy
from collections.abc import Iterator
from typing import Self

from bert_tf.data.batching import Chunk, Examples
from bert_tf.options.data import InstanceOptions


class Source(abc.ABC):
    """Text or records, as examples."""

    is_text: bool
    options: InstanceOptions
    seed: int
    fingerprint: str  # Of the files' sizes and samples of their content: not of their folder or dates.
    checksum: int | None = None  # Of every token, where all were read before training.

    @abc.abstractmethod
    def lazy_chunks(self, epoch: int, skip: int = 0) -> Iterator[Chunk]:
        """An epoch's examples in shuffled chunks, less the first `skip`. The seed and epoch decide them."""

    @property
    @abc.abstractmethod
    def num_examples(self) -> int:
        """In one epoch."""

    def with_options(self, options: InstanceOptions, seed: int) -> Self:
        """The same input at the same length, with another seed or, if it is text, other masks."""
        other = copy.copy(self)
        other.options, other.seed = options, seed
        return other

    def chunks(self, epoch: int, skip: int = 0) -> Iterator[Examples]:
        return (chunk.first(chunk.size) for chunk in self.lazy_chunks(epoch, skip))

    def first(self, limit: int) -> Iterator[Examples]:
        """The first `limit` examples of the first epoch, a chunk at a time."""
        for chunk in self.lazy_chunks(epoch=0):
            if chunk.size:
                yield chunk.first(limit)
            limit -= chunk.size
            if limit <= 0:
                return
