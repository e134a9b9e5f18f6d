"""The flags that adjust how a trained model answers, shared by `predict` and `export_saved_model`."""

from typing import TYPE_CHECKING

from bert_tf.binaries import run_squad, training_flags
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.tasks.task import TextTask

_OPTIONS = (
    "max_seq_length",
    "truncation",
    "pair",
    "labels",
    "pooling",
    "normalize",
    "top_k",
    *run_squad.TASK_FLAGS,
)


def define_answer_flags(define: Define) -> None:
    """A model trained here remembers its options, which replace these flags' defaults."""
    define.choice(
        "task", None, ["embedding", "fill_mask"], "Do this in place of what the model was fine-tuned for."
    )
    define.integer(
        "max_seq_length", None, "Tokens in a sequence. A trained model remembers its own.", minimum=5
    )
    training_flags.define_truncation_flag(define)
    define.boolean("pair", False, "The classifier takes two texts. A model trained here remembers.")
    define.strings("labels", None, "Names for the outputs, in order, of a model that has none.")
    define_pooling_flags(define)
    define.integer("top_k", 5, "Guesses for each [MASK].")
    run_squad.define_task_flags(define)


def define_pooling_flags(define: Define) -> None:
    define.choice(
        "pooling", "mean", ["mean", "cls"], "An embedding is the mean of the tokens' states, or [CLS]'s."
    )
    define.boolean("normalize", False, "Scale each embedding to length 1.")


def task_from_flags(flags: Flags, checkpoint: "Checkpoint", default: str | None = None) -> "TextTask":
    from bert_tf.tasks import catalog

    options = given(flags, *_OPTIONS)
    if "labels" in options:
        options["labels"] = tuple(options["labels"])
    if checkpoint.settings.get("pair", flags.pair) != options.get(
        "pair", checkpoint.settings.get("pair", False)
    ):
        raise UserError("--pair contradicts what the model was trained on. Leave it out.")
    return catalog.text_task(checkpoint, flags.task or default, **options)
