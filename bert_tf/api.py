"""`bert_tf.train`: from Python's keywords and objects to the run that the binaries make from flags."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from bert_tf import train_run as training
from bert_tf.data import in_memory
from bert_tf.errors import UserError
from bert_tf.inference.predictor import Predictor
from bert_tf.options.data import CorpusOptions
from bert_tf.options.fields import Given, checked, fill, options_of, refuse_unknown, require
from bert_tf.options.pretraining import PRETRAINING, PretrainingOptions
from bert_tf.options.training import FINE_TUNING
from bert_tf.pretraining.table_text import as_corpus
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks import catalog
from bert_tf.tasks.base import IN_THEIR_OWN_FILES
from bert_tf.tasks.task import Task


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
        init_checkpoint: anything that `--init_checkpoint` takes. None takes the task's default model or, with
            `bert_config_file` and `vocab_file`, starts from nothing.
        train_data: a path, a DataFrame, a list of dicts, or a Hugging Face, Arrow or Polars table.
            It may be None where a `teacher` answers an `unlabelled_file`, which may be a table or a list too.
            Pretraining also takes a list or Series of texts, and a list of `pathlib.Path`s.
        eval_data: the same, to score on. The scores go to `metrics.json`.
        output_dir: where the model, its checkpoints and the results go.
        **options: the binary's flags by name, such as `learning_rate=2e-5`, and the fields of your `Task`.
    """
    stated = {"init_checkpoint": init_checkpoint, "output_dir": output_dir, "do_train": True}
    stated |= {"do_eval": eval_data is not None} | options
    stated = {name: value for name, value in stated.items() if value is not None}
    if task == Pretraining.name:
        _pretrain(stated, train_data, eval_data)
        return Predictor(output_dir)
    cls = catalog.task_class(task, catalog.TRAINABLE, also=[Pretraining.name])
    unlabelled, for_teacher = stated.pop("predict_file", None), stated.get("unlabelled_file")
    stated |= {"unlabelled_file": ""} if for_teacher is not None else {}  # A table would not pass as a flag.
    own_fields = [] if isinstance(task, str) else [field.name for field in dataclasses.fields(cls)]
    given = _checked_keywords(stated, (*FINE_TUNING, cls.file_options, cls), own_fields)
    for option, name, data in (
        ("train_file", "train_data", train_data),
        ("eval_file", "eval_data", eval_data),
        ("predict_file", "predict_file", unlabelled),
    ):
        if data is not None:
            given[option] = in_memory.as_source(data, name)
    if for_teacher is not None:
        given["unlabelled_file"] = in_memory.as_texts(for_teacher, "unlabelled_file")
    given.setdefault("do_predict", unlabelled is not None)
    cls.file_options.check_all(given)
    training.run(cls, given)
    return Predictor(output_dir, cls)


def _pretrain(stated: Given, train_data: Any, eval_data: Any) -> None:
    given = _checked_keywords(stated, PRETRAINING)
    with contextlib.ExitStack() as stack:
        corpus = fill(CorpusOptions, given)
        given["input_file"] = stack.enter_context(as_corpus(train_data, "train_data", corpus))
        if eval_data is not None:
            given["eval_file"] = stack.enter_context(as_corpus(eval_data, "eval_data", corpus))
        fill(PretrainingOptions, given).check(given)
        training.run(Pretraining.name, given)


def _checked_keywords(stated: Given, groups: Sequence[type], others: Sequence[str] = ()) -> dict[str, Any]:
    for name in {"train_file", "input_file", "eval_file", "predict_file"} & set(stated):
        raise UserError(f"{name} is given as train_data or eval_data. Leave it out.")
    refuse_unknown(
        stated,
        [
            name
            for name in (*options_of(*groups), *others)
            if name == "labels" or name not in IN_THEIR_OWN_FILES
        ],
    )
    require(stated, "output_dir", True, "Training")
    return checked(stated, *groups)
