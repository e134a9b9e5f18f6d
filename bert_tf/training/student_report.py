"""A student beside its teacher: their scores, sizes and speeds, and how often they agree."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf import files
from bert_tf.data import batching
from bert_tf.tasks import agreement, answering
from bert_tf.tasks.base import Infer, Record, Rows
from bert_tf.tasks.task import Task, TaskData
from bert_tf.training.job import Job
from bert_tf.training.teacher import Teacher

log = logging.getLogger(__name__)

_REPORT = "distillation.json"
_TIMED_INPUTS = 32


def write(
    job: Job, student: Task, metrics: dict[str, float], teacher: Teacher, data: TaskData
) -> dict[str, Rows]:
    """`student` is the task of the job's model, which scored `metrics` on `data.eval`."""
    metric, infer = next(iter(metrics)), job.infer(_TIMED_INPUTS)
    inputs = agreement.spaced(list(answering.inputs_of(student, data.eval)))
    teachers_score = teacher.task.evaluate(data, teacher).metrics[metric]
    alike = agreement.agreement(
        list(answering.answer(student, inputs, infer)),
        list(answering.answer(teacher.task, inputs, teacher)),
        same_space=False,
    )
    figures = {
        "teacher": {metric: teachers_score}
        | _size(teacher.checkpoint.weights.values())
        | _speed(teacher.task, teacher.infer, inputs),
        "student": {metric: metrics[metric]} | _size(job.model.weights) | _speed(student, infer, inputs),
    }
    header = ["", *figures]
    rows = [[name, *(_shown(each[name]) for each in figures.values())] for name in figures["student"]]
    rows.append([f"agreement ({alike.measure})", "", _shown(alike.value)])
    if job.devices.is_chief:
        files.write_json(
            job.path(_REPORT), figures | {"agreement": alike.value, "agreement_measure": alike.measure}
        )
        width = max(len(row[0]) for row in rows)
        for row in (header, *rows):
            log.info("%-*s %12s %12s", width, *row)
        if figures["student"]["parameters"] >= figures["teacher"]["parameters"]:
            log.warning(
                "The student is no smaller than its teacher. Give --keep_layers, or a smaller --init_checkpoint."
            )
    return {_REPORT: (header, rows)}


def _size(weights: Iterable[Any]) -> dict[str, float]:
    parameters = sum(math.prod(weight.shape) for weight in weights)
    return {"parameters": parameters, "megabytes": round(4 * parameters / 1e6, 1)}


def _speed(task: Task, infer: Infer, inputs: Sequence[Record]) -> dict[str, float]:
    """Of the model alone, on one batch, once it has been traced."""
    sample = agreement.spaced(inputs, _TIMED_INPUTS)
    features = batching.compact(task.encode(answering.as_tensors(task, sample)))
    infer(features)
    start = time.perf_counter()
    infer(features)
    return {"inputs_per_second": round(len(sample) / (time.perf_counter() - start), 1)}


def _shown(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
