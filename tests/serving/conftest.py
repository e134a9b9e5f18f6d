import dataclasses
import functools
from pathlib import Path

import pytest

from bert_tf.serving import export_check, saved_model
from tests.serving.models import Served, model_flags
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
def exported(tmp_path_factory):
    """Exports each of `models.NAMES` on first use. The classifier gets the check in a fresh process."""

    @functools.cache
    def get(name):
        root = tmp_path_factory.mktemp(name)
        flags = model_flags(name, root / "model")
        with pytest.MonkeyPatch.context() as patch:
            if name != "classifier":
                patch.setattr(saved_model, "check_in_fresh_process", check_here)
            run("export_saved_model", export_dir=root / name, **flags)
        return Exported(flags, root / name / "1", Served(root / name / "1"))

    return get
