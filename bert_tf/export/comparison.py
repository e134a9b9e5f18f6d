"""An export beside its source, on the same inputs. It is refused unless their probabilities and answers agree."""

import itertools
import math
import statistics
import time
from typing import Any

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.export import samples
from bert_tf.export.exported_task import ExportedTask
from bert_tf.export.loaded_task import LoadedTask
from bert_tf.options.export import ExportOptions
from bert_tf.options.files import Files
from bert_tf.runtime.classification import MULTI_LABEL, REGRESSION
from bert_tf.runtime.task import sigmoid, softmax
from bert_tf.tasks import agreement, answering, catalog
from bert_tf.tasks.base import ABSENT, signed_score

_FLOAT32_DIFFERENCE = 5e-3  # More than this is no rounding, but a fault in the conversion.
_LEAST_AGREEMENT = 0.9  # Answers that were nearly a tie may fall the other way.
_TIMED_INPUTS = 11


class Disagreement(UserError):
    """The export is too far from its source. With more of it in float32, it might not be."""


class Comparison:
    """Reads the eval file and asks the source at once, so that mistakes show before the conversion."""

    def __init__(
        self, source: LoadedTask, checkpoint: Checkpoint, options: ExportOptions, eval_files: Files | None
    ) -> None:
        self._task, self._options = source.task, options
        self._inputs = samples.inputs(source.task, samples.COUNT)
        self._scored = catalog.read_eval_data(source.task, checkpoint, eval_files) if eval_files else None
        if self._scored:
            own = list(answering.inputs_of(self._task, self._scored[1].eval))
            self._inputs += agreement.spaced(own, samples.COUNT)

        self._features = batching.compact(self._task.encode(answering.as_tensors(self._task, self._inputs)))
        self._outputs = source.infer(self._features)
        if not all(np.isfinite(each).all() for each in self._outputs.values() if each.dtype.kind == "f"):
            raise UserError(
                "The model's answers are not numbers, so its weights are damaged or training diverged. "
                "Export an earlier checkpoint."
            )
        self._answers = self._all(answering.answer(self._task, self._inputs, lambda _: self._outputs))
        megabytes = sum(4 * math.prod(weight.shape) for weight in source.model.weights) / 1e6
        self._source = self._measure(source) | {"megabytes": round(megabytes, 2)}

    def judge(self, exported: ExportedTask) -> dict[str, Any]:
        """The figures for the report. It raises `Disagreement` if they are not good enough."""
        options = self._options
        answers = self._all(exported.answer(self._inputs))
        if exported.takes_text:  # It shows its probabilities only in its answers.
            changes = np.array(
                [agreement.difference([a], [b]) for a, b in zip(self._answers, answers, strict=True)]
            )
        else:
            changes = differences(self._task, self._features, self._outputs, exported.infer(self._features))
        limit = _FLOAT32_DIFFERENCE if options.precision == "float32" else options.max_difference
        if not changes.max() <= limit:
            raise Disagreement(
                f"Its probabilities or scores move by up to {changes.max():.3f}, and {limit:g} is allowed."
            )
        alike = agreement.agreement(self._answers, answers)
        if not alike.value >= _LEAST_AGREEMENT:
            raise Disagreement(
                f"Its agreement ({alike.measure}) is {alike.value:.3f}, and {_LEAST_AGREEMENT} is needed."
            )

        report: dict[str, Any] = {
            "source": self._source,
            "export": self._measure(exported),
            "sample_texts": len(self._inputs),
            "agreement": alike.value,
            "agreement_measure": alike.measure,
            "mean_difference": float(changes.mean()),
            "largest_difference": float(changes.max()),
        }
        if self._scored:
            source: Any = self._source["metrics"]
            name, score = next(iter(source.items()))
            points = 1 if self._task.name == "squad" else 100  # SQuAD's scores are of 100 already.
            lost = round(points * signed_score(name, score - report["export"]["metrics"][name]), 4)
            if not lost <= options.max_loss:
                raise Disagreement(
                    f"It loses {lost:.2f} points of {name}, over --max_loss={options.max_loss:g}."
                )
            report |= {"metric": name, "points_lost": lost}
        return report

    def _measure(self, loaded: LoadedTask | ExportedTask) -> dict[str, Any]:
        seconds = []
        for _ in range(_TIMED_INPUTS):  # The median leaves out the first calls, which trace.
            start = time.perf_counter()
            next(loaded.answer(self._inputs[:1]))
            seconds.append(time.perf_counter() - start)
        figures: dict[str, Any] = {"milliseconds": round(1000 * statistics.median(seconds), 2)}
        if self._scored:
            task, data = self._scored
            figures["metrics"] = task.evaluate(data, loaded.infer).metrics
        return figures

    def _all(self, answers: Any) -> list[dict[str, Any]]:
        """Stops at the last answer, and so before the warning that some of our own samples were truncated."""
        return list(itertools.islice(answers, len(self._inputs)))


def differences(task: Any, features: Examples, source: Examples, export: Examples) -> np.ndarray:
    """For each sequence, the largest change in any of its probabilities, or in what a task has in their place."""
    changes = np.zeros(batching.count(source))
    for name, values in source.items():
        if values.dtype.kind == "f":
            before, after = (_comparable(task, features, each, values) for each in (values, export[name]))
            changes = np.maximum(changes, np.abs(after - before).reshape(len(values), -1).max(axis=1))
    return changes


def _comparable(task: Any, features: Examples, values: np.ndarray, source: np.ndarray) -> np.ndarray:
    """One of a model's outputs on a scale of 0 to 1. `source` is the source model's version of it."""
    is_real = features["input_mask"] > 0
    if task.name == "embedding":  # Each text's cosine to each text, as the source embeds that.
        return _unit(values) @ _unit(source).T
    if task.name == "squad":
        return softmax(np.where(is_real, values, ABSENT))
    if task.name == "tagging":
        return softmax(values) * features["word_mask"][..., None]
    if task.name == "fill_mask":  # These are probabilities already. The source has them only at the masks.
        return values * (source > 0)
    problem_type = getattr(task, "problem_type", None) if task.name == "classification" else None
    if problem_type == MULTI_LABEL or (problem_type == REGRESSION and task.sigmoid):
        return sigmoid(values)
    if task.name in ("classification", "multiple_choice") and problem_type != REGRESSION:
        return softmax(values)

    # Amounts, and the outputs of a user's task, count as a share of their range over the inputs.
    if values.shape[:2] == is_real.shape:  # Those at padding mean nothing.
        is_real = is_real.reshape(is_real.shape + (1,) * (values.ndim - 2))
        values, source = values * is_real, source * is_real
    source = np.where(source > ABSENT / 2, source, 0)
    span = np.ptp(source, axis=0) if problem_type else np.ptp(source)
    return np.where(values > ABSENT / 2, values, 0) / np.maximum(span, np.abs(source).max() / 100 + 1e-6)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
