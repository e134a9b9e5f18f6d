"""Writing a SavedModel for TF Serving, and running one."""

import dataclasses
import logging
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from bert_tf import files, internals
from bert_tf.checkpoints import export_folder
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.stored import damaged
from bert_tf.checkpoints.tokenizer_files import write_tokenizer
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.export import server_files, small_weights
from bert_tf.export.portable import INPUT_NAMES
from bert_tf.export.signatures import Signature, text_signature, token_signature
from bert_tf.modeling.model import Tensors
from bert_tf.modeling.weights import named_weights
from bert_tf.runtime.engines import Engine
from bert_tf.tasks.base import settings_of
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.fill_mask.task import FillMask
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


def task_servable(task: Task, checkpoint: Checkpoint, precision: str, rounded: Collection[str]) -> Servable:
    """`rounded` names the matrices that get `precision`. The others stay float32."""
    fill_mask = _fill_mask_task(task, checkpoint)
    model = load_model(fill_mask or task, checkpoint)  # A model that fills masks can embed too.
    signatures = {"serving_default": text_signature(task, model), "tokens": token_signature(task, model)}
    if fill_mask:
        signatures["fill_mask"] = text_signature(fill_mask, model)
    notes = {"task": task.name, "labels": task.labels, "settings": settings_of(task)}
    if precision == "float32":
        weights = [weight.value for weight in named_weights(model).values()]
    else:
        weights, notes["precision"] = small_weights.shrink(model, precision, rounded), precision
    return Servable(tf.train.Checkpoint(weights=weights), signatures, notes)


def _fill_mask_task(task: Task, checkpoint: Checkpoint) -> Task | None:
    """The task behind the signature `fill_mask`, which a pretrained model has beside its embeddings."""
    if isinstance(task, FillMask):
        return task
    can_fill = checkpoint.has("masked_lm") and task.tokenizer.special.mask in checkpoint.vocab
    if isinstance(task, Embedding) and can_fill and not task.modules.dense:
        length = min(512, checkpoint.config.max_position_embeddings)
        return FillMask(tokenizer=task.tokenizer, max_seq_length=length)
    return None


def write(servable: Servable, checkpoint: Checkpoint, folder: str) -> None:
    """Writes the SavedModel into a local folder, and checks that TF Serving could run it."""
    warm_up = [server_files.prediction_log(*named) for named in servable.signatures.items()]
    functions = {name: signature.traced() for name, signature in servable.signatures.items()}
    notes = {"format_version": FORMAT_VERSION, "do_lower_case": checkpoint.do_lower_case, **servable.notes}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=servable.reusable)
    tf.saved_model.save(servable.root, folder, functions, options)
    extra = os.path.join(folder, export_folder.EXTRA)
    files.write_json(os.path.join(extra, export_folder.NOTES), notes)
    if servable.reusable:
        write_tokenizer(checkpoint, extra)
    else:
        internals.slim_saved_model(folder)
    server_files.write_warm_up(extra, warm_up)
    check_in_fresh_process(folder)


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


class SavedModelEngine(Engine):
    """Runs the signature `tokens` as the runtime's engines run their models, and `serving_default` on texts."""

    def __init__(self, folder: str) -> None:
        try:
            self._model = tf.saved_model.load(folder)
        except MemoryError:
            raise
        except Exception as error:  # The loader's errors have no common base.
            raise damaged(os.path.join(folder, export_folder.SAVED_MODEL), error) from None
        self._tokens = self._model.signatures["tokens"]
        _, taken = self._tokens.structured_input_signature
        self.inputs = [theirs for theirs, ours in INPUT_NAMES.items() if ours in taken]
        self.outputs = {name: list(spec.shape) for name, spec in self._tokens.structured_outputs.items()}

    def calls(self, lengths: list[int], batch_size: int) -> list[list[int]]:
        """The model spends nothing on padding, so every call can be full."""
        return list(batching.in_chunks(sorted(range(len(lengths)), key=lengths.__getitem__), batch_size))

    def run(self, inputs: Examples) -> Examples:
        outputs = self._tokens(
            **{INPUT_NAMES[name]: tf.constant(inputs[name], tf.int32) for name in self.inputs}
        )
        return {name: values.numpy() for name, values in outputs.items()}

    def answer(self, texts: Tensors) -> Tensors:
        signature = self._model.signatures["serving_default"]
        try:
            return signature(**texts)
        except tf.errors.InvalidArgumentError as error:  # A request past the export's limits.
            limit = re.search(r"assertion failed: \[(.*?)\]", error.message)
            raise UserError(limit[1] if limit else error.message) from None
