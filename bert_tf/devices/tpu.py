"""Connecting to a TPU."""

import importlib.metadata
import os

import tensorflow as tf

from bert_tf.errors import UserError


def connect(name: str | None, zone: str | None, project: str | None) -> tf.distribute.Strategy:
    # With no name, the resolver would ask a cloud metadata host, and hang where there is none.
    address = name or os.environ.get("TPU_NAME")
    if not address:
        raise UserError("A TPU needs --tpu_name (`local` on a TPU VM) or --master.")
    # A remote TPU's kernels are in its own host's TensorFlow.
    if address == "local" and not tf.config.list_physical_devices("TPU"):
        if _has_tpu_kernels():
            raise UserError(
                "--tpu_name is `local`, but TensorFlow finds no TPU on this machine. Run on a TPU VM."
            )
        raise UserError(
            "This build of TensorFlow has no TPU kernels. Replace it with tensorflow-tpu: "
            "run `make install-tpu` in the clone, or see docs/devices.md."
        )
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address, zone=zone, project=project)
        # By default every later op would run on the TPU's host, which has neither our files nor tensorflow-text.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError) as error:
        raise UserError(
            f"Cannot use the TPU {address}: {str(error).splitlines()[0]} Check --tpu_name."
        ) from error
    return tf.distribute.TPUStrategy(resolver)


def _has_tpu_kernels() -> bool:
    """Both wheels fill one folder, so the stock one, which is built for CUDA, may have overwritten the other."""
    return any(importlib.metadata.distributions(name="tensorflow-tpu")) and not tf.test.is_built_with_cuda()
