"""Fine-tuning's `auto` recipe: its settings, from a few facts about the model and the data.

Each setting has the name of its flag. One that is given is never changed, and the rest are chosen around it.
The rules come from runs of BERT-Tiny and MiniLM. For larger models they meet the paper's values.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.modeling.config import BertConfig

_LONGEST, _WINDOW = 512, 128
_BATCH_TOKENS = 8192  # A larger batch gives no better gradient, and leaves fewer steps.
_ACTIVATION_BYTES, _MEMORY = 120, 4e9  # For each number of each layer's output, and for all at once.
_LITTLE_DATA, _LITTLE_A_LABEL = 2000, 200  # Examples.
_CHEAP = 2e10  # Tokens × layers × width², at which an epoch takes about a minute on one core.
_MOST_TO_VALIDATE = 1000


@dataclasses.dataclass(frozen=True)
class Facts:
    config: BertConfig
    task: str
    is_pretrained: bool
    keeps_head: bool  # Whether the model was already trained for this task and these labels.
    num_examples: int
    mean_tokens: float  # Of an example, over all its windows or choices.
    user_selects: bool = False  # Whether flags have the run evaluate, and so choose, by the eval data.
    is_frozen: bool = False  # Whether the task trains only its head.
    calibrates: bool = False  # Whether it has probabilities to calibrate.
    is_sentence_encoder: bool = False  # Whether the model's makers trained its vectors.
    has_negatives: bool = False  # Whether a batch's examples are each other's negatives.
    has_teacher: bool = False
    num_unlabelled: int = 0  # Of the examples, those that only the teacher answers.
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
    """How much of each input to read, by the `lengths` of some. Padding costs nothing, so a long limit is cheap."""
    if "max_seq_length" in given:
        return {}
    limit = min(_LONGEST, positions)
    slides = may_slide and np.mean(lengths > limit) > 0.1 and "truncation" not in given
    if slides or given.get("truncation") == "windows":
        # In a short window, one deciding sentence is not drowned by the others.
        return {"max_seq_length": min(_WINDOW, limit)} | ({"truncation": "windows"} if slides else {})
    return {
        "max_seq_length": min(max(64 * math.ceil(np.quantile(lengths, 0.99) / 64), usual), max(limit, usual))
    }


def auto(given: Mapping[str, Any], facts: Facts) -> dict[str, Any]:
    """The settings that `given` leaves open."""
    values, config, count = dict(given), facts.config, facts.num_examples
    choose = values.setdefault
    if facts.problem_type:
        _choose_head(values, facts)
    if facts.task == "embedding":
        _choose_for_vectors(values, facts)

    usual = max(16 if count < 5000 else 32, values.get("gradient_accumulation_steps", 1))
    batch_size = choose(
        "train_batch_size",
        min(
            usual,
            max(round(_BATCH_TOKENS / facts.mean_tokens), 4, values.get("gradient_accumulation_steps", 1)),
        ),
    )
    memory = batch_size * _memory_of_one(facts)
    if memory > _MEMORY and not facts.is_frozen:
        choose("gradient_accumulation_steps", min(math.ceil(memory / _MEMORY), batch_size))
    choose("eval_batch_size", min(max(round(_BATCH_TOKENS / 2 / facts.mean_tokens), 1), 128))
    choose("predict_batch_size", 32)

    # With many labels, or one for each token, there is more to learn from each example.
    richness = (
        2.0
        if facts.task in ("tagging", "squad")
        else 1 + math.log(min(max(facts.num_labels, 2), 200) / 2) / 2.7
    )
    if "num_train_steps" not in values:
        choose("num_train_epochs", _epochs(facts, richness, batch_size, values))
    choose("learning_rate", _rate(facts, richness, values))
    choose("bias_correction", True)  # Without it, short runs often fail (Zhang et al., 2021).
    if values.get("optimizer", "adamw") == "adamw":
        choose("sparse_embeddings", True)  # In a small model, the whole table's update is most of a step.

    # Little data cannot spare its validation rows for good, so it is trained on again with them.
    work = count * facts.mean_tokens * config.num_hidden_layers * config.hidden_size**2
    is_little = count <= _LITTLE_DATA or (count <= _LITTLE_A_LABEL * facts.num_labels and work <= _CHEAP)
    labelled = count - facts.num_unlabelled
    fraction = choose(
        "validation_fraction",
        round(min(0.1, _MOST_TO_VALIDATE / labelled), 6)
        if labelled and (facts.calibrates or not is_little)
        else 0.0,
    )
    if fraction and is_little and not facts.in_windows:  # Long texts are too slow to train on twice.
        choose("refit", True)
    if fraction and not (is_little or facts.user_selects):
        choose("keep_best_model", True)
        choose("early_stopping_patience", 4)
        if facts.rare_labels:  # Accuracy would not miss them.
            choose("best_metric", "macro_f1")
    return {name: value for name, value in values.items() if name not in given}


def _choose_head(values: dict[str, Any], facts: Facts) -> None:
    choose, is_regression = values.setdefault, facts.problem_type == REGRESSION
    if facts.num_unlabelled == facts.num_examples:  # These two are fitted to labels.
        values |= {"linear_start": False, "scale_targets": False}
    # A teacher's outputs are soft already, and weigh the labels as it does.
    if facts.has_teacher and not is_regression:
        choose("class_weights", "none")
        choose("label_smoothing", 0.0)
    if facts.is_pretrained and not values.get("bilstm") and (is_regression or not facts.keeps_head):
        # One text's meaning is in the mean of its tokens. A pair is compared at [CLS], as in pretraining.
        choose("mean_pooling", not facts.pair)
        # A window's label is not known, so no linear model can be fitted to it.
        choose("linear_start", not facts.in_windows and (is_regression or not facts.pair))
    if is_regression:
        choose("scale_targets", True)
        choose("dropout", 0.0)  # It shifts the outputs between training and use.
        return
    choose("class_weights", "rare" if facts.rare_labels else "none")
    if facts.problem_type == SINGLE_LABEL:
        choose("label_smoothing", 0.1)  # It keeps a head that already fits its examples learning.
        if facts.num_labels == 2 and facts.rare_labels:
            choose("positive_label", facts.rare_labels[0])
        is_few_shot = facts.num_examples <= 30 * facts.num_labels
        if is_few_shot and facts.labels_are_words and values.get("linear_start"):
            choose("learn_label_names", True)


def _choose_for_vectors(values: dict[str, Any], facts: Facts) -> None:
    choose = values.setdefault
    if not facts.has_negatives:
        # A correlation seldom falls in so few epochs, and every pair helps.
        choose("validation_fraction", 0.0)
        return
    choose("dropout", 0.0)  # Its masks would differ between devices, and slow the step.
    # The larger the batch, the more negatives, however long the texts.
    usual = max(32 if facts.num_examples < 10_000 else 64, values.get("gradient_accumulation_steps", 1))
    batch_size = choose("train_batch_size", usual)
    at_once = min(max(int(_MEMORY / _memory_of_one(facts)), 1), 32 if batch_size > 64 else batch_size)
    if at_once < batch_size:
        choose("gradient_accumulation_steps", math.ceil(batch_size / at_once))


def _memory_of_one(facts: Facts) -> float:
    return facts.mean_tokens * facts.config.num_hidden_layers * facts.config.hidden_size * _ACTIVATION_BYTES


def _epochs(facts: Facts, richness: float, batch_size: int, values: Mapping[str, Any]) -> float:
    """More data needs fewer passes, and so does a larger model. Any run needs some steps."""
    size = facts.config.hidden_size * facts.config.num_hidden_layers / 256  # Tiny's is 1.
    epochs = 5 * (5000 / facts.num_examples) ** 0.4 * richness / max(size, 1) ** 0.15
    if values.get("linear_start") and not facts.pair:
        epochs *= 0.6 / max(size, 1) ** 0.25  # The better the encoder, the nearer that start is to the end.
    if facts.task == "embedding" and facts.is_sentence_encoder:
        epochs *= 0.4  # It knows the job, and learns only the domain.
    if facts.in_windows:  # Each text is several sequences.
        epochs *= 0.3
    fewest_steps = 100 * batch_size / facts.num_examples
    return round(min(max(epochs, 2, fewest_steps), 40), 1)


def _rate(facts: Facts, richness: float, values: Mapping[str, Any]) -> float:
    """A step changes a layer's output in proportion to its width, and the layers' changes add up."""
    if facts.is_frozen:
        return 1e-3
    rate = (
        3e-4 * richness * 128 / facts.config.hidden_size * min(2 / facts.config.num_hidden_layers, 1) ** 0.3
    )
    sequences = values["train_batch_size"] * (max(facts.mean_tokens / _WINDOW, 1) if facts.in_windows else 1)
    rate *= min(sequences / 32, 8) ** 0.25  # A larger batch is less noisy.
    if values.get("lora_rank"):  # Its factors start at zero, and are all that moves.
        rate *= 10
    return float(f"{min(rate, 3e-3):.2g}")
