import doctest
import tempfile

import keras
import pytest

import bert_tf
from tests.support import ROOT

PAGE = ROOT / "docs" / "python-api.md"


@pytest.mark.slow
def test_the_examples_in_the_docs_run(monkeypatch, tmp_path, quick_check):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(ROOT)
    keras.utils.set_random_seed(0)
    results = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert results.failed == 0 < results.attempted


def test_every_public_name_has_an_example():
    page = PAGE.read_text(encoding="utf-8")
    assert [name for name in bert_tf.__all__ if f">>> from bert_tf import {name}\n" not in page] == []
