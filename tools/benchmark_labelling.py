"""Measures each step from no labels to good labels, on a data set that has labels. See docs/results.md.

python tools/benchmark_labelling.py --pool_file=clinc150/train.csv --test_file=clinc150/test.csv
"""

import dataclasses
import logging
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import bert_tf
from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.options.fine_tuning import StudentOptions

_EXPLAINED, _DELETED = 100, 2


def define_flags(define: Define) -> None:
    define.string("pool_file", None, "A CSV file of `text` and `label`, to draw rows from.", required=True)
    define.string("test_file", None, "The same, to score on.", required=True)
    define.integer(
        "budget", 1000, "Random rows, beside 65% as many from select_rows. 1.5 times as many are checked."
    )
    define.integer("seeds", 3, "Runs of each job, of which the mean counts.")
    define.boolean("cleanlab", False, "Also rank the labels with cleanlab, which must be installed.")


def main(flags: Flags) -> None:
    logging.getLogger("bert_tf").setLevel(logging.ERROR)
    _share_vectors()
    pool, test = (
        pd.read_csv(path, dtype=str, keep_default_na=False) for path in (flags.pool_file, flags.test_file)
    )
    names, budget = sorted(set(pool.label)), flags.budget

    def report(job: str, run: Callable[[int], dict[str, float]], seeds: int = flags.seeds) -> None:
        results = [run(seed) for seed in range(seeds)]
        for name in results[0]:
            values = [100 * result[name] for result in results]
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"| {job} | {name} | {statistics.mean(values):.1f} | {each} |", flush=True)

    def sample(count: int, seed: int) -> pd.DataFrame:
        return pool.sample(min(count, len(pool)), random_state=seed).reset_index(drop=True)

    report("Names alone", lambda seed: _accuracy(None, test, names), seeds=1)
    report("With unlabelled texts", lambda seed: _accuracy(None, test, names, sample(5 * budget, seed)))
    report(f"{budget} random rows", lambda seed: _accuracy(sample(budget, seed), test))
    report("65% as many chosen rows", lambda seed: _accuracy(_chosen(pool, budget, seed), test))
    for kind in ("random", "nearest"):
        checked = [sample(budget * 3 // 2, seed) for seed in range(flags.seeds)]
        report(f"5% {kind} labels", lambda seed: _found(checked[seed], kind, seed, flags.cleanlab))  # noqa: B023
    report(f"Deleting {_DELETED} words", lambda seed: _deletion(sample(budget, seed), test, seed), seeds=1)


def _share_vectors() -> None:
    """Lets all the runs in this process embed each text only once with each model. It changes no result."""
    from bert_tf.tasks.frozen_encoder import FrozenEncoder

    known: dict[str, dict[bytes, np.ndarray]] = {}
    initialise = FrozenEncoder.__init__

    def with_shared(encoder: Any, *arguments: Any) -> None:
        initialise(encoder, *arguments)
        encoder._known = known.setdefault(encoder.checkpoint.origin["name"], {})

    FrozenEncoder.__init__ = with_shared  # type: ignore[method-assign, assignment]


def _fitted(rows: pd.DataFrame | None, names: list[str] | None = None, unlabelled: Any = None) -> Any:
    """The head that run_classifier would fit with --fine_tune=never."""
    from bert_tf.data import in_memory
    from bert_tf.labelling import head
    from bert_tf.options import labelling
    from bert_tf.tasks.classification.task import Classification

    given = {"label_names": names} if rows is None else {"train_file": in_memory.as_source(rows, "rows")}
    options = labelling.for_head(given)
    if unlabelled is not None:
        student = StudentOptions(unlabelled_file=in_memory.as_source(unlabelled[["text"]], "texts"))
        options = dataclasses.replace(options, student=student)
    return head.fit(Classification.read(options, None), options)


def _examples(fitted: Any, rows: pd.DataFrame) -> Any:
    from bert_tf.tasks import answering

    return answering.encode_all(fitted.task, [{"text": text} for text in rows.text])


def _accuracy(rows: pd.DataFrame | None, test: pd.DataFrame, *arguments: Any) -> dict[str, float]:
    fitted = _fitted(rows, *arguments)
    return {
        "accuracy": float(
            np.mean(fitted.answers(fitted.head(_examples(fitted, test))["logits"]) == test.label)
        )
    }


def _chosen(pool: pd.DataFrame, budget: int, seed: int) -> pd.DataFrame:
    """Four rounds of select_rows, each labelled from the pool's own labels."""
    unlabelled, rows = pool.rename(columns={"label": "truth"}), None
    for share in (0.2, 0.15, 0.15, 0.15):
        new = pd.DataFrame(bert_tf.select_rows(rows, unlabelled, round(share * budget), random_seed=seed))
        rows = pd.concat([rows, pd.DataFrame({"text": new.text, "label": new.truth})])
    return rows


def _found(rows: pd.DataFrame, kind: str, seed: int, with_cleanlab: bool) -> dict[str, float]:
    """The share of the changed labels that are among as many first suspects."""
    rng, clean = random.Random(seed), _fitted(rows)
    names, vectors = list(clean.task.labels), clean.head.pooled(_examples(clean, rows))
    centres = np.array([vectors[rows.label == name].mean(axis=0) for name in names])
    distances = np.linalg.norm(centres[:, None] - centres, axis=2) + np.diag([np.inf] * len(names))
    changed, noisy = rng.sample(range(len(rows)), len(rows) // 20), rows.copy()
    for row in changed:
        own = names.index(rows.label[row])
        other = (
            rng.choice([n for n in range(len(names)) if n != own])
            if kind == "random"
            else distances[own].argmin()
        )
        noisy.loc[row, "label"] = names[other]
    rankings = {"found": [row["row"] - 1 for row in bert_tf.check_labels(noisy, random_seed=seed)]}
    if with_cleanlab:
        fitted = _fitted(noisy)
        rankings["found by cleanlab"] = _cleanlabs_ranking(
            fitted.head.pooled(_examples(fitted, rows)), noisy.label
        )
    return {
        name: len(set(ranked[: len(changed)]) & set(changed)) / len(changed)
        for name, ranked in rankings.items()
    }


def _cleanlabs_ranking(vectors: np.ndarray, labels: pd.Series) -> list[int]:
    """With its default model, a logistic regression, in five folds."""
    import cleanlab
    from sklearn import linear_model, model_selection

    classes, folds = pd.factorize(labels)[0], model_selection.KFold(5, shuffle=True, random_state=0)
    model = linear_model.LogisticRegression()
    probabilities = model_selection.cross_val_predict(
        model, vectors, classes, cv=folds, method="predict_proba"
    )
    return np.argsort(cleanlab.rank.get_label_quality_scores(classes, probabilities)).tolist()


def _deletion(rows: pd.DataFrame, test: pd.DataFrame, seed: int) -> dict[str, float]:
    """The mean fall in the answer's probability."""
    rng, texts = random.Random(seed), list(test.text[:_EXPLAINED])
    with tempfile.TemporaryDirectory() as folder:
        model = bert_tf.train("classification", None, rows, fine_tune="never", output_dir=folder)
        answers = bert_tf.Predictor(folder, explain=True).predict(texts)
    falls = {}
    for name, order in (
        ("the top words", lambda word: -word["weight"]),
        ("random words", lambda word: rng.random()),
    ):
        shortened = []
        for text, answer in zip(texts, answers, strict=True):
            for word in sorted(
                sorted(answer["words"], key=order)[:_DELETED], key=lambda word: -word["start"]
            ):
                text = text[: word["start"]] + text[word["end"] :]
            shortened.append(text)
        after = zip(answers, model.predict(shortened), strict=True)
        falls[name] = statistics.mean(
            old["confidence"] - new["probabilities"][old["label"]] for old, new in after
        )
    return falls


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
