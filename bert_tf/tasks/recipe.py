"""The rules of `--recipe=auto` that all tasks share: settings from a few facts about the model and the data.

Each setting has the name of its flag. One that the user gave is never changed, and the rest are chosen around it.
The rules come from runs of BERT-Tiny and MiniLM. For larger models they meet the paper's values.
"""

import dataclasses
import math

import numpy as np

from bert_tf.modeling.config import BertConfig
from bert_tf.options.fine_tuning import FineTuningOptions

WINDOW = 128  # Tokens. In so short a window, one deciding sentence is not drowned by the others.
ENOUGH_TO_CHOOSE = 16  # Fewer validation rows say little about which model is better.
_LONGEST = 512
_BATCH_TOKENS = 8192  # A larger batch gives no better gradient, and leaves fewer steps.
_ACTIVATION_BYTES = 120  # That training keeps for each number of each layer's output.
_MEMORY = 4e9  # For all the activations of a step.
_LITTLE_DATA = 2000  # Examples.
_LITTLE_FOR_A_LABEL = 200
_CHEAP = 2e10  # Tokens × layers × width², at which an epoch takes about a minute on one core.
_MOST_TO_VALIDATE = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    """What the rules know. The run fills in the first part, and a task's `recipe` may change the second."""

    config: BertConfig
    is_pretrained: bool
    keeps_head: bool  # Whether the model was already trained for this task and these labels.
    has_pooler: bool = True
    is_sentence_encoder: bool = False  # Whether the model's makers trained its vectors.
    num_examples: int
    num_unlabelled: int = 0  # Of the examples, those that only a teacher answers.
    mean_tokens: float  # Of an example, over all its windows or choices.

    num_labels: int = 0
    # How much there is to learn from an example, where one of two labels gives 1. It raises epochs and rate.
    richness: float = 1.0
    epoch_factor: float = 1.0  # Below 1 for a model that starts near its goal.
    calibrates: bool = False  # Whether the task has probabilities to calibrate on the validation rows.
    in_windows: bool = False  # Whether an example is a long text in several windows.

    @property
    def examples_that_fit(self) -> float:
        """How many examples one step can hold in memory."""
        numbers = self.mean_tokens * self.config.num_hidden_layers * self.config.hidden_size
        return _MEMORY / (numbers * _ACTIVATION_BYTES)


def choose_length(
    options: FineTuningOptions, lengths: np.ndarray, usual: int, positions: int, has_windows: bool
) -> FineTuningOptions:
    """Chooses how much of each input to read. Padding costs nothing, so a long limit is cheap.

    Args:
        options: those of the run.
        lengths: the tokens of some training inputs.
        usual: the task's length so far, which is never lowered.
        positions: the most tokens that the model can read.
        has_windows: whether the task can read a long text in windows.
    """
    if options.is_set("max_seq_length"):
        return options
    # A model with more positions than BERT was made for long texts, and gets them whole.
    limit = positions if positions > 2 * _LONGEST else min(_LONGEST, positions)
    if has_windows and np.mean(lengths > limit) > 0.1:
        options = options.choose(truncation="windows")
    if options.value("truncation") == "windows":
        return options.choose(max_seq_length=min(WINDOW, limit))
    enough = 64 * math.ceil(np.quantile(lengths, 0.99) / 64)
    return options.choose(max_seq_length=max(min(enough, limit), usual))


def auto(options: FineTuningOptions, facts: Facts) -> FineTuningOptions:
    """Chooses all the settings of training that are still open."""
    options = _choose_batches(options, facts)
    if not options.is_set("num_train_steps"):
        options = options.choose(num_train_epochs=_epochs(facts, options.hyperparameters.train_batch_size))
    # Without bias correction, short runs often fail (Zhang et al., 2021).
    options = options.choose(learning_rate=_rate(options, facts), bias_correction=True)
    if options.hyperparameters.optimizer == "adamw":
        # In a small model, updating the whole table of embeddings would be most of a step.
        options = options.choose(sparse_embeddings=True)
    return _choose_validation(options, facts)


def _choose_batches(options: FineTuningOptions, facts: Facts) -> FineTuningOptions:
    usual = 16 if facts.num_examples < 5000 else 32
    by_tokens = max(round(_BATCH_TOKENS / facts.mean_tokens), 4)
    options = options.choose(
        train_batch_size=max(min(usual, by_tokens), options.run.gradient_accumulation_steps)
    )
    batch_size = options.hyperparameters.train_batch_size
    if batch_size > facts.examples_that_fit:
        parts = min(math.ceil(batch_size / facts.examples_that_fit), batch_size)
        options = options.choose(gradient_accumulation_steps=parts)
    eval_batch_size = min(max(round(_BATCH_TOKENS / 2 / facts.mean_tokens), 1), 128)
    return options.choose(eval_batch_size=eval_batch_size, predict_batch_size=32)


def _epochs(facts: Facts, batch_size: int) -> float:
    """More data needs fewer passes, and so does a larger model. Any run needs some steps."""
    epochs = 5 * (5000 / facts.num_examples) ** 0.4 * facts.richness / relative_size(facts.config) ** 0.15
    for_100_steps = 100 * batch_size / facts.num_examples
    return round(min(max(epochs * facts.epoch_factor, 2, for_100_steps), 40), 1)


def relative_size(config: BertConfig) -> float:
    """Width times depth, where BERT-Tiny and anything smaller has 1."""
    return max(config.hidden_size * config.num_hidden_layers / 256, 1)


def _rate(options: FineTuningOptions, facts: Facts) -> float:
    # A step changes a layer's output in proportion to its width, and the layers' changes add up.
    width, depth = facts.config.hidden_size, facts.config.num_hidden_layers
    rate = 3e-4 * facts.richness * 128 / width * min(2 / depth, 1) ** 0.3
    windows = max(facts.mean_tokens / WINDOW, 1) if facts.in_windows else 1
    sequences = options.hyperparameters.train_batch_size * windows
    rate *= min(sequences / 32, 8) ** 0.25  # A larger batch is less noisy.
    if options.hyperparameters.lora_rank:  # Its factors start at zero, and are all that moves.
        rate *= 10
    return float(f"{min(rate, 3e-3):.2g}")


def _choose_validation(options: FineTuningOptions, facts: Facts) -> FineTuningOptions:
    count, config = facts.num_examples, facts.config
    is_cheap = count * facts.mean_tokens * config.num_hidden_layers * config.hidden_size**2 <= _CHEAP
    is_little = count <= _LITTLE_DATA or (count <= _LITTLE_FOR_A_LABEL * facts.num_labels and is_cheap)
    labelled = count - facts.num_unlabelled
    validates = labelled and (facts.calibrates or not is_little)
    options = options.choose(validation_fraction=validation_fraction(labelled) if validates else 0.0)
    if not options.run.validation_fraction:
        return options
    if not is_little:
        # Flags that watch the eval data have settled when the run evaluates.
        if options.watches_eval_data:
            return options
        return options.choose(keep_best_model=True, early_stopping_patience=4)
    # Little data cannot spare its validation rows for good, so it is trained on again with them. Long texts
    # are too slow for that, and a model that the user wants to be chosen must be the one that was validated.
    if facts.in_windows or options.run.selects_model:
        return options
    return options.choose(refit=True)


def validation_fraction(num_examples: int) -> float:
    return round(min(0.1, _MOST_TO_VALIDATE / num_examples), 6)
