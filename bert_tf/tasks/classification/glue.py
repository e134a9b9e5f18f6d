"""The nine GLUE tasks and XNLI, from the official files or from TFDS."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bert_tf import files
from bert_tf.data.cells import as_text, key
from bert_tf.data.labels.column import LabelColumn
from bert_tf.data.rows import REGRESSION, SINGLE_LABEL, Row, Schema, StreamedRows
from bert_tf.data.tables import open_table
from bert_tf.data.tfds import read_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions


@dataclasses.dataclass(frozen=True)
class GlueTask:
    name: str  # As GLUE spells its folder.
    labels: tuple[str, ...]  # In the order of the original's output layer.
    metrics: tuple[str, ...]  # The headline first.
    text_columns: tuple[str, ...]
    label_column: str

    @property
    def schema(self) -> Schema:
        return Schema(SINGLE_LABEL if self.labels else REGRESSION, self.labels, len(self.text_columns) == 2)

    @property
    def submission_files(self) -> dict[str, str]:
        """For each test set, the name that GLUE's leaderboard expects."""
        if self.name == "MNLI":
            return {"": "MNLI-m.tsv", "mismatched": "MNLI-mm.tsv"}
        return {"": f"{self.name}.tsv"}


_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_INFERENCE = ("contradiction", "entailment", "neutral")
_SENTENCES = ("sentence1", "sentence2")
GLUE_TASKS = {
    task.name.lower(): task
    for task in (
        GlueTask("CoLA", _BINARY, ("matthews",), ("sentence",), "label"),
        GlueTask("SST-2", _BINARY, ("accuracy",), ("sentence",), "label"),
        GlueTask("MRPC", _BINARY, ("f1", "accuracy"), ("#1 String", "#2 String"), "Quality"),
        GlueTask("STS-B", (), ("pearson", "spearman"), _SENTENCES, "score"),
        GlueTask("QQP", _BINARY, ("f1", "accuracy"), ("question1", "question2"), "is_duplicate"),
        GlueTask("MNLI", _INFERENCE, ("accuracy",), _SENTENCES, "gold_label"),
        GlueTask("QNLI", _ENTAILMENT, ("accuracy",), ("question", "sentence"), "label"),
        GlueTask("RTE", _ENTAILMENT, ("accuracy",), _SENTENCES, "label"),
        GlueTask("WNLI", _BINARY, ("accuracy",), _SENTENCES, "label"),
        GlueTask("XNLI", _INFERENCE, ("accuracy",), _SENTENCES, "gold_label"),
    )
}
# TFDS has words for the classes that the files number. Its WNLI is the reverse of its RTE.
_TFDS_BINARY = dict.fromkeys(("unacceptable", "negative", "not_equivalent", "not_duplicate"), "0")
_TFDS_BINARY |= dict.fromkeys(("acceptable", "positive", "equivalent", "duplicate"), "1")
_TFDS_BINARY |= {"not_entailment": "0", "entailment": "1"}


@dataclasses.dataclass(frozen=True)
class GlueSplits:
    """Eval and test sets are keyed by "" for the main one and "mismatched" for MNLI's second."""

    schema: Schema
    train: list[Row]
    eval: dict[str, list[Row]]
    test: dict[str, Iterable[Row]]


def find_task(name: str) -> GlueTask:
    return {key(task.name): task for task in GLUE_TASKS.values()}[key(name)]


def load_glue(
    task: GlueTask,
    *,
    data_dir: str | None,
    tfds_data_dir: str | None,
    xnli_language: str,
    encoding: str | None,
    train: bool,
    eval: bool,
    test: bool,
) -> GlueSplits:
    read: Callable[[str], Iterator[Row]]
    if data_dir:
        inner = os.path.join(data_dir, task.name)  # Users also name the folder that holds all the tasks.
        folder = inner if files.gfile.isdir(inner) else data_dir
        read = functools.partial(_read_file, task, folder, xnli_language, encoding)
    else:
        read = functools.partial(_read_tfds, task, tfds_data_dir, xnli_language)
    suffixes = {"": "_matched", "mismatched": "_mismatched"} if task.name == "MNLI" else {"": ""}

    def labelled(split: str) -> list[Row]:
        rows, column = list(read(split)), LabelColumn(task.label_column, TableOptions(), task.schema)
        for row in rows:
            column.add(str(row.label), row.where)
        parsed = column.parse(None, task.schema.pair)[1]
        return [row._replace(label=label) for row, label in zip(rows, parsed, strict=True)]

    def unlabelled(split: str) -> Iterable[Row]:
        return StreamedRows(functools.partial(read, split)) if data_dir else list(read(split))

    return GlueSplits(
        task.schema,
        labelled("train") if train else [],
        {name: labelled(f"dev{suffix}") for name, suffix in suffixes.items() if eval},
        {name: unlabelled(f"test{suffix}") for name, suffix in suffixes.items() if test},
    )


def write_submission(
    folder: str, task: GlueTask, test_set_name: str, predictions: Iterable[str | float]
) -> None:
    with files.writing(os.path.join(folder, task.submission_files[test_set_name])) as file:
        file.write("index\tprediction\n")
        for index, prediction in enumerate(predictions):
            # The leaderboard refuses similarities outside STS-B's scale.
            value = prediction if task.labels else f"{min(max(float(prediction), 0.0), 5.0):.3f}"
            file.write(f"{index}\t{value}\n")


def _read_file(task: GlueTask, folder: str, language: str, encoding: str | None, split: str) -> Iterator[Row]:
    name, text_columns, label_column = f"{split}.tsv", task.text_columns, task.label_column
    if task.name == "XNLI" and split == "train":
        name, text_columns, label_column = (
            f"multinli/multinli.train.{language}.tsv",
            ("premise", "hypo"),
            "label",
        )
    elif task.name == "XNLI":
        name = f"xnli.{name}"
    path, is_test = os.path.join(folder, name), split.startswith("test")
    if not files.gfile.exists(path):
        raise UserError(f"{path} does not exist. Point --data_dir at the folder of {task.name}'s files.")
    # QQP's quotes look like a spreadsheet's, but the original and TFDS take them as part of the text.
    options = TableOptions(encoding=encoding, quoting="none" if task.name == "QQP" else None)
    if task.name == "CoLA" and not is_test:
        # These files have no header. Their columns are the source, the label, its mark and the sentence.
        table = open_table(path, dataclasses.replace(options, header=False), ())
        text_columns, label_column = ("4",), "2"
    else:
        table = open_table(path, options, [*text_columns, label_column, "index"])
    remedy = f"Is this {task.name}'s file? For your own data, give --train_file instead of --task_name."
    texts_at = [table.require(column, remedy) for column in text_columns]
    label_at = None if is_test else table.require(label_column, remedy)
    language_at = table.require("language", remedy) if name.startswith("xnli") else None
    table.log_roles({"text": texts_at, "label": label_at, "language": language_at})
    row = None
    for where, cells in table.rows():
        if language_at is None or cells[language_at] == language:
            texts = [as_text(cells[i], table.columns[i], where) for i in texts_at]
            if not any(texts) and not is_test:
                raise UserError(f"{where} has no text. Delete the row.")
            # XNLI's translated training files have another word for one class.
            label = (
                None if label_at is None else str(cells[label_at]).replace("contradictory", "contradiction")
            )
            row = Row(texts[0], texts[1] if task.schema.pair else None, label, where)
            yield row
    if row is None:
        raise UserError(
            f"{path} has no rows{'' if language_at is None else f' for --xnli_language={language}'}."
        )


def _read_tfds(task: GlueTask, data_dir: str | None, language: str, split: str) -> Iterator[Row]:
    if task.name == "XNLI" and split == "train":
        raise UserError("TFDS has no training set for XNLI. Give --data_dir with its translated MultiNLI.")
    name = "xnli" if task.name == "XNLI" else f"glue/{key(task.name)}"
    source = f"tfds:{name}:{split.replace('dev', 'validation')}"
    examples, features = read_tfds(source, data_dir)
    text_features = {"MRPC": _SENTENCES, "MNLI": ("premise", "hypothesis")}.get(task.name, task.text_columns)
    # TFDS shuffles as it prepares. Submissions need the order of the files, which `idx` records.
    for number, example in enumerate(sorted(examples, key=lambda example: example.get("idx", 0)), 1):
        texts = _xnli_texts(example, language) if name == "xnli" else [example[f] for f in text_features]
        text, *second = (text.decode().strip() for text in texts)
        label = example["label"]
        if split.startswith("test"):
            label = None
        elif task.labels and label >= 0:
            label = features["label"].names[label]
            label = _TFDS_BINARY[label] if task.labels == _BINARY else label
        yield Row(text, second[0] if second else None, label, f"{source}, example {number}")


def _xnli_texts(example: dict[str, Any], language: str) -> list[bytes]:
    if language not in example["premise"]:
        raise UserError(f"--xnli_language={language} is not one of {', '.join(example['premise'])}.")
    hypothesis = example["hypothesis"]
    position = list(hypothesis["language"]).index(language.encode())
    return [example["premise"][language], hypothesis["translation"][position]]
