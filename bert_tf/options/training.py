"""The options that fine-tuning and pretraining share."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bert_tf.errors import UserError
from bert_tf.options.fields import option, pick
from bert_tf.options.model import DeviceOptions, ModelOptions

LENGTHS = frozenset({"num_train_steps", "num_train_epochs"})  # The two ways to say how long to train.


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """Everything, beside the model and the data, that decides the weights that training ends with.

    The defaults are those of Google's original code.
    """

    title: ClassVar[str] = "Training"

    num_train_steps: int
    num_warmup_steps: int = 0
    train_batch_size: int = option(32, "Examples in each update, over all devices together.", auto=True)
    learning_rate: float = option(5e-5, "The rate before its linear decay.", auto=True)
    optimizer: str = option(
        "adamw",
        "The original's Adam, LAMB for large batches, or Muon for new models.",
        choices=("adamw", "lamb", "muon"),
    )
    bias_correction: bool = option(
        False, "Correct Adam's bias, which steadies training on little data.", auto=True
    )
    weight_decay: float = option(0.01, "Decoupled decay, on all weights but biases and LayerNorm.")
    clip_norm: float = option(1.0, "The limit on the gradients' global norm; 0 for none.")
    random_seed: int = option(
        12345, "Decides new weights, the order of examples and dropout.", minimum=0, maximum=2**30
    )
    dropout: float | None = option(
        None, "The dropout rate in this run alone. The default is the model's own.", maximum=0.99, auto=True
    )
    # Only pretraining has flags for these two.
    adam_beta_2: float = 0.999
    decay_proportion: float = 1.0

    # Only fine-tuning varies these three.
    sparse_embeddings, freeze_layers, lora_rank = False, 0, 0

    def rate_at(self, step: int) -> float:
        """Warm-up cuts into a flat rate, which falls linearly over the last `decay_proportion` of the steps."""
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        return self.learning_rate * min(max(1 - step / self.num_train_steps, 0) / self.decay_proportion, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionOptions:
    title: ClassVar[str] = "What to do"

    output_dir: str = option(None, "Where the model, its checkpoints and the results go.")
    overwrite_output_dir: bool = option(False, "Replace another run's model in --output_dir.")
    do_train: bool = option(False, "Train, or resume the same command's run.")
    do_eval: bool = option(False, "Score the model.")
    recipe: str | None = option(
        None,
        "auto chooses the settings that no flag gives from the model and the data. original keeps those of "
        "Google's code, and is the default only for its command lines: GLUE's --task_name, run_squad with "
        "--bert_config_file, and pretraining on records.",
        choices=("auto", "original"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    title: ClassVar[str] = "Choosing the model to keep"

    eval_every_steps: int | None = option(None, "Evaluate during training, this often.")
    keep_best_model: bool = option(False, "End with the model that validated best, not the last.", auto=True)
    early_stopping_patience: int | None = option(
        None, "Stop after this many validations with no improvement.", auto=True
    )
    best_metric: str | None = option(
        None, "The metric that says which model is best. The default is the task's first."
    )

    @property
    def selects_step(self) -> bool:
        """Whether a score decides at which step the run ends."""
        return bool(self.keep_best_model or self.early_stopping_patience)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResourceOptions:
    title: ClassVar[str] = "Memory and checkpoints"

    eval_batch_size: int = option(8, "Examples at once in evaluation. It changes no result.", auto=True)
    gradient_accumulation_steps: int = option(
        1, "Take each batch in this many parts, to save memory.", auto=True
    )
    recompute_activations: bool = option(
        False, "Save memory by running each layer again in the backward pass."
    )
    save_checkpoints_steps: int = option(1000, "Steps between checkpoints.")
    keep_checkpoint_max: int = option(2, "How many of the latest checkpoints to keep.", minimum=2)
    iterations_per_loop: int = option(
        1000,
        "The most steps that the devices take without the host, and between two points in the TensorBoard log.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(ResourceOptions, SelectionOptions, ActionOptions):
    """What a run does, and how it goes about it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """All the options of one run, in their groups. It remembers who set each: the user, or the recipe.

    Attributes:
        task: the keyword arguments that the user gave for the task, such as `max_seq_length`.
        explicit: the names of all the options that the user set. `choose` never changes those.
        chosen: the values that the recipe chose. They are logged as flags, and stored with the model.
    """

    run: RunOptions
    hyperparameters: Hyperparameters
    model: ModelOptions = dataclasses.field(default_factory=ModelOptions)
    devices: DeviceOptions = dataclasses.field(default_factory=DeviceOptions)
    task: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    explicit: tuple[str, ...] = ()
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def choose(self, **values: Any) -> Self:
        """These options with `values` for those that neither the user nor an earlier choice has set."""
        new = {name: value for name, value in values.items() if not self.is_set(name)}
        groups = {
            name: dataclasses.replace(group, **pick(type(group), new))
            for name, group in self._groups().items()
        }
        return dataclasses.replace(self, chosen={**self.chosen, **new}, **groups)

    def is_set(self, name: str) -> bool:
        return name in self.explicit or name in self.chosen

    def value(self, name: str) -> Any:
        """The value that the user or the recipe gave to an option of any group, or else None."""
        if not self.is_set(name):
            return None
        values = {**self.task, **self.chosen}
        for group in self._groups().values():
            values = vars(group) | values
        return values[name]

    def with_run(self, **changes: Any) -> Self:
        return dataclasses.replace(self, run=dataclasses.replace(self.run, **changes))

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        """These options with the recipe that a stopped run `stored`, and with what that recipe chose.

        The run so goes on as it began, even if the rules of the recipe have changed since.
        """
        if "recipe" in self.explicit and self.run.recipe != stored["name"]:
            return self
        chosen = stored.get("chosen", {})
        if LENGTHS.intersection(self.explicit):  # The user may lengthen the run in either way.
            chosen = {name: value for name, value in chosen.items() if name not in LENGTHS}
        return self.with_run(recipe=stored["name"]).choose(**chosen)

    def _groups(self) -> dict[str, Any]:
        return {name: group for name, group in vars(self).items() if dataclasses.is_dataclass(group)}

    def check(self) -> None:
        """Finds the mistakes that show without reading any file."""
        if self.run.gradient_accumulation_steps > self.hyperparameters.train_batch_size:
            raise UserError(
                "--gradient_accumulation_steps splits --train_batch_size into parts, so it cannot be larger."
            )
        if self.run.do_train and self.value("num_train_epochs") == 0:
            raise UserError("--num_train_epochs is 0. Raise it, or leave out --do_train.")
        if LENGTHS.issubset(self.explicit):
            raise UserError("--num_train_steps and --num_train_epochs both give the length. Leave one out.")
        self.devices.check()

    def require_start(self) -> None:
        """For a run that has no default model."""
        model = self.model
        if self.run.do_train and not (model.init_checkpoint or (model.bert_config_file and model.vocab_file)):
            raise UserError(
                "Training needs --init_checkpoint, or --bert_config_file and --vocab_file to start from nothing."
            )
