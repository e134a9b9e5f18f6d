"""The options of a fine-tuning run, and the mistakes that show in them alone."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from bert_tf.errors import UserError
from bert_tf.options.data import check_all_exist
from bert_tf.options.fields import Given, fill, option, refuse
from bert_tf.options.files import ClassificationFiles, Files, Splits
from bert_tf.options.model import DeviceOptions, ModelOptions
from bert_tf.options.training import LENGTHS, Hyperparameters, RunOptions, TrainingOptions

# These settings are fitted to labels, which a teacher's unlabelled texts don't have.
_NEED_LABELS = (
    "validation_fraction",
    "refit",
    "linear_start",
    "scale_targets",
    "class_weights",
    "learn_label_names",
    "label_smoothing",
    "mine_negatives",
)
# Each of these asks for training steps, which a linear head alone does not take.
ABOUT_STEPS = (
    "num_train_epochs",
    "num_train_steps",
    "learning_rate",
    "lora_rank",
    "freeze_layers",
    "keep_best_model",
    "early_stopping_patience",
    "num_restarts",
    "validation_fraction",
    "refit",
)


@dataclasses.dataclass(frozen=True)
class FineTuningHyperparameters(Hyperparameters):
    num_train_steps: int = option(None, "Updates in all, in place of --num_train_epochs.")
    sparse_embeddings: bool = option(
        False,
        "Update only the embeddings of a batch's own tokens, with no momentum or decay, which is quicker.",
        auto=True,
    )
    freeze_layers: int = option(
        0, "Train neither the embeddings nor this many of the lowest layers.", minimum=0
    )
    lora_rank: int = option(
        0, "Train only the head, and a product of this rank on each query and value matrix.", minimum=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    title: ClassVar[str] = "What to do"

    do_predict: bool = option(False, "Write the model's answers to --predict_file.")
    predict_batch_size: int = option(8, "Examples at once in prediction. It changes no result.", auto=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleOptions:
    title: ClassVar[str] = "Training"

    num_train_epochs: float = option(3.0, "Passes over the training data.", auto=True)
    warmup_proportion: float = option(0.1, "The share of steps over which the rate rises from 0.", maximum=1)
    fine_tune: str = option(
        "always",
        "never fits only the head, as a linear model of the frozen encoder's vectors. if_better fine-tunes from "
        "there, and keeps the result if it validates better.",
        choices=("always", "if_better", "never"),
        auto=True,
    )
    time_limit: float | None = option(
        None, "Seconds for the whole run. It plans for them, and ends with the best model so far.", minimum=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    title: ClassVar[str] = "Choosing the model to keep"

    validation_fraction: float = option(
        0.0,
        "The share of the training rows to set aside, to choose the best step and to calibrate by.",
        maximum=0.5,
        auto=True,
    )
    refit: bool = option(
        False, "After a trial without the validation rows, train again with them.", auto=True
    )
    num_restarts: int = option(1, "Train with this many seeds, and keep the model that validates best.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CandidateOptions:
    title: ClassVar[str] = "The model"

    candidates: tuple[str, ...] = option(
        None,
        "Models to try on the training rows, as a,b, in place of the built-in list. The best is trained.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningRun(CandidateOptions, ValidationOptions, ScheduleOptions, PredictionOptions, RunOptions):
    @property
    def selects_model(self) -> bool:
        """Whether a score decides which of several models the run ends with."""
        return self.selects_step or self.num_restarts > 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudentOptions:
    title: ClassVar[str] = "Distillation"

    teacher: str | None = option(
        None, "A model that is trained for this task. The model in training learns to give its outputs."
    )
    unlabelled_file: Any = option(
        None,
        "Texts without labels, for --teacher to answer, or to improve a classifier made from --label_names.",
    )
    keep_layers: int | None = option(
        None, "Train only this many of the model's lowest layers, and drop the rest, for a quicker model."
    )


GROUPS = (ModelOptions, FineTuningRun, FineTuningHyperparameters, StudentOptions, DeviceOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningOptions(TrainingOptions):
    """All the options of a fine-tuning run. `parse` makes them of flags or keywords."""

    files: Files
    run: FineTuningRun
    hyperparameters: FineTuningHyperparameters = dataclasses.field(default_factory=FineTuningHyperparameters)
    student: StudentOptions = dataclasses.field(default_factory=StudentOptions)
    # Whether the evaluations during training use the eval data, and not the validation rows.
    watches_eval_data: bool = False

    @classmethod
    def parse(cls, given: Given, file_options: type[Files], task_fields: Iterable[str]) -> Self:
        """Sorts what the user set into the groups, and checks it.

        Args:
            given: flags or keywords by name. Each value has been checked by itself.
            file_options: the group that says which files the task reads.
            task_fields: the names of the task's own options.
        """
        files = fill(file_options, given)
        run = fill(FineTuningRun, given, recipe=given.get("recipe") or files.default_recipe(given))
        # A model that is chosen by the eval data would be flattered by its score there. So the eval data
        # is watched only if nothing is chosen, or if the user asks for that by leaving no validation rows.
        if run.selects_model:
            watches_eval_data = given.get("validation_fraction") == 0
        else:
            watches_eval_data = bool(run.eval_every_steps) and not run.validation_fraction
        options = cls(
            files=files,
            run=run,
            hyperparameters=fill(FineTuningHyperparameters, given),
            model=fill(ModelOptions, given),
            student=fill(StudentOptions, given),
            devices=fill(DeviceOptions, given),
            task={name: given[name] for name in task_fields if name in given and name not in vars(files)},
            explicit=tuple(given),
            watches_eval_data=run.do_train and watches_eval_data,
        )
        options.check()
        return options

    @property
    def is_auto(self) -> bool:
        return self.run.recipe == "auto"

    @property
    def seed(self) -> int:
        return self.hyperparameters.random_seed

    @property
    def splits(self) -> Splits:
        """Which parts of the data this run reads."""
        return Splits(self.run.do_train, self.run.do_eval or self.watches_eval_data, self.run.do_predict)

    @property
    def sources(self) -> tuple[Any, Any, Any]:
        """The train, eval and predict files, with None for each that this run does not read."""
        return self.files.sources(self.splits)

    @property
    def holds_out(self) -> bool:
        """Whether a part of the training file must stand in for an eval file."""
        return self.splits.train and self.splits.eval and not self.files.eval_file

    @property
    def has_labels(self) -> bool:
        """Whether there is labelled data to train on, beside any texts for a teacher."""
        return bool(self.files.train_file) or "task_name" in self.explicit

    @property
    def has_only_names(self) -> bool:
        """Whether a classifier is to be made from its labels' names, with no labelled rows."""
        has_names = isinstance(self.files, ClassificationFiles) and bool(self.files.label_names)
        return self.run.do_train and has_names and not (self.has_labels or self.student.teacher)

    @property
    def inputs(self) -> list[Any]:
        """All that the run may read, and so must not replace."""
        files = (self.files.train_file, self.files.eval_file, self.files.predict_file)
        models = (self.student.teacher, self.run.candidates, *vars(self.model).values())
        return [*files, self.student.unlabelled_file, *models]

    def resuming(self, stored: Mapping[str, Any]) -> Self:
        # A run that took no steps has none to go on from, if the user now asks for some.
        if LENGTHS.intersection(self.explicit) and stored.get("chosen", {}).get("fine_tune") == "never":
            return self
        options = super().resuming(stored)
        if (
            "watches_eval_data" in stored
            or not self.run.selects_model
            or "validation_fraction" in self.explicit
        ):
            return options
        # A run of version 0.1 chose its model by the eval data, and can only go on in that way.
        return dataclasses.replace(options, watches_eval_data=True)

    def check(self) -> None:
        run = self.run
        if not (run.do_train or run.do_eval or run.do_predict):
            raise UserError("There is nothing to do. Add --do_train or --do_eval or --do_predict.")
        is_glue = "task_name" in self.explicit and not self.student.teacher
        if is_glue or self.model.bert_config_file or self.model.vocab_file:
            self.require_start()
        super().check()
        self._check_selection()
        self._check_teacher()
        self._check_start()
        if self.task.get("feature_layers"):
            refuse(self.explicit, ["bilstm", "teacher"], "with --feature_layers")
            if run.do_train and not self.model.init_checkpoint:
                raise UserError("--feature_layers freezes the encoder, so it needs --init_checkpoint.")
        may_lack_labels = self.student.unlabelled_file is not None or self.has_only_names
        self.files.check(self.splits, self.explicit, may_lack_labels)
        for source in self.sources:
            check_all_exist(source)

    def _check_start(self) -> None:
        if not self.run.do_train:
            refuse(
                self.explicit,
                ["candidates", "fine_tune", "time_limit", "feature_columns"],
                "without --do_train",
            )
        if self.run.candidates:
            refuse(self.explicit, vars(self.model), "with --candidates")
            for candidate in self.run.candidates:
                ModelOptions(init_checkpoint=candidate).check_paths()
        if self.run.fine_tune == "never":
            refuse(self.explicit, ABOUT_STEPS, "with --fine_tune=never")
        if self.run.fine_tune != "always":
            refuse(self.explicit, ["bilstm", "feature_layers"], f"with --fine_tune={self.run.fine_tune}")
        if self.student.teacher:
            refuse(self.explicit, ["candidates", "feature_columns"], "with --teacher")
            if self.run.fine_tune != "always":
                raise UserError("A student learns only by fine-tuning. Leave out --fine_tune.")
        if self.has_only_names:
            useless = [*ABOUT_STEPS, *_NEED_LABELS, "fine_tune", "candidates", "feature_columns", "bilstm"]
            refuse(self.explicit, useless, "without --train_file")
            if not self.is_auto:
                raise UserError("Only --recipe=auto makes a classifier from --label_names. Add --train_file.")

    def _check_selection(self) -> None:
        run = self.run
        if run.do_train and not (self.is_auto or run.selects_model or run.eval_every_steps):
            refuse(
                self.explicit,
                ["best_metric"],
                "without --keep_best_model or another flag that evaluates in training",
            )
        is_reported = run.do_eval or (run.do_predict and self.files.scores_predictions)
        if run.selects_model and self.watches_eval_data and is_reported:
            raise UserError(
                "With --validation_fraction=0 the eval data would choose the model, so its score would be too "
                "high. Leave that flag out. Or give --eval_file without --do_eval, and score on other rows later."
            )

    def _check_teacher(self) -> None:
        teacher, unlabelled_file = self.student.teacher, self.student.unlabelled_file
        if not self.run.do_train:
            refuse(self.explicit, ["keep_layers", "teacher", "unlabelled_file"], "without --do_train")
        if unlabelled_file is not None:
            if not (teacher or self.has_only_names):
                raise UserError("--unlabelled_file needs --teacher, or --label_names with no --train_file.")
            check_all_exist(unlabelled_file)
            if not self.has_labels:
                refuse(self.explicit, _NEED_LABELS, "without --train_file")
        if teacher:
            ModelOptions(init_checkpoint=teacher).check_paths()
            if os.path.realpath(teacher) == os.path.realpath(self.run.output_dir):
                raise UserError("The student would replace its --teacher. Choose another --output_dir.")
