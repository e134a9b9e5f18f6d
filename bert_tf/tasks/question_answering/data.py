"""Questions about passages: SQuAD 1.1 and 2.0, and tables with a row for each question."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from bert_tf import textfiles
from bert_tf.data import formats, json_tables, literals, unread_columns
from bert_tf.data.cells import FLAGS, as_text, as_whole_number, is_blank, is_missing
from bert_tf.data.converters import squad
from bert_tf.data.table import Format, Table
from bert_tf.data.tables import open_table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

# The names that each column may have, best first.
_COLUMNS = {
    "question": ("question", "query"),
    "context": ("context", "passage", "paragraph", "text"),
    "answers": ("answers", "answer", "answer_text", "answers.text", "answer.text", "spans"),
    "answer_start": ("answer_start", "answer_starts", "answers.answer_start", "answer.answer_start", "start"),
    "id": ("id", "qid", "question_id"),
    "is_impossible": ("is_impossible",),
}
_OTHER_ANSWERS = re.compile(
    r"((gold|correct|true|short|long)[\W_]?)?answers?[\W_]?(text|\d+)?", re.IGNORECASE
)
_HARMLESS_NUMBERS = re.compile(r"start|end|len|count|page|paragraph|number", re.IGNORECASE)
_REMEDY = "Use SQuAD's format, or the columns question, context and answer, with answer_start if you have it."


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
    """The questions of files, of a table or of `tfds:NAME:SPLIT`, in order.

    `labelled` says that they are to be learnt or scored, which leaves out rows that annotators rejected.
    """
    questions: list[Question] = []
    if isinstance(source, str) and is_tfds(source):
        questions += _from_tfds(source, tfds_data_dir)
    else:
        for each in [source] if isinstance(source, Table) else formats.expand(source):
            table = _open(each, options or FormatOptions(), labelled)
            if squad.is_nested(table):
                questions += (_question(row, where) for where, row in squad.questions(table))
            elif table.columns:
                questions += _from_rows(table, len(questions), labelled)
    if not questions:
        raise UserError(f"{source} has no questions. Check the file.")
    ids = set()
    for question in questions:
        if question.id in ids:
            raise UserError(f"{source} has two questions with the id {question.id!r}. Give each its own.")
        ids.add(question.id)
    return questions


def _open(source: str | Table, options: FormatOptions, labelled: bool) -> Table:
    if source == textfiles.STDIN:  # A JSON document is read once and held, so a pipe will do.
        source = json_tables.read_table(textfiles.STDIN, options.encoding, Format.JSON)
    return open_table(source, options, itertools.chain(*_COLUMNS.values()), labelled)


def _from_rows(table: Table, first_id: int, labelled: bool) -> list[Question]:
    found = {role: table.find_any(names) for role, names in _COLUMNS.items()}
    for role in ("question", "context"):
        if found[role] is None:
            raise table.error(f"has no column {role!r}", _REMEDY)
    # Where SQuAD's answers were flattened, their `text` stands beside their `answer_start`.
    if (
        found["answers"] is None
        and found["answer_start"] is not None
        and table.find("text") != found["context"]
    ):
        found["answers"] = table.find("text")
    unread = table.log_roles(found)
    if labelled:
        _check_unread(table, unread)
    positions = {role: at for role, at in found.items() if at is not None}
    questions = [
        _question({"id": number} | {role: cells[at] for role, at in positions.items()}, where)
        for number, (where, cells) in enumerate(table.rows(), first_id)
    ]
    for question in questions:
        if labelled and not (question.question.strip() and question.context.strip()):
            raise UserError(
                f"{question.where} lacks its question or its context. Fill it in or delete the row."
            )
    if "is_impossible" in positions or not any(question.answers for question in questions):
        return questions
    # Beside rows that have answers, an empty one says that there is none.
    return [dataclasses.replace(question, is_impossible=not question.answers) for question in questions]


def _check_unread(table: Table, unread: list[int]) -> None:
    for at in unread:
        name = table.columns[at]
        has_answers = _OTHER_ANSWERS.fullmatch(name) and unread_columns.filled_cells(table, at)
        if has_answers or (not _HARMLESS_NUMBERS.search(name) and unread_columns.could_be_score(table, at)):
            raise table.error(
                f"has the column {name!r}, which may say what the right answers are, and is not read",
                f"Keep all answers in `answers`, and mark questions that have none in `is_impossible`. "
                f"If it doesn't matter, give --ignore_columns={name}.",
            )


def _question(row: dict[str, Any], where: str) -> Question:
    id, question, context = (as_text(row[role], role, where) for role in ("id", "question", "context"))
    flag = "no" if is_blank(row.get("is_impossible")) else str(row["is_impossible"]).strip()
    is_impossible = FLAGS.get(flag.lower().removesuffix(".0"))
    if is_impossible is None:
        raise UserError(f"{where}: 'is_impossible' is {flag[:40]!r}. It should be true or false.")
    answers = () if is_impossible else _answers(row.get("answers"), row.get("answer_start"), context, where)
    return Question(id, question, context, answers, is_impossible, where)


def _answers(cell: Any, starts: Any, context: str, where: str) -> tuple[Answer, ...]:
    """`cell` is a text, a list of texts, SQuAD's list of objects or Hugging Face's object of lists."""
    # An answer may itself look like a list, as [1] does, or like a mark for a missing value.
    if isinstance(cell, str) and cell.strip() not in context:
        cell = None if is_missing(cell[:40]) else literals.parse(cell)
    if isinstance(cell, dict):
        cell, starts = _text_and_start(cell, where)
    answers = []
    for number, (text, start) in enumerate(
        itertools.zip_longest(_listed(cell), _listed(literals.parse(starts)))
    ):
        if isinstance(text, dict):
            text, start = _text_and_start(text, where)
        offset = as_whole_number(start)
        if offset is None and not is_blank(start):
            raise UserError(
                f"{where}, answers[{number}]: 'answer_start' is {str(start)[:40]!r}. It should be a whole number."
            )
        if not is_blank(text):
            answers.append(Answer(as_text(text, "answer", where), offset))
    return tuple(answers)


def _text_and_start(answer: dict[str, Any], where: str) -> tuple[Any, Any]:
    if "text" not in answer:
        raise UserError(f"{where} has answers without 'text'. {_REMEDY}")
    return answer["text"], answer.get("answer_start", answer.get("start"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _from_tfds(source: str, data_dir: str | None) -> Iterator[Question]:
    examples, features = read_tfds(source, data_dir)
    if not {"id", "question", "context", "answers"} <= set(features.keys()):
        raise UserError(f"{source} doesn't have SQuAD's features. Use a set such as tfds:squad/v1.1:train.")
    for number, example in enumerate(examples, 1):
        id, question, context = (example[name].decode() for name in ("id", "question", "context"))
        is_impossible = bool(example.get("is_impossible", False))
        spans = zip(example["answers"]["text"], example["answers"]["answer_start"], strict=True)
        answers = () if is_impossible else tuple(Answer(text.decode(), int(start)) for text, start in spans)
        yield Question(id, question, context, answers, is_impossible, f"{source}, example {number}")
