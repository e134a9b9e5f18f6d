"""Models that take seconds, and that a fine-tuned classifier must beat to be worth serving."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.data.rows import MULTI_LABEL, REGRESSION, Row, Schema
from bert_tf.text.wordpiece import words_of

_MOST_ROWS, _MOST_CHARACTERS = 100_000, 20_000_000  # Of the training data. Beyond them, a sample stands in.
_MOST_FEATURES = 100_000
_MOST_FOR_LINEAR = 300  # A model is fitted for each label. With more, the nearest training text answers.


def guesses(schema: Schema, train: Sequence[Row], rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Each baseline's answers to `rows`, in the form of the examples' labels."""
    from sklearn import feature_extraction, linear_model, multiclass, neighbors, preprocessing, svm

    characters = sum(len(row.text) + len(row.text_b or "") for row in train)
    stride = math.ceil(max(len(train) / _MOST_ROWS, characters / _MOST_CHARACTERS))
    train = [train[index] for index in np.random.default_rng(0).permutation(len(train))[::stride]]
    labels: Any = [row.label for row in train]
    if schema.problem_type == REGRESSION:
        targets = np.array(labels, float)
        name, constant = "mean", targets.mean(axis=0)
    elif schema.problem_type == MULTI_LABEL:
        targets = preprocessing.MultiLabelBinarizer(classes=schema.labels).fit_transform(labels).astype(bool)
        name, constant = "majority", targets.mean(axis=0) > 0.5
    else:
        index_of = {label: index for index, label in enumerate(schema.labels)}
        targets = np.array([index_of[label] for label in labels])
        name, constant = "majority", np.bincount(targets).argmax()
    constant_answers = np.repeat(np.asarray(constant)[None], len(rows), axis=0)

    if schema.problem_type == REGRESSION:
        model = linear_model.Ridge()
    elif len(schema.labels) <= _MOST_FOR_LINEAR:
        model = multiclass.OneVsRestClassifier(svm.LinearSVC(random_state=0, tol=1e-2, max_iter=200))
    else:
        model = neighbors.KNeighborsClassifier(1, metric="cosine")
    vectorizer = feature_extraction.text.TfidfVectorizer(
        analyzer=_terms, sublinear_tf=True, max_features=_MOST_FEATURES
    )
    with warnings.catch_warnings(action="ignore"):  # It need not converge.
        model.fit(vectorizer.fit_transform(train), targets)
        answers = model.predict(vectorizer.transform(rows))
    return {name: constant_answers, "tfidf": answers.reshape(constant_answers.shape).astype(targets.dtype)}


def _terms(row: Row) -> list[str]:
    """Words and pairs of words. The empty term keeps the vocabulary from being empty."""
    words = words_of(row.text.casefold())
    terms = ["", *words, *map(" ".join, itertools.pairwise(words))]
    known = set(words)
    for word in words_of((row.text_b or "").casefold()):
        # What tells most about a pair is which words of its second text the first has too, and how many.
        terms += [f"{word} {word in known}", f" {word in known}"]
    return terms
