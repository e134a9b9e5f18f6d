"""A task that is ready to answer, on an export in its own engine.

The runtime answers from a LiteRT or ONNX export. The rest of this file lets an engine stand in for a task's
`forward`, which is what scoring, search, a user's own task and a SavedModel need.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.errors import UserError
from bert_tf.export import opening
from bert_tf.export.portable import INPUT_NAMES
from bert_tf.export.saved_model import SavedModelEngine
from bert_tf.export.traced_steps import TracedSteps
from bert_tf.options.fields import pick
from bert_tf.runtime.classification import over_windows
from bert_tf.runtime.engines import open_engine
from bert_tf.runtime.folder import read_export
from bert_tf.runtime.model import Model
from bert_tf.runtime.tasks import TASKS
from bert_tf.tasks import answering
from bert_tf.tasks.base import ABSENT, Record, settings_of
from bert_tf.tasks.task import Task


class ExportedTask:
    """Has the `answer` and the `infer` of a `LoadedTask`."""

    def __init__(self, task: Any, checkpoint: Checkpoint, batch_size: int = 32) -> None:
        assert checkpoint.export
        self.task: Task = task
        self._export, self._batch_size, self._traced = checkpoint.export, batch_size, TracedSteps(task)
        # A BiLSTM reads words, which tokens alone don't show. Its export must be asked through its text signature.
        self.takes_text = self._export.is_bare or bool(getattr(task, "feature_layers", None))
        self._check_options(checkpoint)
        self._runtime: Model | None = None
        self.engine: Any
        if self._export.format == "saved_model":
            self.engine = SavedModelEngine(self._export.folder)
            return
        with files.downloaded(self._export.folder) as local, opening.quietly():
            if task.name in TASKS:
                options = {name: getattr(task, name) for name in self._adjustable()}
                self._runtime = Model(local, batch_size, **options)
                self.engine = self._runtime.engine
            else:
                self.engine = open_engine(read_export(Path(local)))

    def answer(
        self, inputs: Iterable[Record], chunk_size: int = answering.CHUNK_SIZE
    ) -> Iterator[dict[str, Any]]:
        if self._runtime:
            yield from self._runtime.answer(inputs, chunk_size)
        elif self.takes_text:
            for chunk in batching.in_chunks(inputs, min(chunk_size, self._batch_size)):
                texts = answering.as_tensors(self.task, chunk)
                yield from self.task.records(chunk, self.engine.answer(texts))
        else:
            yield from answering.answer(self.task, inputs, self.infer, chunk_size, self._traced)

    def infer(self, examples: Examples) -> Examples:
        """What the task's `forward` would give."""
        if self._export.is_bare:
            raise UserError(
                f"{self._export.folder} has no tokenizer files, so it can only predict. Export it again."
            )
        inputs = {name: examples[name] for name in self.task.forward_inputs if name in examples}
        is_prompt_fixed = "prompt_tokens" in inputs and "prompt_tokens" not in self.engine.inputs
        if is_prompt_fixed and np.any(inputs["prompt_tokens"] != self._export.prompt_tokens):
            raise UserError(
                f"{self._export.folder} leaves its own prompt out of the mean, and no other. "
                "Export the model with this --prompt, or with --format=litert or onnx."
            )
        if inputs["input_mask"].ndim == 2 or self.task.name not in TASKS:
            return self._run(inputs)

        # An example is several sequences: its choices, or its text's windows. Each gets a row of its own.
        present = inputs["input_mask"][..., 0] > 0
        rows = batching.select(inputs, present)
        if self.task.name == "multiple_choice":
            logits = np.full(present.shape, ABSENT, np.float32)
            one_choice_a_row = {name: values[:, None] for name, values in rows.items()}
            logits[present] = self._run(one_choice_a_row)["logits"][:, 0] if present.any() else []
            return {"logits": logits}
        by_text = np.split(self._run(rows)["logits"], np.cumsum(present.sum(axis=1))[:-1])
        problem_type = settings_of(self.task)["problem_type"]
        return {"logits": np.stack([over_windows(list(windows), problem_type) for windows in by_text])}

    def _run(self, examples: Examples) -> Examples:
        """Sends the examples through the engine without the padding that all of a call's rows have."""
        mask = examples["input_mask"]
        lengths = np.maximum(mask.sum(axis=-1, dtype=int).reshape(len(mask), -1).max(axis=1), 1)
        if lengths.max() > (self.engine.fixed_length or np.inf):
            raise UserError(
                f"The export reads {self.engine.fixed_length} tokens at most. Lower --max_seq_length."
            )
        calls, parts = self.engine.calls(lengths.tolist(), self._batch_size), []
        for rows in calls:
            part, length = batching.select(examples, rows), self.engine.fixed_length or lengths[rows[-1]]
            inputs = {theirs: part[ours] for theirs, ours in INPUT_NAMES.items() if ours in part}
            cut = {
                name: _resized(each, length, axis=-1) if each.ndim > 1 and name != "feature_ids" else each
                for name, each in inputs.items()
            }
            outputs = self._as_forward(part, self.engine.run(cut))
            for name in outputs:
                if mask.ndim == 2 and self._is_per_token(name):
                    outputs[name] = _resized(outputs[name], mask.shape[1], axis=1)
            parts.append(outputs)
        return batching.select(batching.concatenate(parts), np.argsort(np.concatenate(calls)))

    def _as_forward(self, inputs: Examples, outputs: Examples) -> Examples:
        task: Any = self.task
        if task.name == "classification":
            return {"logits": outputs["logits"]}
        if task.name == "tagging":
            positions = inputs["word_positions"] * inputs["word_mask"]
            return {"logits": np.take_along_axis(outputs["logits"], positions[..., None], axis=1)}
        if task.name == "fill_mask" and "logits" in outputs:
            known = len(task.tokenizer.vocab)
            best = tf.math.top_k(tf.nn.softmax(outputs["logits"])[..., :known], min(task.top_k, known))
            return {"probabilities": best.values.numpy(), "ids": best.indices.numpy()}
        if task.name == "embedding" and "sentence_embedding" in outputs:
            return {"embedding": outputs["sentence_embedding"]}
        return outputs

    def _is_per_token(self, output: str) -> bool:
        if self.task.name in TASKS:
            return self.task.name in ("tagging", "squad", "fill_mask")
        return self.engine.outputs[output][1:2] == [None]

    def _adjustable(self) -> tuple[str, ...]:
        """The options that only `encode` and `decode` read, which may differ from those that were exported."""
        if self.takes_text:
            return ()
        if self.task.name == "fill_mask" and self._export.format == "saved_model":  # Its graph has top_k.
            return ("max_seq_length",)
        if self.task.name in TASKS:
            return TASKS[self.task.name].options
        return ("max_seq_length",)

    def _check_options(self, checkpoint: Checkpoint) -> None:
        task, folder = self.task, self._export.folder
        if task.name != checkpoint.task:
            raise UserError(
                f"{folder} was exported for {checkpoint.task}, not {task.name}. Export its source for that."
            )
        asked = settings_of(task)
        stored = pick(type(task), checkpoint.settings) | {"labels": checkpoint.labels}
        for name in sorted({*asked, *stored} - {*self._adjustable(), *task.training_only}):
            exported = stored.get(name, getattr(type(task), name, None))
            if json.dumps(asked.get(name, getattr(task, name))) != json.dumps(exported):
                raise UserError(
                    f"--{name} was fixed when {folder} was exported. Leave it out, or export again."
                )


def _resized(values: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Cut, or padded with zeros, along one axis."""
    padding = [(0, 0)] * values.ndim
    padding[axis] = (0, max(size - values.shape[axis], 0))
    return np.pad(values, padding).take(range(size), axis)
