"""A model in memory, whatever format it came from."""

import dataclasses
from typing import Any

import numpy as np

from bert_tf.modeling.config import BertConfig


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Float32 weights under our names (see `modeling/weights.py`), with all that is needed to use them."""

    config: BertConfig
    weights: dict[str, np.ndarray]
    vocab: list[str]
    do_lower_case: bool
    # What the heads were trained for: "pretraining", "classification", "squad", "multiple_choice"
    # or "tagging". None for an encoder with no head.
    task: str | None = None
    # The names of the classifier's outputs, in order. Empty if the format did not keep them.
    labels: tuple[str, ...] = ()
    # The task's options as JSON values, such as max_seq_length and problem_type.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Training steps behind the weights, where the format says.
    global_step: int = 0
    # What became of each variable of the source, under the source's name for it.
    fates: dict[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def has(self, part: str) -> bool:
        """Whether there are weights for a part such as "pooler" or "classifier"."""
        return any(name.startswith(f"{part}/") for name in self.weights)
