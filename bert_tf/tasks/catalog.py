"""The built-in tasks by name, and making the task that goes with a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.files import Files
from bert_tf.options.fine_tuning import FineTuningOptions, FineTuningRun
from bert_tf.options.model import DeviceOptions
from bert_tf.tasks import custom
from bert_tf.tasks.base import settings_of, trained_columns
from bert_tf.tasks.classification.distillation import LabelDistiller
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.distillation import Distiller
from bert_tf.tasks.embedding.distillation import VectorDistiller
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.question_answering.distillation import SpanDistiller
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.tagging.distillation import TagDistiller
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Task, TaskData, makers_length
from bert_tf.tasks.weights import with_numbered_labels

TRAINABLE: dict[str, type[Task]] = {
    "classification": Classification,
    "tagging": Tagging,
    "question_answering": QuestionAnswering,
    "multiple_choice": MultipleChoice,
    "embedding": Embedding,
}
TASKS = TRAINABLE | {task.name: task for task in (QuestionAnswering, FillMask)}  # Also by their stored names.
DISTILLERS: dict[type[Task], type[Distiller]] = {
    Classification: LabelDistiller,
    Tagging: TagDistiller,
    QuestionAnswering: SpanDistiller,
    Embedding: VectorDistiller,
}


def task_class(task: Any, known: dict[str, type[Task]] = TASKS, also: Sequence[str] = ()) -> type[Task]:
    """The class that a name stands for, or a user's own class. The caller has dealt with the names in `also`."""
    if isinstance(task, str) and task in known:
        return known[task]
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise UserError(
            f"task is {task!r}; it must be one of {', '.join([*known, *also])}, or a subclass of Task."
        )
    name = getattr(task, "name", None)
    if not isinstance(name, str) or name == "pretraining" or not issubclass(task, TASKS.get(name, Task)):
        raise UserError(f'{task.__name__} needs a name of its own. Add a line such as: name = "my_task"')
    custom.check_class(task)
    return task


def create_task(task_type: type[Task], checkpoint: Checkpoint, **options: Any) -> Task:
    """`for_checkpoint`, of `task_type` or of the subclass that the options call for."""
    if task_type is Tagging and "feature_layers" in checkpoint.settings | options:
        task_type = FeatureTagging
    return task_type.for_checkpoint(checkpoint, **options)


def text_task(checkpoint: Checkpoint, task: str | type[Task] | None = None, **options: Any) -> Task:
    """The task to answer with: `task`, or else the one that the model was fine-tuned for, or else embedding."""
    if task is None and checkpoint.task not in (None, "pretraining", *TASKS):
        raise UserError(
            f"The model was trained for the task {checkpoint.task!r}, whose code is not in its folder. "
            "Open it with bert_tf.Predictor(folder, task=TheClass), or use its encoder with --task=embedding."
        )
    task_type = TASKS.get(checkpoint.task or "", Embedding) if task is None else task_class(task)
    if options.get("labels") and task_type in (Embedding, FillMask, QuestionAnswering, MultipleChoice):
        raise UserError(
            f"--labels names the outputs of a classifier or a tagger, and the task here is {task_type.name}. "
            "Leave it out, or name a model with such a head."
        )
    options = {"max_seq_length": makers_length(task_type, checkpoint)} | options
    return create_task(task_type, with_numbered_labels(checkpoint), **options)


def read_eval_data(task: Task, checkpoint: Checkpoint, files: Files) -> tuple[Task, TaskData]:
    """Reads `files.eval_file` for a trained task. Score it with `task.evaluate(data, infer)`."""
    options = FineTuningOptions(
        files=with_trained_columns(files, type(task), checkpoint),
        run=FineTuningRun(do_eval=True),
        task={"max_seq_length": task.max_seq_length},
    )
    data = task.read(options, checkpoint)
    task = task.for_checkpoint(checkpoint, **data.fields | settings_of(task))
    return task.prepare(data, checkpoint, options, Devices(DeviceOptions(distribution_strategy="one_device")))


def with_trained_columns(files: Files, task_type: type[Task], checkpoint: Checkpoint) -> Files:
    """`files`, so that a table is read by the columns that the model was trained with, if it has those."""
    columns: Any = {"trained_columns": trained_columns(task_type, checkpoint)}
    return dataclasses.replace(files, **columns) if hasattr(files, "trained_columns") else files
