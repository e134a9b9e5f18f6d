import subprocess
import sys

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
