"""A pretraining run: its corpus and held-out text, its recipe and starting weights, and its report."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bert_tf import files, textfiles
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import top_layer
from bert_tf.data.batching import Examples, TrainingData
from bert_tf.errors import UserError
from bert_tf.options.data import CorpusOptions, InstanceOptions
from bert_tf.options.fields import Given, fill, options_of, pick, refuse
from bert_tf.options.pretraining import PretrainingOptions, PretrainingRecipe
from bert_tf.pretraining import corpus, initialization
from bert_tf.pretraining import recipe as recipes
from bert_tf.pretraining.added_words import add_words
from bert_tf.pretraining.corpus import Corpus
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.sources import open_source
from bert_tf.pretraining.task import Pretraining
from bert_tf.pretraining.text_source import TextSource
from bert_tf.tasks.base import METRICS_BEFORE, Evaluation, Infer
from bert_tf.training import ownership
from bert_tf.training.job import Job
from bert_tf.training.plan import Plan
from bert_tf.training.resume import Checkpoints

log = logging.getLogger(__name__)

# Records are already paired and masked.
_TEXT_ONLY = [name for name in options_of(CorpusOptions, InstanceOptions) if not name.startswith("max_")]


def run(job: Job, start: Checkpoint, given: Given) -> None:
    options, word_metrics = fill(PretrainingOptions, given), dict[str, float]()
    left_to_right = given.get("left_to_right", start.config.left_to_right)
    start = dataclasses.replace(start, config=dataclasses.replace(start.config, left_to_right=left_to_right))
    if options.words_to_add:
        text = Corpus(corpus.expand(options.input_file), fill(CorpusOptions, given), job.devices.hosts)
        start, word_metrics = add_words(start, options.words_to_add, text)
    length = {"max_seq_length": InstanceOptions.max_seq_length}
    task = Pretraining.for_checkpoint(start, **length | pick(Pretraining, given))
    if start.config.family != "bert" and (task.next_sentence or left_to_right):
        raise UserError(
            f"A {start.config.family} model has no head for --next_sentence or --left_to_right. Leave it out."
        )
    if left_to_right and task.next_sentence:
        raise UserError(
            "The paper's left-to-right model has no next-sentence loss. Add --next_sentence=false."
        )
    pretraining = PretrainingRun(job, task, start, given)
    if not (pretraining.input.is_text or (options.evaluates and pretraining.eval_source.is_text)):
        refuse(given, _TEXT_ONLY, "on records, which are already masked")
    if options.do_train:
        pretraining.train()
    else:
        pretraining.load()
    if options.do_eval or pretraining.reports_always:
        pretraining.report(word_metrics)


class PretrainingRun:
    """Opens the files. `train` then trains or resumes, and `evaluate` scores the job's model."""

    def __init__(self, job: Job, task: Pretraining, start: Checkpoint, given: Given) -> None:
        self._job, self._task, self._start = job, task, start
        self._options = options = fill(PretrainingOptions, given)
        self._corpus = fill(CorpusOptions, given)
        masked = not start.config.left_to_right
        self._instances = fill(InstanceOptions, given, next_sentence=task.next_sentence, masked=masked)
        self._settings = pick(PretrainingRecipe, given)  # Those of the recipe that the user set.
        if "num_train_epochs" in given:
            self._settings["num_train_epochs"] = options.num_train_epochs
        self._prepare = functools.partial(task.examples, left_to_right=start.config.left_to_right)
        cache_dir = job.path("cache") if options.do_train else None
        scores_only_eval_file = options.eval_file and not options.do_train
        self.input = self._open(options.eval_file if scores_only_eval_file else options.input_file, cache_dir)
        self._scored: Examples = {}
        self.reports_always = False

    @functools.cached_property
    def eval_source(self) -> Source:
        is_other = self._options.do_train and self._options.eval_file
        return self._open(self._options.eval_file) if is_other else self.input

    def _open(self, patterns: Any, cache_dir: str | None = None) -> Source:
        hosts, tokenizer = self._job.devices.hosts, self._task.tokenizer
        return open_source(
            patterns, tokenizer, self._instances, 0, self._corpus, cache_dir=cache_dir, hosts=hosts
        )

    def plan(self) -> Plan:
        """A run that has begun keeps its recipe and what that chose, even if the rules have changed since."""
        folder = self._job.output_dir
        notes = self._job.devices.from_chief(Checkpoints(folder).notes())
        if notes is None:
            return self._plan({})
        plan = self._plan(notes.get("recipe", {"name": "original"}))
        replaces = self._options.overwrite_output_dir
        if replaces and not self._job.devices.from_chief(ownership.would_resume(folder, plan)):
            return self._plan({})
        return plan

    def _plan(self, earlier: dict[str, Any]) -> Plan:
        options = self._options.evaluating_every(self._options.save_checkpoints_steps)
        start, source = self._start, self.input
        name = options.recipe or earlier.get("name") or ("auto" if source.is_text else "original")
        held_out = None
        if name == "auto" and isinstance(source, TextSource) and not options.eval_file:
            source, held_out = source.hold_out() or (source, None)
        recipe, notes = self._choose(name, source, earlier.get("chosen", {}))
        if held_out:
            notes["recipe"]["held_out_from"] = source.checksum
        if options.do_eval or options.eval_every_steps or name == "auto":
            # Under `auto` the usual 15% is scored, whatever training masks, so that runs can be compared.
            scored = held_out or self.eval_source
            self._choose_scored(scored, name, InstanceOptions.masked_lm_prob if name == "auto" else None)

        instances = dataclasses.replace(
            self._instances,
            masked_lm_prob=recipe.masked_lm_prob,
            max_predictions_per_seq=recipe.max_predictions_per_seq,
        )
        source = source.with_options(instances, recipe.random_seed)
        data = TrainingData(
            lambda epoch, skip: (chunk.map(self._prepare) for chunk in source.lazy_chunks(epoch, skip)),
            f"{source.fingerprint} {list(dataclasses.astuple(instances))}"
            + " less the held-out text" * bool(held_out),
            source.checksum,
        )
        self.source, self.held_out = source, held_out
        plan = Plan(
            self._task, start, data, recipe, options, self.evaluate, scores_start=name == "auto", notes=notes
        )
        if recipe.initialization == "corpus":
            plan = dataclasses.replace(plan, initial_weights=functools.partial(self._initial_weights, source))
        if not self._task.next_sentence:
            pooler = {name: value for name, value in start.weights.items() if top_layer(name) == "pooler"}
            plan = dataclasses.replace(plan, kept_weights=pooler)
        return plan

    def _choose(
        self, name: str, source: Source, chosen: dict[str, Any]
    ) -> tuple[PretrainingRecipe, dict[str, Any]]:
        """The recipe's settings, and what the model folder stores of them."""
        given = self._settings
        if name == "original":
            return recipes.original_pretraining(
                given, source.num_examples if "num_train_epochs" in given else 0
            ), {}
        if "num_train_epochs" in given:
            chosen = {name: value for name, value in chosen.items() if name != "num_train_steps"}
        facts = recipes.PretrainingFacts(
            self._start.config,
            bool(self._start.weights),
            self._task.max_seq_length,
            source.num_examples,
            source.is_text,
        )
        recipe = recipes.auto_pretraining(chosen | given, facts)
        chosen = {name: value for name, value in dataclasses.asdict(recipe).items() if name not in given}
        chosen.pop("random_seed", None)
        return recipe, {"recipe": {"name": name, "given": given, "chosen": chosen}}

    def train(self) -> None:
        plan = self.plan()
        self._describe(plan)
        self.reports_always = plan.scores_start
        self._job.train(plan)
        self._job.publish()

    def _describe(self, plan: Plan) -> None:
        recipe, source = plan.recipe, self.source
        if isinstance(source, TextSource):
            source.warn_if_masks_are_capped()
        elif not self._task.next_sentence:
            log.warning("Records keep their random pairs without --next_sentence. Text has none.")
        if recipe.num_warmup_steps > recipe.num_train_steps:
            log.warning("The run ends before its warm-up does. Lower --num_warmup_steps.")
        if self._options.eval_file and not self._scored:
            log.warning("--eval_file is not read without --do_eval.")
        if plan.kept_weights:
            log.info("The checkpoint's pooler is kept as it is.")
        if "recipe" not in plan.notes:
            return
        chosen = dict(plan.notes["recipe"]["chosen"])
        if not (source.is_text and source.options.masked):
            chosen.pop("masked_lm_prob", None)
        if "num_train_epochs" in self._settings:
            del chosen["num_train_steps"]
        log.info(
            "--recipe=auto chose: %s",
            " ".join(f"--{name}={str(value).lower()}" for name, value in chosen.items()),
        )
        examples = recipe.num_train_steps * recipe.train_batch_size
        log.info(
            "Training for %s steps: %.3g epochs, or up to %s tokens.",
            f"{recipe.num_train_steps:,}", examples / source.num_examples, f"{examples * self._task.max_seq_length:,}",
        )  # fmt: skip
        if self.held_out:
            log.info(
                "Holding out %s tokens to score on. --eval_file names other text.",
                f"{self.held_out.num_tokens:,}",
            )
        elif not self._options.eval_file:
            cause = (
                "The corpus is too small to hold any out" if source.is_text else "Records cannot be held out"
            )
            log.warning("%s, so the scores are on training data. Give --eval_file.", cause)

    def _initial_weights(self, source: Source) -> dict[str, np.ndarray]:
        log.info("Making the starting weights from the corpus.")
        markers = self._task.tokenizer.marker_ids
        sample = source.first(initialization.SAMPLE_TOKENS // self._task.max_seq_length)
        weights = initialization.initial_weights(self._start.config, sample, markers, source.seed)
        unused = () if self._task.next_sentence else ("pooler", "next_sentence")
        return {name: value for name, value in weights.items() if top_layer(name) not in unused}

    def load(self) -> None:
        """For a job that only scores. A model is scored as its own run scored it, unless flags say otherwise."""
        stored, source = self._start.settings.get("recipe", {}), self.input
        name = self._options.recipe or stored.get("name", "original")
        if (
            isinstance(source, TextSource)
            and not self._options.eval_file
            and stored.get("held_out_from") == source.checksum
        ):
            log.info("Scoring on the text that the model's training held out.")
            source = (source.hold_out() or (source, source))[1]
        self._choose_scored(source, name, None)
        self._job.load(self._task, self._start)

    def _choose_scored(self, source: Source, recipe: str, masked_lm_prob: float | None) -> None:
        count = self._options.max_eval_steps * self._options.eval_batch_size
        self._scored = self._task.scored_examples(source, count, recipe, masked_lm_prob)

    def evaluate(self, infer: Infer) -> Evaluation:
        return self._task.evaluate(self._scored, infer)

    def report(self, more: dict[str, float]) -> None:
        """Writes the scores, `more`, and the losses from before training if this run took them."""
        job = self._job
        metrics = self.evaluate(job.infer(self._options.eval_batch_size)).metrics
        if self._options.do_train and files.gfile.exists(path := job.path(METRICS_BEFORE)):
            before = textfiles.read_json(path)
            metrics |= {f"{name}_before": value for name, value in before.items() if name.endswith("loss")}
            log.info("The eval loss went from %.4f to %.4f.", before["loss"], metrics["loss"])
            if metrics["loss"] >= before["loss"]:
                log.warning(
                    "Training did not help on the scored text. Give it more text, or a lower --learning_rate."
                )
        job.report(Evaluation(metrics | more))
