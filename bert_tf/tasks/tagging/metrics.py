"""A tagger's scores on whole entities, and what lies behind them: types, mistakes and a baseline."""

import collections
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf.tasks import diagnostics
from bert_tf.tasks.base import Diagnostics
from bert_tf.tasks.tagging.tags import Sentence, to_iob2

Tags = Sequence[Sequence[str]]  # For each sentence.
Entity = tuple[str, int, int]  # Its type, and its first and last word.


def scores(truth: Tags, guess: Tags) -> dict[str, float]:
    from seqeval.metrics import classification_report

    true, predicted = ([list(to_iob2(tags)) for tags in each] for each in (truth, guess))
    report = {}
    if any(tag != "O" for tags in true + predicted for tag in tags):
        with warnings.catch_warnings(action="ignore"):
            report = classification_report(true, predicted, output_dict=True, zero_division=0)
    overall = report.get("micro avg", dict.fromkeys(("f1-score", "precision", "recall"), 0))
    parts = {"": overall} | {f"_{name}": report[name] for name in report if " avg" not in name}
    return {
        f"{name.removesuffix('-score')}{suffix}": float(part[name])
        for suffix, part in parts.items()
        for name in ("f1-score", "precision", "recall")
    }


def interval(sentences: Sequence[Sentence], guess: Tags) -> dict[str, float]:
    counts = [(len(true & found), len(found), len(true)) for true, found in _entities(sentences, guess)]
    return diagnostics.bootstrap_interval("f1", list(zip(*counts, strict=True)), diagnostics.f1_of)


def explain(
    sentences: Sequence[Sentence], guess: Tags, confidence: np.ndarray, train: Sequence[Sentence]
) -> Diagnostics:
    """`confidence` has the probability of each word's predicted tag, for one sentence after another."""
    mistakes: list[list[Any]] = []
    counts: list[collections.Counter[str]] = [collections.Counter() for _ in range(3)]
    each_confidence = np.split(confidence, np.cumsum([len(sentence.words) for sentence in sentences])[:-1])
    for sentence, sureness, (true, found) in zip(
        sentences, each_confidence, _entities(sentences, guess), strict=True
    ):
        for counter, entities in zip(counts, (true & found, found, true), strict=True):
            counter.update(kind for kind, *_ in entities)
        true_at, found_at = ({(first, last): kind for kind, first, last in each} for each in (true, found))
        for first, last in sorted({entity[1:] for entity in true ^ found}):
            kinds = (each.get((first, last), "") for each in (true_at, found_at))
            sure = round(float(sureness[first : last + 1].min()), 4)
            words = " ".join(sentence.words[first : last + 1])
            mistakes.append([" ".join(sentence.words), words, *kinds, sure, sentence.where])
    mistakes.sort(key=lambda row: -row[4])
    types = sorted(counts[1] | counts[2])
    right, predicted, support = (np.array([counter[kind] for kind in types], int) for counter in counts)
    header = ["text", "entity", "label", "predicted", "confidence", "where"]
    tables = {
        "mistakes.csv": (header, mistakes[: diagnostics.MOST_MISTAKES]),
        "per_label.csv": diagnostics.per_label(types, right, predicted, support),
    }
    problems = diagnostics.never_predicted(
        types, predicted, support, "Add examples of it, or train for longer."
    )
    problems += diagnostics.few_rows(len(sentences))
    problems += diagnostics.leaks(
        [each.words for each in train],
        [(each.words, each.where) for each in sentences],
        lambda rows: scores([sentences[row].tags or () for row in rows], [guess[row] for row in rows]),
    )
    return Diagnostics(tables, {"lookup": _commonest_tags(train, sentences)} if train else {}, problems)


def _commonest_tags(train: Sequence[Sentence], sentences: Sequence[Sentence]) -> dict[str, float]:
    """The scores of giving each word the tag that it has most often in training."""
    counts = collections.Counter(
        pair for each in train for pair in zip(each.words, each.tags or (), strict=True)
    )
    usual = {word: tag for (word, tag), _ in reversed(counts.most_common())}
    guess = [[usual.get(word, "O") for word in each.words] for each in sentences]
    return {"f1": scores([each.tags or () for each in sentences], guess)["f1"]}


def _entities(sentences: Sequence[Sentence], guess: Tags) -> Iterator[tuple[set[Entity], set[Entity]]]:
    from seqeval.metrics.sequence_labeling import get_entities

    for sentence, tags in zip(sentences, guess, strict=True):
        yield set(get_entities(list(sentence.tags or ()))), set(get_entities(list(to_iob2(tags))))
