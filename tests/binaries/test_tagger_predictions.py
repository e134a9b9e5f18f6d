"""A tagger's predictions come back in the form that came in."""

import pandas as pd
import pytest

from bert_tf import Predictor
from bert_tf.data.tables import open_table
from bert_tf.options.task_data import TagOptions
from tests import samples
from tests.data import forms
from tests.data.saving import save
from tests.data.test_tagging_files import entities, read, with_spans
from tests.support import INPUTS, SMALL_SQUAD, read_json, read_json_lines, run


def train_and_predict(file, folder, **length):
    files = {"init_checkpoint": SMALL_SQUAD, "train_file": file, "predict_file": file, "output_dir": folder}
    run(
        "run_ner", **files, do_train=True, do_predict=True, learning_rate=3e-3, bias_correction=True, **length
    )


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    conll = samples.write_conll(folder / "data.conll", count=100)
    train_and_predict(conll, folder / "model", num_train_epochs=25, train_batch_size=16)
    # With the model's own tags as the truth, each form's predictions must equal its tags.
    return folder / "model", [
        sentence for sentence in read(folder / "model/predictions.conll") if "B-PER" in sentence[1]
    ][:6]


def predict(model, folder, path, **options):
    flags = {name: ",".join(value) for name, value in options.items()}
    run("run_ner", init_checkpoint=model, predict_file=path, do_predict=True, output_dir=folder, **flags)
    return sorted(folder.glob("predictions*"))


def test_tags_stand_beside_their_words(tagger, tmp_path):
    model, sentences = tagger
    sources = list(forms.tagged_words(tmp_path, sentences))
    rows = [
        [n, word, tag] for n, sentence in enumerate(sentences) for word, tag in zip(*sentence, strict=True)
    ]
    paths = [path for path, _ in sources] + [
        save(tmp_path / "f.xlsx", [["sentence_id", "word", "tag"], *rows])
    ]
    names = sources[1][1]["label_names"]
    predict(model, tmp_path / "out", ",".join(paths), label_names=names)
    for number, path in enumerate(paths, 1):
        [written] = (tmp_path / "out").glob(f"predictions_{number}.*")
        if written.suffix == ".conll":
            assert read(written) == sentences
            continue
        assert path.endswith(written.suffix)
        column = next(
            name
            for name in open_table(str(written), TagOptions(), []).columns
            if name.startswith("predicted_")
        )
        assert read(written, tag_column=column, label_names=names) == sentences, path
    both = pd.read_parquet(tmp_path / "out/predictions_3.parquet")
    assert both["predicted_ner_tags"].map(list).equals(both["ner_tags"].map(list))


def test_spans_come_back_as_the_tool_wrote_them(tagger, tmp_path):
    model, sentences = tagger
    texts = list(with_spans([(("😀", *words), ("O", *tags)) for words, tags in sentences]))
    answers = Predictor(model).predict([text for text, _ in texts])
    found = [
        (text, [(e["start"], e["end"], e["type"]) for e in answer["entities"]])
        for (text, _), answer in zip(texts, answers, strict=True)
    ]
    assert any(spans for _, spans in found)
    written = predict(model, tmp_path / "out", ",".join(path for path, _ in forms.spans(tmp_path, found)))
    doccano, _, prodigy, parquet, studio, table, _ = written
    for path, name in ((doccano, "label"), (prodigy, "spans")):
        assert all(row[f"predicted_{name}"] == row[name] for row in read_json_lines(path))
    for task in read_json(studio):
        assert task["predictions"][0]["result"] == task["annotations"][0]["result"]
    for path, name in ((parquet, "spans"), (table, "label")):
        assert read(path, tag_column=f"predicted_{name}") == read(doccano)


def test_every_row_of_raw_text_gets_an_answer(tagger, tmp_path):
    rows = [{"id": 1, "text": " ".join(tagger[1][0][0])}, {"id": 2, "text": ""}]
    [written] = predict(tagger[0], tmp_path / "out", forms.json_lines(tmp_path / "f.jsonl", rows))
    first, second = read_json_lines(written)
    assert [(span["label"], span["text"].replace(" ", "")) for span in first["predicted_spans"]] == entities(
        tagger[1]
    )[0]
    assert second == rows[1] | {"predicted_spans": []}


def test_plain_tags_stay_plain(tmp_path):
    train_and_predict(INPUTS / "untyped_tags.tsv", tmp_path, num_train_epochs=100, train_batch_size=2)
    assert "back\tB\tB\npain\tI\tI\n" in (tmp_path / "predictions.conll").read_text()
