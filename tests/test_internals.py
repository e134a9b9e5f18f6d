"""Each fails when a library changes under `bert_tf/internals.py`. test_export.py covers the slimmed graph."""

import gc
import os
import subprocess
import sys
import weakref

import pytest
import tensorflow as tf

from bert_tf import internals


def test_tensorflow_still_has_abseils_function():
    assert internals.quieten_abseil()


@pytest.mark.parametrize("forgets", [False, True])
def test_a_graph_with_a_custom_gradient_is_freed_only_once_that_is_forgotten(forgets):
    def double(x):
        doubled = tf.custom_gradient(lambda x: (2 * x, lambda upstream: 2 * upstream))(x)
        if forgets:
            internals.forget_custom_gradients()
        return doubled

    traced = tf.function(double, autograph=False).get_concrete_function(tf.TensorSpec([]))
    graph = weakref.ref(traced.graph)
    del traced
    gc.collect()
    assert (graph() is None) == forgets


def test_standard_error_is_back_after_an_error(capfd):
    with pytest.raises(KeyError), internals.without_standard_error():
        os.write(2, b"hidden")
        raise KeyError
    os.write(2, b"shown")
    assert capfd.readouterr().err == "shown"


class Unreachable:
    def exists(self):
        pytest.fail("TFDS asked its bucket.")


@pytest.mark.slow
def test_tfds_still_heeds_its_switch(monkeypatch):
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)  # Raises if there is no such name.
    internals.keep_tfds_off_its_bucket()
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *_: Unreachable())
    assert gcs_utils.gcs_listdir("dataset_info") is None


_IMPORTS = """
import gc, sys
from bert_tf.binaries import process

process.prepare()
process.import_tensorflow()
assert {"tensorflow", "keras"} <= set(sys.modules) and gc.isenabled()
assert not {"sklearn", "matplotlib"} & set(sys.modules)
import sklearn.metrics, matplotlib.figure
"""


@pytest.mark.slow
def test_the_quick_import_leaves_out_two_libraries_which_still_load_later():
    subprocess.run([sys.executable, "-c", _IMPORTS], check=True)
