"""The checks on a user's own task, which find before training what would otherwise fail after it."""

import dataclasses
import inspect
import json

import keras

from bert_tf.checkpoints.checkpoint import RUN_NOTES
from bert_tf.checkpoints.name_table import is_head
from bert_tf.checkpoints.stored import Notes
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks.base import settings_of
from bert_tf.tasks.task import Task, built_heads

# config.json has these beside the task's own settings.
_TAKEN_NAMES = {"format_version", "export", *RUN_NOTES, *(field.name for field in dataclasses.fields(Notes))}


def check_class(task_type: type[Task]) -> None:
    undeclared = [
        name for name in inspect.get_annotations(task_type) if name not in task_type.__dataclass_fields__
    ]
    if undeclared:
        raise UserError(
            f"{task_type.__name__}.{undeclared[0]} is no option, and would not be stored. "
            "Put @dataclasses.dataclass(frozen=True, kw_only=True) above the class."
        )
    inputs, labels = task_type.input_names, task_type.label_columns
    if isinstance(labels, str) or isinstance(inputs, str) or len(inputs) > 2:
        raise UserError(
            f'{task_type.__name__} needs tuples, such as ("text",), of label_columns and of up to two input_names.'
        )


def check_storable(task: Task, config: BertConfig) -> None:
    """Refuses a task whose folder would not open again whole."""
    kind, settings = type(task).__name__, settings_of(task)
    try:
        json.dumps(settings)
    except TypeError as error:
        raise UserError(f"The options of {kind} are stored as JSON, but: {error}.") from None
    taken = sorted(_TAKEN_NAMES.intersection(settings))
    if taken:
        raise UserError(f"A model folder has its own {taken[0]!r}. Give that option of {kind} another name.")

    heads = built_heads(task, config)
    weights = [weight for head in heads for weight in head.weights]
    if any(weight.regularizer or weight.constraint for weight in weights):
        raise UserError(
            f"{kind}.heads has a regularizer or a constraint, which training ignores. Use weight_decay."
        )
    names = _weight_names(heads)
    # Keras numbers the layers that have no name, so their names differ between two builds.
    are_stable = len(set(names)) == len(weights) and names == _weight_names(built_heads(task, config))
    if not (are_stable and all(is_head(name) and "." not in name for name in names)):
        raise UserError(
            f"The weights of {kind}.heads cannot be stored under the names {', '.join(names)}. "
            "Give each layer, inner ones too, a name= that has no dot and is not one of the encoder's."
        )


def _weight_names(heads: list[keras.layers.Layer]) -> list[str]:
    return [f"{head.name}/{name}" for head in heads for name in named_weights(head)]
