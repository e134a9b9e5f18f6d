"""The options of fine-tuning and of pretraining, and the mistakes that show in them alone."""

import dataclasses
from typing import Self

from bert_tf.errors import UserError
from bert_tf.options.fields import Given, fill, option, refuse
from bert_tf.options.model import DeviceOptions, ModelOptions


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything, beside the model and the data, that decides the weights that training ends with."""

    num_train_steps: int
    num_warmup_steps: int = 0
    train_batch_size: int = option(32, "Examples in each update, over all devices together.")
    learning_rate: float = option(5e-5, "The rate before its linear decay.")
    optimizer: str = option(
        "adamw",
        "The original's Adam, LAMB for large batches, or Muon for new models.",
        choices=("adamw", "lamb", "muon"),
    )
    bias_correction: bool = option(False, "Correct Adam's bias, which steadies training on little data.")
    weight_decay: float = option(0.01, "Decoupled decay, on all weights but biases and LayerNorm.")
    clip_norm: float = option(1.0, "The limit on the gradients' global norm; 0 for none.")
    random_seed: int = option(
        12345, "Decides new weights, the order of examples and dropout.", minimum=0, maximum=2**30
    )
    adam_beta_2: float = 0.999
    decay_proportion: float = 1.0
    dropout: float | None = None

    # Only fine-tuning varies these.
    sparse_embeddings, freeze_layers, lora_rank = False, 0, 0

    def rate_at(self, step: int) -> float:
        """Warm-up cuts into a flat rate, which falls linearly over the last `decay_proportion` of the steps."""
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        return self.learning_rate * min(max(1 - step / self.num_train_steps, 0) / self.decay_proportion, 1)


DROPOUT_HELP = "The rate in this run alone. The config keeps its own."


@dataclasses.dataclass(frozen=True)
class FineTuningRecipe(Recipe):
    """The defaults are the original's."""

    num_train_steps: int = option(None, "Updates in all, in place of --num_train_epochs.")
    dropout: float | None = option(None, DROPOUT_HELP, maximum=0.99)
    sparse_embeddings: bool = option(
        False,
        "Update only the embeddings of a batch's own tokens, with no momentum or decay, which is quicker.",
    )
    freeze_layers: int = option(
        0, "Train neither the embeddings nor this many of the lowest layers.", minimum=0
    )
    lora_rank: int = option(
        0, "Train only the head, and a product of this rank on each query and value matrix.", minimum=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What a run does, and how it goes about it."""

    output_dir: str = option(None, "Where the model, its checkpoints and the results go.")
    overwrite_output_dir: bool = option(False, "Replace another run's model in --output_dir.")
    do_train: bool = option(False, "Train, or resume the same command's run.")
    do_eval: bool = option(False, "Score the model.")
    eval_batch_size: int = option(8, "Examples at once in evaluation. It changes no result.")
    gradient_accumulation_steps: int = option(1, "Take each batch in this many parts, to save memory.")
    recompute_activations: bool = option(
        False, "Save memory by running each layer again in the backward pass."
    )
    save_checkpoints_steps: int = option(1000, "Steps between checkpoints.")
    keep_checkpoint_max: int = option(2, "How many of the latest checkpoints to keep.", minimum=2)
    iterations_per_loop: int = option(
        1000,
        "The most steps that the devices take without the host, and between two points in the TensorBoard log.",
    )
    eval_every_steps: int | None = option(None, "Evaluate during training, this often.")
    keep_best_model: bool = option(False, "End with the model that evaluated best, not the last.")
    early_stopping_patience: int | None = option(
        None, "Stop after this many evaluations with no improvement."
    )
    best_metric: str | None = option(
        None, "The metric that says which model is best. The default is the task's first."
    )
    do_predict: bool = False
    num_restarts: int = 1

    @property
    def selects_model(self) -> bool:
        return bool(self.keep_best_model or self.early_stopping_patience)

    @property
    def evaluates_in_training(self) -> bool:
        return self.do_train and bool(self.eval_every_steps or self.selects_model or self.num_restarts > 1)

    @property
    def evaluates(self) -> bool:
        return self.do_eval or self.evaluates_in_training

    def evaluating_every(self, steps: int) -> Self:
        """With `steps` between evaluations, if these are needed and `eval_every_steps` doesn't say."""
        every = self.eval_every_steps or (steps if self.selects_model else None)
        return dataclasses.replace(self, eval_every_steps=every)

    def takes_default_model(self, given: Given) -> bool:
        return False

    def selects_by_default(self, given: Given) -> bool:
        return False

    def check(self, given: Given) -> None:
        model = fill(ModelOptions, given)
        if not (self.do_train or self.do_eval or self.do_predict):
            or_predict = " or --do_predict" * isinstance(self, FineTuningOptions)
            raise UserError(f"There is nothing to do. Add --do_train or --do_eval{or_predict}.")
        has_start = model.init_checkpoint or (model.bert_config_file and model.vocab_file)
        if self.do_train and not (has_start or self.takes_default_model(given)):
            raise UserError(
                "Training needs --init_checkpoint, or --bert_config_file and --vocab_file to start from nothing."
            )
        if self.gradient_accumulation_steps > given.get("train_batch_size", Recipe.train_batch_size):
            raise UserError(
                "--gradient_accumulation_steps splits --train_batch_size into parts, so it cannot be larger."
            )
        if self.do_train and given.get("num_train_epochs") == 0:
            raise UserError("--num_train_epochs is 0. Raise it, or leave out --do_train.")
        if {"num_train_steps", "num_train_epochs"} <= set(given):
            raise UserError("--num_train_steps and --num_train_epochs both give the length. Leave one out.")
        if self.do_train and not (self.evaluates_in_training or self.selects_by_default(given)):
            refuse(
                given, ["best_metric"], "without --keep_best_model or another flag that evaluates in training"
            )
        fill(DeviceOptions, given).check()


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningOptions(TrainOptions):
    do_predict: bool = option(False, "Write the model's answers.")
    predict_batch_size: int = option(8, "Examples at once in prediction. It changes no result.")
    num_train_epochs: float = option(3.0, "Passes over the training data.")
    warmup_proportion: float = option(0.1, "The share of steps over which the rate rises from 0.", maximum=1)
    num_restarts: int = option(1, "Train with this many seeds, and keep the model that evaluates best.")
    recipe: str | None = option(
        None,
        "auto chooses the settings that no flag gives from the model and the data, in place of the defaults shown "
        "here, which are original's. The default is auto, but original with --task_name, and for run_squad "
        "with --bert_config_file.",
        choices=("auto", "original"),
    )
    validation_fraction: float = option(
        0.0,
        "The share of the training rows to set aside, to choose the best step and to calibrate by.",
        maximum=0.5,
    )
    keep_layers: int | None = option(
        None, "Train only this many of the model's lowest layers, and drop the rest, for a quicker model."
    )
    refit: bool = option(False, "After a trial without the validation rows, train again with them.")

    @property
    def chooses_by_eval_data(self) -> bool:
        return self.evaluates_in_training and not self.validation_fraction

    @property
    def evaluates(self) -> bool:
        return self.do_eval or self.chooses_by_eval_data

    def takes_default_model(self, given: Given) -> bool:
        needs_model = ("bert_config_file", "vocab_file", *["task_name"] * (not given.get("teacher")))
        return not any(map(given.get, needs_model))

    def check(self, given: Given) -> None:
        super().check(given)
        if not self.do_train:
            refuse(given, ["keep_layers", "teacher", "unlabelled_file"], "without --do_train")

    def selects_by_default(self, given: Given) -> bool:
        return self.recipe == "auto" or not (self.recipe or given.get("task_name"))


FINE_TUNING = (ModelOptions, FineTuningOptions, FineTuningRecipe, DeviceOptions)
