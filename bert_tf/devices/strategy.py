"""Choosing a `tf.distribute` strategy, and passing values to and from its replicas."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.data.hosts import Hosts
from bert_tf.devices import gpus, tpu
from bert_tf.errors import UserError
from bert_tf.modeling.ops import Mode
from bert_tf.options.model import DeviceOptions

log = logging.getLogger(__name__)


class Devices:
    """The replicas of one job. With several workers, make it before any other TensorFlow operation."""

    def __init__(self, options: DeviceOptions | None = None) -> None:
        self.options = options = options or DeviceOptions()
        kind = _kind(options)
        if kind != "tpu":
            gpus.claim(
                len(_gpus(options)[: 1 if kind == "one_device" else None]), is_wanted=options.num_gpus != 0
            )
        self.strategy = _STRATEGIES[kind](options)
        self.replicas = self.strategy.num_replicas_in_sync
        self.is_chief = kind != "multi_worker_mirrored" or self.strategy.extended.should_checkpoint
        self.compiles = options.xla and kind != "tpu"  # A TPU's strategy compiles by itself.
        self.mode = Mode(fixed_shapes=options.xla or kind == "tpu")
        numbers = self.strategy.experimental_distribute_values_from_function(
            lambda c: c.replica_id_in_sync_group
        )
        local = self.strategy.experimental_local_results(numbers)
        self.local_replicas = [int(number) for number in local]  # Those that this process feeds.
        self.hosts = Hosts(self.local_replicas[0] // len(local), self.replicas // len(local), self._exchange)

        first = tf.DeviceSpec.from_string(self.strategy.extended.worker_devices[0])
        self.input_device = first.replace(device_type="CPU", device_index=0).to_string()
        # A remote TPU's own host runs the loop, so that no step crosses the network.
        self.loop_device = self.input_device if kind == "tpu" else ""
        self.is_plain_cpu = self.replicas == 1 and first.device_type == "CPU" and not options.xla
        # Finding an embedding's distinct rows would make an accelerator wait for the host.
        self.keeps_gradients_sparse = self.is_plain_cpu
        if options.deterministic_ops:
            tf.config.experimental.enable_op_determinism()
        if self.replicas > 1:
            log.info("Running on %d replicas (%s).", self.replicas, kind)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Layers made here are copied to every replica and compute in the chosen precision."""
        before, precision = keras.config.dtype_policy(), self.options.precision
        keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
        try:
            with self.strategy.scope():
                yield
        finally:
            keras.config.set_dtype_policy(before)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as one XLA program if that was asked for. It must not talk to other replicas."""
        return tf.function(function, jit_compile=True, autograph=False) if self.compiles else function

    def from_chief(self, value: Any) -> Any:
        """The chief's `value`, which JSON must hold, on every worker. No worker passes until all have called it."""
        return json.loads(self.hosts.exchange(json.dumps(value))[0])

    def _exchange(self, text: str) -> list[str]:
        if self.hosts.count == 1:
            return [text]
        codes = tf.constant(np.frombuffer(text.encode() + b"\0", np.uint8), tf.int64)
        gathered = self.strategy.gather(
            self.strategy.experimental_distribute_values_from_function(lambda _: codes), 0
        )
        texts = gathered.numpy().astype(np.uint8).tobytes().decode().split("\0")
        return texts[: -1 : len(self.local_replicas)]

    @contextlib.contextmanager
    def explaining_lost_workers(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
            raise UserError(
                "Lost contact with another worker. Run the same command again on every worker to resume."
            ) from error


def _kind(options: DeviceOptions) -> str:
    if options.use_tpu:
        return "tpu"
    if options.distribution_strategy:
        return options.distribution_strategy
    if len(_workers()) > 1:
        return "multi_worker_mirrored"
    return "mirrored" if len(_gpus(options)) > 1 else "one_device"


def _workers() -> list[str]:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        if cluster:
            cluster[config["task"]["type"]][int(config["task"]["index"])]
        return cluster.get("chief", []) + cluster.get("worker", [])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG must be JSON like {"cluster": {"worker": ["host1:2222", "host2:2222"]}, '
            '"task": {"type": "worker", "index": 0}}, with a task that is in the cluster.'
        ) from None


def _gpus(options: DeviceOptions) -> list[str]:
    visible = tf.config.get_visible_devices("GPU")
    wanted = len(visible) if options.num_gpus is None else options.num_gpus
    if wanted > len(visible):
        raise UserError(
            f"--num_gpus is {wanted}, but TensorFlow sees {len(visible)}. Lower it, or leave it out."
        )
    return [f"GPU:{index}" for index in range(wanted)]


def _one_device(options: DeviceOptions) -> tf.distribute.Strategy:
    return tf.distribute.OneDeviceStrategy([*_gpus(options), "CPU:0"][0])


def _mirrored(options: DeviceOptions) -> tf.distribute.Strategy:
    if _gpus(options):
        return tf.distribute.MirroredStrategy(_gpus(options))
    # Logical CPUs share their memory, so a plain sum beats collective ops.
    return tf.distribute.MirroredStrategy(
        tf.config.list_logical_devices("CPU"), tf.distribute.ReductionToOneDevice()
    )


def _multi_worker(options: DeviceOptions) -> tf.distribute.Strategy:
    if not _workers():
        raise UserError("--distribution_strategy=multi_worker_mirrored needs the cluster in TF_CONFIG.")
    log.info("Waiting for all %d workers in TF_CONFIG.", len(_workers()))
    return tf.distribute.MultiWorkerMirroredStrategy()


def _tpu(options: DeviceOptions) -> tf.distribute.Strategy:
    strategy = tpu.connect(options.tpu_name or options.master, options.tpu_zone, options.gcp_project)
    if options.num_tpu_cores not in (None, strategy.num_replicas_in_sync):
        log.warning("Using all %d TPU cores, not --num_tpu_cores.", strategy.num_replicas_in_sync)
    return strategy


_STRATEGIES = {
    "one_device": _one_device,
    "mirrored": _mirrored,
    "multi_worker_mirrored": _multi_worker,
    "tpu": _tpu,
}
