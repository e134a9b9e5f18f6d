"""Choosing the model to start from, where the user names none.

The training texts narrow a short list by their language, and by whether they are pairs. Each candidate then gets
a linear head on its frozen vectors, and cross-validation on the training rows says which is best.
"""

import dataclasses
import logging
import math
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.checkpoints.hub import is_hub_name
from bert_tf.data import batching
from bert_tf.devices.strategy import Devices
from bert_tf.errors import UserError
from bert_tf.options.fields import refuse
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.options.starts import for_names
from bert_tf.tasks import answering, recipe
from bert_tf.tasks.task import Task, TaskData
from bert_tf.text import language
from bert_tf.training import preparation
from bert_tf.training.clock import Clock
from bert_tf.training.start import Start, quietly, source_digest

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_TOKENS = 2000, 50_000  # Of the sample that every candidate is tried on.
_BYTES_A_TOKEN, _LONGEST = 4, 512
_SHARE_OF_TIME = 0.25  # Of --time_limit, for any one trial.
_OBEYED_IN_A_TRIAL = ("max_seq_length", "truncation", "document_context")


class _Trial(NamedTuple):
    start: Start
    metric: str
    score: float
    losses: np.ndarray  # Of each row, or each word, in the same order for every candidate.
    operations: float  # For a sequence of a usual length.


def choose(
    task_type: type[Task], data: TaskData, options: FineTuningOptions, devices: Devices, clock: Clock
) -> Start:
    """The start that the options name, or else the best for `data`."""
    named = _named(options)
    if named or options.model.bert_config_file:
        return Start.load(task_type, options, devices, named)
    candidates = _candidates(task_type, data, options)
    if not _can_try(task_type, options):
        scope = "" if candidates[0] == task_type.starts.multilingual.name else ", which knows only English"
        log.info("No --init_checkpoint: starting from %s%s.", candidates[0], scope)
        return Start.load(task_type, options, devices, candidates[0])

    sizes = {model.name: f"{model.name} ({model.megabytes} MB)" for model in task_type.starts.models}
    listed = ", ".join(sizes.get(name, name) for name in candidates)
    log.info("No --init_checkpoint: trying %s. A model that is not in the cache is downloaded first.", listed)
    sample, rows, errors = _sample(task_type, data), [], []
    best: _Trial | None = None
    for source in candidates:
        row = _row(task_type, source)
        rows.append(row)
        try:
            start = Start.load(task_type, options, devices, source)
        except UserError as error:
            if options.run.candidates and (os.path.exists(source) or not is_hub_name(source)):
                raise
            log.warning("%s is not tried. %s", source, error)
            errors.append(error)
            row["note"] = "could not be downloaded"
            continue
        row["megabytes"] = round(sum(weight.nbytes for weight in start.checkpoint.weights.values()) / 1e6)
        if best and _would_be_late(task_type, start, sample, data, clock):
            row["note"] = "too slow for --time_limit"
            continue
        trial = _try(task_type, start, sample, options, clock)
        row |= {
            "metric": trial.metric,
            "score": round(trial.score, 4),
            "loss": round(float(trial.losses.mean()), 4),
        }
        log.info("%s, frozen: %s %.4f in cross-validation.", source, trial.metric, trial.score)
        best = trial if best is None else _better(best, trial)
    if best is None:
        raise errors[0]
    rows[candidates.index(best.start.source)]["note"] = "chosen"
    log.info("Starting from the best: --init_checkpoint=%s", best.start.source)
    return dataclasses.replace(best.start, trials=rows)


def as_before(
    task_type: type[Task], options: FineTuningOptions, devices: Devices, stored: Mapping[str, Any]
) -> Start:
    """The start of a run that has begun, and that `stored` its recipe. Nothing is tried again."""
    named = _named(options)
    if named or options.model.bert_config_file:
        return Start.load(task_type, options, devices, named)
    known = options.run.candidates or [model.name for model in task_type.starts.models]
    # A run of version 0.1 stored no start, and always had the same one.
    source = next((name for name in known if source_digest(name) == stored.get("start")), known[0])
    start, trials = Start.load(task_type, options, devices, source), stored.get("starts", ())
    return dataclasses.replace(start, is_chosen=bool(trials), trials=trials)


def _named(options: FineTuningOptions) -> str | None:
    """A student of --keep_layers starts as its teacher, unless another model is named."""
    student = options.student
    is_cut_from_teacher = student.keep_layers and not options.model.bert_config_file
    return options.model.init_checkpoint or (student.teacher if is_cut_from_teacher else None)


def _can_try(task_type: type[Task], options: FineTuningOptions) -> bool:
    is_wanted = options.is_auto and options.has_labels and not options.student.teacher
    return bool(task_type.starts.single and (options.run.candidates or is_wanted))


def _candidates(task_type: type[Task], data: TaskData, options: FineTuningOptions) -> list[str]:
    starts = task_type.starts
    if not starts.single:
        refuse(options.explicit, ["candidates", "fine_tune"], f"on the task {task_type.name}")
    if options.run.candidates:
        return list(dict.fromkeys(options.run.candidates))
    records = list(data.train or data.eval)
    if options.has_only_names and len(records) == len(data.fields["labels"]):
        records = list(data.eval) or records  # A few names hardly show the language of their texts.
    spread_out = random.Random(0).sample(records, min(len(records), language.SAMPLE_SIZE))
    if not language.is_english(_text(task_type, record) for record in spread_out):
        return [starts.multilingual.name]
    if options.has_only_names:
        return [for_names(len(data.fields["labels"])).name]
    if not _can_try(task_type, options):
        return [starts.english.name]
    return [model.name for model in (starts.pairs if data.fields.get("pair") else starts.single)]


def _text(task_type: type[Task], record: Any) -> str:
    """All the text of one of the task's records."""
    if isinstance(record, list):
        return " ".join(_text(task_type, each) for each in record)
    names = dict.fromkeys((*task_type.input_names, "text_b", "context"))
    texts = (
        record.get(name) if isinstance(record, Mapping) else getattr(record, name, None) for name in names
    )
    return " ".join(filter(None, texts))


def _tokens(task_type: type[Task], records: Sequence[Any]) -> np.ndarray:
    """A guess that needs no tokenizer, and so is the same for every candidate."""
    sizes = np.array([len(_text(task_type, record).encode(errors="replace")) for record in records])
    return np.minimum(sizes / _BYTES_A_TOKEN + 2, _LONGEST)


def _sample(task_type: type[Task], data: TaskData) -> TaskData:
    records = answering.flattened(data.train)
    drawn = np.random.default_rng(0).permutation(len(records))[:_MOST_ROWS]
    tokens = _tokens(task_type, [records[index] for index in drawn])
    drawn = np.sort(drawn[: np.searchsorted(tokens.cumsum(), _MOST_TOKENS) + 1])
    return dataclasses.replace(data, train=[records[index] for index in drawn], eval=())


def _would_be_late(
    task_type: type[Task], start: Start, sample: TaskData, data: TaskData, clock: Clock
) -> bool:
    """Whether trying the model, and scoring it if it won, would take most of the time that is left."""
    records = len(sample.train) + len(answering.flattened(data.eval))
    for_one = recipe.operations(start.checkpoint.config, float(_tokens(task_type, sample.train).mean()))
    return records * for_one > 0.7 * clock.operations_left()


def _try(
    task_type: type[Task], start: Start, sample: TaskData, options: FineTuningOptions, clock: Clock
) -> _Trial:
    obeyed = {name: value for name, value in options.task.items() if name in _OBEYED_IN_A_TRIAL}
    if obeyed.get("truncation") == "windows":  # No linear head can be fitted to those.
        del obeyed["truncation"]
    options = dataclasses.replace(options, task=obeyed, explicit=(*obeyed, "fine_tune"))
    options = options.with_run(recipe="auto", fine_tune="never")
    start = dataclasses.replace(start, is_chosen=True)
    with quietly("bert_tf.tasks"):  # What a trial says of its sample would be taken for a fact about the run.
        prepared = preparation.for_training(task_type, sample, start, options, clock, _SHARE_OF_TIME)
        task = prepared.task
        head = task.for_training(prepared.data.examples, start.encoder, prepared.options).linear_head
        assert head
        examples, outputs = head.cross_validated()
    if not batching.count(examples):  # All rows have one text.
        return _Trial(start, "", 0.0, np.zeros(1), math.inf)
    metric, score = next(iter(task.scores(examples, outputs).items()))
    [losses] = task.losses(
        batching.as_batch({"label": examples["label"]}, 0, len(examples["label"])), outputs
    ).values()
    counted = np.asarray(losses)[examples["label_weights"] > 0]
    return _Trial(start, metric, float(score), counted, recipe.operations(start.checkpoint.config, 64))


def _better(first: _Trial, second: _Trial) -> _Trial:
    """The quicker model, unless the other's loss is lower by more than its standard error.

    The loss decides because it is far less noisy than a score on a few hundred rows.
    """
    quick, slow = sorted((first, second), key=lambda trial: trial.operations)
    if len(quick.losses) == len(slow.losses):
        noise = np.std(quick.losses - slow.losses) / math.sqrt(len(quick.losses))
    else:
        noise = math.sqrt(sum(np.var(trial.losses) / len(trial.losses) for trial in (quick, slow)))
    margin = noise if slow.operations > quick.operations else 0
    return slow if quick.losses.mean() - slow.losses.mean() > margin else quick


def _row(task_type: type[Task], source: str) -> dict[str, Any]:
    """A candidate's row of starts.csv. The model folder stores it, and so it has no local path."""
    licences = {model.name: model.licence for model in task_type.starts.models}
    name = (
        os.path.basename(os.path.normpath(source))
        if not is_hub_name(source) or os.path.exists(source)
        else source
    )
    blank = dict.fromkeys(("metric", "score", "loss", "megabytes"), "")
    return {"model": name, **blank, "licence": licences.get(source, "see its model card"), "note": ""}
