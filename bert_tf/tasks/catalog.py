"""The built-in tasks by name, and the checks on a user's own."""

import dataclasses
import inspect
import json
from collections.abc import Sequence
from typing import Any

from bert_tf.checkpoints.checkpoint import RUN_NOTES, Checkpoint
from bert_tf.checkpoints.name_table import is_head
from bert_tf.checkpoints.stored import Notes
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.question_answering.task import Squad
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import with_numbered_labels

TRAINABLE: dict[str, type[Task]] = {
    "classification": Classification,
    "tagging": Tagging,
    "question_answering": Squad,
    "multiple_choice": MultipleChoice,
    "embedding": Embedding,
}
TASKS = TRAINABLE | {task.name: task for task in (Squad, FillMask)}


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
    for name in set(inspect.get_annotations(task)) - set(task.__dataclass_fields__):
        raise UserError(
            f"{task.__name__}.{name} is no option, and would not be stored. "
            "Put @dataclasses.dataclass(frozen=True, kw_only=True) above the class."
        )
    if isinstance(task.label_columns, str) or isinstance(task.input_names, str) or len(task.input_names) > 2:
        raise UserError(
            f'{task.__name__} needs tuples, such as ("text",), of label_columns and of up to two input_names.'
        )
    return task


def variant(cls: type[Task], checkpoint: Checkpoint, options: dict[str, Any]) -> type[Task]:
    """`cls`, or the subclass that its options call for."""
    return FeatureTagging if cls is Tagging and "feature_layers" in checkpoint.settings | options else cls


def text_task(checkpoint: Checkpoint, task: str | type[Task] | None = None, **options: Any) -> Task:
    """`task`, or else the one that the model was fine-tuned for, or else embedding."""
    if task is None and checkpoint.task not in (None, "pretraining", *TASKS):
        raise UserError(
            f"The model was trained for the task {checkpoint.task!r}, whose code is not in its folder. "
            "Open it with bert_tf.Predictor(folder, task=TheClass), or use its encoder with --task=embedding."
        )
    cls = TASKS.get(checkpoint.task or "", Embedding) if task is None else task_class(task)
    options = {"max_seq_length": cls.makers_length(checkpoint)} | options
    return variant(cls, checkpoint, options).for_checkpoint(with_numbered_labels(checkpoint), **options)


def check_storable(task: Task, config: BertConfig) -> None:
    """Refuses, before training, a user's task whose folder would not open again whole."""
    if task.name in TASKS:
        return
    kind, settings = type(task).__name__, task.settings()
    try:
        json.dumps(settings)
    except TypeError as error:
        raise UserError(f"The options of {kind} are stored as JSON, but: {error}.") from None
    for name in set(settings) & {
        "format_version",
        "export",
        *RUN_NOTES,
        *(field.name for field in dataclasses.fields(Notes)),
    }:
        raise UserError(f"A model folder has its own {name!r}. Give that option of {kind} another name.")
    # Keras numbers the layers that have no name, so theirs differ between two builds.
    first, second = (task.build_heads(config) for _ in range(2))
    names, again = (
        [f"{head.name}/{name}" for head in heads for name in named_weights(head)] for heads in (first, second)
    )
    if any(weight.regularizer or weight.constraint for head in first for weight in head.weights):
        raise UserError(
            f"{kind}.heads has a regularizer or a constraint, which training ignores. Use weight_decay."
        )
    is_whole = len(set(names)) == sum(len(head.weights) for head in first)
    if not (is_whole and names == again and all(is_head(name) and "." not in name for name in names)):
        raise UserError(
            f"The weights of {kind}.heads cannot be stored under the names {', '.join(names)}. "
            "Give each layer, inner ones too, a name= that has no dot and is not one of the encoder's."
        )
