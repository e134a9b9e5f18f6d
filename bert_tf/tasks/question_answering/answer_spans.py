"""Finding each training answer's characters in its context."""

import functools
import logging
from collections.abc import Sequence

from bert_tf.data import offsets
from bert_tf.errors import UserError
from bert_tf.tasks.question_answering.data import Question

log = logging.getLogger(__name__)


def locate(questions: Sequence[Question]) -> list[tuple[Question, tuple[int, int]]]:
    """The questions to train on, each with the characters of its first answer: `(0, 0)` for none."""
    for question in questions:
        if not (question.answers or question.is_impossible):
            raise UserError(
                f'{question.where} has no answer to train on. Give one, or "is_impossible": true.'
            )
    placed = [
        question for question in questions if question.answers and question.answers[0].start is not None
    ]
    doubtful = [] if all(_is_exact(question, int)[0] for question in placed) else placed
    unit = offsets.best_unit(
        (question.context, functools.partial(_is_exact, question)) for question in doubtful
    )
    if unit != offsets.CHARACTERS:
        log.info("The answers' offsets count %s.", unit)

    located, moved, lost, repeated = [], [], [], []
    for question in questions:
        if question.is_impossible:
            located.append((question, (0, 0)))
            continue
        text, start, context = question.answers[0].text, question.answers[0].start, question.context
        start = None if start is None else offsets.converter(context, unit)(start)
        if start is not None and (span := _span_at(context, text, start)):
            located.append((question, span))
            continue
        start = None if start is None or start < 0 else start  # -1 is what a failed search gave.
        if (span := offsets.find(context, text, start)) is None:
            lost.append(question)
            continue
        located.append((question, span))
        if start is not None:
            moved.append(question)
        elif context.count(text.strip()) > 1:
            repeated.append(question)
    for affected, outcome in (
        (moved, "don't match their context at answer_start, and were found elsewhere in it"),
        (lost, "don't match their context at answer_start, and are left out"),
        (
            repeated,
            "have no answer_start and stand several times in their context. The earliest place is taken",
        ),
    ):
        if affected:
            log.warning(
                "%d of %d training answers %s. The first: %s.",
                len(affected),
                len(questions),
                outcome,
                affected[0].where,
            )
    if not located:
        raise UserError("No training answer matches its context. Check text and answer_start.")
    return located


def _is_exact(question: Question, convert: offsets.Converter) -> list[bool]:
    answer = question.answers[0]
    return [bool(_span_at(question.context, answer.text, convert(answer.start or 0)))]


def _span_at(context: str, text: str, start: int) -> tuple[int, int] | None:
    """`start` may count a stray space before the answer, or not."""
    for first in (start + len(text) - len(text.lstrip()), start):
        if text.strip() and start >= 0 and context.startswith(text.strip(), first):
            return first, first + len(text.strip())
    return None
