"""Fine-tunes Google's BERT-Tiny on 72 model-written sentences, scores it, exports it twice and asks each export."""

import os
import sys
from pathlib import Path

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

DATA = Path(os.path.relpath(Path(__file__).with_name("demo_data")))
QUESTIONS = [
    "A gale is coming, so stay indoors tonight.",
    "Bake the salmon with dill and butter.",
    "The visitors won the cup in extra time.",
]


def define_flags(define: Define) -> None:
    define.string("output_dir", "out/demo", "Where the model and its exports go.")


def main(flags: Flags) -> None:
    import tensorflow as tf
    import tensorflow_text  # noqa: F401  The export's tokenizer is made of its ops.

    model, export = flags.output_dir, os.path.join(flags.output_dir, "topics")
    _bert_tf(
        "run_classifier",
        "--init_checkpoint=google/bert_uncased_L-2_H-128_A-2",
        f"--train_file={DATA / 'train.csv'}",
        f"--eval_file={DATA / 'dev.csv'}",
        "--do_train",
        "--do_eval",
        f"--output_dir={model}",
    )
    _bert_tf("export_saved_model", f"--init_checkpoint={model}", f"--export_dir={export}")

    newest = _newest(export)
    print(f"\nThe SavedModel in {newest}, asked about raw text:")
    saved_model = tf.saved_model.load(newest)
    answers = saved_model.signatures["serving_default"](text=tf.constant(QUESTIONS))
    for text, label, odds in zip(
        QUESTIONS, answers["label"].numpy(), answers["probabilities"].numpy(), strict=True
    ):
        print(f"  {label.decode():8} {odds.max():.2f}  {text}")

    quick = os.path.join(flags.output_dir, "quick")
    for_speed = ("--format=litert", "--precision=int8", f"--eval_file={DATA / 'dev.csv'}")
    _bert_tf("export_saved_model", f"--init_checkpoint={model}", f"--export_dir={quick}", *for_speed)
    _bert_tf("predict", f"--init_checkpoint={_newest(quick)}", f"--text={QUESTIONS[0]}")


def _newest(export_dir: str) -> str:
    return os.path.join(
        export_dir, str(max(int(name) for name in os.listdir(export_dir) if name.isdecimal()))
    )


def _bert_tf(*arguments: str) -> None:
    print("\n$ bert-tf", *arguments, flush=True)
    if status := cli.run(arguments):
        sys.exit(status)


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
