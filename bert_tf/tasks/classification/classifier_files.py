"""A classifier's files: reading GLUE's or the user's, and writing the answers to a test set."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from bert_tf import textfiles
from bert_tf.data.output_tables import write_records
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Row, Schema, Splits
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.tasks import predictions
from bert_tf.tasks.base import Infer, Record, untrained
from bert_tf.tasks.classification.data import load_own_files
from bert_tf.tasks.classification.glue import GlueTask, load_glue, write_submission
from bert_tf.tasks.embedding import negatives, pairs
from bert_tf.tasks.task import Request
from bert_tf.tasks.weights import with_numbered_labels

if TYPE_CHECKING:
    from bert_tf.tasks.classification.task import Classification

log = logging.getLogger(__name__)


def read(request: Request, glue: GlueTask | None) -> Splits:
    files, start, run, known = request.files, request.start, request.run, None
    if glue:
        where = {
            name: getattr(files, name) for name in ("data_dir", "tfds_data_dir", "xnli_language", "encoding")
        }
        return load_glue(glue, **where, train=run.do_train, eval=run.evaluates, test=run.do_predict)
    if not files.train_file:
        if start.task != "classification":
            raise untrained("classifier")
        # Other formats than ours don't say whether a model takes pairs.
        pair = start.settings.get("pair", bool(files.text_b_column))
        known = Schema(
            start.settings.get("problem_type", SINGLE_LABEL), with_numbered_labels(start).labels, pair
        )
    options = fill(TableOptions, vars(files))
    load = functools.partial(
        load_own_files,
        predict_file=files.predict_file,
        options=options,
        hold_out=run.evaluates,
        seed=request.seed,
    )
    source, split = (files.train_file, "train") if files.train_file else (files.eval_file, "test")
    if not (source and pairs.is_for_ranking(source, options, split)):
        return load(train_file=files.train_file, eval_file=files.eval_file, known=known)
    schema = Schema(MULTI_LABEL, (negatives.RELEVANT,), pair=True)
    train, dev = pairs.read_splits(
        files.train_file, files.eval_file, options, request.holds_out, request.seed
    )
    return dataclasses.replace(
        load(train_file=None, eval_file=None, known=schema),
        train=negatives.for_reranker(train) if train else [],
        eval={"": negatives.for_reranker(dev)} if dev else {},
    )


def write_test_set(
    task: "Classification",
    rows: Iterable[Row],
    infer: Infer,
    folder: str | None,
    glue: GlueTask | None,
    name: str,
) -> None:
    """The answers, and also GLUE's submission file or, for a user's own data, a CSV with the input's columns."""
    answers = task.answer(map(task.as_input, rows), infer)
    path = predictions.write_answers(folder, answers, _numbers, f"_{name}" if name else "")
    if not (folder and path):
        return
    stored = (answer for _, answer in textfiles.read_json_lines(path))
    if glue:
        verdict = "score" if task.problem_type == REGRESSION else "label"
        write_submission(folder, glue, name, (answer[verdict] for answer in stored))
        log.info("Wrote %s, for GLUE's leaderboard.", os.path.join(folder, glue.submission_files[name]))
        return
    table = (
        predictions.with_columns(
            dict(zip(task.input_specs, row, strict=False)) | task.cells(answer), row.others or {}
        )
        for row, answer in zip(rows, stored, strict=True)
    )
    write_records(path := os.path.join(folder, "predictions.csv"), table)
    log.info("Wrote %s.", path)


def cells(answer: Record, ranked: bool) -> dict[str, Any]:
    """An answer as a table's row: a column for each label or, if `ranked`, two for each rank."""
    if "label" not in answer:
        return {f"score_{name}": value for name, value in answer.get("scores", {}).items()} or dict(answer)
    row = {"label": "|".join(answer["label"]) if isinstance(answer["label"], list) else answer["label"]}
    for rank, (label, probability) in enumerate(answer["probabilities"].items(), 1):
        row |= {f"label_{rank}": label} if ranked else {}
        row[f"probability_{rank if ranked else label}"] = probability
    return row | ({"confidence": answer["confidence"]} if "confidence" in answer else {})


def _numbers(answer: dict[str, Any]) -> Iterable[float]:
    return (
        [answer["score"]] if "score" in answer else (answer.get("scores") or answer["probabilities"]).values()
    )
