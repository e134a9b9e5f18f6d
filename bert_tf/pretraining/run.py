"""A whole pretraining run: its corpus and held-out text, its recipe and starting weights, and its report."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bert_tf import files, textfiles
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import top_layer
from bert_tf.data import batching
from bert_tf.data.batching import Examples, TrainingData
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, InstanceOptions
from bert_tf.options.fields import as_flags, options_of, refuse
from bert_tf.options.pretraining import PretrainingHyperparameters, PretrainingOptions
from bert_tf.pretraining import corpus, initialization, recipe
from bert_tf.pretraining.added_words import add_words
from bert_tf.pretraining.corpus import Corpus
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.sources import open_source
from bert_tf.pretraining.task import Pretraining
from bert_tf.pretraining.text_source import TextSource
from bert_tf.tasks import mean_layer
from bert_tf.tasks.base import METRICS_BEFORE, Evaluation
from bert_tf.training import start
from bert_tf.training.job import Job
from bert_tf.training.plan import Plan

log = logging.getLogger(__name__)

# Records are already paired and masked.
_TEXT_ONLY = [name for name in options_of(CorpusOptions, InstanceOptions) if not name.startswith("max_")]


@dataclasses.dataclass(frozen=True)
class Sources:
    """The opened --input_file and --eval_file. Each is None if it is not read."""

    train: Source | None
    eval: Source | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingPlan(Plan):
    options: PretrainingOptions  # With the recipe's choices.
    source: Source  # To train on.
    held_out: TextSource | None
    scored: Examples  # For the report.


def pretrain(options: PretrainingOptions) -> None:
    """Trains or resumes, and scores, as far as the options ask for each."""
    run = options.run
    inputs = [run.input_file, run.eval_file, run.add_words, *vars(options.model).values()]
    with Job.open(options, inputs, trains=run.do_train, evaluates=True) as job:
        checkpoint, metrics = _starting_model(job, options)
        task = _create_task(checkpoint, options)
        sources = _open_sources(job, task, checkpoint, options)
        if run.do_train:
            plan = _plan_or_resume(job, task, checkpoint, sources, options)
            _describe(plan)
            job.train(plan)
            job.publish(task)
            if plan.notes and not (plan.held_out or sources.eval):
                metrics["scored_on_training_text"] = 1
            scored = plan.scored if run.do_eval or plan.evaluate_start else {}
        else:
            scored = _scored_as_in_training(task, checkpoint, sources, options)
            job.load(task, checkpoint)
        if scored:
            scores = task.evaluate(scored, job.infer(run.eval_batch_size)).metrics
            before = _losses_before(job, scores) if run.do_train else {}
            job.report(Evaluation(scores | before | metrics))


def _starting_model(job: Job, options: PretrainingOptions) -> tuple[Checkpoint, dict[str, float]]:
    """Also the figures on the words that were added to its vocabulary, if any."""
    checkpoint = mean_layer.removed(start.load(options.model, options.run))
    if options.is_set("left_to_right"):
        config = dataclasses.replace(checkpoint.config, left_to_right=options.run.left_to_right)
        checkpoint = dataclasses.replace(checkpoint, config=config)
    if not options.run.words_to_add:
        return checkpoint, {}
    text = Corpus(corpus.expand(options.run.input_file), options.corpus, job.devices.hosts)
    return add_words(checkpoint, options.run.words_to_add, text)


def _create_task(checkpoint: Checkpoint, options: PretrainingOptions) -> Pretraining:
    config = checkpoint.config
    task = Pretraining.for_checkpoint(
        checkpoint, **{"max_seq_length": InstanceOptions.max_seq_length, **options.task}
    )
    if config.family != "bert" and (task.next_sentence or config.left_to_right):
        raise UserError(
            f"A {config.family} model has no head for --next_sentence or --left_to_right. Leave it out."
        )
    if config.left_to_right and task.next_sentence:
        raise UserError(
            "The paper's left-to-right model has no next-sentence loss. Add --next_sentence=false."
        )
    if options.hyperparameters.initialization == "corpus" and not initialization.suits(config):
        raise UserError(f"--initialization=corpus does not suit a {config.family} model. Leave it out.")
    return task


def _open_sources(
    job: Job, task: Pretraining, checkpoint: Checkpoint, options: PretrainingOptions
) -> Sources:
    run = options.run
    instances = dataclasses.replace(
        options.instances, next_sentence=task.next_sentence, masked=not checkpoint.config.left_to_right
    )

    def opened(patterns: Any, cache_dir: str | None = None) -> Source:
        hosts = job.devices.hosts
        return open_source(
            patterns, task.tokenizer, instances, 0, options.corpus, cache_dir=cache_dir, hosts=hosts
        )

    train = evaluation = None
    if run.do_train or not run.eval_file:
        train = opened(run.input_file, job.path("cache") if run.do_train else None)
    is_auto = run.recipe == "auto" or (run.recipe is None and train is not None and train.is_text)
    if run.eval_file and (run.do_eval or run.eval_every_steps or run.selects_step or is_auto):
        evaluation = opened(run.eval_file)
    if not any(source.is_text for source in (train, evaluation) if source):
        refuse(options.explicit, _TEXT_ONLY, "on records, which are already masked")
    return Sources(train, evaluation)


def _plan_or_resume(
    job: Job, task: Pretraining, checkpoint: Checkpoint, sources: Sources, options: PretrainingOptions
) -> PretrainingPlan:
    """A run that has begun keeps the settings that it began with. A new run gets its recipe's choices."""
    begun = job.begun_run(options.hyperparameters.random_seed)
    if begun:
        plan = _make_plan(task, checkpoint, sources, options.resuming(begun.recipe))
        if not options.run.overwrite_output_dir or job.would_resume(begun.folder, plan):
            return plan
    return _make_plan(task, checkpoint, sources, options)


def _make_plan(
    task: Pretraining, checkpoint: Checkpoint, sources: Sources, options: PretrainingOptions
) -> PretrainingPlan:
    source, held_out, run = sources.train, None, options.run
    assert source
    is_auto = run.recipe == "auto" or (run.recipe is None and source.is_text)
    if is_auto:
        if isinstance(source, TextSource) and not run.eval_file:
            source, held_out = source.hold_out() or (source, None)
        facts = recipe.PretrainingFacts(
            checkpoint.config,
            bool(checkpoint.weights),
            task.max_seq_length,
            source.num_examples,
            source.is_text,
        )
        options = recipe.auto(options, facts)
    elif run.num_train_epochs:
        options = recipe.original(options, source.num_examples)
    if run.selects_step and not run.eval_every_steps:
        run = dataclasses.replace(run, eval_every_steps=run.save_checkpoints_steps)

    scored = watched = {}
    if run.do_eval or run.eval_every_steps or is_auto:
        # Under `auto` the usual 15% is scored, whatever training masks, so that runs can be compared.
        masked_lm_prob = InstanceOptions.masked_lm_prob if is_auto else None
        count = run.max_eval_steps * run.eval_batch_size
        scored = watched = task.scored_examples(
            held_out or sources.eval or source, count, is_auto, masked_lm_prob
        )
    if run.selects_step:
        watched, scored = _halves(scored)

    hyperparameters = options.hyperparameters
    instances = dataclasses.replace(
        source.options,
        masked_lm_prob=hyperparameters.masked_lm_prob,
        max_predictions_per_seq=hyperparameters.max_predictions_per_seq,
    )
    source = source.with_options(instances, hyperparameters.random_seed)
    from_corpus = hyperparameters.initialization == "corpus"
    unused = {name: value for name, value in checkpoint.weights.items() if top_layer(name) == "pooler"}
    return PretrainingPlan(
        task=task,
        start=checkpoint,
        data=_training_data(task, source, instances, has_held_out=held_out is not None),
        hyperparameters=hyperparameters,
        run=run,
        evaluate=functools.partial(task.evaluate, watched),
        evaluate_start=functools.partial(task.evaluate, scored) if is_auto else None,
        first_weights=functools.partial(_weights_from_corpus, task, checkpoint, source)
        if from_corpus
        else None,
        kept_weights={} if task.next_sentence else unused,
        notes=_notes(options, source if held_out else None) if is_auto else {},
        options=options,
        source=source,
        held_out=held_out,
        scored=scored,
    )


def _halves(examples: Examples) -> tuple[Examples, Examples]:
    """One half chooses the step to keep, so only the other gives a fair score."""
    if batching.count(examples) < 2:
        raise UserError(
            "There is too little eval text to choose a step by and to score on. Give a larger --eval_file."
        )
    return batching.select(examples, slice(0, None, 2)), batching.select(examples, slice(1, None, 2))


def _training_data(
    task: Pretraining, source: Source, instances: InstanceOptions, has_held_out: bool
) -> TrainingData:
    as_examples = functools.partial(task.examples, left_to_right=not instances.masked)
    fingerprint = f"{source.fingerprint} {list(dataclasses.astuple(instances))}"
    return TrainingData(
        lambda epoch, skip: (chunk.map(as_examples) for chunk in source.lazy_chunks(epoch, skip)),
        f"{fingerprint} less the held-out text" if has_held_out else fingerprint,
        source.checksum,
    )


def _weights_from_corpus(task: Pretraining, checkpoint: Checkpoint, source: Source) -> dict[str, np.ndarray]:
    log.info("Making the starting weights from the corpus.")
    sample = source.first(initialization.SAMPLE_TOKENS // task.max_seq_length)
    weights = initialization.initial_weights(
        checkpoint.config, sample, task.tokenizer.marker_ids, source.seed
    )
    unused = () if task.next_sentence else ("pooler", "next_sentence")
    return {name: value for name, value in weights.items() if top_layer(name) not in unused}


def _notes(options: PretrainingOptions, held_out_from: Source | None) -> dict[str, Any]:
    """What the model folder stores of an `auto` run: enough to resume it, and to score it again."""
    noted = {*vars(PretrainingHyperparameters()), "num_train_epochs"}
    given = {name: options.value(name) for name in sorted(options.explicit) if name in noted}
    stored = {"name": "auto", "given": given, "chosen": dict(options.chosen)}
    return {"recipe": stored | {"held_out_from": held_out_from.checksum} if held_out_from else stored}


def _scored_as_in_training(
    task: Pretraining, checkpoint: Checkpoint, sources: Sources, options: PretrainingOptions
) -> Examples:
    """For a run that only scores. A model is scored as its own run scored it, unless flags say otherwise."""
    stored, source = checkpoint.settings.get("recipe", {}), sources.eval or sources.train
    assert source
    if isinstance(source, TextSource) and not sources.eval and stored.get("held_out_from") == source.checksum:
        log.info("Scoring on the text that the model's training held out.")
        source = (source.hold_out() or (source, source))[1]
    is_auto = (options.run.recipe or stored.get("name")) == "auto"
    return task.scored_examples(source, options.run.max_eval_steps * options.run.eval_batch_size, is_auto)


def _losses_before(job: Job, scores: dict[str, float]) -> dict[str, float]:
    """The losses from before training, if the run took them."""
    if not files.gfile.exists(job.path(METRICS_BEFORE)):
        return {}
    before = textfiles.read_json(job.path(METRICS_BEFORE))
    log.info("The eval loss went from %.4f to %.4f.", before["loss"], scores["loss"])
    if scores["loss"] >= before["loss"]:
        log.warning(
            "Training did not help on the scored text. Give it more text, or a lower --learning_rate."
        )
    return {f"{name}_before": value for name, value in before.items() if name.endswith("loss")}


def _describe(plan: PretrainingPlan) -> None:
    options, hyperparameters, source = plan.options, plan.hyperparameters, plan.source
    if isinstance(source, TextSource):
        source.warn_if_masks_are_capped()
    elif not source.options.next_sentence:
        log.warning("Records keep their random pairs without --next_sentence. Text has none.")
    if hyperparameters.num_warmup_steps > hyperparameters.num_train_steps:
        log.warning("The run ends before its warm-up does. Lower --num_warmup_steps.")
    if options.run.eval_file and not plan.scored:
        log.warning("--eval_file is not read without --do_eval.")
    if plan.kept_weights:
        log.info("The checkpoint's pooler is kept as it is.")
    if not plan.notes:
        return
    chosen = dict(options.chosen)
    # The flags must be fit to repeat the run, and epochs and steps exclude each other.
    if options.run.num_train_epochs:
        del chosen["num_train_steps"]
    log.info("--recipe=auto chose: %s", " ".join(as_flags(chosen)))
    steps = hyperparameters.num_train_steps
    examples = steps * hyperparameters.train_batch_size
    epochs, tokens = examples / source.num_examples, examples * plan.task.max_seq_length
    log.info(f"Training for {steps:,} steps: {epochs:.3g} epochs, or up to {tokens:,} tokens.")
    if plan.held_out:
        log.info(
            f"Holding out {plan.held_out.num_tokens:,} tokens to score on. --eval_file names other text."
        )
    elif not options.run.eval_file:
        cause = "The corpus is too small to hold any out" if source.is_text else "Records cannot be held out"
        log.warning("%s, so the scores are on training data. Give --eval_file.", cause)
