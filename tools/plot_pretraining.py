"""Plots the loss at [MASK] of pretraining runs against their tokens, with that of guessing by word frequency.

  python tools/plot_pretraining.py --runs=out/auto,out/original --input_file='corpus/wiki_0[0-8]' \\
      --eval_file=corpus/wiki_09 --output_file=recipes.png

Each run needs --eval_every_steps and --best_metric=mask_token_loss. All share the first one's vocabulary.
"""

import os
import sys

import numpy as np

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError

_SCORED_EXAMPLES = 800  # As run_pretraining's defaults.


def define_flags(define: Define) -> None:
    define.strings("runs", None, "The runs' output folders, whose names label the curves.", required=True)
    define.strings("input_file", None, "The text that they trained on.", required=True)
    define.strings("eval_file", None, "The text that they were scored on.", required=True)
    define.string("output_file", None, "The PNG to write.", required=True)


def check_flags(flags: Flags) -> None:
    if not flags.output_file.lower().endswith(".png"):
        raise UserError("--output_file gets a picture. Give it a name that ends in .png.")


def main(flags: Flags) -> None:
    from bert_tf import outputs
    from bert_tf.training import plots
    from bert_tf.training.resume import Checkpoints

    outputs.check_file(flags.output_file, [flags.input_file, flags.eval_file])
    figure = plots.new_figure(6.5, 4)
    axes = figure.subplots()
    for run in flags.runs:
        state = Checkpoints(run).latest()
        if state is None or state.metric != "mask_token_loss":
            raise UserError(
                f"{run} has no curve. Train with --eval_every_steps and --best_metric=mask_token_loss."
            )
        steps, losses = np.transpose(state.evaluations)
        length = state.identity["--max_seq_length"]
        tokens = steps * state.identity["--train_batch_size"] * length
        axes.plot(tokens / 1e6, losses, marker=".", label=os.path.basename(run.rstrip("/")))
    guessing = frequency_loss(flags, length)
    print(f"Guessing by word frequency gives {guessing:.3f}.")
    axes.axhline(guessing, color="gray", linestyle="--", label="word frequency")
    axes.set(xlabel="millions of tokens", ylabel="held-out loss at [MASK]", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    plots.save(figure, flags.output_file)


def frequency_loss(flags: Flags, length: int) -> float:
    """The loss at the eval text's [MASK] tokens of guessing each token by its share of the training text."""
    from bert_tf.checkpoints.loading import load_checkpoint
    from bert_tf.data.batching import concatenate
    from bert_tf.options.data import InstanceOptions
    from bert_tf.pretraining.sources import open_source
    from bert_tf.text.vocabulary import MASK

    model = load_checkpoint(flags.runs[0])
    tokenizer = model.tokenizer()
    counts = np.full(len(model.vocab), 0.5)  # So that a token that was never seen has a finite loss.
    everything = InstanceOptions(length, length, masked_lm_prob=1)
    for chunk in open_source(flags.input_file, tokenizer, everything, seed=0).chunks(epoch=0):
        counts += np.bincount(chunk["masked_lm_ids"].ravel(), chunk["masked_lm_weights"].ravel(), len(counts))
    scored = open_source(flags.eval_file, tokenizer, InstanceOptions(length, length), seed=0)
    examples = concatenate(list(scored.first(_SCORED_EXAMPLES)))
    shown = np.take_along_axis(examples["input_ids"], examples["masked_lm_positions"], axis=1)
    hidden = examples["masked_lm_ids"][shown == tokenizer.id_of(MASK)]
    return float(-np.log(counts[hidden] / counts.sum()).mean())


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
