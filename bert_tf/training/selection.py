"""Whether a fine-tuned model is better than the linear head that it started from."""

import logging

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.tasks.base import Infer
from bert_tf.tasks.task import score_examples
from bert_tf.training.planning import FineTuningPlan

log = logging.getLogger(__name__)


def beats_linear_head(plan: FineTuningPlan, infer: Infer, heads_outputs: Examples) -> bool:
    """By the validation rows, which neither has seen. `infer` runs the fine-tuned model."""
    tuned, frozen = _scores(plan, infer(plan.validation)), _scores(plan, heads_outputs)
    metric = plan.run.best_metric or next(iter(tuned))
    # Within two standard errors of an accuracy near 0.9, the scores say little, and the loss is the surer guide.
    is_clear = abs(tuned[metric] - frozen[metric]) > 2 * (0.1 / batching.count(plan.validation)) ** 0.5
    if is_clear and not metric.endswith("loss"):
        is_better = tuned[metric] > frozen[metric]
    else:
        is_better = tuned["loss"] < frozen["loss"]
    log.info(
        f"On the validation rows, {metric} is {tuned[metric]:.4f} after fine-tuning and {frozen[metric]:.4f} before, "
        f"and the loss {tuned['loss']:.4f} and {frozen['loss']:.4f}. "
        f"{'' if is_clear else 'So close a score says little, and the loss decides. '}"
        f"Keeping the {'fine-tuned model' if is_better else 'frozen model, with a head fitted to all rows'}."
    )
    return is_better


def _scores(plan: FineTuningPlan, outputs: Examples) -> dict[str, float]:
    """Those of the model as it would be once calibrated."""
    calibration = plan.task.calibrate(plan.validation, lambda _: outputs, plan.examples)
    task, calibrated = calibration.with_settings(plan.task), {"logits": calibration(outputs["logits"])}
    return score_examples(task, plan.validation, lambda _: calibrated).metrics
