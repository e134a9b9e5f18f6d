"""What a pretraining example holds, and the settings that shape it.

input_ids, input_mask, segment_ids: int32 [examples, max_seq_length]
masked_lm_positions, masked_lm_ids (int32), masked_lm_weights (float32): [examples, max_predictions_per_seq]
next_sentence_labels: int32 [examples], 1 where the second segment is random
"""

import dataclasses
import math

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
