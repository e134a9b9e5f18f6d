"""The rules of `--recipe=auto` that all tasks share: settings from a few facts about the model and the data.

Each setting has the name of its flag. One that the user gave is never changed, and the rest are chosen around it.
The rules come from runs of BERT-Tiny and MiniLM. For larger models they meet the paper's values.
"""

import dataclasses
import math

import numpy as np

from bert_tf.modeling.config import BertConfig
from bert_tf.options.fine_tuning import ABOUT_STEPS, FineTuningOptions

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
_ROWS_OF_RARE_LABEL = 8
_MOST_HASTE = 2.5
_SOFT_HEAD = 0.3
_LARGER_FRACTION = 0.2  # To validate on, where little data must tell two models apart.
# The multiplications and additions that the run of a chosen start may spend on each 1,000 examples, and on fewer.
# Two cores take about two minutes for them.
_BUDGET = 1.2e13


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    """What the rules know. The run fills in the first part, and a task's `recipe` may change the second."""

    config: BertConfig
    is_pretrained: bool
    keeps_head: bool  # Whether the model was already trained for this task and these labels.
    has_pooler: bool = True
    is_sentence_encoder: bool = False  # Whether the model's makers trained its vectors.
    is_fine_tuned: bool = False  # Whether it has a head for some task.
    is_chosen: bool = False  # Whether the run chose the model, for the score of a linear head on it.
    operations_left: float = math.inf  # What --time_limit leaves for training.
    num_examples: int
    num_unlabelled: int = 0  # Of the examples, those that only a teacher answers.
    mean_tokens: float  # Of an example, over all its windows or choices.

    num_labels: int = 0
    rarest_share: float = 1.0  # Of the examples, those of the rarest label, if one is rare.
    # How much there is to learn from an example, where one of two labels gives 1. It raises epochs and rate.
    richness: float = 1.0
    epoch_factor: float = 1.0  # Below 1 for a model that starts near its goal.
    calibrates: bool = False  # Whether the task has probabilities to calibrate on the validation rows.
    in_windows: bool = False  # Whether an example is a long text in several windows.
    has_linear_head: bool = False  # Whether the head starts as a linear model, which may also be the end.

    @property
    def starts_near_its_goal(self) -> bool:
        """Whether the model is good before its first step, as a linear head on good vectors is."""
        return self.has_linear_head and (self.is_chosen or self.is_sentence_encoder)

    @property
    def examples_that_fit(self) -> float:
        """How many examples one step can hold in memory."""
        numbers = self.mean_tokens * self.config.num_hidden_layers * self.config.hidden_size
        return _MEMORY / (numbers * _ACTIVATION_BYTES)


def operations(config: BertConfig, tokens: float) -> float:
    """The multiplications and additions of a forward pass over one sequence. Training takes three times as many."""
    hidden = config.hidden_size
    for_a_token = 8 * hidden**2 + 4 * hidden * config.intermediate_size + 4 * hidden * tokens
    return config.num_hidden_layers * tokens * for_a_token


def choose_length(
    options: FineTuningOptions, lengths: np.ndarray, usual: int, positions: int, affordable: int
) -> FineTuningOptions:
    """Chooses how much of each input to read. Padding costs nothing, so a long limit is cheap.

    Args:
        options: those of the run.
        lengths: the tokens of some training inputs.
        usual: the task's length so far, which only `affordable` lowers.
        positions: the most tokens that the model can read.
        affordable: the most tokens of an input that there is time for.
    """
    if options.is_set("max_seq_length"):
        return options
    # A model with more positions than BERT was made for long texts, and gets them whole.
    limit = positions if positions > 2 * _LONGEST else min(_LONGEST, positions)
    if options.value("truncation") == "windows":
        return options.choose(max_seq_length=min(WINDOW, limit))
    enough = 64 * math.ceil(np.quantile(lengths, 0.99) / 64)
    length = max(min(enough, limit), usual)
    return options.choose(max_seq_length=min(length, affordable))


def auto(options: FineTuningOptions, facts: Facts) -> FineTuningOptions:
    """Chooses all the settings of training that are still open."""
    options = _choose_batches(options, facts)
    affordable = _affordable_epochs(options, facts)
    options = _choose_whether_to_fine_tune(options, facts, affordable)
    if options.run.fine_tune == "never":
        return options
    haste = 1.0
    if not options.is_set("num_train_steps"):
        epochs = _epochs(facts, options.hyperparameters.train_batch_size)
        options = options.choose(num_train_epochs=max(round(min(epochs, affordable), 2), 0.01))
        # A run that is cut short for time takes longer steps.
        haste = min(max(epochs / max(affordable, 0.01), 1) ** 0.5, _MOST_HASTE)
    # Without bias correction, short runs often fail (Zhang et al., 2021).
    options = options.choose(learning_rate=_rate(options, facts, haste), bias_correction=True)
    if facts.starts_near_its_goal:
        # In so short a run dropout gains nothing, and takes a quarter of the time.
        options = options.choose(dropout=0.0)
    if facts.is_chosen and facts.starts_near_its_goal and _is_large(facts.config):
        options = options.choose(freeze_layers=1)  # The embeddings would hardly move, and need much memory.
    if options.hyperparameters.optimizer == "adamw":
        # In a small model, updating the whole table of embeddings would be most of a step.
        options = options.choose(sparse_embeddings=True)
    can_refit = options.run.time_limit is None and 2 * options.run.num_train_epochs <= affordable
    return _choose_validation(options, facts, can_refit)


def _is_left_to_us(options: FineTuningOptions) -> bool:
    """Whether the user said nothing that asks for training steps."""
    return not {*ABOUT_STEPS, "fine_tune", "teacher"}.intersection(options.explicit)


def _affordable_epochs(options: FineTuningOptions, facts: Facts) -> float:
    budget = facts.operations_left
    if facts.is_chosen and facts.has_linear_head and _is_left_to_us(options):
        budget = min(budget, _BUDGET * facts.richness * max(facts.num_examples / 1000, 1))
    return budget / (3 * facts.num_examples * operations(facts.config, facts.mean_tokens))


def _choose_whether_to_fine_tune(
    options: FineTuningOptions, facts: Facts, affordable_epochs: float
) -> FineTuningOptions:
    if not (facts.has_linear_head and _is_left_to_us(options)):
        return options
    can_validate = facts.num_examples * _LARGER_FRACTION >= ENOUGH_TO_CHOOSE
    # A shorter run seldom beats the linear head that it starts from.
    if affordable_epochs < (2 if facts.num_examples <= _LITTLE_DATA else 1):
        return options.choose(fine_tune="never")
    if can_validate:
        return options.choose(fine_tune="if_better")
    # Nothing could show that fine-tuning helps. A model that the user named may need it all the same.
    return options.choose(fine_tune="never") if facts.is_chosen else options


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
    least = 100 * batch_size / facts.num_examples
    if facts.starts_near_its_goal:
        least = min(least, 3)
    return round(min(max(epochs * facts.epoch_factor, 2, least), 40), 1)


def relative_size(config: BertConfig) -> float:
    """Width times depth, where BERT-Tiny and anything smaller has 1."""
    return max(config.hidden_size * config.num_hidden_layers / 256, 1)


def _is_large(config: BertConfig) -> bool:
    return (config.vocab_size + 12 * config.num_hidden_layers * config.hidden_size) * config.hidden_size > 1e8


def _rate(options: FineTuningOptions, facts: Facts, haste: float) -> float:
    # A step changes a layer's output in proportion to its width, and the layers' changes add up.
    width, depth = facts.config.hidden_size, facts.config.num_hidden_layers
    rate = 3e-4 * haste * facts.richness * 128 / width * min(2 / depth, 1) ** 0.3
    windows = max(facts.mean_tokens / WINDOW, 1) if facts.in_windows else 1
    sequences = options.hyperparameters.train_batch_size * windows
    rate *= min(sequences / 32, 8) ** 0.25  # A larger batch is less noisy.
    if options.hyperparameters.lora_rank:  # Its factors start at zero, and are all that moves.
        rate *= 10
    return float(f"{min(rate, 3e-3):.2g}")


def _choose_validation(options: FineTuningOptions, facts: Facts, can_refit: bool) -> FineTuningOptions:
    count, config = facts.num_examples, facts.config
    is_cheap = count * facts.mean_tokens * config.num_hidden_layers * config.hidden_size**2 <= _CHEAP
    is_little = count <= _LITTLE_DATA or (count <= _LITTLE_FOR_A_LABEL * facts.num_labels and is_cheap)
    # Little data cannot spare its validation rows for good, so it is trained on again with them. Long texts
    # are too slow for that, and a model that the user wants to be chosen must be the one that was validated.
    refits = is_little and can_refit and not (facts.in_windows or options.run.selects_model)
    labelled = count - facts.num_unlabelled
    fraction = validation_fraction(labelled) if labelled and (facts.calibrates or not is_little) else 0.0
    if options.run.fine_tune == "if_better":
        enough = (100 if refits else 2 * ENOUGH_TO_CHOOSE) / labelled
        fraction = max(validation_fraction(labelled), round(min(enough, _LARGER_FRACTION), 6))
    if fraction and facts.rarest_share < 1:
        # A rare label's probability is calibrated by its own validation rows, so it needs several.
        for_rarest = _ROWS_OF_RARE_LABEL / (facts.rarest_share * labelled)
        fraction = max(fraction, round(min(for_rarest, _LARGER_FRACTION), 6))
    options = options.choose(validation_fraction=fraction)
    if not options.run.validation_fraction:
        return options
    # Flags that watch the eval data have settled when the run evaluates.
    if not (is_little or options.watches_eval_data):
        return options.choose(keep_best_model=True, early_stopping_patience=3)
    return options.choose(refit=True) if refits else options


def head_scale(options: FineTuningOptions) -> float:
    """What a linear head's logits are multiplied by before fine-tuning, where calibration will restore their scale.

    At full scale the head is already sure of its training examples, and leaves the encoder nothing to learn from.
    But a rare label has too few validation rows to restore the scale by, and a soft head would seldom answer it.
    """
    is_calibrated_later = options.run.fine_tune != "never" and options.run.validation_fraction
    return _SOFT_HEAD if is_calibrated_later and options.value("class_weights") != "rare" else 1.0


def validation_fraction(num_examples: int) -> float:
    return round(min(0.1, _MOST_TO_VALIDATE / num_examples), 6)
