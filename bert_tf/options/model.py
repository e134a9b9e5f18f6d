"""Which model to start from, and where and in what precision it runs."""

import dataclasses
import difflib
import glob
import os
from collections.abc import Iterable
from typing import ClassVar

from bert_tf.errors import UserError
from bert_tf.options.data import check_exists
from bert_tf.options.fields import option

_HUB_NAMES_WITH_NO_OWNER = ("bert-", "roberta-", "xlm-roberta-", "distilbert-", "distilroberta-")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    title: ClassVar[str] = "The model"

    init_checkpoint: str | None = option(
        None,
        "The model: a Google checkpoint or its zip, a Hub name (NAME@REVISION pins it), a Hugging Face folder, "
        "a KerasHub preset, a Model Garden checkpoint, or a folder trained here.",
    )
    bert_config_file: str | None = option(
        None, "The model's bert_config.json, if it is not beside the checkpoint."
    )
    vocab_file: str | None = option(None, "The model's vocab.txt, if it is not beside the checkpoint.")
    do_lower_case: bool | None = option(
        None, "Whether the model is uncased. Found from the checkpoint if not given."
    )

    def check_paths(self) -> None:
        """Reports what is plainly a wrong local path. Anything that may be a Hub name is left to the loader."""
        check_exists(self.bert_config_file)
        check_exists(self.vocab_file)
        source = self.init_checkpoint
        # A TensorFlow checkpoint is named by how its files begin.
        if (
            not source
            or "://" in source
            or os.path.exists(source)
            or glob.glob(glob.escape(os.path.splitext(source)[0]) + "*.index")
        ):
            return
        folder = os.path.dirname(source.partition("@")[0].rstrip("/"))
        if (
            os.path.isdir(folder)
            or "/" in folder
            or not (folder or source.startswith(_HUB_NAMES_WITH_NO_OWNER))
        ):
            raise missing_checkpoint(
                source, os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
            )


def missing_checkpoint(source: str, neighbours: Iterable[str]) -> UserError:
    """`neighbours` are the names in the folder where it should be."""
    folder, name = os.path.split(source.rstrip("/"))
    closest = difflib.get_close_matches(name, [other.removesuffix(".index") for other in neighbours], n=1)
    hint = "Check the path, or give a Hub name such as google-bert/bert-base-uncased."
    hint = f"Did you mean {os.path.join(folder, closest[0])}?" if closest else hint
    return UserError(f"The checkpoint {source} does not exist. {hint}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    title: ClassVar[str] = "Devices"

    distribution_strategy: str | None = option(
        None,
        "The default uses every worker in TF_CONFIG and every visible GPU.",
        choices=("one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    )
    num_gpus: int | None = option(
        None, "GPUs to use on this machine; 0 is the CPU. The default is all.", minimum=0
    )
    precision: str = option(
        "float32",
        "Of the arithmetic. Weights stay float32. --recipe=auto fine-tunes in bfloat16 on a CPU that has it.",
        choices=("float32", "bfloat16", "float16"),
    )
    xla: bool = option(False, "Compile each step with XLA. Batches then have fixed shapes.")
    deterministic_ops: bool = option(False, "Make a GPU repeat a run exactly, at some cost in speed.")
    use_tpu: bool = option(False, "The same as --distribution_strategy=tpu.")
    tpu_name: str | None = option(None, "The TPU's name or grpc:// address, or `local` on a TPU VM.")
    tpu_zone: str | None = option(None, "The TPU's zone.")
    gcp_project: str | None = option(None, "The TPU's project.")
    master: str | None = option(None, "The TPU's address, in place of --tpu_name.")
    num_tpu_cores: int | None = option(None, "The cores that you expect. All of the TPU's are used.")

    def check(self) -> None:
        strategy = self.distribution_strategy
        if self.use_tpu and strategy not in (None, "tpu"):
            raise UserError(f"--use_tpu contradicts --distribution_strategy={strategy}. Leave one out.")
        if strategy == "one_device" and (self.num_gpus or 0) > 1:
            raise UserError("--distribution_strategy=one_device contradicts --num_gpus. Leave one out.")
        if self.use_tpu or strategy == "tpu":
            if self.precision == "float16":
                raise UserError("TPUs have no float16. Use --precision=bfloat16.")
            return
        for name in ("tpu_name", "tpu_zone", "gcp_project", "master"):
            if getattr(self, name):
                raise UserError(f"--{name} has no effect without --use_tpu. Add that, or leave it out.")
