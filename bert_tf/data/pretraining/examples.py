"""What a pretraining example holds, the settings that shape it, and what supplies it.

input_ids, input_mask, segment_ids: int32 [examples, max_seq_length]
masked_lm_positions, masked_lm_ids (int32), masked_lm_weights (float32): [examples, max_predictions_per_seq]
next_sentence_labels: int32 [examples], 1 where the second segment is random
"""

import abc
import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Self

from bert_tf.data.batching import Chunk, Examples
from bert_tf.errors import UserError


@dataclasses.dataclass(frozen=True)
class InstanceOptions:
    """These values, in this order, are part of the identity that a resume checkpoint stores."""

    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    short_seq_prob: float = 0.1
    do_whole_word_mask: bool = False
    mask_token_prob: float = 0.8
    same_token_prob: float = 0.1
    random_token_prob: float = 0.1
    next_sentence: bool = True  # If false, the second segment always continues the first.
    masked: bool = True  # If false, no token is chosen: for the left-to-right language model.

    def __post_init__(self) -> None:
        if self.max_seq_length < 5:
            raise UserError("--max_seq_length must be at least 5, to hold [CLS] A [SEP] B [SEP].")
        total = self.mask_token_prob + self.same_token_prob + self.random_token_prob
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise UserError(
                f"--mask_token_prob, --same_token_prob and --random_token_prob add up to {total:g}. "
                "Set all three so that they add up to 1."
            )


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
            if (limit := limit - chunk.size) <= 0:
                return
