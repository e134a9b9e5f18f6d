"""Sharing a machine's GPUs with other programs."""

import contextlib
import functools
import glob
import logging
import os

import tensorflow as tf

log = logging.getLogger(__name__)

_DEVICE_FILES = "/dev/nvidia[0-9]*"


def claim(count: int, is_wanted: bool) -> None:
    """Takes only the first `count` GPUs, and only the memory that comes to be needed.

    TensorFlow would take all the memory of every GPU at its first operation. After that, nothing can be changed.
    """
    visible = tf.config.get_visible_devices("GPU")
    if is_wanted and not tf.config.list_physical_devices("GPU"):
        _mention_unusable()
    # It is too late if the user's program, or an earlier run, has used TensorFlow already.
    with contextlib.suppress(RuntimeError):
        if visible[:count] != visible:
            tf.config.set_visible_devices(visible[:count], "GPU")
        for gpu in visible[:count]:
            # A GPU that has a configuration has a memory limit of the user's own.
            if not tf.config.get_logical_device_configuration(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)


@functools.cache
def _mention_unusable() -> None:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if glob.glob(_DEVICE_FILES) and not is_hidden:
        log.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU does the work. Run "
            "pip install 'bert-tf[gpu]'. BERT_TF_DEBUG=1 shows what TensorFlow is missing."
        )
