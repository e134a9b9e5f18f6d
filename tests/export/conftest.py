import dataclasses
import functools
import tempfile
from pathlib import Path

import pytest

from bert_tf.export import export_check, samples, saved_model
from tests.export.dev_sets import binary_answers
from tests.export.models import Served, inputs_for, model_flags
from tests.support import run

# Two more models, each of which is another with some flags.
VARIANTS = {
    "fill_mask": ("embedder", {"task": "fill_mask"}),
    "windows": ("multi_label", {"truncation": "windows", "max_seq_length": 24}),
}


@dataclasses.dataclass(frozen=True)
class Exported:
    flags: dict  # Those that name the source model.
    folder: Path
    served: Served


def check_here(folder):
    assert list(export_check.faults(folder)) == []


@pytest.fixture
def quick_check(monkeypatch):
    """The same check, without the seconds that a new process spends on importing TensorFlow."""
    monkeypatch.setattr(saved_model, "check_in_fresh_process", check_here)


def _new_folder(root):
    return Path(tempfile.mkdtemp(dir=root))


@functools.cache
def _source(root, name):
    if name in VARIANTS:
        return _source(root, VARIANTS[name][0]) | VARIANTS[name][1]
    return model_flags(name, _new_folder(root) / "model")


@functools.cache
def _expected(root, name):
    return binary_answers(inputs_for(name), _new_folder(root), **_source(root, name))


@functools.cache
def _export(root, name, format, precision="float32"):
    folder = _new_folder(root) / name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved_model, "check_in_fresh_process", check_here)
        patch.setattr(samples, "COUNT", 24)
        run(
            "export_saved_model",
            export_dir=folder,
            format=format,
            precision=precision,
            **_source(root, name),
        )
    return folder / "1"


# The caches are the module's, so that the tests of the runtime, which import these fixtures, share them.


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """From a model's name to the flags that name it."""
    return functools.partial(_source, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    """From a model's name to what `predict` answers to `inputs_for` it."""
    return functools.partial(_expected, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """From a model's name, a format and a precision to the folder of such an export."""
    return functools.partial(_export, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def exported(source, export):
    """From a model's name to its SavedModel, in a Session."""
    return functools.cache(
        lambda name: Exported(source(name), export(name, "saved_model"), Served(export(name, "saved_model")))
    )
