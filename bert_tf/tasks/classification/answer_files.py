"""Writing a classifier's answers to --predict_file, or to GLUE's test set."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from bert_tf import textfiles
from bert_tf.data.output_tables import write_records
from bert_tf.data.rows import REGRESSION, Row
from bert_tf.tasks import answering, predictions
from bert_tf.tasks.base import Infer
from bert_tf.tasks.classification.glue import GlueTask, write_submission
from bert_tf.tasks.classification.settings import ClassifierSettings

log = logging.getLogger(__name__)


def write(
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
        texts = {name: getattr(row, name) for name in task.text_names}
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
