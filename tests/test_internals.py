"""Each fails when a library changes under `bert_tf/internals.py`. test_export.py covers the slimmed graph."""

import subprocess
import sys

import pytest

from bert_tf import internals


def test_tensorflow_still_has_abseils_function():
    assert internals.quieten_abseil()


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
