"""Decides whether a command resumes the run in its output folder, starts afresh, or must stop.

Each checkpoint stores its run's identity: the task, the starting model, the data and the settings.
The same identity resumes. Another replaces what is there only with --overwrite_output_dir.
"""

import dataclasses
import json
import logging
import os
from typing import Any

from bert_tf import files
from bert_tf.checkpoints.model_folder import is_model_folder
from bert_tf.data import batching
from bert_tf.errors import UserError
from bert_tf.options.fields import Given
from bert_tf.tasks.base import METRICS_BEFORE
from bert_tf.text import vocabulary
from bert_tf.training.plan import Plan
from bert_tf.training.reports import DETAILS
from bert_tf.training.resume import FOLDER, Checkpoints

log = logging.getLogger(__name__)

Identity = dict[str, Any]

_STEPS, _WARM_UP = "the number of steps", "the warm-up"
# The files that --overwrite_output_dir deletes. Predictions stay, as they may be the new run's input.
_RESULTS = (
    "metrics.json", "eval_results.txt", "curves.png", "restarts.json", "restarts", METRICS_BEFORE, *DETAILS,
    "distillation.json",
)  # fmt: skip
# Checkpoints of the first release lack these settings. Their runs had these values.
_UNSTATED = {
    "--adam_beta_2": 0.999,
    "--decay_proportion": 1.0,
    "--dropout": None,
    "--initialization": "random",
    "--sparse_embeddings": False,
    "--freeze_layers": 0,
    "--lora_rank": 0,
    # A task states these only where they are in use.
    **dict.fromkeys(("--mean_pooling", "--linear_start", "--target_scales")),
}
_ANSWERING = ("top_k", "min_confidence", "thresholds")  # They change no weight.


def check_inputs_survive(folder: str, given: Given) -> None:
    """Refuses an input in those parts of `folder` that training deletes."""
    resolve = os.path.realpath if files.is_local(folder) else os.path.normpath
    doomed = [resolve(os.path.join(folder, name)) for name in (FOLDER, "restarts")]
    for name, value in given.items():
        for path in value if isinstance(value, list | tuple) else [value]:
            is_input = name.endswith(("_file", "_checkpoint", "teacher")) and isinstance(path, str)
            if is_input and any(f"{resolve(path)}/".startswith(f"{place}/") for place in doomed):
                raise UserError(
                    f"--{name}={path} lies in a part of --output_dir that training deletes. "
                    "Choose another --output_dir, or copy it elsewhere first."
                )


def holds_model(folder: str) -> bool:
    """Whether `folder` has a model of ours, of Transformers' or of the original's."""
    return is_model_folder(folder) or files.gfile.exists(os.path.join(folder, "checkpoint"))


def identity_of(plan: Plan) -> Identity:
    """What makes two commands one run. Devices and precision don't.

    The keys are stored in checkpoints, and are worded for the message that refuses another run.
    """
    start = plan.start
    choices = {name: getattr(plan.options, name) for name in ("keep_best_model", "best_metric")}
    values = plan.task.settings() | dataclasses.asdict(plan.recipe) | choices
    values = {name: value for name, value in values.items() if name not in _ANSWERING}
    identity = {
        "the task": [plan.task.name, plan.task.labels],
        "the initial model": [
            start.config.to_dict(),
            batching.digest(start.weights),
            vocabulary.fingerprint(start.vocab),
            start.do_lower_case,
        ],
        "the training data": plan.data.fingerprint,
        "the training text": plan.data.checksum,
        _STEPS: values.pop("num_train_steps"),
        _WARM_UP: values.pop("num_warmup_steps"),
    }
    return json.loads(json.dumps(identity | {f"--{name}": value for name, value in values.items()}))


def claim(folder: str, identity: Identity, overwrite: bool, may_grow: bool = True) -> int:
    """The step to resume from, or 0 once it is safe to start afresh."""
    state = Checkpoints(folder).latest()
    if state is None:
        if holds_model(folder) or files.gfile.isdir(os.path.join(folder, "restarts")):
            _make_room(folder, overwrite, "a model")
        return 0
    changed = _differences(state.identity, identity)
    # Fine-tuning's warm-up is a share of its steps, and grows with them.
    if (
        set(changed) - {_WARM_UP} == {_STEPS}
        and identity[_STEPS] > state.identity[_STEPS]
        and may_grow
        and not overwrite
    ):
        log.warning(
            "The run grows from %d steps to %d, so its rate falls more slowly.",
            state.identity[_STEPS],
            identity[_STEPS],
        )
    elif changed:
        _make_room(folder, overwrite, f"another run, which differs in {', '.join(changed)}")
        return 0
    log.info("Resuming from step %d of %d.", state.step, identity[_STEPS])
    return state.step


def would_resume(folder: str, plan: Plan) -> bool:
    state = Checkpoints(folder).latest()
    return state is not None and not _differences(state.identity, identity_of(plan))


def _differences(stored: Identity, identity: Identity) -> list[str]:
    unstated = {name: value for name, value in _UNSTATED.items() if name in identity}
    return [name for name, value in (unstated | stored).items() if identity.get(name) != value]


def claim_for_restarts(folder: str, first_restart: str, overwrite: bool) -> None:
    """For runs that begin in a subfolder, as restarts and trials do. Once it has begun, its identity decides."""
    is_occupied = holds_model(folder) or Checkpoints(folder).steps()
    if is_occupied and not Checkpoints(first_restart).steps():
        _make_room(folder, overwrite, "a model")


def _make_room(folder: str, overwrite: bool, occupant: str) -> None:
    """The older model stays until the new one is ready to replace it."""
    if not overwrite:
        raise UserError(
            f"{folder} holds {occupant}. Choose another --output_dir, or add --overwrite_output_dir."
        )
    Checkpoints(folder).prune(newest=0, keep=0)
    for name in _RESULTS:
        files.remove(os.path.join(folder, name))
    logs = os.path.join(folder, "logs")
    for name in files.gfile.listdir(logs) if files.gfile.isdir(logs) else ():
        if name.startswith("events.out.tfevents."):
            files.remove(os.path.join(logs, name))
