"""The files of answers that `--do_predict` writes, each with one row for each input row, in order."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bert_tf import files

log = logging.getLogger(__name__)

Answer = dict[str, Any]


def write_answers(
    folder: str | None,
    answers: Iterable[Answer],
    numbers: Callable[[Answer], Iterable[float]] | None = None,
    suffix: str = "",
) -> str | None:
    """Writes predictions.jsonl and returns its path. With `numbers`, also the original's test_results.tsv."""
    if folder is None:
        for _ in answers:  # This worker writes nothing, but the chief's batches need every worker.
            pass
        return None
    path, table_path = (
        os.path.join(folder, name) for name in (f"predictions{suffix}.jsonl", f"test_results{suffix}.tsv")
    )
    with (
        files.writing(path) as lines,
        files.writing(table_path) if numbers else contextlib.nullcontext() as table,
    ):
        for answer in answers:
            lines.write(files.to_json(answer) + "\n")
            if numbers and table:
                table.write("\t".join(map(str, numbers(answer))) + "\n")
    log.info("Wrote %s%s.", path, f" and test_results{suffix}.tsv" if numbers else "")
    return path


def write_files(folder: str | None, contents: Mapping[str, str]) -> None:
    for name, content in contents.items() if folder else ():
        files.write(path := os.path.join(str(folder), name), content)
        log.info("Wrote %s.", path)


def with_columns(answer: Answer, columns: Mapping[str, Any]) -> Answer:
    """The answer, and then the input's columns. One that has a name of the answer's becomes `input_NAME`."""
    row = dict(answer)
    for name, value in columns.items():
        while name in row:
            name = f"input_{name}"
        row[name] = value
    return row


def as_cells(answer: Mapping[str, Any], ranked: bool = False) -> Answer:
    """An answer as a table's row. A classifier's has a column for each label or, if `ranked`, two for each rank."""
    if isinstance(answer.get("scores"), dict):
        return {f"score_{name}": value for name, value in answer["scores"].items()}
    if not isinstance(answer.get("probabilities"), dict):
        return dict(answer)
    label = answer["label"]
    row = {"label": "|".join(label) if isinstance(label, list) else label}
    for rank, (name, probability) in enumerate(answer["probabilities"].items(), 1):
        if ranked:
            row |= {f"label_{rank}": name, f"probability_{rank}": probability}
        else:
            row[f"probability_{name}"] = probability
    return row | {name: answer[name] for name in ("confidence", "words", "words_b") if name in answer}
