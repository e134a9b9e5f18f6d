"""A classifier's files: reading GLUE's or the user's, and writing the answers to a test set."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf import textfiles
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.hold_out import scoring_split
from bert_tf.data.output_tables import write_records
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.files import ClassificationFiles
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, predictions
from bert_tf.tasks.base import Infer, untrained
from bert_tf.tasks.classification.data import read_labelled_rows, read_unlabelled_rows
from bert_tf.tasks.classification.glue import GlueTask, find_task, load_glue, write_submission
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.embedding import negatives, pairs
from bert_tf.tasks.task import TaskData
from bert_tf.tasks.weights import with_numbered_labels

log = logging.getLogger(__name__)

# What was chosen for the starting model's answers does not hold for the model that is trained from it.
_NEW_MODEL = {
    "top_k": None,
    "min_confidence": None,
    "positive_label": None,
    "thresholds": (),
    "sigmoid": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierData(TaskData):
    glue: GlueTask | None = None
    # MNLI has a second eval set and a second test set, from other genres.
    mismatched_eval: Sequence[Row] = ()
    mismatched_test: Iterable[Row] = ()


def read(options: FineTuningOptions, start: Checkpoint) -> ClassifierData:
    files = options.files
    assert isinstance(files, ClassificationFiles)
    schema, data = _read_glue(files, options) if files.task_name else _read_own(files, options, start)
    return dataclasses.replace(
        data,
        fields=dataclasses.asdict(schema) | (_NEW_MODEL if data.train else {}),
        stratify_by="label" if schema.problem_type == SINGLE_LABEL else None,
    )


def _read_glue(files: ClassificationFiles, options: FineTuningOptions) -> tuple[Schema, ClassifierData]:
    glue = find_task(str(files.task_name))
    where = {
        name: getattr(files, name) for name in ("data_dir", "tfds_data_dir", "xnli_language", "encoding")
    }
    splits = load_glue(glue, **where, **options.splits._asdict())
    return splits.schema, ClassifierData(
        train=splits.train,
        eval=splits.eval.get("", ()),
        test=splits.test.get("", ()),
        mismatched_eval=splits.eval.get("mismatched", ()),
        mismatched_test=splits.test.get("mismatched", ()),
        glue=glue,
        best_metric=glue.metrics[0],
    )


def _read_own(
    files: ClassificationFiles, options: FineTuningOptions, start: Checkpoint
) -> tuple[Schema, ClassifierData]:
    train_file, eval_file, predict_file = options.sources
    reading = fill(TableOptions, vars(files))
    known = None if train_file else _schema_of(start, files)
    train: list[Row] = []
    evaluation: list[Row] = []
    if (train_file or eval_file) and pairs.is_for_ranking(
        train_file or eval_file, reading, "train" if train_file else "test"
    ):
        # Queries with their documents train a reranker, which is a classifier of pairs with one label.
        schema = Schema(MULTI_LABEL, (negatives.RELEVANT,), pair=True)
        splits = pairs.read_splits(train_file, eval_file, reading, options.holds_out, options.seed)
        train, evaluation = (negatives.for_reranker(split) if split else [] for split in splits)
    else:
        if known:
            schema = known
        else:
            schema, train, columns = read_labelled_rows(train_file, reading)
            reading = dataclasses.replace(reading, trained_columns=columns)
        if eval_file:
            evaluation = read_labelled_rows(eval_file, reading, schema).rows
        elif options.holds_out:
            texts, labels = [(row.text, row.text_b) for row in train], [row.label for row in train]
            train, evaluation = scoring_split(texts, labels, options.seed).of(train)
    test = read_unlabelled_rows(predict_file, reading, schema) if predict_file else ()
    return schema, ClassifierData(train=train, eval=evaluation, test=test)


def _schema_of(model: Checkpoint, files: ClassificationFiles) -> Schema:
    if model.task != ClassifierSettings.name:
        raise untrained("classifier")
    problem_type = model.settings.get("problem_type", SINGLE_LABEL)
    if files.problem_type not in (None, problem_type):
        raise UserError(f"The model was trained for {problem_type}. Leave out --problem_type.")
    # Other formats than ours don't say whether a model takes pairs.
    pair = model.settings.get("pair", bool(files.text_b_column))
    return Schema(problem_type, with_numbered_labels(model).labels, pair)


def write_test_set(
    task: ClassifierSettings,
    rows: Iterable[Row],
    infer: Infer,
    folder: str | None,
    glue: GlueTask | None,
    name: str,
) -> None:
    """Writes the answers, and also GLUE's submission file or, for a user's own data, a CSV with its columns."""
    answers = answering.answer(task, answering.inputs_of(task, rows), infer)
    path = predictions.write_answers(folder, answers, _numbers, f"_{name}" if name else "")
    if not (folder and path):
        return
    # The answers are read back one by one, so that they are never all in memory.
    stored = (answer for _, answer in textfiles.read_json_lines(path))
    if glue:
        verdict = "score" if task.problem_type == REGRESSION else "label"
        write_submission(folder, glue, name, (answer[verdict] for answer in stored))
        log.info("Wrote %s, for GLUE's leaderboard.", os.path.join(folder, glue.submission_files[name]))
        return

    def table_row(row: Row, answer: dict[str, Any]) -> dict[str, Any]:
        texts = {name: getattr(row, name) for name in task.input_specs}
        return predictions.with_columns(
            texts | predictions.as_cells(answer, bool(task.top_k)), row.others or {}
        )

    path = os.path.join(folder, "predictions.csv")
    write_records(path, map(table_row, rows, stored))
    log.info("Wrote %s.", path)


def _numbers(answer: dict[str, Any]) -> Iterable[float]:
    if "score" in answer:
        return [answer["score"]]
    return answer["scores" if "scores" in answer else "probabilities"].values()
