"""A classifier from its labels' names alone: a text gets the label whose name has the nearest vector.

Unlabelled texts improve it. Round after round, each label's vector moves to the mean of the texts that it attracts.
"""

import functools
import re
from collections.abc import Sequence

import numpy as np

from bert_tf.data import batching
from bert_tf.data.batching import Examples
from bert_tf.data.rows import Row
from bert_tf.errors import UserError
from bert_tf.tasks.classification.linear_head import Pooler, TextHead
from bert_tf.tasks.embedding.ranking import unit
from bert_tf.tasks.linear_model import Fit, Linear

MOST_UNLABELLED = 20_000  # More would move no mean.
_SHARPNESS = 20.0  # Logits are cosines times this, as in the training of sentence encoders.
_ROUNDS = 10
_PULL_OF_NAME = 0.12  # It keeps a label from drifting to another subject.
_BALANCE = 0.5  # At 1, every label would get the same share of the texts, however rare it really is.


def parse(label_names: Sequence[str]) -> list[Row]:
    """A row for each `NAME` or `NAME: description`, with the words that stand for the label as its text."""
    rows = []
    for item in label_names:
        name, *description = re.split(r"\s*[:=]\s*", item.strip(), maxsplit=1)
        text = ": ".join([in_words(name), *description])
        if not (name and re.search(r"[^\W\d_]", text)):
            raise UserError(
                f"--label_names has {item!r}, which says nothing about its texts. Give each label a name or a "
                "description in words, as in 'billing: invoices and charges', or add --train_file."
            )
        rows.append(Row(text, None, name, "--label_names"))
    if len({str(row.label).casefold() for row in rows}) < max(len(rows), 2):
        raise UserError("--label_names needs two or more names, and no name twice.")
    return rows


def in_words(label: str) -> str:
    return re.sub(r"[_\s]+", " ", label)


class NamesHead(TextHead):
    """Its examples are one for each label's name, in order, and then any unlabelled texts."""

    def cross_validated(self) -> tuple[Examples, Examples]:
        return {}, {}  # No row has a label to compare with.

    @functools.cached_property
    def _pooler(self) -> Pooler:
        texts = self._vectors(self._examples)[len(self._task.labels) :]
        names = self._vectors(self._names)
        centre = texts.mean(axis=0) if self._has_texts else np.zeros_like(names[0])
        return Pooler(self._start.config, self._task.mean_pooling, centre, float((names - centre).std()))

    @property
    def _names(self) -> Examples:
        return batching.select(self._examples, slice(len(self._task.labels)))

    @property
    def _has_texts(self) -> bool:
        """Whether there are enough to centre by."""
        return len(self.rows) >= max(3 * len(self._task.labels), 20)

    @functools.cached_property
    def _fit(self) -> Fit:
        from scipy import special

        pooled = self.pooled(self._examples)
        origin = self._pooler(self._pooler.centre[None])[0]  # Not zero where the pooler's activation is ReLU.
        pooled = pooled - origin
        names, texts = unit(pooled[: len(self._task.labels)]), unit(pooled[len(self._task.labels) :])
        bias = np.zeros(len(names))
        if self._has_texts:  # Names are alike in ways that texts are not, so they have a centre of their own.
            vectors = self._vectors(self._names)
            names = unit(self._pooler._replace(centre=vectors.mean(axis=0))(vectors) - origin)
        labels = names
        for _ in range(_ROUNDS if len(texts) else 0):
            logits = _SHARPNESS * texts @ labels.T
            if self._has_texts:
                bias = -_BALANCE * np.log(special.softmax(logits, axis=1).mean(axis=0) * len(names) + 1e-9)
            shares = special.softmax(logits + bias, axis=1)  # [texts, labels]
            means = shares.T @ texts / (shares.sum(axis=0)[:, None] + 1)
            # A long mean shows that the texts share a subject. A short one, as of all praise, says less than the name.
            labels = unit(means * np.linalg.norm(means, axis=1, keepdims=True) + _PULL_OF_NAME * names)
        kernel = _SHARPNESS * labels.T / np.linalg.norm(pooled, axis=1).mean()
        return Fit(Linear(kernel, bias - origin @ kernel), np.zeros(0), np.inf)
