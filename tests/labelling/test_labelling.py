"""From no labels to good labels, with MiniLM on the tutorial's tickets."""

import html.parser
import re

import numpy as np
import pandas as pd
import pytest

import bert_tf
from bert_tf.options.starts import MINILM
from bert_tf.runtime.explain import explained
from tests import samples
from tests.samples import CUES
from tests.support import ROOT, read_json, read_json_lines, refusal, run

TICKETS, TEST = (ROOT / "tools/demo_data" / name for name in ("tickets.csv", "tickets_test.csv"))
NAMES = "account: passwords and signing in,billing,delivery,returns"
OFF_TOPIC = ["Who won the cup final?", "Name a moon of Saturn.", "<script>alert(1)</script> sing me a song"]


@pytest.fixture(scope="module")
def from_names(tmp_path_factory):
    """Its eval file has off-topic rows, and one wrong label whose text is HTML."""
    folder = tmp_path_factory.mktemp("names")
    hostile = {"text": ['My parcel <img src=x onerror="alert(1)"> is lost in delivery'], "label": "account"}
    parts = [
        pd.read_csv(TEST),
        pd.DataFrame(hostile),
        pd.DataFrame({"text": OFF_TOPIC, "label": "Out of scope"}),
    ]
    pd.concat(parts).to_csv(folder / "test.csv", index=False)
    flags = {"unlabelled_file": TICKETS, "eval_file": folder / "test.csv", "do_train": True, "do_eval": True}
    run("run_classifier", label_names=NAMES, **flags, output_dir=folder / "out")
    return folder / "out"


@pytest.mark.slow
def test_names_make_an_ordinary_classifier_that_claims_no_calibration(from_names):
    config = read_json(from_names / "config.json")
    assert list(config["id2label"].values()) == ["account", "billing", "delivery", "returns"]
    assert config["architectures"] == ["BertForSequenceClassification"]
    assert read_json(from_names / "metrics.json")["accuracy"] > 0.65
    assert not (from_names / "baselines.json").exists() and not (from_names / "starts.csv").exists()


@pytest.mark.slow
def test_off_topic_rows_choose_a_threshold_and_count_in_no_score(from_names):
    assert pd.read_csv(from_names / "per_label.csv").support.sum() == 41
    confidences = np.array([each["confidence"] for each in bert_tf.Predictor(from_names).predict(OFF_TOPIC)])
    for row in pd.read_csv(from_names / "coverage.csv").itertuples():
        assert row.off_topic_turned_away == pytest.approx(np.mean(confidences < row.min_confidence), abs=1e-4)
    assert "use --min_confidence=" in (from_names / "report.html").read_text()


@pytest.mark.slow
def test_the_page_loads_nothing_and_a_text_stays_text(from_names):
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((from_names / "report.html").read_text())
    assert 'My parcel <img src=x onerror="alert(1)"> is lost' in "".join(texts)
    assert not {"script", "link", "a", "iframe"} & {name for name, _ in tags}
    assert [attributes["src"][:15] for name, attributes in tags if name == "img"] == ["data:image/png;"]
    assert sum(name == "span" for name, _ in tags) > 10


@pytest.mark.slow
def test_explain_weighs_the_deciding_word_most(from_names, tmp_path):
    text = "Hello, 你好, is this invoice really mine?"
    run("predict", init_checkpoint=from_names, text=text, explain=True, output_file=tmp_path / "out.jsonl")
    [answer] = read_json_lines(tmp_path / "out.jsonl")
    assert [answer] == bert_tf.Predictor(from_names, explain=True).predict([text])
    assert all(text[word["start"] : word["end"]] == word["text"] for word in answer["words"])
    assert [word["text"] for word in answer["words"][:3]] == ["Hello", "你", "好"]
    assert max(answer["words"], key=lambda word: word["weight"])["text"] == "invoice"


def test_a_long_text_is_explained_in_a_bounded_number_of_passes():
    def answer(records):
        assert len(records) <= 103
        return [{"score": float("needle" in record["text"] + record["text_b"])} for record in records]

    [found] = explained([{"text": "hay " * 5000, "text_b": "a needle"}], answer)
    assert len(found["words"]) == 5000 and [word["weight"] for word in found["words_b"]] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label_names": "a_name,7"}, "says nothing about its texts"),
        ({"label_names": "good,Good"}, "no name twice"),
        ({"label_names": "good,bad", "do_eval": True}, "needs --eval_file"),
        ({"label_names": "good,bad", "num_train_epochs": 2}, "no effect without --train_file"),
    ],
)
def test_what_names_cannot_do_is_refused(flags, message, tmp_path, capsys):
    assert message in refusal(capsys, "run_classifier", **flags, do_train=True, output_dir=tmp_path)


@pytest.mark.slow
def test_wrong_labels_come_first_and_copies_are_named(tmp_path):
    rows = pd.read_csv(TICKETS)
    changed = [n for n in rows.index if re.search("password", rows.text[n])][:3]
    rows.loc[changed, "label"] = ["delivery", "billing", "returns"]
    rows.loc[160] = [9, rows.text[0].upper(), "billing"]
    rows.loc[1, "label"] = "N/A"
    rows.to_csv(tmp_path / "train.csv", index=False)
    before = (tmp_path / "train.csv").read_bytes()
    files = {"train_file": tmp_path / "train.csv", "output_file": tmp_path / "suspects.csv"}
    run("check_labels", **files, init_checkpoint=MINILM.name, missing_labels="N/A")
    found = pd.read_csv(tmp_path / "suspects.csv").set_index("row")
    assert (tmp_path / "train.csv").read_bytes() == before and len(found) == 160
    assert {n + 1 for n in changed} <= set(found.index[:10])
    assert list(found.suggested_label[[n + 1 for n in changed]]).count("account") >= 2
    assert list(found.text) == list(rows.text[found.index - 1])
    assert "Row 161 has the same text" in found.note[1] and "Row 1 has" in found.note[161]


def cued(count):
    return [f"{samples.FILLER[n % 37]} {samples.FILLER[n // 37]} {CUES[n % 3]}" for n in range(count)]


@pytest.mark.slow
def test_labels_that_mean_the_same_are_named(quick, caplog):
    rng = np.random.default_rng(0)
    labels = [("first", "second", rng.choice(["bill", "invoice"]))[n % 3] for n in range(180)]
    bert_tf.check_labels(
        pd.DataFrame({"text": cued(180), "label": labels}), init_checkpoint=quick["init_checkpoint"]
    )
    assert re.findall("The labels (.*) seem", caplog.text) == ["'bill' and 'invoice'"]


@pytest.mark.slow
def test_a_missing_label_of_several_is_found(quick):
    rows = [{"text": text, "labels": ["all", "abc"[n % 3]]} for n, text in enumerate(cued(180))]
    rows[30]["labels"] = ["all"]
    first = bert_tf.check_labels(rows, init_checkpoint=quick["init_checkpoint"])[0]
    assert (first["row"], first["label"], first["suggested_label"]) == (31, "all", "a|all")


@pytest.mark.slow
def test_chosen_rows_are_new_and_go_back_into_training_once_filled_in(quick, tmp_path, capsys):
    texts, model = [f"={text}" for text in cued(150)], {"init_checkpoint": quick["init_checkpoint"]}
    samples.write_csv(
        tmp_path / "a.csv", ["Review", "class"], [(text, "abc"[n % 3]) for n, text in enumerate(texts[:30])]
    )
    pool = [*texts, *(text.upper() for text in texts)]
    samples.write_csv(
        tmp_path / "pool.csv", ["text", "shop"], [(text, f"{n:03}") for n, text in enumerate(pool)]
    )
    flags = model | {"unlabelled_file": tmp_path / "pool.csv", "top_k": 60}
    run("select_rows", **flags, train_file=tmp_path / "a.csv", output_file=tmp_path / "b.csv")
    chosen = pd.read_csv(tmp_path / "b.csv", dtype=str)
    assert list(chosen) == ["Review", "class", "suggested_label", "shop"] and chosen["class"].isna().all()
    assert len(set(chosen.shop)) == 60 and all(30 <= int(shop) < 150 for shop in chosen.shop)

    both = f"{tmp_path / 'a.csv'},{tmp_path / 'b.csv'}"
    training = model | {"do_train": True, "output_dir": tmp_path / "out"}
    assert "empty label" in refusal(capsys, "run_classifier", **training, train_file=both)
    chosen[["Review", "suggested_label"]].to_csv(tmp_path / "c.csv", index=False)
    assert "no column with a usual name" in refusal(
        capsys, "run_classifier", **training, train_file=tmp_path / "c.csv"
    )

    chosen.assign(**{"class": ["abc"[int(shop) % 3] for shop in chosen.shop]}).to_csv(
        tmp_path / "b.csv", index=False
    )
    run("select_rows", **flags, train_file=both, output_file=tmp_path / "d.csv")
    assert {int(shop) for shop in (*chosen.shop, *pd.read_csv(tmp_path / "d.csv").shop)} == set(
        range(30, 150)
    )


@pytest.mark.slow
def test_before_any_label_the_rows_come_from_all_over_the_data():
    tickets = pd.read_csv(TICKETS).rename(columns={"label": "truth"})
    assert {row["truth"] for row in bert_tf.select_rows(None, tickets, 12)} == set(tickets.truth)
    named = bert_tf.select_rows(None, tickets, 12, label_names=NAMES)
    assert sum(row["suggested_label"] == row["truth"] for row in named) >= 8
