"""A fresh process starts TensorFlow quietly and with oneDNN, from the command line and from Python alike."""

import os
import platform
import subprocess
import sys

import pytest

from tests.support import ROOT, SMALL_CLASSIFIER


def _python(*arguments, **variables):
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("TF_CPP", "TF_ENABLE"))
    }
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=plain | variables, capture_output=True, text=True, check=True
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is turned on only for x86")
@pytest.mark.parametrize("variables, expected", [({}, "1"), ({"TF_ENABLE_ONEDNN_OPTS": "0"}, "0")])
def test_importing_the_package_turns_onednn_on_unless_the_user_has_turned_it_off(variables, expected):
    program = (
        "import os, sys, bert_tf; print(os.getenv('TF_ENABLE_ONEDNN_OPTS'), 'tensorflow' in sys.modules)"
    )
    assert _python("-c", program, **variables).stdout.split() == [expected, "False"]


@pytest.mark.slow
def test_the_library_starts_without_a_word():
    program = f"import bert_tf; bert_tf.Predictor({str(SMALL_CLASSIFIER)!r}).predict(['A film.'])"
    assert _python("-c", program).stderr == ""
