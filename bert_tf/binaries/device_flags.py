"""The flags that say where and in what precision a model runs: the fields of `DeviceOptions`."""

from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError


def define_device_flags(define: Define) -> None:
    define.choice(
        "distribution_strategy",
        None,
        ["one_device", "mirrored", "multi_worker_mirrored", "tpu"],
        "The default uses every worker in TF_CONFIG and every visible GPU.",
    )
    define.integer(
        "num_gpus", None, "GPUs to use on this machine; 0 is the CPU. The default is all.", minimum=0
    )
    define.choice(
        "precision", "float32", ["float32", "bfloat16", "float16"], "Of the arithmetic. Weights stay float32."
    )
    define.boolean("xla", False, "Compile each step with XLA. Batches then have fixed shapes.")
    define.boolean("deterministic_ops", False, "Make a GPU repeat a run exactly, at some cost in speed.")
    define.boolean("use_tpu", False, "The same as --distribution_strategy=tpu.")
    define.string("tpu_name", None, "The TPU's name or grpc:// address, or `local` on a TPU VM.")
    define.string("tpu_zone", None, "The TPU's zone.")
    define.string("gcp_project", None, "The TPU's project.")
    define.string("master", None, "The TPU's address, in place of --tpu_name.")
    define.integer("num_tpu_cores", None, "The cores that you expect. All of the TPU's are used.")


def check_device_flags(flags: Flags) -> None:
    strategy = flags.distribution_strategy
    if flags.use_tpu and strategy not in (None, "tpu"):
        raise UserError(f"--use_tpu contradicts --distribution_strategy={strategy}. Leave one out.")
    if strategy == "one_device" and (flags.num_gpus or 0) > 1:
        raise UserError("--distribution_strategy=one_device contradicts --num_gpus. Leave one out.")
    if flags.use_tpu or strategy == "tpu":
        if flags.precision == "float16":
            raise UserError("TPUs have no float16. Use --precision=bfloat16.")
        return
    for name in ("tpu_name", "tpu_zone", "gcp_project", "master"):
        if flags[name].value:
            raise UserError(f"--{name} has no effect without --use_tpu. Add that, or leave it out.")
