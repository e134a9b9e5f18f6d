"""Each fails when a library changes under `bert_tf/internals.py`. test_export.py covers the slimmed graph."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from bert_tf import internals


def test_tensorflow_still_has_abseils_function():
    assert internals.quieten_abseil()


def test_a_session_still_makes_callables():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.int32, [None])
        run = internals.session_callable(tf.compat.v1.Session(), [x], [x + 1, x * 3])
    np.testing.assert_array_equal(run(np.array([1, 2], np.int32)), [[2, 3], [3, 6]])


def test_standard_error_is_back_after_an_error(capfd):
    with pytest.raises(KeyError), internals.without_standard_error():
        os.write(2, b"hidden")
        raise KeyError
    os.write(2, b"shown")
    assert capfd.readouterr().err == "shown"


class Unreachable:
    def exists(self):
        pytest.fail("TFDS asked its bucket.")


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


def test_the_quick_import_leaves_out_two_libraries_which_still_load_later():
    subprocess.run([sys.executable, "-c", _IMPORTS], check=True)
