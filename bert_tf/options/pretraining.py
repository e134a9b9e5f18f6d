"""The options of a pretraining run, and the mistakes that show in them alone."""

import dataclasses
import os
from typing import ClassVar, Self

from bert_tf.errors import UserError
from bert_tf.options.data import CORPUS_HELP, CorpusOptions, InstanceOptions, check_exists
from bert_tf.options.fields import Given, fill, option, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.training import Hyperparameters, RunOptions, TrainingOptions


@dataclasses.dataclass(frozen=True)
class PretrainingHyperparameters(Hyperparameters):
    num_train_steps: int = option(100_000, "Updates in all.", auto=True)
    num_warmup_steps: int = option(10_000, "Updates over which the rate rises from 0.", minimum=0, auto=True)
    adam_beta_2: float = option(0.999, "The decay of Adam's second moment.", maximum=0.999999, auto=True)
    decay_proportion: float = option(
        1.0,
        "The last share of the steps, over which the rate falls to 0.",
        minimum=1e-6,
        maximum=1,
        auto=True,
    )
    initialization: str = option(
        "random",
        "A new model's weights. With corpus, embeddings start from its statistics and some heads look at neighbours.",
        choices=("random", "corpus"),
        auto=True,
    )
    # `InstanceOptions` has the flags of these two.
    masked_lm_prob: float = InstanceOptions.masked_lm_prob
    max_predictions_per_seq: int = InstanceOptions.max_predictions_per_seq


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingRun(RunOptions):
    title: ClassVar[str] = "Pretraining"

    input_file: tuple[str, ...] = option(None, f"Records or text. {CORPUS_HELP}")
    eval_file: tuple[str, ...] = option(
        None, "Records or text to score on. The default is --input_file, or under auto a held-out part."
    )
    num_train_epochs: float | None = option(None, "Passes over the corpus, in place of --num_train_steps.")
    add_words: str | None = option(
        None, "Add this many of the corpus's words to the vocabulary, or a file's: one a line."
    )
    max_eval_steps: int = option(100, "Score at most this many batches of --eval_batch_size.")
    next_sentence: bool = option(True, "Train next-sentence prediction too.")
    left_to_right: bool = option(False, "Predict each token from those before it, in place of masked ones.")

    @property
    def words_to_add(self) -> str:
        return os.path.expanduser((self.add_words or "").strip())


GROUPS = (
    ModelOptions,
    PretrainingRun,
    PretrainingHyperparameters,
    CorpusOptions,
    InstanceOptions,
    DeviceOptions,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingOptions(TrainingOptions):
    """All the options of a pretraining run. `parse` makes them of flags or keywords."""

    run: PretrainingRun
    hyperparameters: PretrainingHyperparameters
    corpus: CorpusOptions
    instances: InstanceOptions

    @classmethod
    def parse(cls, given: Given) -> Self:
        """Sorts what the user set into the groups, and checks it."""
        options = cls(
            run=fill(PretrainingRun, given),
            hyperparameters=fill(PretrainingHyperparameters, given),
            model=fill(ModelOptions, given),
            devices=fill(DeviceOptions, given),
            corpus=fill(CorpusOptions, given),
            instances=fill(InstanceOptions, given),
            task={name: given[name] for name in ("max_seq_length", "next_sentence") if name in given},
            explicit=tuple(given),
        )
        options.check()
        return options

    def check(self) -> None:
        run = self.run
        if not (run.do_train or run.do_eval):
            raise UserError("There is nothing to do. Add --do_train or --do_eval.")
        self.require_start()
        super().check()
        if run.do_train and not (run.selects_step or run.eval_every_steps):
            refuse(
                self.explicit,
                ["best_metric"],
                "without --keep_best_model or another flag that evaluates in training",
            )
        if self.model.init_checkpoint and self.hyperparameters.initialization == "corpus":
            raise UserError("--initialization=corpus is for a new model. Leave out it or --init_checkpoint.")
        if not run.do_train:
            refuse(self.explicit, ["add_words"], "without --do_train")
        words = run.words_to_add
        is_count = words.isdecimal() and int(words) > 0
        if words and not (is_count or "://" in words or os.path.exists(words)):
            raise UserError(f"--add_words={words} is neither a whole number from 1 nor a file.")
        for pattern in run.input_file if run.do_train or not run.eval_file else run.eval_file:
            check_exists(pattern, may_be_glob=True)
