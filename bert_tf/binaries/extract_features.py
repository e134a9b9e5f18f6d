"""Writes the encoder's states: every token's as JSON Lines, or one vector a line as .npy.

  bert-tf extract_features --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
      --input_file=sentences.txt --output_file=vectors.npy --normalize
"""

import functools
import io
import logging
from collections.abc import Iterator

from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions, TextColumnOptions, check_all_exist
from bert_tf.options.fields import fill, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.tasks import EmbeddingOptions

log = logging.getLogger(__name__)

_DEFAULT_LAYERS = 4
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
    if not all(layer.removeprefix("-").isdecimal() for layer in flags.layers or ()):
        raise UserError("--layers takes whole numbers with commas between them, such as -1,-2.")


def main(flags: Flags) -> None:
    import numpy as np

    from bert_tf import files, outputs
    from bert_tf.checkpoints.loading import load_named
    from bert_tf.data.records import read_texts
    from bert_tf.devices.strategy import Devices
    from bert_tf.export.loaded_task import LoadedTask
    from bert_tf.tasks import mean_layer
    from bert_tf.tasks.embedding.extraction import SentenceVectors, TokenFeatures
    from bert_tf.tasks.task import makers_length

    inputs = functools.partial(read_texts, flags.input_file, fill(TableOptions, given(flags)))
    devices = Devices(fill(DeviceOptions, given(flags)))
    sources = [flags.input_file, flags.vocab_file, flags.bert_config_file]
    outputs.check_file(flags.output_file, sources, models=[flags.init_checkpoint])
    as_vectors = flags.output_file.endswith(".npy")
    if as_vectors and flags.input_file == "-":
        raise UserError("A .npy file starts with its number of rows, so --input_file must be a file.")
    count = sum(1 for _ in inputs()) if flags.input_file != "-" else None
    checkpoint = load_named(fill(ModelOptions, given(flags)))
    own_layers = mean_layer.removed(checkpoint).config.num_hidden_layers
    depth = 1 if as_vectors else min(_DEFAULT_LAYERS, own_layers)
    layers = tuple(map(int, flags.layers or range(-1, -depth - 1, -1)))
    options = given(flags, "max_seq_length", *_OF_VECTORS)
    if as_vectors:
        options.setdefault("max_seq_length", makers_length(SentenceVectors, checkpoint))
    task = (SentenceVectors if as_vectors else TokenFeatures).for_checkpoint(
        checkpoint, layers=layers, **options
    )
    loaded = LoadedTask(task, checkpoint, devices, flags.batch_size)
    checkpoint.weights.clear()
    answers = loaded.answer(inputs()) if as_vectors else loaded.answer(inputs(), flags.batch_size)

    def blocks() -> Iterator[bytes | str]:
        if as_vectors:
            header, shape = io.BytesIO(), (count, task.width(checkpoint.config))
            np.lib.format.write_array_header_1_0(
                header, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            yield header.getvalue()
        for number, answer in enumerate(answers):
            # "linex_index" is the original's spelling.
            yield (
                answer["embedding"].tobytes()
                if as_vectors
                else files.to_json({"linex_index": number, **answer}) + "\n"
            )

    if not devices.is_chief:
        for _ in answers:  # The chief's batches need every worker.
            pass
        return
    with files.writing(flags.output_file) as file:
        for block in blocks():
            file.write(block)
    log.info("Wrote %s.", flags.output_file)
