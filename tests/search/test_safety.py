"""An index loses nothing, and obeys or refuses each setting."""

import shutil

import pytest

from bert_tf import Index, UserError
from tests import samples
from tests.support import SMALL_CLASSIFIER, read_json, refusal, run


@pytest.fixture
def corpus(tmp_path):
    return samples.write_csv(tmp_path / "corpus.csv", ["id", "text"], [("a", "red fox"), ("b", "blue hen")])


@pytest.mark.slow
def test_an_open_index_leaves_nothing_old_in_one_that_was_rebuilt(model, tmp_path):
    old = Index.build(model, ["red fox", "blue hen"], tmp_path)
    Index.build(SMALL_CLASSIFIER, ["blue hen", "green frog", "red fox"], tmp_path, overwrite_index=True)
    of_old = old.search(["fox"], hybrid=True)
    new = Index(tmp_path)
    assert [row["text"] for row in new.search(["fox"], hybrid=True, bm25_weight=1)[0]] == ["red fox"]
    assert of_old == new.search(["fox"], hybrid=True)


def test_overwriting_keeps_the_model_and_its_options(model, corpus, tmp_path):
    folder = tmp_path / "index"
    Index.build(model, ["fox"], folder, query_prompt="the ")
    before = read_json(folder / "index.json")["model"]
    run("search", corpus_file=corpus, index_dir=folder, overwrite_index=True)
    assert read_json(folder / "index.json")["model"] == before


def test_the_output_is_never_the_indexed_corpus_the_index_or_its_model(model, corpus, tmp_path, capsys):
    Index.build(model, corpus, tmp_path / "index")
    (tmp_path / "link.csv").symlink_to(corpus)
    for path in (corpus, tmp_path / "link.csv", tmp_path / "index/index.sqlite", model / "vocab.txt"):
        content = path.read_bytes()
        message = refusal(capsys, "search", index_dir=tmp_path / "index", query="fox", output_file=path)
        assert "--output_file" in message and path.read_bytes() == content


def test_a_truncate_dim_above_the_width_is_refused(model, tmp_path):
    with pytest.raises(UserError, match="truncate_dim"):
        Index.build(model, ["fox"], tmp_path / "index", truncate_dim=1000)
    assert not (tmp_path / "index").exists()


def test_an_update_deletes_the_indexs_old_scores_and_no_others(encoder, corpus, tmp_path, capsys):
    index, metrics = Index.build(None, corpus, tmp_path), tmp_path / "metrics.json"
    (tmp_path / "qrels").write_text("a 0 a 1\n")
    flags = {"index_dir": tmp_path, "query_file": corpus, "qrels_file": tmp_path / "qrels"}
    run("search", **flags)
    index.add([{"id": "c", "text": "frog"}])
    assert not metrics.exists()
    metrics.write_text("mine")
    index.remove(["c"])
    assert "no search wrote" in refusal(capsys, "search", **flags)
    assert metrics.read_text() == "mine"


def test_a_newer_a_damaged_and_a_foreign_folder_are_refused(model, tmp_path):
    folder = tmp_path / "index"
    Index.build(model, ["fox"], folder)
    (folder / "index.sqlite").write_bytes((folder / "index.sqlite").read_bytes()[:20_000])
    with pytest.raises(UserError, match="is damaged"):
        Index(folder)
    assert len(Index.build(None, ["fox", "hen"], folder, overwrite_index=True)) == 2
    (folder / "index.json").write_text('{"format_version": 3}')
    with pytest.raises(UserError, match="Upgrade bert-tf"):
        Index(folder)
    shutil.rmtree(folder)
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match=r"its metrics\.json would be replaced"):
        Index.build(model, ["fox"], tmp_path)
