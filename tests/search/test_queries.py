"""Filters, words, the graph and duplicates, with an encoder that needs no TensorFlow."""

import datetime
import itertools
import json
import math
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

from bert_tf import Index, UserError
from bert_tf.search import exact
from bert_tf.tasks.embedding.ranking import Bm25
from tests.support import ROOT, read_json, run

SHOP = """id,text,year,price,zip,city,day,new
a,kettle,2019,9.5,007,"Paris, Texas",2020-01-31,true
b,kettle lid,2020,10,7,Paris,2020-02-01T10:00:00,false
c,toaster,2020,100,A1,x' OR '1'='1,2020-12-31,false
d,oven,,0.5,A1,Texas,2021-01-01,true
"""


@pytest.fixture
def shop(encoder, tmp_path):
    (tmp_path / "shop.csv").write_text(SHOP)
    return Index.build(None, tmp_path / "shop.csv", tmp_path / "index")


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(60)}" for _ in range(rng.randint(2, 5))) for _ in range(count)]


def ids(results):
    return [row["id"] for row in results]


def test_a_result_has_the_other_columns_with_their_types(shop):
    expected = {
        "year": 2019,
        "price": 9.5,
        "zip": "007",
        "city": "Paris, Texas",
        "day": "2020-01-31",
        "new": True,
    }
    assert json.dumps(shop.search(["kettle"])[0][0]["fields"]) == json.dumps(expected)


def test_filters_as_dicts_and_as_flags(shop):
    for where, expected in [
        ({"year": 2020}, "bc"),
        ({"year": "2020", "new": False}, "bc"),
        ({"year": np.array([2019, 1900])}, "a"),
        ({"year": []}, ""),
        ({"price": {">": 9.5, "<=": 100}}, "bc"),
        ({"day": {"<=": datetime.date(2020, 2, 1)}}, "ab"),
        ({"city": "x' OR '1'='1"}, "c"),
        ({"city": "%"}, ""),
        ("zip=007", "a"),
        ("zip=7", "b"),
        ("price=10.0,0.5", "bd"),
        ("new=TRUE", "ad"),
        ("city=Paris, Texas", "a"),
        ("city=Texas,Paris", "bd"),
        (["price >= 10", "day<2020-12"], "b"),
    ]:
        for options in ({}, {"hybrid": True}, {"approximate": True}):
            assert sorted(ids(shop.search(["kettle"], where=where, **options)[0])) == list(expected), where


def test_a_filter_that_could_mislead_is_refused(shop):
    for where, message in [
        ({"yeer": 2020}, "The fields are city, day"),
        ({'year" OR 1 --': 2020}, "No document has the field"),
        ({"year": {"$gt": 1}}, "Its keys must be"),
        ({"year": None}, "cannot look for None"),
        ("zip>5", "holds '007', which is not a number"),
        ("year>2020-01-01", "holds 2019, which is not a date"),
        ("day>31/01/2020", "Give a number, or a date"),
        ("year!=2020", "is no condition"),
        ("year==2020", "is no condition"),
    ]:
        with pytest.raises(UserError, match=message):
            shop.search(["kettle"], where=where)


def test_a_filter_comes_before_the_ranking_and_reads_lists(encoder, tmp_path):
    rows = [
        {"text": text, "tags": [n % 50, "all"], "more": {"n": n}} for n, text in enumerate(random_texts(300))
    ]
    index = Index.build(None, rows, tmp_path)
    (everything,) = index.search(["w1 w2"], top_k=300)
    (found,) = index.search(["w1 w2"], top_k=4, where={"tags": 7, "more.n": {">": 10}})
    assert found == [row for row in everything if row["id"] in ("57", "107", "157", "207", "257")][:4]


@pytest.mark.parametrize(
    ("corpus", "queries", "qrels"),
    [
        ("self_match", "self_match", "self_match/qrels/test.tsv"),
        ("headerless_ids/collection.tsv", "headerless_ids/queries.tsv", "headerless_ids/qrels.txt"),
        (
            "headerless_ids/collection.tsv",
            "headerless_ids/queries_own_ids.tsv",
            "headerless_ids/qrels_own_ids.txt",
        ),
    ],
)
def test_beirs_and_ms_marcos_files_get_their_true_score(
    encoder, tmp_path, monkeypatch, corpus, queries, qrels
):
    monkeypatch.chdir(ROOT / "tests/inputs")
    flags = {"corpus_file": corpus, "query_file": queries, "qrels_file": qrels}
    run("search", index_dir=tmp_path, hybrid=True, bm25_weight=1, **flags)
    assert read_json(tmp_path / "metrics.json")["ndcg_at_10"] == 1


def test_a_table_of_results_has_a_column_for_each_field(encoder, tmp_path):
    rows = [{"id": "a", "text": "kettle", "year": 1}, {"id": "b", "text": "oven", "score": 5, "year": 2}]
    Index.build(None, [*rows, {"id": "c", "text": "kettle", "year": 3}], tmp_path)
    run("search", index_dir=tmp_path, query="kettle", where="year<3", output_file=tmp_path / "found.csv")
    table = pd.read_csv(tmp_path / "found.csv")
    assert list(table) == ["query_id", "query", "rank", "id", "score", "text", "year", "fields.score"]
    assert (list(table.id), table["fields.score"][1]) == (["a", "b"], 5)


def by_words(index, query):
    return ids(index.search([query], hybrid=True, bm25_weight=1)[0])


def test_bm25_finds_words_in_any_script_and_spelling(encoder, tmp_path):
    index = Index.build(None, Path(__file__).with_name("bm25_words.csv"), tmp_path)
    index.add(
        [
            {"id": "ko", "text": "비밀번호를 잊었어요"},
            {"id": "hi", "text": "हिन्दी में खोज"},
            {"id": "zh", "text": "我的猫很好"},
        ]
    )
    expected = {
        "パスワード": "ja", "ﾊﾟｽﾜｰﾄﾞ": "ja", "設定": "ja", "รหัสผ่าน": "th", "crème": "nfd", "CREME": "nfd",
        "xr200": "wide", "par\xadcel": "en", '"parcel" NEAR(* OR': "en", "비밀번호": "ko", "खोज": "hi", "猫": "zh",
    }  # fmt: skip
    assert {query: by_words(index, query) for query in expected} == {
        query: [id] for query, id in expected.items()
    }


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["Die Häuser sind alt", "Der Hund schläft nicht"], "das Haus"),
        (["Les chevaux courent", "La maison est grande"], "le cheval"),
        (["Книги лежат на столе", "Посылка будет идти три дня"], "книга"),
        (["Taloissa on ikkunoita", "Koira nukkuu lattialla"], "talo"),
    ],
)
def test_stems_fit_the_language(encoder, tmp_path, texts, query):
    assert by_words(Index.build(None, texts, tmp_path), query) == ["0"]
    assert by_words(Index.build(None, texts, tmp_path, language="en"), query) == []


def test_bm25_is_lucenes_in_memory_and_in_the_index(encoder, tmp_path):
    (hits,) = Bm25(["The foxes ran", "a fox, a fox and a hen", "北京", "..."]).search(["FOX of"], 10)
    idf, mean_length = math.log(1 + 2.5 / 2.5), (2 + 3 + 3 + 1) / 4
    expected = [idf * n / (n + 1.5 * (0.25 + 0.75 * length / mean_length)) for n, length in ((2, 3), (1, 2))]
    assert hits == [(1, pytest.approx(expected[0])), (0, pytest.approx(expected[1]))]

    texts, query = [*random_texts(80), "..."], "w1 w2 w2 w3"
    (hits,) = Bm25(texts).search([query], 100)
    (found,) = Index.build(None, texts, tmp_path).search([query], top_k=100, hybrid=True, bm25_weight=1)
    expected = {str(row): score / hits[0][1] for row, score in hits}
    assert {row["id"]: row["score"] for row in found} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("similarity", "metric"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_a_distance_ranks_as_scipy_does(encoder, tmp_path, similarity, metric):
    encoder.similarity = encoder.description["similarity"] = similarity
    texts = random_texts(50)
    distances = distance.cdist(encoder.queries(texts[:1]), encoder.queries(texts), metric)[0]
    for approximate in (False, True):
        (found,) = Index.build(None, texts, tmp_path).search(texts[:1], top_k=5, approximate=approximate)
        assert [-row["score"] for row in found] == pytest.approx(np.sort(distances)[:5], abs=1e-5)


@pytest.mark.slow
def test_the_graph_has_the_recall_that_it_logs_and_follows_updates(encoder, tmp_path, caplog):
    index, queries = Index.build(None, random_texts(4000), tmp_path), random_texts(100, seed=1)
    both = zip(index.search(queries, approximate=True), index.search(queries), strict=True)
    recall = np.mean([row["score"] >= true[-1]["score"] for found, true in both for row in found])
    logged = float(re.search(r"recall@10 of ([\d.]+)", caplog.text)[1])
    assert recall >= 0.95 and logged == pytest.approx(recall, abs=0.03)

    caplog.clear()
    best = index.search(queries[:1], approximate=True)[0][0]["id"]
    index.remove([best])
    index.add([{"id": "new", "text": "quite other words"}])
    first, second = Index(tmp_path).search([queries[0], "quite other words"], approximate=True)
    assert best not in ids(first) and len(first) == 10 and second[0]["id"] == "new"
    assert "Building the graph" not in caplog.text and "recall@10" in caplog.text


def test_a_graph_that_is_damaged_or_of_another_index_is_built_again(encoder, tmp_path):
    Index.build(None, random_texts(50), tmp_path / "a").search(["w1"], approximate=True)
    Index.build(None, random_texts(50, seed=1), tmp_path / "b")
    graph = (tmp_path / "a/graph.bin").read_bytes()
    for name, content in (("b", graph), ("a", graph[:-100])):
        (tmp_path / name / "graph.bin").write_bytes(content)
        index = Index(tmp_path / name)
        assert index.search(["w1"], top_k=2, approximate=True) == index.search(["w1"], top_k=2)
        assert (tmp_path / name / "graph.bin").read_bytes() != content


def test_many_queries_get_what_each_gets_alone_and_ids_settle_ties(encoder, tmp_path):
    texts = [*random_texts(4000), *["w1 w2"] * 30]
    rows = [{"id": len(texts) - number, "text": text} for number, text in enumerate(texts)]
    index, queries = Index.build(None, rows, tmp_path), ["w1 w2", *random_texts(24, seed=1)]
    together = index.search(queries, top_k=2)
    assert together == [index.search([query], top_k=2)[0] for query in queries]
    assert ids(together[0]) == ["1", "2"]


def test_duplicates_are_all_the_close_pairs_once(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(exact, "_TILE", 16)
    texts = [*random_texts(100), "w1 w2", "w2 w1", "w1 w2"]
    vectors = encoder.queries(texts)
    cosines = {(str(a), str(b)): vectors[a] @ vectors[b] for a, b in itertools.combinations(range(103), 2)}
    index = Index.build(None, texts, tmp_path)
    run("search", index_dir=tmp_path, duplicates=0.7)
    pairs = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    expected = {pair: cosine for pair, cosine in cosines.items() if cosine >= 0.7}
    assert {(row["id"], row["other_id"]): row["score"] for row in pairs} == pytest.approx(expected, abs=1e-5)
    assert len(pairs) == len(expected) > 10
    assert len(index.duplicates(1)) == sum(cosine > 0.9999 for cosine in cosines.values()) >= 3
