"""A model in memory, whatever format it came from."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bert_tf.checkpoints.name_table import is_head, top_layer
from bert_tf.checkpoints.sentence_modules import SentenceModules
from bert_tf.modeling.config import BertConfig
from bert_tf.text.spec import TokenizerSpec
from bert_tf.text.tokenizer import TextTokenizer

# The tasks that other BERT code has too, by the name that a model folder stores, and the one head of each.
STANDARD_HEADS = {
    "pretraining": "masked_lm",
    "classification": "classifier",
    "multiple_choice": "classifier",
    "tagging": "classifier",
    "squad": "span",
}

# The settings that describe the run, and are no task's options.
RUN_NOTES = ("columns", "recipe")


class Export(NamedTuple):
    """Where a model's weights are, if they are in an engine's format."""

    folder: str
    format: str
    precision: str
    weights_sha256: str | None = None  # Of its source.
    prompt_tokens: int = 0  # Those that a SavedModel's sentence encoder may leave out of its mean.

    @property
    def is_bare(self) -> bool:
        """A SavedModel of the first release, which has no tokenizer files."""
        return self.weights_sha256 is None


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Float32 weights under our names (see `modeling/weights.py`), with all that is needed to use them."""

    config: BertConfig
    weights: dict[str, np.ndarray]
    vocab: list[str]
    do_lower_case: bool
    # The name of the task that the heads were trained for. None for an encoder with no head.
    task: str | None = None
    # The names of the classifier's outputs, in order. Empty if the format did not keep them.
    labels: tuple[str, ...] = ()
    # The task's options as JSON values, such as max_seq_length and problem_type.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Training steps behind the weights, where the format says.
    global_step: int = 0
    # For each variable of the source, our name for it, or why it was not read.
    variable_map: dict[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    tokenizer_spec: TokenizerSpec = TokenizerSpec()  # noqa: RUF009
    sentence: SentenceModules | None = None  # How a sentence encoder's makers get its vectors.
    # The `name` and `commit` of the Hub model that it is, or was trained from.
    origin: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)
    export: Export | None = None  # There are then no `weights`.

    def tokenizer(self) -> TextTokenizer:
        return TextTokenizer(self.vocab, self.do_lower_case, self.tokenizer_spec)

    def has(self, layer: str) -> bool:
        """Whether there are weights for a top-level layer such as "pooler" or "classifier"."""
        return any(name.startswith(f"{layer}/") for name in self.weights)

    @property
    def heads(self) -> set[str]:
        return {top_layer(name) for name in self.weights if is_head(name)}

    @property
    def has_standard_heads(self) -> bool:
        """Whether other BERT code has the same heads. If not, it must see none: it would answer wrongly."""
        if "target_scales" in self.settings:  # A regressor in training, whose head is in other units.
            return False
        if self.settings.get("features"):  # Other code would not read the feature columns.
            return False
        return self.task in (None, *STANDARD_HEADS) and self.heads <= set(STANDARD_HEADS.values())
