"""The flags that say which model to start from."""

from typing import TYPE_CHECKING

from bert_tf.binaries.flagset import Define, Flags

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint


def define_model_flags(define: Define, required: bool = True) -> None:
    define.string(
        "init_checkpoint",
        None,
        "The model: a Google checkpoint or its zip, a Hub name, a Hugging Face folder, a KerasHub preset, "
        "a Model Garden checkpoint, or a folder trained here.",
        required,
    )
    define.string(
        "bert_config_file", None, "The model's bert_config.json, if it is not beside the checkpoint."
    )
    define.string("vocab_file", None, "The model's vocab.txt, if it is not beside the checkpoint.")
    define.boolean(
        "do_lower_case", None, "Whether the model is uncased. Found from the checkpoint if not given."
    )


def load_from_flags(flags: Flags, source: str | None = None) -> "Checkpoint":
    """Loads `source`, or else `--init_checkpoint`, and checks it against the other model flags."""
    from bert_tf.checkpoints.loading import load_checkpoint

    return load_checkpoint(
        source or flags.init_checkpoint,
        bert_config_file=flags.bert_config_file,
        vocab_file=flags.vocab_file,
        do_lower_case=flags.do_lower_case,
    )
