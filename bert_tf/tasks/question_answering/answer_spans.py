"""Finding each training answer's characters in its context."""

import collections
import functools
import logging
from collections.abc import Sequence

from bert_tf.data import offsets
from bert_tf.errors import UserError
from bert_tf.tasks.question_answering.data import Question

log = logging.getLogger(__name__)

# What can happen to an answer that is not at its offset.
_MOVED = "don't match their context at answer_start, and were found elsewhere in it"
_REPEATED = "have no answer_start and stand several times in their context. The earliest place is taken"
_LOST = "don't match their context, and must be left out"
_MOST_LOST = 0.02  # The share of answers that may be left out, as slips of the annotators.


def locate(questions: Sequence[Question]) -> list[tuple[Question, tuple[int, int]]]:
    """The questions to train on, each with the characters of its first answer: `(0, 0)` for none."""
    unit = _unit_of(questions)
    located, affected = [], collections.defaultdict(list)
    for question in questions:
        span, outcome = ((0, 0), None) if question.is_impossible else _find(question, unit)
        if span:
            located.append((question, span))
        if outcome:
            affected[outcome].append(question.where)
    for outcome, places in affected.items():
        message = f"{len(places)} of {len(questions)} training answers {outcome}. The first: {places[0]}."
        if outcome == _LOST and (not located or len(places) > max(2, _MOST_LOST * len(questions))):
            raise UserError(f"{message} Each answer must be a part of its context, letter for letter.")
        log.warning(message)
    return located


def _unit_of(questions: Sequence[Question]) -> str:
    """What the file's offsets count."""
    placed = [each for each in questions if each.answers and each.answers[0].start is not None]
    if all(_is_exact(question, lambda offset: offset)[0] for question in placed):
        return offsets.CHARACTERS
    unit = offsets.best_unit((each.context, functools.partial(_is_exact, each)) for each in placed)
    log.info("The answers' offsets count %s.", unit)
    return unit


def _find(question: Question, unit: str) -> tuple[tuple[int, int] | None, str | None]:
    """The span of the first answer, and what happened to it if it was not at its offset."""
    if not question.answers:
        raise UserError(f'{question.where} has no answer to train on. Give one, or "is_impossible": true.')
    context, text, start = question.context, question.answers[0].text, question.answers[0].start
    if start is None or start < 0:  # -1 is what a failed search gave.
        span = offsets.find(context, text, None)
        outcome = _REPEATED if context.count(text.strip()) > 1 else None
    else:
        start = offsets.converter(context, unit)(start)
        exact = _span_at(context, text, start)
        span = exact or offsets.find(context, text, start)
        outcome = None if exact else _MOVED
    return span, outcome if span else _LOST


def _is_exact(question: Question, convert: offsets.Converter) -> list[bool]:
    answer = question.answers[0]
    return [bool(_span_at(question.context, answer.text, convert(answer.start or 0)))]


def _span_at(context: str, text: str, start: int) -> tuple[int, int] | None:
    """`start` may count a stray space before the answer, or not."""
    for first in (start + len(text) - len(text.lstrip()), start):
        if text.strip() and start >= 0 and context.startswith(text.strip(), first):
            return first, first + len(text.strip())
    return None
