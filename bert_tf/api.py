"""`bert_tf`'s functions: from Python's keywords and objects to the work that the binaries do from flags."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.inference.predictor import Predictor
from bert_tf.labelling import next_rows, output, wrong_labels
from bert_tf.options import fine_tuning, labelling, pretraining
from bert_tf.options.data import CorpusOptions
from bert_tf.options.fields import Given, checked, fill, options_of, refuse_unknown, require
from bert_tf.pretraining.run import pretrain
from bert_tf.pretraining.table_text import as_corpus
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks import catalog
from bert_tf.tasks.base import IN_THEIR_OWN_FILES
from bert_tf.tasks.task import Task
from bert_tf.training.fine_tune import fine_tune


def train(
    task: str | type[Task],
    init_checkpoint: str | os.PathLike[str] | None,
    train_data: Any,
    *,
    eval_data: Any = None,
    output_dir: str | os.PathLike[str],
    **options: Any,
) -> Predictor:
    """Trains a model as the task's binary does, or resumes the same call's run, and opens the result.

    >>> model = train("classification", "google-bert/bert-base-uncased", reviews, output_dir="out")
    >>> model.predict(["A charming film."])[0]["label"]
    'positive'

    Args:
        task: "classification", "tagging", "question_answering", "multiple_choice", "embedding",
            "pretraining", or a subclass of `Task`.
        init_checkpoint: anything that `--init_checkpoint` takes. None chooses a model from the data or, with
            `bert_config_file` and `vocab_file`, starts from nothing.
        train_data: a path, a DataFrame, a list of dicts, or a Hugging Face, Arrow or Polars table.
            It may be None with a `teacher`, or with `label_names`. Their `unlabelled_file` may be a table or a list.
            Pretraining also takes a list or Series of texts, and a list of `pathlib.Path`s.
        eval_data: the same, to score on. The scores go to `metrics.json`.
        output_dir: where the model, its checkpoints and the results go.
        **options: the binary's flags by name, such as `learning_rate=2e-5`, and the fields of your `Task`.
    """
    keywords = {"init_checkpoint": init_checkpoint, "output_dir": output_dir, "do_train": True}
    keywords |= {"do_eval": eval_data is not None} | options
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if task == Pretraining.name:
        _pretrain(keywords, train_data, eval_data)
        return Predictor(output_dir)
    task_type = catalog.task_class(task, catalog.TRAINABLE, also=[Pretraining.name])
    # A built-in task has fields that follow from the data and are no options. All of a user's task's are options.
    fields = list(options_of(task_type)) if isinstance(task, str) else _own_fields(task_type)
    _fine_tune(task_type, fields, keywords, train_data, eval_data)
    return Predictor(output_dir, task_type)


def check_labels(data: Any, **options: Any) -> list[dict[str, Any]]:
    """Every labelled row, the one whose label is most likely wrong first.

    >>> check_labels("tickets.csv")[0]
    {'row': 17, 'text': 'Where is my parcel?', 'label': 'billing', 'suggested_label': 'delivery', ...}

    Args:
        data: as `train_data` in `train`.
        **options: the flags of the `check_labels` binary, such as `label_column` or `output_file`.
    """
    given = _labelling(options, labelling.LabellingOptions) | {
        "train_file": in_memory.as_source(data, "data")
    }
    with output.rows_for(given) as rows:
        rows += wrong_labels.rank(labelling.for_head(given))
    return rows


def select_rows(data: Any, unlabelled: Any, top_k: int = 100, **options: Any) -> list[dict[str, Any]]:
    """The rows that are most worth labelling next, each with its own columns and a `suggested_label`.

    >>> select_rows("tickets.csv", ["Where is my parcel?", "I was charged twice."], 1)
    [{'text': 'I was charged twice.', 'label': '', 'suggested_label': 'billing'}]

    Args:
        data: the labelled rows, as `train_data` in `train`, or None if there are none yet.
        unlabelled: a path, a table or a list of texts.
        top_k: how many rows to choose.
        **options: the flags of the `select_rows` binary, such as `label_names` or `output_file`.
    """
    given = _labelling(options | {"top_k": top_k}, labelling.NextRowOptions)
    given["unlabelled_file"] = in_memory.as_texts(unlabelled, "unlabelled")
    if data is not None:
        given["train_file"] = in_memory.as_source(data, "data")
    with output.rows_for(given) as rows:
        rows += next_rows.select(labelling.for_head(given), given["unlabelled_file"], given["top_k"])
    return rows


def _labelling(options: Given, group: type) -> dict[str, Any]:
    groups = (*labelling.SHARED_GROUPS, group)
    refuse_unknown(
        options, [name for name in options_of(*groups) if name not in ("train_file", "unlabelled_file")]
    )
    return checked({name: value for name, value in options.items() if value is not None}, *groups)


def _fine_tune(
    task_type: type[Task], fields: list[str], keywords: dict[str, Any], train_data: Any, eval_data: Any
) -> None:
    # These two may be tables, which would not pass for the value of a flag.
    to_predict, unlabelled = keywords.pop("predict_file", None), keywords.pop("unlabelled_file", None)
    given = _checked(keywords, (*fine_tuning.GROUPS, task_type.file_options, task_type), fields)
    if train_data is not None:
        given["train_file"] = in_memory.as_source(train_data, "train_data")
    if eval_data is not None:
        given["eval_file"] = in_memory.as_source(eval_data, "eval_data")
    if to_predict is not None:
        given["predict_file"] = in_memory.as_source(to_predict, "predict_file")
        given.setdefault("do_predict", True)
    if unlabelled is not None:
        given["unlabelled_file"] = in_memory.as_texts(unlabelled, "unlabelled_file")
    fine_tune(task_type, fine_tuning.FineTuningOptions.parse(given, task_type.file_options, fields))


def _pretrain(keywords: Given, train_data: Any, eval_data: Any) -> None:
    given = _checked(keywords, pretraining.GROUPS)
    with contextlib.ExitStack() as stack:
        corpus = fill(CorpusOptions, given)
        given["input_file"] = stack.enter_context(as_corpus(train_data, "train_data", corpus))
        if eval_data is not None:
            given["eval_file"] = stack.enter_context(as_corpus(eval_data, "eval_data", corpus))
        pretrain(pretraining.PretrainingOptions.parse(given))


def _own_fields(task_type: type[Task]) -> list[str]:
    names = [field.name for field in dataclasses.fields(task_type)]
    return [name for name in names if name == "labels" or name not in IN_THEIR_OWN_FILES]


def _checked(keywords: Given, groups: Sequence[type], others: Sequence[str] = ()) -> dict[str, Any]:
    misplaced = [
        name for name in ("train_file", "input_file", "eval_file", "predict_file") if name in keywords
    ]
    if misplaced:
        raise UserError(f"{misplaced[0]} is given as train_data or eval_data. Leave it out.")
    refuse_unknown(keywords, [*options_of(*groups), *others])
    require(keywords, "output_dir", True, "Training")
    return checked(keywords, *groups)
