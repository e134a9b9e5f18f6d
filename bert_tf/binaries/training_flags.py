"""The flags that every training binary has, and their checks."""

import logging
from typing import Any

from bert_tf.binaries import device_flags, model_flags
from bert_tf.binaries.flagset import Define, Flags, given, refuse
from bert_tf.errors import UserError

log = logging.getLogger(__name__)

TRUNCATIONS = ("head", "tail", "head_and_tail")


def define_training_flags(define: Define) -> None:
    model_flags.define_model_flags(define, required=False)
    define.string("output_dir", None, "Where the model, its checkpoints and the results go.", required=True)
    define.boolean("overwrite_output_dir", False, "Replace another run's model in --output_dir.")
    define.boolean("do_train", False, "Train, or resume the same command's run.")
    define.boolean("do_eval", False, "Score the model.")
    define.integer("train_batch_size", 32, "Examples in each update, over all devices together.")
    define.integer("eval_batch_size", 8, "Examples at once in evaluation. It changes no result.")
    define.real("learning_rate", 5e-5, "The rate before its linear decay.")
    define.choice(
        "optimizer",
        "adamw",
        ["adamw", "lamb", "muon"],
        "The original's Adam, LAMB for large batches, or Muon for new models.",
    )
    define.boolean("bias_correction", False, "Correct Adam's bias, which steadies training on little data.")
    define.real("weight_decay", 0.01, "Decoupled decay, on all weights but biases and LayerNorm.")
    define.real("clip_norm", 1.0, "The limit on the gradients' global norm; 0 for none.")
    define.integer(
        "random_seed",
        12345,
        "Decides new weights, the order of examples and dropout.",
        minimum=0,
        maximum=2**30,
    )
    define.integer("gradient_accumulation_steps", 1, "Take each batch in this many parts, to save memory.")
    define.boolean(
        "recompute_activations", False, "Save memory by running each layer again in the backward pass."
    )
    define.integer("save_checkpoints_steps", 1000, "Steps between checkpoints.")
    define.integer("keep_checkpoint_max", 2, "How many of the latest checkpoints to keep.", minimum=2)
    define.integer(
        "iterations_per_loop",
        1000,
        "The most steps that the devices take without the host, and between two points in the TensorBoard log.",
    )
    define.integer("eval_every_steps", None, "Evaluate during training, this often.")
    define.boolean("keep_best_model", False, "End with the model that evaluated best, not the last.")
    define.integer("early_stopping_patience", None, "Stop after this many evaluations with no improvement.")
    define.string(
        "best_metric", None, "The metric that says which model is best. The default is the task's first."
    )
    device_flags.define_device_flags(define)


def define_fine_tuning_flags(define: Define, max_seq_length: int = 128) -> None:
    define_training_flags(define)
    define.boolean("do_predict", False, "Write the model's answers.")
    define.integer("predict_batch_size", 8, "Examples at once in prediction. It changes no result.")
    define.integer(
        "max_seq_length",
        max_seq_length,
        "Tokens in a sequence. A trained model remembers its own.",
        minimum=5,
    )
    define.real("num_train_epochs", 3.0, "Passes over the training data.")
    define.real("warmup_proportion", 0.1, "The share of steps over which the rate rises from 0.", maximum=1)
    define.integer("num_restarts", 1, "Train with this many seeds, and keep the model that evaluates best.")
    define.boolean("bilstm", False, "Put a BiLSTM on the encoder, as one of the paper's ablations does.")


def define_truncation_flag(define: Define) -> None:
    define.choice(
        "truncation", "head", TRUNCATIONS, "The part of a long text to keep. A model remembers its own."
    )


def check_training_flags(flags: Flags) -> None:
    actions = [name for name in ("do_train", "do_eval", "do_predict") if name in flags]
    if not any(flags[name].value for name in actions):
        raise UserError(f"There is nothing to do. Add {' or '.join(f'--{name}' for name in actions)}.")
    if flags.do_train and not (flags.init_checkpoint or (flags.bert_config_file and flags.vocab_file)):
        raise UserError(
            "Training needs --init_checkpoint, or --bert_config_file and --vocab_file to start from nothing."
        )
    if flags.gradient_accumulation_steps > flags.train_batch_size:
        raise UserError(
            "--gradient_accumulation_steps splits --train_batch_size into parts, so it cannot be larger."
        )
    if "num_train_epochs" in flags and flags.do_train and flags.num_train_epochs == 0:
        raise UserError("--num_train_epochs is 0. Raise it, or leave out --do_train.")
    if flags.do_train and not evaluates_in_training(flags):
        refuse(flags, ["best_metric"], "without --keep_best_model or another flag that evaluates in training")
    device_flags.check_device_flags(flags)


def evaluates_in_training(flags: Flags) -> bool:
    restarts = "num_restarts" in flags and flags.num_restarts > 1
    return flags.do_train and bool(flags.eval_every_steps or selects_model(flags) or restarts)


def selects_model(flags: Flags) -> bool:
    return bool(flags.keep_best_model or flags.early_stopping_patience)


def require(flags: Flags, name: str, when: Any, purpose: str) -> None:
    if when and not flags[name].value:
        raise UserError(f"{purpose} needs --{name}.")


def note_unused(flags: Flags, name: str, used: Any, action: str) -> None:
    """The original's command lines name every file whatever they do, so this is no error."""
    if flags[name].value and not used:
        log.warning("--%s is not read without --%s.", name, action)


def task_options(flags: Flags, *names: str) -> dict[str, Any]:
    """The task's options that the user set. The rest come from the model."""
    return given(flags, "max_seq_length", "bilstm", *names)


def check_file_flags(flags: Flags) -> None:
    """For the binaries that take exactly one file for each thing that they do."""
    require(flags, "train_file", flags.do_train, "--do_train")
    require(flags, "eval_file", flags.do_eval or evaluates_in_training(flags), "Evaluation")
    require(flags, "predict_file", flags.do_predict, "--do_predict")


def files_to_read(flags: Flags) -> tuple[str | None, ...]:
    """`--train_file`, `--eval_file` and `--predict_file`, with None for those that this run doesn't need."""
    needs = {
        "train": flags.do_train,
        "eval": flags.do_eval or evaluates_in_training(flags),
        "predict": flags.do_predict,
    }
    for part, needed in needs.items():
        note_unused(flags, f"{part}_file", needed, f"do_{part}")
    return tuple(flags[f"{part}_file"].value if needed else None for part, needed in needs.items())
