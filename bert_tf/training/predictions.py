"""The files that `--do_predict` writes, each with one row for each input row, in order."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf import files, textfiles
from bert_tf.data.conll import Sentence
from bert_tf.data.glue import GlueTask, write_submission
from bert_tf.data.rows import REGRESSION, Row, Schema
from bert_tf.data.tables import write_table
from bert_tf.training.job import Job

log = logging.getLogger(__name__)

Answers = Iterable[dict[str, Any]]


def write_answers(job: Job, answers: Answers, suffix: str = "") -> str | None:
    """Writes predictions.jsonl, and test_results.tsv in the original's form. Returns the first on the chief."""
    if not job.devices.is_chief:
        for _ in answers:  # The chief's batches need every worker.
            pass
        return None
    path = job.path(f"predictions{suffix}.jsonl")
    with files.writing(path) as records, files.writing(job.path(f"test_results{suffix}.tsv")) as table:
        for answer in answers:
            records.write(files.to_json(answer) + "\n")
            table.write("\t".join(map(str, _numbers(answer))) + "\n")
    log.info("Wrote %s and test_results%s.tsv.", path, suffix)
    return path


def write_classifications(
    job: Job, answers: Answers, schema: Schema, rows: Iterable[Row], glue: GlueTask | None, test_set: str
) -> None:
    """Also writes GLUE's submission file, or for a user's own data a CSV with the texts."""
    path = write_answers(job, answers, f"_{test_set}" if test_set else "")
    if path is None:
        return
    verdict = "score" if schema.problem_type == REGRESSION else "label"
    stored = (answer for _, answer in textfiles.read_json_lines(path))
    if glue:
        write_submission(job.output_dir, glue, test_set, (answer[verdict] for answer in stored))
        log.info("Wrote %s, for GLUE's leaderboard.", job.path(glue.submission_files[test_set]))
        return

    def table() -> Iterator[list[Any]]:
        for row, answer in zip(rows, stored, strict=True):
            chosen = "|".join(answer[verdict]) if isinstance(answer[verdict], list) else answer[verdict]
            yield [*row[: 1 + schema.pair], chosen, *answer.get("probabilities", {}).values()]

    header = [
        *["text", "text_b"][: 1 + schema.pair],
        verdict,
        *(f"probability_{label}" for label in schema.labels),
    ]
    write_table(job.path("predictions.csv"), header, table())
    log.info("Wrote %s.", job.path("predictions.csv"))


def write_tags(job: Job, sentences: Sequence[Sentence], tags: Sequence[Sequence[str]]) -> None:
    """A word on each line, then its true tag if known, then its predicted tag, as CoNLL's scorer reads them."""
    if not job.devices.is_chief:
        return
    with files.writing(job.path("predictions.conll")) as file:
        for sentence, predicted in zip(sentences, tags, strict=True):
            columns = [column for column in (sentence.words, sentence.tags, predicted) if column]
            file.write("".join("\t".join(line) + "\n" for line in zip(*columns, strict=True)) + "\n")
    log.info("Wrote %s.", job.path("predictions.conll"))


def _numbers(answer: dict[str, Any]) -> Iterable[float]:
    numbers = answer["probabilities"] if "probabilities" in answer else [answer["score"]]
    return numbers.values() if isinstance(numbers, dict) else numbers
