"""The flags that adjust how a trained model answers, shared by `predict` and `export_saved_model`."""

from typing import TYPE_CHECKING

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.fields import options_of
from bert_tf.options.tasks import ANSWERING

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint
    from bert_tf.tasks.task import Task

_OPTIONS = [name for name in options_of(*ANSWERING) if name != "bilstm"]  # That is a matter of the weights.


def define_answer_flags(define: Define) -> None:
    """A model trained here remembers its options, which replace these flags' defaults."""
    define.choice(
        "task", None, ["embedding", "fill_mask"], "Do this in place of what the model was fine-tuned for."
    )
    define.boolean("pair", False, "The classifier takes two texts. A model trained here remembers.")
    define.strings("labels", None, "Names for the outputs, in order, of a model that has none.")
    define.options(*ANSWERING, only=_OPTIONS)


def task_from_flags(flags: Flags, checkpoint: "Checkpoint", default: str | None = None) -> "Task":
    from bert_tf.tasks import catalog

    options = given(flags, "pair", "labels", *_OPTIONS)
    if "pair" in options and checkpoint.settings.get("pair", flags.pair) != flags.pair:
        raise UserError("--pair contradicts what the model was trained on. Leave it out.")
    return catalog.text_task(checkpoint, flags.task or default, **options)
