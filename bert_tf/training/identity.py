"""Decides whether a command resumes the run in its output folder, starts afresh, or must stop.

Each checkpoint stores its run's identity: the task, the starting model, the data and the settings. A command with
the same identity resumes. Another replaces what is there only with --overwrite_output_dir.
"""

import ast
import dataclasses
import hashlib
import inspect
import json
import logging
import textwrap
from typing import Any

from bert_tf import outputs
from bert_tf.checkpoints import upgrade
from bert_tf.data import batching
from bert_tf.tasks.base import BaseTask, settings_of
from bert_tf.text import vocabulary
from bert_tf.training.plan import Plan
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)

Identity = dict[str, Any]

_STEPS, _WARM_UP = "the number of steps", "the warm-up"
_CHANGE_NO_WEIGHT = ("top_k", "min_confidence", "thresholds")
# A classifier states these only where they are in use, so that one which lacks them had them off.
_STATED_IF_USED = ("--mean_pooling", "--linear_start", "--target_scales", "--features")


def identity_of(plan: Plan) -> Identity:
    """What makes two commands one run. Devices and precision don't.

    The keys are stored in checkpoints, and are worded for the message that refuses another run.
    """
    start = plan.start
    settings = settings_of(plan.task) | dataclasses.asdict(plan.hyperparameters)
    settings |= {"keep_best_model": plan.run.keep_best_model, "best_metric": plan.run.best_metric}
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
        "the task's code": _code_digest(plan.task),
        _STEPS: settings.pop("num_train_steps"),
        _WARM_UP: settings.pop("num_warmup_steps"),
    }
    identity |= {f"--{name}": value for name, value in settings.items() if name not in _CHANGE_NO_WEIGHT}
    return json.loads(json.dumps(identity))  # As it will come back from a checkpoint.


def step_to_resume(folder: str, identity: Identity, overwrite: bool, may_grow: bool) -> int:
    """The step to go on from, or 0 once `folder` has room for a new run."""
    state = Checkpoints(folder).latest()
    if state is None:
        outputs.make_room(folder, overwrite)
        return 0
    changed = differences(state.identity, identity)
    # Fine-tuning's warm-up is a share of its steps, and grows with them.
    is_longer = set(changed) - {_WARM_UP} == {_STEPS} and identity[_STEPS] > state.identity[_STEPS]
    if is_longer and may_grow and not overwrite:
        before, after = state.identity[_STEPS], identity[_STEPS]
        log.warning("The run grows from %d steps to %d, so its rate falls more slowly.", before, after)
    elif changed:
        outputs.make_room(folder, overwrite, f"another run, which differs in {', '.join(changed)}")
        return 0
    log.info("Resuming from step %d of %d.", state.step, identity[_STEPS])
    return state.step


def differences(stored: Identity, identity: Identity) -> list[str]:
    stored = dict.fromkeys(_STATED_IF_USED) | upgrade.run_identity(stored, identity)
    return [name for name, value in stored.items() if identity.get(name) != value]


def _code_digest(task: BaseTask) -> str | None:
    """Of the methods that decide the weights, in a user's own task. Comments and layout don't count."""
    methods = [getattr(type(task), name, None) for name in ("heads", "targets", "forward", "losses")]
    own = [method for method in methods if method and not method.__module__.startswith("bert_tf.")]
    try:
        trees = [ast.dump(ast.parse(textwrap.dedent(inspect.getsource(method)))) for method in own]
    except (OSError, SyntaxError):  # Code that was typed at a prompt has no source.
        return None
    return hashlib.sha256("".join(trees).encode()).hexdigest()[:16] if trees else None
