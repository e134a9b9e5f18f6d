"""Writes the encoder's states: every token's as JSON Lines, or one vector a line as .npy.

  bert-tf extract_features --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
      --input_file=sentences.txt --output_file=vectors.npy --normalize
"""

import functools
import logging

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, TextColumnOptions, check_all_exist
from bert_tf.options.fields import fill, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.tasks import EmbeddingOptions

log = logging.getLogger(__name__)

COMMON_FLAGS = (
    "init_checkpoint", "input_file", "output_file", "text_column", "encoding", "layers", "pooling", "normalize",
    "prompt", "prompt_name", "truncate_dim", "max_seq_length", "batch_size",
)  # fmt: skip
_OF_VECTORS = ("pooling", "normalize", "prompt", "prompt_name", "truncate_dim")


def define_flags(define: Define) -> None:
    define.string(
        "input_file",
        None,
        "A table, or a text on each line, or two with ` ||| ` between them.",
        required=True,
    )
    define.string(
        "output_file", None, "The file to write. A name that ends in .npy gets vectors.", required=True
    )
    define.options(TextColumnOptions)
    define.options(ModelOptions, required=["init_checkpoint"])
    define.strings(
        "layers", None, "Layers, with -1 the last. The default is up to the last four, or -1 for .npy."
    )
    define.options(EmbeddingOptions, only=[*_OF_VECTORS, "max_seq_length"])
    define.integer("batch_size", 32, "Sequences at once. It changes no result.")
    define.boolean(
        "use_one_hot_embeddings", False, "Accepted from the original's commands. It changes no result."
    )
    define.options(DeviceOptions)


def check_flags(flags: Flags) -> None:
    fill(DeviceOptions, given(flags)).check()
    check_all_exist(flags.input_file)
    if not flags.output_file.endswith(".npy"):
        refuse(given(flags), _OF_VECTORS, "unless --output_file ends in .npy")
    elif flags.input_file == "-":
        raise UserError("A .npy file starts with its number of rows, so --input_file must be a file.")
    if not all(layer.removeprefix("-").isdecimal() for layer in flags.layers or ()):
        raise UserError("--layers takes whole numbers with commas between them, such as -1,-2.")


def main(flags: Flags) -> None:
    from bert_tf import files, outputs
    from bert_tf.checkpoints.loading import load_named
    from bert_tf.data.records import read_texts
    from bert_tf.devices.strategy import Devices
    from bert_tf.export.loaded_task import LoadedTask
    from bert_tf.tasks.embedding import extraction

    sources = [flags.input_file, flags.vocab_file, flags.bert_config_file]
    outputs.check_file(flags.output_file, sources, models=[flags.init_checkpoint])
    devices = Devices(fill(DeviceOptions, given(flags)))
    inputs = functools.partial(read_texts, flags.input_file, fill(TableOptions, given(flags)))
    # Counting a file's rows also finds a bad one before the work.
    count = 0 if flags.input_file == "-" else sum(1 for _ in inputs())

    checkpoint = load_named(fill(ModelOptions, given(flags)))
    as_vectors = flags.output_file.endswith(".npy")
    create_task = extraction.sentence_vectors if as_vectors else extraction.token_features
    layers = tuple(int(layer) for layer in flags.layers or ())
    task = create_task(checkpoint, layers, **given(flags, "max_seq_length", *_OF_VECTORS))
    loaded = LoadedTask(task, checkpoint, devices, flags.batch_size)
    checkpoint.weights.clear()

    if as_vectors:
        pieces = extraction.as_npy(loaded.answer(inputs()), shape=(count, task.width(checkpoint.config)))
    else:  # Every token's states take much memory, so only one batch is answered at a time.
        pieces = extraction.as_json_lines(loaded.answer(inputs(), flags.batch_size))
    if not devices.is_chief:
        for _ in pieces:  # The chief's batches need every worker.
            pass
        return
    with files.writing(flags.output_file) as file:
        for piece in pieces:
            file.write(piece)
    log.info("Wrote %s.", flags.output_file)
