"""Writing a model as the next version in a folder that TF Serving watches."""

import dataclasses
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bert_tf import files, internals
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.tokenizer_files import write_tokenizer
from bert_tf.errors import UserError
from bert_tf.modeling.weights import named_weights
from bert_tf.serving import server_files
from bert_tf.serving.signatures import Signature, text_signature, token_signature
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import load_model

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # Of the signatures and of assets.extra/bert_tf.json.
_CHECK = os.path.join(os.path.dirname(__file__), "export_check.py")


@dataclasses.dataclass(frozen=True)
class Servable:
    """`root` tracks raw variables only: with Keras layers in it, each weight would be stored twice."""

    root: tf.train.Checkpoint
    signatures: Mapping[str, Signature]
    notes: dict[str, Any]
    reusable: bool = False  # It has no tokenizer, and can be trained further.


def task_servable(task: Task, checkpoint: Checkpoint) -> Servable:
    others = task.other_signatures(checkpoint)
    model = load_model(others[-1] if others else task, checkpoint)
    signatures = {"serving_default": text_signature(task, model), "tokens": token_signature(task, model)}
    signatures |= {other.name: text_signature(other, model) for other in others}
    root = tf.train.Checkpoint(weights=[weight.value for weight in named_weights(model).values()])
    return Servable(root, signatures, {"task": task.name, "labels": task.labels, "settings": task.settings()})


def check_export_dir(export_dir: str) -> None:
    if files.gfile.exists(os.path.join(export_dir, "saved_model.pb")):
        raise UserError(f"{export_dir} is itself a SavedModel. For --export_dir, name the folder above it.")
    files.check_writable(export_dir)


def export(servable: Servable, checkpoint: Checkpoint, export_dir: str) -> str:
    """Returns the new version's folder, which appears only once it has passed its check."""
    warm_up = [server_files.prediction_log(*named) for named in servable.signatures.items()]
    functions = {name: signature.traced() for name, signature in servable.signatures.items()}
    notes = {"format_version": FORMAT_VERSION, "do_lower_case": checkpoint.do_lower_case, **servable.notes}

    folder = os.path.join(export_dir, str(_next_version(export_dir)))
    with files.new_folder(folder, "saved_model.pb") as temporary:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=servable.reusable)
        tf.saved_model.save(servable.root, temporary, functions, options)
        extra = os.path.join(temporary, "assets.extra")
        files.write_json(os.path.join(extra, "bert_tf.json"), notes)
        if servable.reusable:
            write_tokenizer(checkpoint, extra)
        else:
            internals.slim_saved_model(temporary)
        server_files.write_warm_up(extra, warm_up)
        check_in_fresh_process(temporary)
    # The server would pad a row of texts, such as choices, with copies of the first.
    specs = servable.signatures["serving_default"].specs.values()
    may_pad = not any(spec.dtype == tf.string and spec.shape.rank > 1 for spec in specs)
    server_files.write_configs(export_dir, may_pad)
    return folder


def check_in_fresh_process(folder: str) -> None:
    log.info("Checking the export in a fresh process.")
    # -P keeps this package's modules off the path.
    result = subprocess.run(
        [sys.executable, "-P", _CHECK, folder],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        cause = result.stdout.strip() or result.stderr.strip()[-1000:] or "It was killed, perhaps for memory."
        raise UserError(f"The export failed its check, and was not published.\n{cause}")


def _next_version(export_dir: str) -> int:
    names = (
        [name.rstrip("/") for name in files.gfile.listdir(export_dir)]
        if files.gfile.isdir(export_dir)
        else []
    )
    return max((int(name) for name in names if name.isascii() and name.isdigit()), default=0) + 1
