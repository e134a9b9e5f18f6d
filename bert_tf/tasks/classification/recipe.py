"""What `--recipe=auto` chooses for a classifier or regressor, beside what it chooses for any task."""

import dataclasses
import math
import re

import numpy as np

from bert_tf.data.rows import REGRESSION, SINGLE_LABEL
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import mean_layer, recipe
from bert_tf.tasks.classification import class_weights, linear_head
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.recipe import Facts

_FEW_SHOT = 30  # Examples for a label.


def auto(
    task: ClassifierSettings, options: FineTuningOptions, facts: Facts, counts: np.ndarray | None
) -> FineTuningOptions:
    """`counts` has the examples of each label. It is None if only a teacher labels the examples."""
    if options.has_only_names:
        return options.choose(
            fine_tune="never",
            mean_pooling=mean_layer.fits(facts.config),
            predict_batch_size=32,
            eval_batch_size=32,
        )
    if counts is None:
        num_labels, rare_labels, smallest_share = len(task.labels), [], 1.0
        options = options.choose(linear_start=False, scale_targets=False)  # Both are fitted to labels.
    else:
        num_labels = int(np.count_nonzero(counts))
        rare_labels = [task.labels[index] for index in np.flatnonzero(class_weights.is_rare(counts))]
        smallest_share = float(counts[counts > 0].min() / counts.sum()) if rare_labels else 1.0
    if facts.num_unlabelled and facts.num_examples - facts.num_unlabelled < _FEW_SHOT:
        # So few rows would mislead a student that has a teacher.
        options = options.choose(linear_start=False)
    facts = dataclasses.replace(
        facts,
        num_labels=num_labels,
        rarest_share=smallest_share,
        richness=1 + math.log(min(max(num_labels, 2), 200) / 2) / 2.7,
        calibrates=task.problem_type != REGRESSION,
        in_windows=task.truncation == "windows",
    )
    options = _choose_head(task, options, facts)
    options = _choose_targets(task, options, facts, rare_labels)

    facts = dataclasses.replace(facts, has_linear_head=bool(options.value("linear_start")))
    epoch_factor = 0.3 if facts.in_windows else 1.0  # Each text is then several sequences.
    if facts.has_linear_head and not task.pair:
        # The better the encoder, the nearer a linear model of its vectors is to the end.
        epoch_factor *= (0.35 if facts.starts_near_its_goal else 0.6) / recipe.relative_size(
            facts.config
        ) ** 0.25
    options = recipe.auto(options, dataclasses.replace(facts, epoch_factor=epoch_factor))
    if rare_labels and "early_stopping_patience" in options.chosen:
        options = options.choose(best_metric="macro_f1")  # Accuracy would not miss the rare labels.
    return options


def _choose_head(task: ClassifierSettings, options: FineTuningOptions, facts: Facts) -> FineTuningOptions:
    is_regression = task.problem_type == REGRESSION
    must_be_linear = bool(task.features) or options.run.fine_tune != "always"
    keeps_head = facts.keeps_head and not (is_regression or facts.is_chosen or must_be_linear)
    if not facts.is_pretrained or options.value("bilstm") or keeps_head:
        return options
    if not linear_head.fits(facts.config, facts.has_pooler):
        return options
    # A text's meaning is in the mean of its tokens. But a model that was only pretrained compares a pair at [CLS].
    knows_the_input = not task.pair or facts.is_chosen or facts.is_fine_tuned or must_be_linear
    return options.choose(
        mean_pooling=knows_the_input and mean_layer.fits(facts.config),
        # A window's label is not known, so no linear model can be fitted to it.
        linear_start=not facts.in_windows and (is_regression or knows_the_input),
    )


def _choose_targets(
    task: ClassifierSettings, options: FineTuningOptions, facts: Facts, rare_labels: list[str]
) -> FineTuningOptions:
    if task.problem_type == REGRESSION:
        # Dropout would shift the outputs between training and use.
        return options.choose(scale_targets=True, dropout=0.0)
    if task.problem_type != SINGLE_LABEL:  # Each of several labels gets a threshold, and needs no weight.
        return options
    # A teacher's outputs weigh the labels already.
    options = options.choose(class_weights="rare" if rare_labels and not options.student.teacher else "none")
    if facts.num_labels == 2 and rare_labels:
        options = options.choose(positive_label=rare_labels[0])
    is_few_shot = facts.num_examples <= _FEW_SHOT * facts.num_labels
    if is_few_shot and all(map(_is_word, task.labels)) and options.value("linear_start") and not task.pair:
        options = options.choose(learn_label_names=True)
    return options


def _is_word(label: str) -> bool:
    """Whether it has three letters in a row, and is not the placeholder of Transformers."""
    return bool(re.search(r"[^\W\d_]{3}", label)) and "LABEL_" not in label
