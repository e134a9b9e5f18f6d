# ruff: noqa: E402
from bert_tf.binaries import process

# Before TensorFlow loads, so that this process computes exactly as the binaries that it starts do.
process.prepare()

import gc
import logging

import pytest
import tensorflow as tf
from hypothesis import settings

from tests import samples

# Two logical CPUs stand in for two accelerators. This must precede TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def library_logging():
    """Undoes what a binary that ran in this process did to logging, so that `caplog` sees records."""
    logger = logging.getLogger("bert_tf")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.INFO)


@pytest.fixture(autouse=True)
def short_collections():
    """Tracing makes Python collect garbage often. What earlier tests left is set aside, so that each pass is quick."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    """Flags that train a toy task in seconds, in one run on all its rows."""
    start = samples.write_blank_model(tmp_path_factory.mktemp("blank"))
    return {
        "init_checkpoint": start,
        "do_train": True,
        "learning_rate": 3e-3,
        "train_batch_size": 8,
        "validation_fraction": 0,
    }
