"""What a tagger's labels mean, and the likeliest valid sequence of them."""

from collections.abc import Sequence

import numpy as np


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
