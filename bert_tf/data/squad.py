"""Questions about passages, in the format of SQuAD 1.1 and 2.0."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from bert_tf import textfiles
from bert_tf.data.tables import Table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError

_KINDS = {str: "a text", int: "a whole number", list: "a list", bool: "true or false"}


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    start: int  # In characters of the context.


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    question: str
    context: str
    answers: tuple[Answer, ...]  # Empty if the question is impossible or unlabelled.
    is_impossible: bool
    where: str


def read_squad(
    path: str | Table, encoding: str | None = None, tfds_data_dir: str | None = None
) -> list[Question]:
    """The questions of a JSON file, of a table or of `tfds:NAME:SPLIT`, in order."""
    questions: dict[str, Question] = {}
    if isinstance(path, Table):
        found = _from_table(path)
    else:
        found = _from_tfds(path, tfds_data_dir) if is_tfds(path) else _from_json(path, encoding)
    for question in found:
        if questions.setdefault(question.id, question) is not question:
            raise UserError(f"{path} has two questions with the id {question.id!r}. Give each its own.")
    if not questions:
        raise UserError(f"{path} has no questions. Check the file.")
    return list(questions.values())


def _from_json(path: str, encoding: str | None) -> Iterator[Question]:
    # These files are often a single line, so a place is given by its path in the JSON.
    for a, article in enumerate(_field(textfiles.read_json(path, encoding), "data", list, path)):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}, data[{a}]")):
            where = f"{path}, data[{a}].paragraphs[{p}]"
            context = _field(paragraph, "context", str, where)
            for q, item in enumerate(_field(paragraph, "qas", list, where)):
                yield _question(item, context, f"{where}.qas[{q}]")


def _from_table(table: Table) -> Iterator[Question]:
    """A row for each question. `answers` is SQuAD's list of objects, or Hugging Face's object of lists."""
    remedy = "Use the columns question, context and answers, with each answer's text and answer_start."
    positions = {name: table.require(name, remedy) for name in ("question", "context")}
    positions |= {
        name: at for name in ("id", "answers", "is_impossible") if (at := table.find(name)) is not None
    }
    if "answers" not in positions and table.find("answer") is not None:
        raise table.error("has no column 'answers'", remedy)
    for number, (where, cells) in enumerate(table.rows()):
        item = {"id": number} | {name: cells[at] for name, at in positions.items()}
        if isinstance(answers := item.get("answers"), dict):
            texts, starts = (_field(answers, name, list, where) for name in ("text", "answer_start"))
            item["answers"] = [
                {"text": text, "answer_start": start} for text, start in itertools.zip_longest(texts, starts)
            ]
            item.setdefault("is_impossible", not texts)
        yield _question(item, _field(item, "context", str, where), where)


def _question(item: Any, context: str, where: str) -> Question:
    text = _field(item, "question", str, where)
    id = str(item["id"]) if type(item.get("id")) is int else _field(item, "id", str, where)
    impossible = _field(item, "is_impossible", bool, where, default=False)
    answers = tuple(
        Answer(_field(answer, "text", str, at), _field(answer, "answer_start", int, at))
        for n, answer in enumerate([] if impossible else _field(item, "answers", list, where, default=[]))
        for at in [f"{where}.answers[{n}]"]
    )
    return Question(id, text, context, answers, impossible, where)


def _field(parent: Any, name: str, kind: type, where: str, default: Any = None) -> Any:
    if not isinstance(parent, dict):
        raise UserError(f"{where} is not a JSON object with {name!r}. Use SQuAD's format.")
    value = parent.get(name)
    if value is None and default is not None:
        return default
    if value is None:
        raise UserError(f"{where} has no {name!r}. Use SQuAD's format.")
    if kind is int and re.fullmatch(r"-?\d{1,9}(\.0)?", str(value)):  # Converters also write "19" and 19.0.
        return int(float(value))
    if type(value) is not kind:
        raise UserError(f"{where}: {name!r} is {str(value)[:40]!r}. It should be {_KINDS[kind]}.")
    return value


def _from_tfds(source: str, data_dir: str | None) -> Iterator[Question]:
    examples, features = read_tfds(source, data_dir)
    if not {"id", "question", "context", "answers"} <= set(features.keys()):
        raise UserError(f"{source} doesn't have SQuAD's features. Use a set such as tfds:squad/v1.1:train.")
    for number, example in enumerate(examples, 1):
        id, question, context = (example[name].decode() for name in ("id", "question", "context"))
        impossible = bool(example.get("is_impossible", False))
        spans = zip(example["answers"]["text"], example["answers"]["answer_start"], strict=True)
        answers = () if impossible else tuple(Answer(text.decode(), int(start)) for text, start in spans)
        yield Question(id, question, context, answers, impossible, f"{source}, example {number}")
