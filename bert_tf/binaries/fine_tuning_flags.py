"""What the five fine-tuning binaries share: their flags, and the step from flags to typed options."""

from collections.abc import Collection

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.fields import options_of
from bert_tf.options.files import Files
from bert_tf.options.fine_tuning import GROUPS, FineTuningOptions

# Those that --help shows for every task.
COMMON = (
    "train_file",
    "eval_file",
    "predict_file",
    "encoding",
    "do_train",
    "do_eval",
    "do_predict",
    "output_dir",
    "overwrite_output_dir",
    "recipe",
    "init_checkpoint",
    "max_seq_length",
    "learning_rate",
    "num_train_epochs",
    "train_batch_size",
    "random_seed",
    "time_limit",
)
# Only classifiers and taggers can fit a linear head to a frozen model, which these need.
FOR_LINEAR_HEADS = ("candidates", "fine_tune")


def define_flags(define: Define, files: type[Files], task: type, without: Collection[str] = ()) -> None:
    """`files` and `task` are the task's own two groups of options."""
    groups = (files, *GROUPS, task)
    define.options(*groups, only=options_of(*groups).keys() - set(without), required=["output_dir"])
    define.chosen_from_data.add("init_checkpoint")


def parse(flags: Flags, files: type[Files], task: type) -> FineTuningOptions:
    return FineTuningOptions.parse(given(flags), files, options_of(task))
