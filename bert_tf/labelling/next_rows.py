"""Choosing the rows that are most worth labelling next: those that the model is unsure of, from all over the data.

The least sure rows alone would all lie on a few borders. So they are clustered, and each cluster gives its most
central row (Zhdanov, 2019).
"""

import dataclasses
import logging
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.data import records
from bert_tf.data.hold_out import text_key
from bert_tf.data.rows import MULTI_LABEL, SINGLE_LABEL, Row
from bert_tf.errors import UserError
from bert_tf.labelling import head
from bert_tf.options.data import TableOptions
from bert_tf.options.fields import fill
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering
from bert_tf.tasks.classification.classifier_files import ClassifierData
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.ranking import unit
from bert_tf.tasks.predictions import with_columns

log = logging.getLogger(__name__)

_POOL = 20_000  # Rows to run the model on. The best of so many are as good as the best of more.
_CLUSTERED_FOR_EACH = 40  # Of the least sure rows, for each that is chosen.


def select(options: FineTuningOptions, source: Any, count: int) -> list[dict[str, Any]]:
    """`count` rows of `source`, each with its own columns, an empty label and a `suggested_label`."""
    has_model = options.has_labels or options.has_only_names
    data = Classification.read(options, None) if has_model else ClassifierData(fields={"pair": False})
    texts = ["text", "text_b"] if data.fields["pair"] else ["text"]
    pool = _pool(source, options, data, texts, count)
    if not has_model:
        data = _without_labels(pool)
    elif not options.has_labels:  # The pool improves the model of the names, and shows their texts' language.
        stand_ins = [Row(record["text"], None, data.train[0].label, "") for record in pool]
        data = dataclasses.replace(data, train=[*data.train, *stand_ins])
    fitted = head.fit(data, options)

    examples = answering.encode_all(fitted.task, pool)
    vectors = unit(fitted.head.pooled(examples))
    probabilities = fitted.probabilities(fitted.head(examples)["logits"]) if has_model else None
    doubt = np.ones(len(pool))
    if probabilities is not None and options.has_labels:
        doubt = _doubt(probabilities, fitted.task.problem_type)
    chosen = _varied(vectors, doubt, count, options.seed)

    suggested = [""] * len(chosen) if probabilities is None else fitted.answers(probabilities[chosen])
    return [
        _as_row(pool[at], texts, data.columns, label) for at, label in zip(chosen, suggested, strict=True)
    ]


def _pool(
    source: Any, options: FineTuningOptions, data: ClassifierData, texts: Sequence[str], count: int
) -> list[records.Record]:
    """The unlabelled rows, without empty ones and without copies of each other or of a labelled row."""

    def key(values: Sequence[str | None]) -> tuple[str, ...]:
        # A CSV file of ours has an apostrophe before a text that a spreadsheet would run.
        return text_key([value.removeprefix("'") for value in values if value is not None])

    reading = fill(TableOptions, vars(options.files), trained_columns=data.columns)
    seen = {key((row.text, row.text_b)) for row in data.train} if options.has_labels else set()
    pool, total = [], 0
    for record in records.read_records(source, reading, texts):
        total += 1
        own = key([record[name] for name in texts])
        if any(own) and own not in seen:
            seen.add(own)
            pool.append(record)
    log.info(f"{source}: {len(pool):,} of {total:,} rows have a text that is no copy, and has no label yet.")
    if not pool:
        raise UserError(f"{source} has no text that is not labelled already. Give other texts.")
    size = max(_POOL, 5 * count)
    if len(pool) > size:
        log.info(f"Choosing among a random {size:,} of them. Another --random_seed takes others.")
        return random.Random(options.seed).sample(pool, size)
    return pool


def _without_labels(pool: Sequence[records.Record]) -> ClassifierData:
    """Rows with a stand-in for their labels. Their head is never fitted, and gives only their vectors."""
    rows = [Row(record["text"], None, "0", "") for record in pool]
    return ClassifierData(
        train=rows, fields={"problem_type": SINGLE_LABEL, "labels": ("0", "1"), "pair": False}
    )


def _doubt(probabilities: np.ndarray, problem_type: str) -> np.ndarray:
    """From 0 to 1: how near each row is to getting another answer."""
    if problem_type == MULTI_LABEL:
        return 1 - 2 * np.abs(probabilities - 0.5).min(axis=1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def _varied(vectors: np.ndarray, doubt: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The indices of `count` rows, the least sure first."""
    from sklearn import cluster

    unsure = np.random.default_rng(seed).permutation(len(doubt))
    unsure = unsure[np.argsort(-doubt[unsure], kind="stable")][: _CLUSTERED_FOR_EACH * count]
    if len(unsure) <= count:
        return unsure
    with warnings.catch_warnings(action="ignore"):  # Different texts may have one vector.
        # Spreading the first centres out takes a pass over the rows for each, which only a few can afford.
        clusters = cluster.KMeans(
            count, init="k-means++" if count <= 500 else "random", max_iter=15, random_state=seed
        )
        clusters.fit(vectors[unsure], sample_weight=doubt[unsure] + 1e-3)
    distances = np.linalg.norm(vectors[unsure] - clusters.cluster_centers_[clusters.labels_], axis=1)
    nearest_first = np.argsort(distances, kind="stable")
    central = nearest_first[np.unique(clusters.labels_[nearest_first], return_index=True)[1]]
    others = np.setdiff1d(np.arange(len(unsure)), central)  # They stand in for any empty cluster.
    return unsure[np.sort(np.concatenate([central, others])[:count])]


def _as_row(
    record: records.Record, texts: Sequence[str], columns: dict[str, str], suggested: str
) -> dict[str, Any]:
    """With the training file's names for its columns, so that the two files can be read as one."""
    row: dict[str, Any] = {columns.get(f"{name}_column", name): record[name] for name in texts}
    row |= dict.fromkeys(columns.get("label_column", "label").split(","), "")
    return with_columns(row | {"suggested_label": suggested}, record.get(records.OTHERS, {}))
