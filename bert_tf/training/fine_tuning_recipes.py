"""Fine-tuning's `auto` recipe."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.data.rows import REGRESSION
from bert_tf.modeling.config import BertConfig


@dataclasses.dataclass(frozen=True)
class Facts:
    config: BertConfig
    task: str
    is_pretrained: bool
    keeps_head: bool  # Whether the model was already trained for this task and these labels.
    num_examples: int
    mean_tokens: float  # Of an example, over all its windows or choices.
    is_frozen: bool = False  # Whether the task trains only its head.
    # Of classification.
    problem_type: str | None = None
    pair: bool = False
    in_windows: bool = False
    num_labels: int = 0
    rare_labels: tuple[str, ...] = ()
    labels_are_words: bool = False


def reading(
    given: Mapping[str, Any], lengths: np.ndarray, usual: int, positions: int, may_slide: bool
) -> dict[str, Any]:
    return {}


def auto(given: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    values = dict(given)
    choose = values.setdefault
    choose("bias_correction", True)
    choose("sparse_embeddings", True)
    choose("eval_batch_size", 64)
    if facts.problem_type == REGRESSION:
        choose("scale_targets", True)
    return {name: value for name, value in values.items() if name not in given}
