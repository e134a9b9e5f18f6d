"""Writes a SavedModel that takes raw text in TF Serving, or a LiteRT or ONNX model.

  bert-tf export_saved_model --init_checkpoint=out --export_dir=serving/reviews
  bert-tf export_saved_model --init_checkpoint=out --export_dir=quick --format=onnx --precision=int8

Each run adds the next version: serving/reviews/1, then 2. A model that was not fine-tuned embeds.
"""

import contextlib

from bert_tf.binaries import answer_flags
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.options.export import READING, ExportOptions
from bert_tf.options.fields import fill, options_of, refuse
from bert_tf.options.model import ModelOptions

COMMON_FLAGS = (
    "init_checkpoint", "export_dir", "reusable_encoder", *options_of(ExportOptions), "task", "pair", "labels",
    "max_seq_length", "truncation", "top_k", "min_confidence", "pooling", "normalize", "prompt", "text_column",
    "label_column",
)  # fmt: skip
_ENCODER_FLAGS = {"export_dir", "reusable_encoder", *options_of(ModelOptions)}


def define_flags(define: Define) -> None:
    define.options(ModelOptions, required=["init_checkpoint"])
    define.string("export_dir", None, "The folder that holds the numbered versions.", required=True)
    define.boolean(
        "reusable_encoder", False, "Export the encoder alone, with TF Hub's interface, to be fine-tuned."
    )
    define.options(ExportOptions)
    answer_flags.define_answer_flags(define)
    define.options(*READING)


def check_flags(flags: Flags) -> None:
    if flags.reusable_encoder:
        refuse(given(flags), sorted(set(flags) - _ENCODER_FLAGS), "with --reusable_encoder")
    fill(ExportOptions, given(flags)).check(given(flags))


def main(flags: Flags) -> None:
    import tensorflow as tf

    from bert_tf.checkpoints.loading import load_named
    from bert_tf.export import export, report
    from bert_tf.runtime.versions import default_name

    # The export is traced and checked for a CPU, and should take no memory from a GPU.
    with contextlib.suppress(RuntimeError):  # TensorFlow has already started in this process.
        tf.config.set_visible_devices([], "GPU")
    export.check_export_dir(flags.export_dir)
    checkpoint = load_named(fill(ModelOptions, given(flags)))
    if flags.reusable_encoder:
        print(f"Wrote {export.export_encoder(checkpoint, flags.export_dir)}.")
        return
    task, options = answer_flags.task_from_flags(flags, checkpoint), fill(ExportOptions, given(flags))
    scored_on = export.eval_files(task, given(flags))
    folder, figures = export.export(task, checkpoint, flags.export_dir, options, scored_on)
    print(f"Wrote {folder}, which a server will call {default_name(flags.export_dir)}.")
    print(report.as_text(figures))
