"""The options of pretraining."""

import dataclasses
import os

from bert_tf.errors import UserError
from bert_tf.options.data import CORPUS_HELP, CorpusOptions, InstanceOptions, check_exists
from bert_tf.options.fields import Given, option, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.training import DROPOUT_HELP, Recipe, TrainOptions


@dataclasses.dataclass(frozen=True)
class PretrainingRecipe(Recipe):
    """The defaults are the original's."""

    num_train_steps: int = option(100_000, "Updates in all.")
    num_warmup_steps: int = option(10_000, "Updates over which the rate rises from 0.", minimum=0)
    adam_beta_2: float = option(Recipe.adam_beta_2, "The decay of Adam's second moment.", maximum=0.999999)
    decay_proportion: float = option(
        Recipe.decay_proportion,
        "The last share of the steps, over which the rate falls to 0.",
        minimum=1e-6,
        maximum=1,
    )
    dropout: float | None = option(None, DROPOUT_HELP, maximum=0.99)
    initialization: str = option(
        "random",
        "A new model's weights. With corpus, embeddings start from its statistics and some heads look at neighbours.",
        choices=("random", "corpus"),
    )
    masked_lm_prob: float = InstanceOptions.masked_lm_prob
    max_predictions_per_seq: int = InstanceOptions.max_predictions_per_seq


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingOptions(TrainOptions):
    input_file: tuple[str, ...] = option(None, f"Records or text. {CORPUS_HELP}")
    eval_file: tuple[str, ...] = option(
        None, "Records or text to score on. The default is --input_file, or under auto a held-out part."
    )
    recipe: str | None = option(
        None,
        "auto chooses the settings that no flag gives from the model and the corpus. original has the paper's. "
        "The default is auto for text, and original for records.",
        choices=("auto", "original"),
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

    def check(self, given: Given) -> None:
        super().check(given)
        if given.get("init_checkpoint") and given.get("initialization") == "corpus":
            raise UserError("--initialization=corpus is for a new model. Leave out it or --init_checkpoint.")
        if not self.do_train:
            refuse(given, ["add_words"], "without --do_train")
        words = self.words_to_add
        if words and not (int(words) if words.isdecimal() else "://" in words or os.path.exists(words)):
            raise UserError(f"--add_words={words} is neither a whole number from 1 nor a file.")
        for pattern in self.input_file if self.do_train or not self.eval_file else self.eval_file:
            check_exists(pattern, may_be_glob=True)


PRETRAINING = (
    ModelOptions, PretrainingOptions, PretrainingRecipe, CorpusOptions, InstanceOptions, DeviceOptions,
)  # fmt: skip
