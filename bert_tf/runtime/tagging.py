"""Tagging a text's words, and joining them into entities."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from . import sequences
from .offsets import Offsets, Word
from .task import Answer, Record, Task, as_floats, in_groups, softmax
from .tokenizer import without_surrogates


class Tagging(Task):
    """Long texts are read in windows that overlap by half. A word has the tag of its first piece."""

    options = ("max_seq_length", "viterbi")

    def prepare(self) -> None:
        self._offsets = Offsets(self.tokenizer)
        self._meanings = [split_tag(label) for label in self.export.labels]
        self._transitions = transitions(self.export.labels)

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        pieces = self.tokenizer.encode([record["text"] for record in records])
        stride = max((self.length - 2) // 2, 1)
        by_text = [sequences.slide(self.tokenizer, ids, self.length, stride) for ids in pieces]
        rows = [window.tokens for windows in by_text for window in windows]
        logits = in_groups(self.run(rows, lambda _, outputs: outputs["logits"]), by_text)
        answers = [
            {"entities": self._entities(record["text"], self._tagged(record["text"], ids, windows, own))}
            for record, ids, windows, own in zip(records, pieces, by_text, logits, strict=True)
        ]
        return answers, 0

    def _tagged(
        self, text: str, ids: list[int], windows: list[sequences.Window], logits: list[np.ndarray]
    ) -> Iterator[tuple[Word, int, float]]:
        """Each word, with the index and the probability of its tag."""
        owners = sequences.best_windows(windows)
        for number, group in itertools.groupby(
            self._offsets.words(text, ids), lambda word: owners[word.piece]
        ):
            words, window = list(group), windows[number]
            own = logits[number][[window.offset + word.piece - window.start for word in words]]
            tags = viterbi(own, self._transitions) if self.settings.get("viterbi") else own.argmax(1)
            yield from zip(words, tags, softmax(own)[np.arange(len(words)), tags], strict=True)

    def _entities(self, text: str, tagged: Iterator[tuple[Word, int, float]]) -> list[Answer]:
        groups: list[tuple[str, list[Word], list[float]]] = []  # Each entity's type, words and probabilities.
        open_type = ""
        for word, tag, probability in tagged:
            prefix, kind = self._meanings[tag]
            if kind and (prefix in "BSU" or kind != open_type):
                groups.append((kind, [], []))
            if kind:
                groups[-1][1].append(word)
                groups[-1][2].append(probability)
            open_type = "" if prefix in "ELSU" else kind

        found = []
        for kind, words, scores in groups:
            start, end = words[0].start, max(word.end for word in words)
            entity = {"text": without_surrogates(text[start:end]), "type": kind, "start": start, "end": end}
            found.append(entity | {"score": as_floats(np.mean(scores))})
        return found


def split_tag(label: str) -> tuple[str, str]:
    """The prefix and the type. O has no type. A bare type counts as I, so that neighbours form one entity."""
    if label == "O":
        return "O", ""
    return (label[0], label[2:]) if label[1:2] == "-" else ("I", label)


def transitions(labels: Sequence[str]) -> np.ndarray:
    """`[tag, next tag]`: 0, or minus infinity where an I-X would follow anything but B-X or I-X."""
    scores = np.zeros((len(labels), len(labels)), np.float32)
    for column, label in enumerate(labels):
        if label.startswith("I-") and f"B-{label[2:]}" in labels:
            scores[[before not in (label, f"B-{label[2:]}") for before in labels], column] = -np.inf
    return scores


def viterbi(logits: np.ndarray, allowed: np.ndarray) -> list[int]:
    """The tags with the highest sum of `logits`, `[words, labels]`, among those that `transitions` allows."""
    scores = [logits[0]]  # Of the best sequence that ends in each tag.
    for own in logits[1:]:
        scores.append((scores[-1][:, None] + allowed).max(axis=0) + own)
    tags = [int(scores.pop().argmax())]
    for before in reversed(scores):
        tags.append(int((before + allowed[:, tags[-1]]).argmax()))
    return tags[::-1]
