"""A tagger's predictions come back in the form that came in. The tagger here knows a few names by heart."""

import re

import pandas as pd
import pytest

from bert_tf.data.tables import open_table
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging import tag_predictions
from bert_tf.tasks.tagging.data import open_tagged
from tests.data import forms
from tests.data.saving import save
from tests.support import INPUTS, SMALL_SQUAD, read_json, read_json_lines, run
from tests.tasks.tagging.test_data import read, with_spans

TAGS = {"Mira": "B-PER", "Vane": "I-PER", "Ostby": "B-LOC", "back": "B-ENTITY", "pain": "I-ENTITY"}
WORDS = [("😀", "Mira", "Vane", "left"), ("It", "rains"), ("Ostby", "waits", "for", "Mira")]
SENTENCES = [(words, tuple(TAGS.get(word, "O") for word in words)) for words in WORDS]


def tag_words(sentences):
    return ((sentence, [TAGS.get(word, "O") for word in sentence.words]) for sentence in sentences)


def find_entities(inputs):
    for each in inputs:
        found = re.finditer("(?P<PER>Mira( Vane)?)|(?P<LOC>Ostby)", each["text"])
        yield {
            "entities": [
                {"start": m.start(), "end": m.end(), "type": m.lastgroup, "text": m[0]} for m in found
            ]
        }


def predict(folder, paths, **options):
    """The files that are written, in the order of `paths`."""
    sources = open_tagged(",".join(map(str, paths)), TagOptions(**options), None, labelled=False)
    tag_predictions.check(sources)
    tag_predictions.write(sources, tag_words, find_entities, str(folder))
    return sorted(folder.glob("predictions*"), key=lambda path: (len(path.stem), path.stem))


def test_tags_stand_beside_their_words(tmp_path):
    sources = list(forms.tagged_words(tmp_path, SENTENCES))
    rows = [
        [n, word, tag] for n, sentence in enumerate(SENTENCES) for word, tag in zip(*sentence, strict=True)
    ]
    paths = [path for path, _ in sources] + [
        save(tmp_path / "f.xlsx", [["sentence_id", "word", "tag"], *rows])
    ]
    names = sources[1][1]["label_names"]
    for path, written in zip(paths, predict(tmp_path, paths, label_names=names), strict=True):
        if written.suffix == ".conll":
            assert read(written, tag_column="3") == SENTENCES
            continue
        assert path.endswith(written.suffix)
        column = open_table(str(written), TagOptions(header=True), []).columns[-1]
        assert column.startswith("predicted_")
        assert read(written, tag_column=column, label_names=names) == SENTENCES, path
    both = pd.read_parquet(tmp_path / "predictions_3.parquet")
    assert both["predicted_ner_tags"].map(list).equals(both["ner_tags"].map(list))


def test_spans_come_back_as_the_tool_wrote_them(tmp_path):
    paths = [path for path, _ in forms.spans(tmp_path, list(with_spans(SENTENCES)))]
    doccano, _, prodigy, parquet, studio, table, _ = predict(tmp_path, paths)
    for path, name in ((doccano, "label"), (prodigy, "spans")):
        assert all(row[f"predicted_{name}"] == row[name] for row in read_json_lines(path))
    for task in read_json(studio):
        assert task["predictions"][0]["result"] == task["annotations"][0]["result"]
    for path, name in ((parquet, "spans"), (table, "label")):
        assert read(path, tag_column=f"predicted_{name}") == SENTENCES


def test_every_row_of_raw_text_gets_an_answer(tmp_path):
    rows = [{"id": 1, "text": "To Ostby"}, {"id": 2, "text": ""}]
    [written] = predict(tmp_path, [forms.json_lines(tmp_path / "f.jsonl", rows)])
    assert read_json_lines(written) == [
        rows[0] | {"predicted_spans": [{"start": 3, "end": 8, "label": "LOC", "text": "Ostby"}]},
        rows[1] | {"predicted_spans": []},
    ]


def test_converted_files_come_back_as_json_lines(tmp_path):
    spacy, brat = predict(tmp_path, [INPUTS / "spacy_v2.json", INPUTS / "brat"])
    assert [set(row["predicted_ner"]) for row in read_json_lines(spacy)] == [{"O"}, {"O"}]
    assert [(row["id"], row["predicted_spans"]) for row in read_json_lines(brat)] == [
        ("note1", []),
        ("note2", []),
    ]


def test_plain_tags_stay_plain(tmp_path):
    [written] = predict(tmp_path, [INPUTS / "untyped_tags.tsv"])
    assert "back\tB\tB\npain\tI\tI\n" in written.read_text()


@pytest.mark.slow
def test_run_ner_learns_and_predicts_spans(tmp_path):
    path = next(forms.spans(tmp_path, list(with_spans(SENTENCES))))[0]
    training = {
        "num_train_epochs": 100,
        "train_batch_size": 3,
        "learning_rate": 3e-3,
        "bias_correction": True,
    }
    files = {
        "init_checkpoint": SMALL_SQUAD,
        "train_file": path,
        "predict_file": path,
        "output_dir": tmp_path / "out",
    }
    run("run_ner", **files, **training, do_train=True, do_predict=True)
    assert read(tmp_path / "out/predictions.jsonl", tag_column="predicted_label") == SENTENCES
