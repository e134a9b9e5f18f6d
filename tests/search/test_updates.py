"""Adding, changing and removing documents, also beside other processes and with kills."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import apsw
import pandas as pd
import pytest

from bert_tf import Index, UserError, files
from bert_tf.search import updates
from tests.support import ROOT, read_json_lines, run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
STORED = ROOT / "tests" / "stored"
ENGLISH = ["the", "houses", "house", "were", "running", "runs", "through", "old", "town", "with", "|"]
GERMAN = ["die", "Häuser", "Haus", "wurden", "durch", "alte", "Stadt", "gebaut", "und", "nicht", "|"]
QUERIES = ["house runs", "Häuser Stadt", "old town town"]


def everything(index):
    """The results of each kind of search."""
    kinds = [{}, {"hybrid": True}, {"hybrid": True, "bm25_weight": 1}, {"where": {"year": {">=": 2001}}}]
    found = [index.search(QUERIES, top_k=5, **kind) for kind in kinds]
    return len(index), found, index.duplicates(0.9)


def random_row(rng, id, words=ENGLISH):
    return {
        "id": id,
        "text": " ".join(rng.choices(words, k=rng.randint(1, 6))),
        "year": rng.randint(2000, 2002),
    }


@contextlib.contextmanager
def forked(work):
    """Runs `work` in a copy of this process, which is killed when the block ends."""
    pid = os.fork()
    if not pid:
        try:
            work()
        finally:
            os._exit(0)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_any_sequence_of_updates_gives_the_results_of_a_fresh_index(encoder, tmp_path, seed):
    rng, languages = random.Random(seed), set()
    rows = {id: random_row(rng, id) for id in map(str, range(8))}
    index = Index.build(None, list(rows.values()), tmp_path / "updated")
    for step in range(16):
        ids = list(map(str, rng.sample(range(14), rng.randint(1, 8))))
        new = [random_row(rng, id, ENGLISH if step < 5 else GERMAN) for id in ids]
        action = rng.choice(["add", "add", "remove", "fields", "whole"])
        if action == "fields":
            new = [rows.get(row["id"], row) | {"year": row["year"]} for row in new]
        if action in ("remove", "whole"):
            removed = rng.sample(sorted(rows), len(rows) // 3)
            rows = {id: row for id, row in rows.items() if id not in removed}
        if action == "remove":
            index.remove(removed)
        else:
            rows |= {row["id"]: row for row in new}
            if action == "whole":
                Index.build(None, list(rows.values()), tmp_path / "updated", update_index=True)
            else:
                index.add(new)
        fresh = Index.build(None, rng.sample(list(rows.values()), len(rows)), tmp_path / str(step))
        assert everything(index) == everything(fresh)
        assert index.search(QUERIES, top_k=3, approximate=True) == fresh.search(QUERIES, top_k=3)
        languages.add(index.description.language)
    assert "de" in languages


def test_update_index_embeds_only_what_changed_in_the_corpus_file(encoder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = tmp_path / "goods.csv"
    corpus.write_text("sku,about,note,price\na,kettle,x,1\nb,toaster,x,2\nc,blender,x,3\nd,mixer,x,4\n")
    run("search", corpus_file="goods.csv", index_dir="index", id_column="sku", text_column="about")
    corpus.write_text(
        "sku,about,note,price\na,kettle,x,9\nb,oven,x,2\ne,blender,x,3\nd,mixer,x,4\nf,fan,x,5\n"
    )
    encoder.embedded.clear()
    monkeypatch.chdir(tmp_path / "index")
    run("search", index_dir=".", update_index=True, query="kettle", top_k=1)
    out, err = capsys.readouterr()
    assert "2 added, 2 changed, 1 removed" in err
    assert encoder.embedded == ["oven", "fan"]
    assert json.loads(out)["results"][0]["fields"] == {"note": "x", "price": 9}


def test_a_refused_update_changes_nothing(encoder, tmp_path):
    index = Index.build(None, [{"id": n, "text": f"house {n}", "year": 2001} for n in range(3)], tmp_path)
    before, names = everything(index), sorted(os.listdir(tmp_path))
    for rows, message in [
        (["no id"], "no ids"),
        (pd.DataFrame({"text": ["no id"]}), "no ids"),
        ([{"id": "a", "text": "one"}, {"id": "a", "text": "two"}], "repeats the id"),
    ]:
        with pytest.raises(UserError, match=message):
            index.add(rows)
    with pytest.raises(UserError, match="no document with the id '7'"):
        index.remove([0, 7])
    assert (everything(index), sorted(os.listdir(tmp_path))) == (before, names)


def test_an_emptied_index_finds_nothing_and_can_be_filled_again(encoder, tmp_path):
    index = Index.build(None, ["house"], tmp_path)
    assert index.remove([0]) == (0, 0, 1)
    assert everything(index) == (0, [[[], [], []]] * 4, [])
    assert index.add([{"id": "a\0'", "text": "old\0 town"}]) == (1, 0, 0)
    assert [(row["id"], row["text"]) for row in index.search(["town"], hybrid=True)[0]] == [
        ("a\0'", "old\0 town")
    ]


def test_a_stopped_run_goes_on_where_it_stopped(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "BLOCK", 4)
    texts, real = [f"house {number}" for number in range(10)], encoder.documents

    def stopping(block):
        if len(encoder.embedded) == 8:
            raise KeyboardInterrupt
        return real(block)

    encoder.documents = stopping
    with pytest.raises(KeyboardInterrupt):
        Index.build(None, texts, tmp_path)
    with pytest.raises(UserError, match="run the command that began it again"):
        Index(tmp_path)
    encoder.documents = real
    for _ in range(2):
        index = Index.build(None, texts, tmp_path)
    assert encoder.embedded == texts
    assert [each[0]["text"] for each in index.search(texts)] == texts


def test_writers_take_turns(encoder, tmp_path):
    index = Index.build(None, ["house"], tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda id: index.add([{"id": id, "text": f"town {id}"}]), "abcdefgh"))
    assert sorted(row["id"] for row in index.search(["town"], hybrid=True)[0]) == list("0abcdefgh")


@pytest.mark.slow
def test_a_reader_sees_only_whole_states_through_twenty_kills(encoder, tmp_path):
    rng = random.Random(0)
    corpora = [[random_row(rng, str(id)) for id in range(first, first + 60)] for first in (0, 20, 40)]
    options = {"top_k": 100, "hybrid": True, "where": {"year": [2000, 2001]}}
    states = [
        Index.build(None, rows, tmp_path / str(n)).search(QUERIES, **options)
        for n, rows in enumerate(corpora)
    ]
    reader, seen = Index(tmp_path / "0"), set()

    def write_for_ever():
        for step, rows in enumerate(itertools.cycle(rng.sample(corpora, 3))):
            Index.build(
                None, rows, tmp_path / "0", **{"update_index" if step % 4 else "overwrite_index": True}
            )

    for _ in range(20):
        with forked(write_for_ever):
            revision = reader.description.revision
            for _ in range(20_000):  # The kill comes at a random time after the writer's first update.
                if reader.description.revision != revision:
                    break
            else:
                pytest.fail("The writer could not update the index after the last kill.")
            end = time.monotonic() + rng.random() / 10
            while time.monotonic() < end:
                seen.add(states.index(reader.search(QUERIES, **options)))
        assert Index(tmp_path / "0").search(QUERIES, **options) in states
    assert len(seen) > 1


@pytest.mark.parametrize("name", ["search", "search_without_windows"])
@pytest.mark.parametrize("is_writable", [True, False])
def test_an_index_of_format_1_gives_the_results_it_gave(tmp_path, monkeypatch, name, is_writable):
    folder = shutil.copytree(STORED / name / "index", tmp_path / "index")
    monkeypatch.setattr("bert_tf.search.models.Encoder.documents", None)  # Nothing is embedded again.
    if not is_writable:
        monkeypatch.setattr(os, "access", lambda path, mode: path != str(folder))
    (expected,) = read_json_lines(STORED / name / "results.jsonl")
    (found,) = Index(folder, STORED / "search/encoder").search([expected["query"]], hybrid=True)
    assert found == [
        row | {"score": pytest.approx(row["score"], abs=1e-5), "fields": {}} for row in expected["results"]
    ]
    assert (folder / "vectors.npy").exists() != is_writable


def test_the_command_that_built_an_index_of_format_1_adds_its_fields(tmp_path, monkeypatch):
    stored = shutil.copytree(STORED / "search_without_windows", tmp_path / "stored")
    monkeypatch.setattr("bert_tf.search.models.Encoder.documents", None)
    index = Index.build(STORED / "search/encoder", stored / "corpus.csv", stored / "index")
    assert [row["id"] for row in index.search(["b c"], where={"year": 2021})[0]] == ["007"]


@pytest.mark.slow
def test_a_conversion_survives_a_kill_at_each_step(encoder, tmp_path, monkeypatch):
    """The process dies at every fifth of its SQL statements, and before each file that it deletes."""

    def convert_and_die(folder, steps):
        counter, remove = itertools.count(), files.remove

        def step(size=1):
            if max(itertools.islice(counter, size)) >= steps:
                os._exit(0)

        apsw.connection_hooks.append(lambda db: db.trace_v2(apsw.SQLITE_TRACE_STMT, lambda _: step()))
        files.remove = lambda path: (step(5), remove(path))
        Index(folder)
        (folder / "finished").touch()

    def content(folder):
        Index(folder)
        with contextlib.closing(apsw.Connection(str(folder / "index.sqlite"))) as db:
            return db.execute(
                "SELECT id, text, vectors FROM documents JOIN vectors USING (number)"
            ).fetchall()

    expected = content(shutil.copytree(STORED / "search/index", tmp_path / "whole"))
    for steps in itertools.count(0, 5):
        folder = shutil.copytree(STORED / "search/index", tmp_path / str(steps))
        with forked(lambda folder=folder, steps=steps: convert_and_die(folder, steps)) as pid:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        assert content(folder) == expected
        assert not (folder / "bm25").exists()
        if (folder / "finished").exists():
            break
    assert steps > 50 and len(expected) == 4
