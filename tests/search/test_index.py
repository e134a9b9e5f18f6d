"""Building an index, searching it, and scoring a run."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import bert_tf
from bert_tf.inference.predictor import Opened
from tests import samples
from tests.support import (
    PEERS_PYTHON,
    SMALL_CLASSIFIER,
    needs_peers,
    read_json,
    read_json_lines,
    refusal,
    run,
)

MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
ARTICLES = {
    "007": "Refunds reach your account within five days.",
    "a b": "Parcels leave our warehouse every morning.",
    "=1+1": "Error XK-4471 means that the filter is blocked.",
    "北": "You can change your password in the settings.",
}
TEXTS = list(dict.fromkeys(text for text, _ in samples.reviews(40)))
PEER = """
import json, sys, sentence_transformers as st
encoder, reranker, query, *texts = sys.argv[1:]
model = st.SentenceTransformer(encoder)
similar = model.similarity(model.encode_query([query]), model.encode_document(texts))[0]
print(json.dumps([similar.tolist(), st.CrossEncoder(reranker).predict([(query, text) for text in texts]).tolist()]))
"""


@pytest.fixture(scope="module")
def index(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    return bert_tf.Index.build(model, TEXTS, folder), folder


def unit_vectors(model, texts):
    return np.array([row["embedding"] for row in bert_tf.Predictor(model, normalize=True).predict(texts)])


@pytest.mark.slow
@needs_peers
def test_one_command_goes_from_a_csv_to_the_answer_that_sentence_transformers_gives(tmp_path, capsys):
    corpus, query = (
        samples.write_csv(tmp_path / "help.csv", ["ID", "Text"], ARTICLES.items()),
        "I want my money back",
    )
    run("search", corpus_file=corpus, index_dir=tmp_path / "index", query=query)
    found = json.loads(capsys.readouterr().out)["results"]
    assert (found[0]["id"], found[0]["text"]) == next(iter(ARTICLES.items()))
    assert read_json(tmp_path / "index/index.json")["model"]["source"].startswith(f"{MINILM}@")
    (reranked,) = bert_tf.Index(tmp_path / "index").search([query], reranker=RERANKER)
    result = subprocess.run(
        [PEERS_PYTHON, "-c", PEER, MINILM, RERANKER, query, *ARTICLES.values()], capture_output=True
    )
    for ours, theirs in zip((found, reranked), json.loads(result.stdout), strict=True):
        expected = sorted(zip(theirs, ARTICLES, strict=True), reverse=True)
        assert [(row["score"], row["id"]) for row in ours] == [
            (pytest.approx(s, abs=1e-4), id) for s, id in expected
        ]


def test_the_vectors_are_the_models_and_the_search_is_exact(model, index):
    with contextlib.closing(sqlite3.connect(index[1] / "index.sqlite")) as db:
        blobs = db.execute("SELECT vectors FROM documents JOIN vectors USING (number) ORDER BY number")
        vectors = np.array([np.frombuffer(blob, "<f4") for (blob,) in blobs])
    np.testing.assert_allclose(vectors, unit_vectors(model, TEXTS), atol=1e-6)
    (found,) = bert_tf.Index(index[1]).search(pd.Series([TEXTS[3]]), top_k=1000)
    assert [row["id"] for row in found] == [str(at) for at in np.argsort(-vectors @ vectors[3])]


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (["Parcels take three days."], MINILM),
        (["設定を開きます"], "multilingual"),
        (
            [
                *(f"Parcel number {n} takes three days, and is left at the door." for n in range(8)),
                "設定を開きます",
                "So erhalten Sie Ihr Geld zurück.",
            ],
            "multilingual",
        ),
    ],
)
def test_the_default_model_knows_the_corpuss_language(model, tmp_path, monkeypatch, texts, name):
    asked, real = [], Opened.of
    monkeypatch.setattr(Opened, "of", lambda source: asked.append(source) or real(model))
    bert_tf.Index.build(None, texts, tmp_path)
    assert name in asked[0]


@pytest.mark.slow
def test_hybrid_finds_a_word_that_the_model_does_not_know(model, tmp_path):
    corpus = [f"{samples.WORDS[5]} {code}" for code in ("жар", "жук", "шум")]
    for opened in (bert_tf.Index.build(model, corpus, tmp_path), bert_tf.Index(tmp_path)):
        found = opened.search(["жук", "the of"], hybrid=True, bm25_weight=0.6)
        assert found[0][0]["text"] == corpus[1] and found[0][0]["score"] > found[0][1]["score"]
        assert len(found[1]) == 3
    assert [row["text"] for row in opened.search(["шум"], hybrid=True, bm25_weight=1)[0]] == [corpus[2]]


@pytest.mark.slow
def test_windows_find_the_end_of_a_long_document(model, tmp_path, caplog):
    ending = " ".join(samples.WORDS[50:61])
    corpus = [" ".join([*samples.FILLER * 2, ending]), *TEXTS[:5], ""]
    cut = bert_tf.Index.build(model, corpus, tmp_path / "cut", max_seq_length=24)
    assert "1 of 7 documents were cut to 24 tokens" in caplog.text
    bert_tf.Index.build(model, corpus, tmp_path / "all", max_seq_length=24, truncation="windows")
    (found,) = bert_tf.Index(tmp_path / "all").search([ending])
    assert found[0]["text"] == corpus[0] and sorted(row["id"] for row in found) == list("0123456")
    assert found[0]["score"] > next(row["score"] for row in cut.search([ending])[0] if row["id"] == "0")


@pytest.mark.slow
def test_an_index_refuses_another_model_or_corpus_until_it_is_overwritten(model, index, tmp_path):
    folder = shutil.copytree(index[1], tmp_path / "index")
    assert len(bert_tf.Index(folder, bert_tf.Predictor(shutil.copytree(model, tmp_path / "moved")))) == len(
        TEXTS
    )
    for other in (
        SMALL_CLASSIFIER,
        bert_tf.Predictor(model, pooling="cls"),
        bert_tf.Predictor(model, prompt="the "),
    ):
        with pytest.raises(bert_tf.UserError, match=f"was built with {model}, not with"):
            bert_tf.Index(folder, other)
    with pytest.raises(bert_tf.UserError, match="holds other documents"):
        bert_tf.Index.build(model, TEXTS[1:], folder)
    with pytest.raises(bert_tf.UserError, match="repeats the id '1'"):
        bert_tf.Index.build(model, [{"id": 1, "text": "a"}] * 2, folder, overwrite_index=True)
    assert bert_tf.Index(folder).search(TEXTS[:1], hybrid=True) == index[0].search(TEXTS[:1], hybrid=True)
    replaced = bert_tf.Index.build(SMALL_CLASSIFIER, ["fox"], folder, overwrite_index=True)
    assert [row["text"] for row in replaced.search(["fox"], hybrid=True)[0]] == ["fox"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("lines.txt", "one, two\n\nthree\n", {"1": "one, two", "3": "three"}),
        ("table.csv", "Help pages\n\nTitle;Body;Doc ID\nA;one;x\n;;\n;two;07\n", {"x": "A one", "07": "two"}),
        ("faq.csv", "ID,Question,Answer\n5,Why?,one\n", {"5": "Why? one"}),
        ("goods.csv", "sku,name,description\nA1,Kettle,one\n", {"1": "Kettle one"}),
        ("table.jsonl", '{"text": "one"}\n{"text": "two"}\n', {"1": "one", "2": "two"}),
    ],
)
def test_a_corpus_is_read_as_users_save_it(encoder, tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    (found,) = bert_tf.Index.build(None, tmp_path / name, tmp_path / "index").search(["one"])
    assert {row["id"]: row["text"] for row in found} == expected


@pytest.mark.parametrize(
    "flags",
    [{}, pytest.param({"hybrid": True, "reranker": RERANKER, "rerank_depth": 5}, marks=pytest.mark.slow)],
)
def test_trec_eval_scores_the_run_file_as_the_metrics_do(encoder, tmp_path, flags):
    beir, folder = samples.write_beir(tmp_path / "beir"), tmp_path / "index"
    common = {"index_dir": folder, "top_k": 3, "output_file": tmp_path / "found.jsonl", **flags}
    run("search", corpus_file=beir, qrels_file=beir / "qrels/test.tsv", **common)
    judged = {
        query: {id: grade} for query, id, grade in pd.read_csv(beir / "qrels/test.tsv", sep="\t").values
    }
    with open(folder / "run.trec") as file:
        values = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut_10"}).evaluate(pytrec_eval.parse_run(file))
    metrics = read_json(folder / "metrics.json")
    assert (
        0 < metrics["ndcg_at_10"] == pytest.approx(np.mean([each["ndcg_cut_10"] for each in values.values()]))
    )
    assert [len(row["results"]) for row in read_json_lines(tmp_path / "found.jsonl")] == [3] * len(judged)

    (tmp_path / "qrels").write_text(
        "".join(f"{query} 0 {id} 1\n" for query in judged for id in judged[query])
    )
    run("search", query_file=beir / "queries.jsonl", qrels_file=tmp_path / "qrels", **common)
    assert read_json(folder / "metrics.json") == pytest.approx(metrics)


def test_a_frames_index_gives_the_ids_and_a_lone_column_needs_a_plain_header(encoder, tmp_path):
    frame = pd.DataFrame({"sku": [77, 88], "remarks": TEXTS[:2]}).set_index("sku")
    assert bert_tf.Index.build(None, frame, tmp_path / "a").search(TEXTS[1:2])[0][0]["id"] == "88"
    (tmp_path / "one.csv").write_text("My documents\ntext\nship it\n")
    with pytest.raises(bert_tf.UserError, match="If it is a title, delete it"):
        bert_tf.Index.build(None, tmp_path / "one.csv", tmp_path / "b")


def test_a_table_of_results_has_a_row_for_each(index, tmp_path):
    queries = samples.write_csv(
        tmp_path / "queries.csv", ["qid", "question"], [("a", TEXTS[1]), ("b", "=1+1")]
    )
    run("search", index_dir=index[1], query_file=queries, top_k=2, output_file=tmp_path / "found.xlsx")
    table = pd.read_excel(tmp_path / "found.xlsx")
    assert list(table) == ["query_id", "query", "rank", "id", "score", "text"]
    assert (list(table["query"]), table.text[0]) == ([TEXTS[1]] * 2 + ["=1+1"] * 2, TEXTS[1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "Give --corpus_file"),
        ({"query": "a", "duplicates": 0.9}, "with --duplicates"),
        ({"update_index": True}, "does not know of a corpus file"),
        ({"update_index": True, "language": "german"}, "no code of two letters"),
        ({"query": " "}, "is empty"),
        ({"query": "a", "bm25_weight": 0.2}, "without --hybrid"),
        ({"query": "a", "truncation": "windows"}, "was built with"),
        ({"query": "a", "reranker": SMALL_CLASSIFIER}, "does not give one score"),
        ({"query": "a", "index_dir": "nowhere"}, "holds no finished index"),
    ],
)
def test_mistakes_are_named(index, capsys, flags, message):
    assert message in refusal(capsys, "search", **{"index_dir": index[1]} | flags)
