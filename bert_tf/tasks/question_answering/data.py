"""Questions about passages: SQuAD 1.1 and 2.0, and tables with a row for each question."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import Any

from bert_tf import textfiles
from bert_tf.data import formats, json_tables, literals
from bert_tf.data.cells import as_text, as_whole_number, is_blank
from bert_tf.data.label_lists import FLAGS
from bert_tf.data.missing_labels import is_sure
from bert_tf.data.review import accepted_rows
from bert_tf.data.tables import Table, open_table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

log = logging.getLogger(__name__)

# The names that each column may have, best first.
_COLUMNS = {
    "question": ("question", "query"),
    "context": ("context", "passage", "paragraph", "text"),
    "answers": ("answers", "answer", "answer_text", "answers.text", "answer.text", "spans"),
    "answer_start": ("answer_start", "answer_starts", "answers.answer_start", "answer.answer_start", "start"),
    "id": ("id", "qid", "question_id"),
    "is_impossible": ("is_impossible",),
}
_REMEDY = "Use SQuAD's format, or the columns question, context and answer, with answer_start if you have it."
_KINDS = {str: "a text", int: "a whole number", list: "a list", bool: "true or false"}


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    start: int | None  # In the context, as the file counts.


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    question: str
    context: str
    answers: tuple[Answer, ...]  # Empty if the question is impossible or unlabelled.
    is_impossible: bool
    where: str


def read_squad(
    source: str | Table,
    options: FormatOptions | None = None,
    tfds_data_dir: str | None = None,
    labelled: bool = False,
) -> list[Question]:
    """The questions of files, of a table or of `tfds:NAME:SPLIT`, in order. `labelled` leaves out rejected rows."""
    found: list[Question] = []
    if isinstance(source, str) and is_tfds(source):
        found += _from_tfds(source, tfds_data_dir)
    else:
        for path in [source] if isinstance(source, Table) else formats.expand(source):
            table = _open(path, options or FormatOptions())
            is_nested = table.find_any(("paragraphs", "qas")) is not None
            found += _from_nested(table) if is_nested else _from_rows(table, len(found), labelled)
    questions: dict[str, Question] = {}
    for question in found:
        if questions.setdefault(question.id, question) is not question:
            raise UserError(f"{source} has two questions with the id {question.id!r}. Give each its own.")
    if not questions:
        raise UserError(f"{source} has no questions. Check the file.")
    return found


def _open(path: str | Table, options: FormatOptions) -> Table:
    if path == textfiles.STDIN:  # A JSON document is read once and held, so a pipe will do.
        name, (columns, rows) = (
            textfiles.name_of(textfiles.STDIN),
            json_tables.read_json(textfiles.STDIN, options.encoding, False),
        )
        return Table(name, columns, name, rows, formats.Format.JSON)
    return open_table(path, options, itertools.chain(*_COLUMNS.values()))


def _from_nested(table: Table) -> Iterator[Question]:
    """A row for each article or paragraph. SQuAD is a single line, so a place is given by its path in the JSON."""
    for at, cells in table.rows():
        row = dict(zip(table.columns, cells, strict=True))
        paragraphs = enumerate(_field(row, "paragraphs", list, at)) if "paragraphs" in row else [(None, row)]
        for p, paragraph in paragraphs:
            where = at if p is None else f"{at}.paragraphs[{p}]"
            context = _field(paragraph, "context", str, where)
            for q, item in enumerate(_field(paragraph, "qas", list, where)):
                yield _question(item, context, f"{where}.qas[{q}]")


def _question(item: Any, context: str, where: str) -> Question:
    text = _field(item, "question", str, where)
    id = str(item["id"]) if type(item.get("id")) is int else _field(item, "id", str, where)
    impossible = _field(item, "is_impossible", bool, where, default=False)
    listed = [] if impossible else _field(item, "answers", list, where, default=[])
    answers = tuple(_answer(answer, f"{where}.answers[{n}]") for n, answer in enumerate(listed))
    return Question(id, text, context, answers, impossible, where)


def _answer(item: Any, where: str) -> Answer:
    if isinstance(item, str):
        return Answer(item, None)
    text, name = _field(item, "text", str, where), "start" if "start" in item else "answer_start"
    return Answer(text, None if is_blank(item.get(name)) else _field(item, name, int, where))


def _from_rows(table: Table, first_id: int, labelled: bool) -> list[Question]:
    if not table.columns:
        return []
    found = {name: table.find_any(names) for name, names in _COLUMNS.items()}
    at = {name: position for name, position in found.items() if position is not None}
    for name in ("question", "context"):
        if name not in at:
            raise table.error(f"has no column {name!r}", _REMEDY)
    if "answer_start" in at and table.find("text") not in (None, at["context"]):
        at.setdefault("answers", table.require("text", _REMEDY))  # As when SQuAD's answers are flattened.
    log.info(
        "%s: reading the columns %s.", table, ", ".join(table.columns[position] for position in at.values())
    )
    questions = []
    for number, (where, cells) in enumerate(
        accepted_rows(table, at.values()) if labelled else table.rows(), first_id
    ):
        row = {name: cells[position] for name, position in at.items()}
        id, question, context = (
            as_text(row.get(name, number), name, where) for name in ("id", "question", "context")
        )
        if not (question.strip() or context.strip()):
            raise UserError(f"{where} has neither a question nor a context. Fill them in or delete the row.")
        flag = (
            "no"
            if is_blank(row.get("is_impossible"))
            else as_text(row["is_impossible"], "is_impossible", where)
        )
        if (impossible := FLAGS.get(flag.lower().removesuffix(".0"))) is None:
            raise UserError(f"{where}: 'is_impossible' is {flag[:40]!r}. It should be true or false.")
        answers = (
            () if impossible else _answers_in(row.get("answers"), row.get("answer_start"), context, where)
        )
        questions.append(Question(id, question, context, answers, impossible, where))
    if "is_impossible" in at or not any(question.answers for question in questions):
        return questions
    # Beside rows that have answers, an empty one says that there is none.
    return [dataclasses.replace(question, is_impossible=not question.answers) for question in questions]


def _answers_in(cell: Any, starts: Any, context: str, where: str) -> tuple[Answer, ...]:
    """`cell` is a text, a list of texts, SQuAD's list of objects or Hugging Face's object of lists."""
    # An answer may itself look like a list, as [1] does.
    if not (isinstance(cell, str) and cell.strip() in context):
        cell = None if isinstance(cell, str) and is_sure(cell[:40]) else literals.parse(cell)
    if isinstance(cell, dict):
        if "text" not in cell:
            raise UserError(f"{where} has answers without 'text'. {_REMEDY}")
        cell, starts = cell["text"], cell.get("answer_start", cell.get("start"))
    texts, starts = (
        value if isinstance(value, list) else [value] for value in (cell, literals.parse(starts))
    )
    return tuple(
        _answer(
            text
            if isinstance(text, dict)
            else {"text": as_text(text, "answer", where), "answer_start": start},
            where,
        )
        for text, start in itertools.zip_longest(texts, starts)
        if not is_blank(text)
    )


def _field(parent: Any, name: str, kind: type, where: str, default: Any = None) -> Any:
    if not isinstance(parent, dict):
        raise UserError(f"{where} is not a JSON object with {name!r}. Use SQuAD's format.")
    value = parent.get(name)
    if value is None and default is not None:
        return default
    if value is None:
        raise UserError(f"{where} has no {name!r}. Use SQuAD's format.")
    if kind is int and (number := as_whole_number(value)) is not None:
        return number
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
