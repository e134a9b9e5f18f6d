"""One label, several labels or a number, for a text or a pair of texts."""

import dataclasses
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf import textfiles
from bert_tf.data.batching import Examples
from bert_tf.data.glue import GlueTask, find_task, load_glue, write_submission
from bert_tf.data.output_tables import write_table
from bert_tf.data.own_files import load_own_files
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row, Schema, Splits
from bert_tf.modeling.bert import Bert, Tensors
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import dense
from bert_tf.modeling.ops import Mode
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.tasks import predictions
from bert_tf.tasks.base import Evaluation, Infer, Record, cross_entropy, untrained
from bert_tf.tasks.options import ClassificationFiles, TruncationOptions
from bert_tf.tasks.task import Forward, Prepared, Request, Task, text_specs
from bert_tf.tasks.weights import with_numbered_labels
from bert_tf.text import sequences

log = logging.getLogger(__name__)

_MAX_CONFUSION_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(TruncationOptions, Task):
    """A linear head on the pooled output. `problem_type`, `labels` and `pair` follow from the data."""

    name = "classification"
    file_options = ClassificationFiles

    problem_type: str = SINGLE_LABEL
    pair: bool = False

    @classmethod
    def prepare(cls, request: Request) -> Prepared:
        glue = find_task(request.files.task_name) if request.files.task_name else None
        splits = _read_glue(request, glue) if glue else _read_own_files(request)
        task = cls.for_checkpoint(request.start, **request.options | dataclasses.asdict(splits.schema))
        eval_sets = {name: task.examples(rows) for name, rows in splits.eval.items()}

        def evaluate(infer: Infer) -> Evaluation:
            official = glue.metrics if glue else ()
            scored = {name: task.evaluate(examples, infer, official) for name, examples in eval_sets.items()}
            first = scored.pop("")
            others = {
                f"{name}_{metric}": value for name in scored for metric, value in scored[name].metrics.items()
            }
            return dataclasses.replace(first, metrics=first.metrics | others)

        def predict(infer: Infer, folder: str | None) -> None:
            for name, rows in splits.test.items():
                task.write_test_set(rows, infer, folder, glue, name)

        return Prepared(task, task.examples(splits.train) if splits.train else {}, evaluate, predict)

    @property
    def schema(self) -> Schema:
        return Schema(problem_type=self.problem_type, labels=self.labels, pair=self.pair)

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return text_specs("text", "text_b") if self.pair else text_specs("text")

    def heads(self, config: BertConfig) -> list[keras.layers.Layer]:
        outputs = 1 if self.problem_type == REGRESSION else len(self.labels)
        return [dense(config, config.hidden_size, outputs, name="classifier")]

    def encode(self, texts: Tensors) -> Tensors:
        segments = [self.tokenizer.tokenize(texts[name]) for name in self.input_specs]
        return sequences.truncate_and_assemble(self.tokenizer, segments, self.max_seq_length, self.truncation)

    def forward(self, model: Bert, batch: Tensors, mode: Mode) -> Tensors:
        return {"logits": model.classify(model.pooled_output(batch, mode), mode)}

    def losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        labels, logits = batch["label"], outputs["logits"]
        if self.problem_type == REGRESSION:
            return {"label": tf.square(logits[:, 0] - labels)}
        if self.problem_type == MULTI_LABEL:
            each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits)
            return {"label": tf.reduce_mean(each, axis=1)}
        return {"label": cross_entropy(labels, logits)}

    def decode(self, texts: Tensors, features: Tensors, outputs: Tensors) -> Tensors:
        logits = tf.convert_to_tensor(outputs["logits"])
        if self.problem_type == REGRESSION:
            return {"score": logits[:, 0]}
        if self.problem_type == MULTI_LABEL:
            return {"label": tf.where(logits > 0, self.labels, ""), "probabilities": tf.sigmoid(logits)}
        return {
            "label": tf.gather(self.labels, tf.argmax(logits, axis=1)),
            "probabilities": tf.nn.softmax(logits),
        }

    def token_outputs(self, forward: Forward, tokens: Tensors) -> Tensors:
        outputs = forward(tokens)
        return {**outputs, **self.decode({}, tokens, outputs)}

    def records(self, inputs: Sequence[Record], answers: Tensors) -> list[dict[str, Any]]:
        records = super().records(inputs, answers)
        for record in records:
            if self.problem_type == MULTI_LABEL:
                record["label"] = [label for label in record["label"] if label]
            if self.problem_type != REGRESSION:
                record["probabilities"] = dict(zip(self.labels, record["probabilities"], strict=True))
        return records

    def examples(self, rows: Sequence[Row]) -> Examples:
        targets: list[Any] = [row.label for row in rows]
        if self.problem_type == REGRESSION:
            labels = np.array(targets, np.float32)
        elif self.problem_type == MULTI_LABEL:
            labels = np.array([[label in target for label in self.labels] for target in targets])
        else:
            index = {label: number for number, label in enumerate(self.labels)}
            labels = np.array([index[target] for target in targets], np.int32)
        examples = self.encode_all(row._asdict() for row in rows)
        return examples | {"label": labels, "label_weights": np.ones(len(rows), np.float32)}

    def evaluate(self, examples: Examples, infer: Infer, official: Sequence[str] = ()) -> Evaluation:
        """Scores the model. `official` names the metrics to put first."""
        from sklearn.metrics import confusion_matrix

        outputs = infer(examples)
        truth, logits = examples["label"], outputs["logits"]
        with warnings.catch_warnings(action="ignore"):  # A model that gives one answer to all scores 0.
            scores = _SCORERS[self.problem_type](truth, logits)
        metrics = {name: float(np.nan_to_num(scores[name])) for name in (*official, *scores)}
        metrics["loss"] = self.mean_losses(examples, outputs)["label"]
        if self.problem_type != SINGLE_LABEL or len(self.labels) > _MAX_CONFUSION_LABELS:
            return Evaluation(metrics)
        confusion = confusion_matrix(truth, logits.argmax(axis=1), labels=range(len(self.labels)))
        return Evaluation(metrics, self.labels, confusion)

    def write_test_set(
        self, rows: Iterable[Row], infer: Infer, folder: str | None, glue: GlueTask | None, name: str
    ) -> None:
        """The answers, and also GLUE's submission file or, for a user's own data, a CSV with the texts."""
        answers = self.answer((row._asdict() for row in rows), infer)
        path = predictions.write_answers(folder, answers, _numbers, f"_{name}" if name else "")
        if not (folder and path):
            return
        verdict = "score" if self.problem_type == REGRESSION else "label"
        stored = (answer for _, answer in textfiles.read_json_lines(path))
        if glue:
            write_submission(folder, glue, name, (answer[verdict] for answer in stored))
            log.info("Wrote %s, for GLUE's leaderboard.", os.path.join(folder, glue.submission_files[name]))
            return

        def table() -> Iterator[list[Any]]:
            for row, answer in zip(rows, stored, strict=True):
                chosen = "|".join(answer[verdict]) if isinstance(answer[verdict], list) else answer[verdict]
                yield [*row[: self.segments], chosen, *answer.get("probabilities", {}).values()]

        header = [*self.input_specs, verdict, *(f"probability_{label}" for label in self.labels)]
        write_table(path := os.path.join(folder, "predictions.csv"), header, table())
        log.info("Wrote %s.", path)


def _numbers(answer: dict[str, Any]) -> Iterable[float]:
    return answer["probabilities"].values() if "probabilities" in answer else [answer["score"]]


def _read_glue(request: Request, glue: GlueTask) -> Splits:
    run = request.run
    where = {
        name: getattr(request.files, name)
        for name in ("data_dir", "tfds_data_dir", "xnli_language", "encoding")
    }
    return load_glue(glue, **where, train=run.do_train, eval=run.evaluates, test=run.do_predict)


def _read_own_files(request: Request) -> Splits:
    files, start, known = request.files, request.start, None
    if not files.train_file:
        if start.task != Classification.name:
            raise untrained("classifier")
        # Other formats than ours don't say whether a model takes pairs.
        pair = start.settings.get("pair", bool(files.text_b_column))
        known = Schema(
            start.settings.get("problem_type", SINGLE_LABEL), with_numbered_labels(start).labels, pair
        )
    return load_own_files(
        train_file=files.train_file,
        eval_file=files.eval_file,
        predict_file=files.predict_file,
        options=fill(TableOptions, vars(files)),
        known=known,
        hold_out=request.run.evaluates,
        seed=request.seed,
    )


def _score_single_label(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from sklearn import metrics

    guess = logits.argmax(axis=1)
    return {
        "accuracy": metrics.accuracy_score(truth, guess),
        "f1": metrics.f1_score(truth, guess, average="binary" if logits.shape[1] == 2 else "macro"),
        "matthews": metrics.matthews_corrcoef(truth, guess),
    }


def _score_multi_label(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from sklearn import metrics

    return {
        "f1": metrics.f1_score(truth, logits > 0, average="micro"),
        "macro_f1": metrics.f1_score(truth, logits > 0, average="macro"),
        "accuracy": metrics.accuracy_score(truth, logits > 0),
    }


def _score_regression(truth: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    from scipy import stats

    guess = logits[:, 0].astype(np.float64)
    return {"pearson": np.corrcoef(truth, guess)[0, 1], "spearman": stats.spearmanr(truth, guess).statistic}


_SCORERS = {SINGLE_LABEL: _score_single_label, MULTI_LABEL: _score_multi_label, REGRESSION: _score_regression}
