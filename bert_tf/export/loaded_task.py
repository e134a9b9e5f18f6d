"""A task that is ready to answer: on its model's weights in TensorFlow, or on an export in its own engine."""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import tensorflow as tf

from bert_tf import local_copy
from bert_tf.checkpoints.checkpoint import Checkpoint, Export
from bert_tf.checkpoints.export_folder import MODEL_FILES
from bert_tf.checkpoints.stored import damaged
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.devices.inference import Inference
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.export.engine import Engine
from bert_tf.export.litert_model import LiteRtEngine
from bert_tf.export.onnx_model import OnnxEngine
from bert_tf.export.saved_model import SavedModelEngine
from bert_tf.export.traced_steps import TracedSteps, is_built_in
from bert_tf.options.export import check_installed
from bert_tf.options.fields import options_of, pick
from bert_tf.options.model import DeviceOptions
from bert_tf.options.tasks import ClassifierAnswerOptions, QuestionOptions
from bert_tf.tasks import answering
from bert_tf.tasks.answering import CHUNK_SIZE
from bert_tf.tasks.base import Record, settings_of
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.fill_mask.task import FillMask
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Task
from bert_tf.tasks.weights import load_model

# Only `encode` and `decode` read these, so they may differ from what a model was exported with.
_OUTSIDE_THE_MODEL = {*options_of(ClassifierAnswerOptions, QuestionOptions), "prompt", "prompt_name"} - {
    "bilstm"
}


class LoadedTask:
    """A task with its trained model, on some devices."""

    def __init__(self, task: Any, checkpoint: Checkpoint, devices: Devices, batch_size: int) -> None:
        self.task: Task = task
        with devices.scope():
            self.model = load_model(task, checkpoint)
        self.infer = Inference(
            devices, functools.partial(task.forward, self.model), task.forward_inputs, batch_size
        )
        # A user's task that is never exported may have steps that cannot be traced.
        self._traced = TracedSteps(task) if is_built_in(task) else None

    @classmethod
    def on_one_device(cls, task: Any, checkpoint: Checkpoint, batch_size: int = 32) -> Self:
        return cls(task, checkpoint, Devices(DeviceOptions(distribution_strategy="one_device")), batch_size)

    def answer(self, inputs: Iterable[Record], chunk_size: int = CHUNK_SIZE) -> Iterator[dict[str, Any]]:
        return answering.answer(self.task, inputs, self.infer, chunk_size, self._traced)


class ExportedTask:
    """Answers as `LoadedTask` does. The tokenizer and the decoding are the task's own, as graphs."""

    def __init__(self, task: Any, checkpoint: Checkpoint, batch_size: int = 32) -> None:
        assert checkpoint.export
        self.task: Task = task
        self._export, self._batch_size = checkpoint.export, batch_size
        # A BiLSTM reads words, which tokens alone don't show.
        self._takes_text = self._export.is_bare or bool(getattr(task, "feature_layers", None))
        self._check_options(checkpoint)
        self.engine: Any = _open_engine(self._export)
        self._traced = TracedSteps(task)

    def infer(self, examples: Examples) -> Examples:
        if self._export.is_bare:
            raise UserError(
                f"{self._export.folder} has no tokenizer files, so it can only predict. Export it again."
            )
        inputs = {name: examples[name] for name in self.task.forward_inputs if name in examples}
        if "prompt_tokens" in inputs and "prompt_tokens" not in self.engine.inputs:
            self._check_prompt(inputs)
        run = functools.partial(self.engine, batch_size=self._batch_size, convert=self._as_forward)
        if not (isinstance(self.task, Classification) and inputs["input_mask"].ndim == 3):
            return run(inputs)
        # An example is all of a text's windows, of which the engine takes one a row.
        present = inputs["input_mask"][..., 0] > 0
        logits = run(batching.select(inputs, present))["logits"]
        by_text = np.split(logits, np.cumsum(present.sum(axis=1))[:-1])
        combine = np.mean if self.task.problem_type == "regression" else np.max
        return {"logits": np.stack([combine(windows, axis=0) for windows in by_text])}

    def _as_forward(self, inputs: Examples, outputs: Examples) -> Examples:
        """What the task's `forward` would give, from the engine's outputs."""
        task = self.task
        if isinstance(task, Classification):
            return {"logits": outputs["logits"]}
        if isinstance(task, Tagging):
            positions = (inputs["word_positions"] * inputs["word_mask"])[:, : outputs["logits"].shape[1]]
            return {"logits": np.take_along_axis(outputs["logits"], positions[..., None], axis=1)}
        if isinstance(task, FillMask) and "logits" in outputs:
            known = len(task.tokenizer.vocab)
            best = tf.math.top_k(tf.nn.softmax(outputs["logits"])[..., :known], min(task.top_k, known))
            return {"probabilities": best.values.numpy(), "ids": best.indices.numpy()}
        return {"embedding": outputs["sentence_embedding"]} if "sentence_embedding" in outputs else outputs

    def answer(self, inputs: Iterable[Record], chunk_size: int = CHUNK_SIZE) -> Iterator[dict[str, Any]]:
        if not self._takes_text:
            return answering.answer(self.task, inputs, self.infer, chunk_size, self._traced)
        return (
            record
            for chunk in batching.in_chunks(inputs, min(chunk_size, self._batch_size))
            for record in self.task.records(chunk, self.engine.answer(answering.as_tensors(self.task, chunk)))
        )

    def _check_options(self, checkpoint: Checkpoint) -> None:
        task, folder = self.task, self._export.folder
        if task.name != checkpoint.task:
            raise UserError(
                f"{folder} was exported for {checkpoint.task}, not {task.name}. Export its source for that."
            )
        free = set() if self._takes_text else set(_OUTSIDE_THE_MODEL)
        free -= {"top_k"} if isinstance(task, FillMask) and self._export.format == "saved_model" else set()
        stored = pick(type(task), checkpoint.settings) | {"labels": checkpoint.labels}
        for name in (name for name in (*settings_of(task), *stored) if name not in free):
            asked = settings_of(task).get(name, getattr(task, name))
            if json.dumps(asked) != json.dumps(stored.get(name, getattr(type(task), name, None))):
                raise UserError(
                    f"--{name} was fixed when {folder} was exported. Leave it out, or export again."
                )

    def _check_prompt(self, inputs: Examples) -> None:
        own = self._export.prompt_tokens
        if np.any(inputs["prompt_tokens"] != own):
            raise UserError(
                f"{self._export.folder} leaves its own prompt out of the mean, and no other. "
                "Export the model with this --prompt, or with --format=litert or onnx."
            )


def load_task(task: Any, checkpoint: Checkpoint, batch_size: int = 32) -> LoadedTask | ExportedTask:
    if checkpoint.export:
        return ExportedTask(task, checkpoint, batch_size)
    return LoadedTask.on_one_device(task, checkpoint, batch_size)


def _open_engine(export: Export) -> Engine:
    check_installed(export.format)
    path = os.path.join(export.folder, MODEL_FILES[export.format, export.precision])
    try:
        if export.format == "saved_model":
            return SavedModelEngine(export.folder)
        with local_copy.to_read(path) as local:
            return LiteRtEngine(local) if export.format == "litert" else OnnxEngine(local, export.precision)
    except MemoryError:
        raise
    except Exception as error:  # The engines' errors have no common base.
        raise damaged(path, error) from None
