import dataclasses
import functools
from pathlib import Path

import pytest
from filelock import FileLock

from bert_tf.export import export_check, saved_model
from tests.export.models import Served, model_flags
from tests.support import run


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


@pytest.fixture(scope="session")
def exported(tmp_path_factory, worker_id):
    """Exports each of `models.NAMES` once for all workers. Only the classifier gets the whole of the checks."""
    own = tmp_path_factory.getbasetemp()
    root = (own if worker_id == "master" else own.parent) / "exports"
    root.mkdir(exist_ok=True)

    @functools.cache
    def get(name):
        flags = model_flags(name, tmp_path_factory.mktemp(name) / "model")
        with FileLock(root / f"{name}.lock"), pytest.MonkeyPatch.context() as patch:
            if name != "classifier":
                patch.setattr(saved_model, "check_in_fresh_process", check_here)
            if not (root / name / "1").exists():
                run("export_saved_model", export_dir=root / name, **flags)
        return Exported(flags, root / name / "1", Served(root / name / "1"))

    return get
