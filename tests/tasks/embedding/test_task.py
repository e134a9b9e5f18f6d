"""Training and scoring sentence vectors, from every kind of file, and a reranker from the same files."""

import json
import math
import random
import subprocess

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special, stats

import bert_tf
from bert_tf.options.data import TableOptions
from bert_tf.tasks.embedding import negatives
from bert_tf.tasks.embedding.metrics import Scorer
from bert_tf.tasks.embedding.pairs import Kind, Pair, Pairs, read_pairs
from bert_tf.tasks.embedding.task import Embedding
from tests import samples
from tests.samples import write_beir, write_csv
from tests.support import INPUTS, PEERS_PYTHON, needs_peers, read_json, read_json_lines, refusal, run

TEXTS = [samples.WORDS[40], " ".join(samples.WORDS[:90]), "Zürich 北京", ""]
ENCODE = """
import json, sys, sentence_transformers
model = sentence_transformers.SentenceTransformer(sys.argv[1])
print(json.dumps([f(sys.argv[2:]).tolist() for f in (model.encode, model.encode_query, model.encode_document)]))
"""


def vectors(folder, texts, **options):
    return np.array([answer["embedding"] for answer in bert_tf.Predictor(folder, **options).predict(texts)])


@pytest.fixture(scope="module")
def trained(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    flags = {"dimensions": "32,16", "mine_negatives": 1, "document_prompt": "the ", "num_train_steps": 150}
    run(
        "run_embedding",
        **quick,
        **flags,
        train_file=write_beir(folder / "beir"),
        do_eval=True,
        output_dir=folder / "out",
    )
    return folder


@pytest.mark.slow
def test_a_beir_folder_trains_and_is_scored_beside_the_start_and_bm25(trained):
    metrics, baselines = (read_json(trained / "out" / name) for name in ("metrics.json", "baselines.json"))
    assert next(iter(metrics)) == "ndcg_at_10"
    assert min(metrics["ndcg_at_10"], metrics["mrr_at_10"], metrics["ndcg_at_10_dim_16"]) > 0.8
    assert max(baselines[name]["ndcg_at_10"] for name in ("start", "bm25")) < 0.5
    assert baselines["start"] == read_json(trained / "out/metrics_before.json")


@pytest.mark.slow
def test_the_scores_are_those_of_the_vectors(trained):
    corpus, queries = (read_json_lines(trained / "beir" / f"{name}.jsonl") for name in ("corpus", "queries"))
    judged = pd.read_csv(trained / "beir/qrels/test.tsv", sep="\t")
    asked = [next(query["text"] for query in queries if query["_id"] == id) for id in judged["query-id"]]
    documents = vectors(trained / "out", [f"{row['title']} {row['text']}" for row in corpus], prompt="the ")
    order = np.argsort(-vectors(trained / "out", asked) @ documents.T)
    ranks = [
        [corpus[at]["_id"] for at in row].index(id) + 1
        for row, id in zip(order, judged["corpus-id"], strict=True)
    ]
    metrics = read_json(trained / "out/metrics.json")
    assert metrics["ndcg_at_10"] == pytest.approx(
        np.mean([(rank <= 10) / math.log2(rank + 1) for rank in ranks])
    )
    assert metrics["mrr_at_10"] == pytest.approx(np.mean([(rank <= 10) / rank for rank in ranks]))
    again = bert_tf.Predictor(trained / "out").evaluate(trained / "beir")
    assert again["ndcg_at_10"] == pytest.approx(metrics["ndcg_at_10"])


@needs_peers
@pytest.mark.slow
def test_sentence_transformers_and_the_export_give_the_same_vectors(trained, tmp_path):
    result = subprocess.run(
        [PEERS_PYTHON, "-c", ENCODE, trained / "out", *TEXTS], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    plain, queries, documents = json.loads(result.stdout)
    ours = vectors(trained / "out", TEXTS)
    np.testing.assert_allclose([plain, queries], [ours, ours], atol=1e-5)
    np.testing.assert_allclose(documents, vectors(trained / "out", TEXTS, prompt_name="document"), atol=1e-5)
    export = tf.saved_model.load(bert_tf.Predictor(trained / "out").export(tmp_path))
    np.testing.assert_allclose(
        export.signatures["serving_default"](text=tf.constant(TEXTS))["embedding"], ours, atol=1e-5
    )


@pytest.mark.slow
def test_scored_pairs_train_from_python_and_give_spearman(quick, tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(200):
        first, second = rng.randrange(3), rng.randrange(3)
        texts = [f"{samples.CUES[cue]} {samples.phrase(rng, 4)}" for cue in (first, second)]
        rows.append({"sentence1": texts[0], "sentence2": texts[1], "score": 5 - 2.5 * abs(first - second)})
    test = pd.DataFrame(rows[160:])
    model = bert_tf.train(
        "embedding",
        quick["init_checkpoint"],
        rows[:160],
        eval_data=test,
        output_dir=tmp_path,
        learning_rate=3e-3,
    )
    first, second = (
        np.array([row["embedding"] for row in model.predict(test[name])]) for name in test.columns[:2]
    )
    spearman = stats.spearmanr(test.score, np.sum(first * second, axis=1)).statistic
    assert read_json(tmp_path / "metrics.json")["spearman"] == pytest.approx(spearman, abs=1e-3)
    assert spearman > 0.8 > read_json(tmp_path / "metrics_before.json")["spearman"]


@pytest.mark.slow
def test_labelled_texts_come_to_lie_by_their_label(quick, tmp_path):
    data = samples.write_reviews(tmp_path / "reviews.csv", 200)
    run(
        "run_embedding",
        **quick,
        train_file=data,
        do_eval=True,
        num_train_steps=100,
        output_dir=tmp_path / "out",
    )
    assert read_json(tmp_path / "out/metrics.json")["ndcg_at_10"] > 0.95


def test_no_right_answer_is_a_negative():
    a, b, c, x, y, z, w = samples.WORDS[:7]
    rows = [Pair(a, x, a, "", (w,)), Pair(a, y, a, ""), Pair(b, x, b, "", (y,)), Pair(c, z, c, "", (c,))]
    task = Embedding.for_checkpoint(samples.small_model())
    examples = task.examples(Pairs(Kind.MATCHED, rows))
    outputs = np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32)
    unit = outputs / np.linalg.norm(outputs, axis=2, keepdims=True)
    # For each anchor, the places (row, text) of its own positive and of all that is wrong for it.
    places = [
        [(0, 1), (3, 1), (0, 2), (3, 2)],
        [(1, 1), (3, 1), (0, 2), (3, 2)],
        [(2, 1), (1, 1), (3, 1), (0, 2), (2, 2), (3, 2)],
        [(3, 1), (0, 1), (1, 1), (2, 1), (0, 2), (2, 2)],
    ]
    expected = [
        -special.log_softmax([20 * unit[n, 0] @ unit[at] for at in each])[0] for n, each in enumerate(places)
    ]
    np.testing.assert_allclose(
        task.losses(examples, {"embedding": outputs})["pair"], expected, rtol=1e-4, atol=1e-6
    )


def test_mining_takes_the_nearest_text_that_is_further_than_the_positive():
    angles = {"q": 0, "too near": 0.1, "right": 0.2, "also right": 0.3, "hard": 0.4, "easy": 1.5, "other": 3}
    rows = [Pair("q", "right", "q", ""), Pair("q", "also right", "q", "")]
    rows += [Pair("other", text, "other", "") for text in ("easy", "hard", "too near")]

    def embed(texts, role):
        return np.array([[math.cos(angles[text]), math.sin(angles[text])] for text in texts], np.float32)

    mined = negatives.mined(Pairs(Kind.MATCHED, rows), 1, embed, (None, None))
    assert [row.negatives for row in mined.rows[:2]] == [("hard",), ("hard",)]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("text\na\nb\n", {}, "neither a second text nor a label"),
        ("query,positive\na,b\nc,\n", {}, "line 3 has no 'positive'"),
        ("query,positive\na,b\na,c\n", {}, "only one query"),
        ("text_a,text_b,score\na,b,1\nc,d,1\n", {}, "the same score"),
        ("text_a,text_b,score\na,b,1\nc,d,2\n", {"mine_negatives": 1}, "pairs without a score"),
        ("query,positive\na,b\nc,d\n", {"dimensions": "64,8"}, "the vectors have 32"),
        ("query,positive\na,b\nc,d\n", {"dimensions": "half"}, "whole numbers"),
    ],
)
@pytest.mark.slow
def test_data_that_cannot_teach_is_refused(quick, tmp_path, capsys, content, flags, message):
    (data := tmp_path / "pairs.csv").write_text(content)
    assert message in refusal(
        capsys, "run_embedding", **quick, **flags, train_file=data, output_dir=tmp_path / "out"
    )


@pytest.mark.slow
def test_run_classifier_makes_a_reranker_of_the_same_files(quick, tmp_path):
    rng = random.Random(0)
    rows = [
        (samples.phrase(rng), f"{samples.CUES[0]} {samples.phrase(rng)}", samples.phrase(rng))
        for _ in range(64)
    ]
    data = write_csv(tmp_path / "pairs.csv", ["query", "positive", "negative"], rows)
    run(
        "run_classifier",
        **quick,
        train_file=data,
        do_eval=True,
        num_train_steps=100,
        output_dir=tmp_path / "out",
    )
    assert read_json(tmp_path / "out/metrics.json")["f1"] > 0.9
    index = bert_tf.Index.build(
        quick["init_checkpoint"], [row[2] for row in rows[:9]] + [rows[0][1]], tmp_path / "index"
    )
    assert index.search([rows[0][0]], top_k=1, reranker=tmp_path / "out")[0][0]["text"] == rows[0][1]


def test_a_reranker_gets_negatives_that_share_the_querys_words():
    rows = [
        Pair("red fox", "a fox", "1", ""),
        Pair("wine", "red wine", "2", ""),
        Pair("tea", "green tea", "3", ""),
    ]
    wrong = [
        row.text_b
        for row in negatives.for_reranker(Pairs(Kind.MATCHED, rows))
        if row.text == "red fox" and not row.label
    ]
    assert wrong == ["red wine", "green tea"]


def test_a_query_is_not_its_own_result():
    pairs = read_pairs(str(INPUTS / "self_match"), TableOptions(), "test")
    topics = ("car", "homework", "museum", "zoo")

    def embed(texts, role):
        """A query is nearest to itself, and then to the other text on its topic."""
        queries = pairs.beir.queries.values()
        rows = [[*(topic in text.lower() for topic in topics), 0.1 * (text in queries)] for text in texts]
        return np.array(rows, np.float32)

    evaluation = Scorer(pairs, None, None).evaluate(embed, "cosine", ())
    assert evaluation.metrics["ndcg_at_10"] == evaluation.explain().baselines["bm25"]["ndcg_at_10"] == 1


@pytest.mark.parametrize("binary", ["run_embedding", "run_classifier"])
def test_an_unread_score_stops_the_run(quick, tmp_path, capsys, binary):
    files = {"train_file": INPUTS / "unread_score.csv", "output_dir": tmp_path / "out"}
    assert "--label_column=is_relevant" in refusal(capsys, binary, **quick, **files)
