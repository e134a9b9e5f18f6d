"""Students learn from teachers that have another tokenizer, with labels and without."""

import dataclasses
import random
import shutil
import string

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import bert_tf
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.data import batching
from bert_tf.devices.strategy import Devices
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks import answering, catalog
from bert_tf.tasks.classification.distillation import LabelDistiller
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.question_answering.distillation import SpanDistiller
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.tagging.data import read_untagged
from bert_tf.tasks.weights import load_inference
from bert_tf.training import teacher as teachers
from tests import samples
from tests.support import SMALL_CLASSIFIER, SMALL_SQUAD, read_json, refusal, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def student(quick, tmp_path_factory):
    """Flags for a model whose ids are all different from the teacher's, and that splits every third word."""
    blank, folder = load_checkpoint(str(quick["init_checkpoint"])), tmp_path_factory.mktemp("student")
    split = set(samples.WORDS[4::3])
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    kept = [token for token in dict.fromkeys([*letters, *blank.vocab[1:]]) if token not in split]
    write_model_folder(dataclasses.replace(blank, vocab=[blank.vocab[0], *kept]), str(folder))
    return quick | {"init_checkpoint": folder}


@pytest.fixture(scope="module")
def classifier(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train_file = samples.write_reviews(folder / "train.csv", 200)
    run("run_classifier", **quick, train_file=train_file, output_dir=folder / "model", num_train_steps=60)
    return folder / "model"


def without_labels(flags):
    return {name: value for name, value in flags.items() if name != "validation_fraction"}


@pytest.fixture
def teacher_runs(monkeypatch):
    """The number of examples in each call of a teacher's model that gives outputs to keep."""
    counts, keep = [], teachers.Teacher._keep
    monkeypatch.setattr(
        teachers.Teacher,
        "_keep",
        lambda self, keys, outputs: (counts.append(len(keys)), keep(self, keys, outputs)),
    )
    return counts


def test_unlabelled_texts_teach_what_the_labels_do_not(student, classifier, tmp_path, teacher_runs):
    rows = samples.reviews(200, seed=1)
    few = [("the", "坏"), ("and", "=good")]  # Neither has a cue.
    (tmp_path / "texts.txt").write_text("\n".join(text for text, _ in rows * 2) + "\n\n")
    flags = student | {
        "train_file": samples.write_csv(tmp_path / "few.csv", ["text", "label"], few),
        "eval_file": samples.write_reviews(tmp_path / "dev.csv", 40, seed=2),
        "teacher": classifier,
        "unlabelled_file": tmp_path / "texts.txt",
        "output_dir": tmp_path / "out",
        "num_train_steps": 100,
        "save_checkpoints_steps": 50,
        "do_eval": True,
    }
    run("run_classifier", **flags)
    assert teacher_runs == [2, 200, 40]  # Each text once, through all epochs, the score and the agreement.
    report = read_json(tmp_path / "out/distillation.json")
    assert report["student"]["accuracy"] == read_json(tmp_path / "out/metrics.json")["accuracy"] > 0.9
    assert (
        report["teacher"]["accuracy"]
        == bert_tf.Predictor(classifier).evaluate(flags["eval_file"])["accuracy"]
    )
    texts = [text for text, _ in samples.reviews(40, seed=2)]
    ours, theirs = (bert_tf.Predictor(folder).predict(texts) for folder in (tmp_path / "out", classifier))
    assert report["agreement"] == np.mean(
        [a["label"] == b["label"] for a, b in zip(ours, theirs, strict=True)]
    )
    assert "Beside its teacher" in (tmp_path / "out/README.md").read_text()

    finished = load_checkpoint(str(tmp_path / "out")).weights
    shutil.rmtree(max((tmp_path / "out/checkpoints").glob("*100")))
    run("run_classifier", **flags)
    assert teacher_runs == [2, 200, 40]
    for name, value in load_checkpoint(str(tmp_path / "out")).weights.items():
        np.testing.assert_array_equal(value, finished[name], name)


def test_python_distils_from_a_list_with_no_labels_at_all(student, classifier, tmp_path):
    texts, dev = [text for text, _ in samples.reviews(400, seed=1)], samples.reviews(20, seed=2)
    options = {"teacher": classifier, "unlabelled_file": texts, "num_train_steps": 80, "learning_rate": 3e-3}
    model = bert_tf.train("classification", student["init_checkpoint"], None, output_dir=tmp_path, **options)
    assert [answer["label"] for answer in model.predict([text for text, _ in dev])] == [
        label for _, label in dev
    ]


def test_column_flags_may_be_for_the_labelled_files_and_eval_texts_are_left_out(
    student, classifier, tmp_path, capsys
):
    rows = samples.reviews(8)
    table = samples.write_csv(
        tmp_path / "rows.csv", ["Mail", "Sender", "label"], [(a, "x", b) for a, b in rows]
    )
    (tmp_path / "texts.txt").write_text(f"{rows[0][0].upper()}\nzebra\n")
    flags = student | {"teacher": classifier, "train_file": table, "eval_file": table, "text_column": "Mail"}
    flags |= {"do_eval": True, "num_train_steps": 1, "output_dir": tmp_path / "out"}
    other = samples.write_csv(tmp_path / "other.csv", ["Note", "Author"], [("a b", "c d")])
    assert "rename the column" in refusal(capsys, "run_classifier", **flags, unlabelled_file=other)
    run("run_classifier", **flags, unlabelled_file=tmp_path / "texts.txt")
    messages = capsys.readouterr().err
    assert (
        "leaving out 1 inputs" in messages
        and "1 inputs for the teacher, the first of which is 'zebra'" in messages
    )


def test_a_tagger_learns_from_running_text(quick, student, tmp_path):
    tagged = samples.write_conll(tmp_path / "train.conll")
    run("run_ner", **quick, train_file=tagged, output_dir=tmp_path / "teacher", num_train_steps=80)
    lines = [
        " ".join(sentence.words)
        for document in read_untagged(str(tagged), TagOptions())
        for sentence in document
    ]
    (tmp_path / "texts.txt").write_text("\n".join(lines))
    run(
        "run_ner",
        **without_labels(student),
        teacher=tmp_path / "teacher",
        unlabelled_file=tmp_path / "texts.txt",
        eval_file=samples.write_conll(tmp_path / "dev.conll", longest=8),
        do_eval=True,
        max_seq_length=16,  # So that the two have other windows, too.
        num_train_steps=120,
        output_dir=tmp_path / "out",
    )
    report = read_json(tmp_path / "out/distillation.json")
    assert min(report["teacher"]["f1"], report["student"]["f1"], report["agreement"]) > 0.9


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "Ada wrote notes.\n\nShe lived in London\n"),
        ("words.txt", "Ada\nwrote\nnotes\n.\n\nShe\nlived\nin\nLondon\n"),
        ("tags.txt", "Ada B-PER\nwrote O\nnotes O\n. O\n\nShe O\nlived O\nin O\nLondon B-LOC\n"),
        ("table.csv", "id;Text\n1;Ada wrote notes.\n2;She lived in London\n"),
    ],
)
def test_a_taggers_unlabelled_file_may_have_any_form(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    documents = read_untagged(str(tmp_path / name), TagOptions())
    assert [" ".join(each.words) for (each,) in documents] == ["Ada wrote notes .", "She lived in London"]


def test_an_answers_probabilities_go_to_the_same_characters(student):
    source, questions = load_checkpoint(str(SMALL_SQUAD)), read_squad(str(samples.SQUAD_FILE))
    windows = {"max_seq_length": 40, "doc_stride": 12, "max_query_length": 12}
    teacher = catalog.text_task(source, None, **windows)
    ours = QuestionAnswering.for_checkpoint(
        load_checkpoint(str(student["init_checkpoint"])), **windows | {"doc_stride": 7}
    )
    word, questions = "the", [each for each in questions if " the " in each.context]
    texts = answering.as_tensors(teacher, list(map(vars, questions)))

    def ask(features):  # Sure of the last "the" in each context.
        wanted = np.array([each.context.rindex(f" {word} ") + 1 for each in questions])[features["text"]]
        return dict.fromkeys(("start_logits", "end_logits"), 100.0 * (features["starts"] == wanted[:, None]))

    distiller = SpanDistiller(ours, teacher, ask)
    targets, features = distiller.targets(questions, {}), batching.compact(ours.encode(texts))
    np.testing.assert_allclose(targets.sum(axis=2), 1, atol=1e-5)
    assert 0 < np.count_nonzero(targets[:, 0, 0] > 0.99) < len(targets)
    for row, (start, end) in enumerate(targets.argmax(axis=2)):
        context = questions[features["text"][row]].context
        place = context.rindex(f" {word} ") + 1
        is_shown = place in features["starts"][row][features["may_end"][row]]
        assert (features["starts"][row, start], features["ends"][row, end]) == (
            (place, place + 3) if is_shown else (0, 0)
        )


def test_question_answering_trains_with_labels_and_without(student, tmp_path):
    (tmp_path / "more.txt").write_text("Who rang? ||| The baker rang twice.\n")
    files = dict.fromkeys(("train_file", "eval_file"), samples.SQUAD_FILE)
    run(
        "run_squad",
        **student | files,
        teacher=SMALL_SQUAD,
        unlabelled_file=tmp_path / "more.txt",
        do_eval=True,
        num_train_steps=4,
        output_dir=tmp_path / "out",
    )
    report = read_json(tmp_path / "out/distillation.json")
    name = next(iter(report["teacher"]))
    alone = bert_tf.Predictor(SMALL_SQUAD, version_2_with_negative=True).evaluate(samples.SQUAD_FILE)
    assert report["teacher"][name] == alone[name]


def test_vectors_come_to_give_the_teachers_similarities(student, tmp_path):
    rng = random.Random(0)
    (tmp_path / "texts.txt").write_text("\n".join(samples.phrase(rng, 3) for _ in range(400)))
    pairs = samples.write_csv(tmp_path / "pairs.csv", ["query", "positive", "negative"], samples.matches(16))
    dev = [(samples.phrase(rng, 3), samples.phrase(rng, 3), rng.random()) for _ in range(30)]
    dev = samples.write_csv(tmp_path / "dev.csv", ["text", "text_b", "score"], dev)
    flags = student | {"teacher": SMALL_SQUAD, "train_file": pairs, "eval_file": dev, "do_eval": True}
    flags |= {
        "unlabelled_file": tmp_path / "texts.txt",
        "gradient_accumulation_steps": 2,
        "train_batch_size": 16,
    }
    run("run_embedding", **flags, num_train_steps=200, output_dir=tmp_path / "out")
    texts = [samples.phrase(rng, 3) for _ in range(40)]

    def similarities(model):
        vectors = np.array(
            [each["embedding"] for each in bert_tf.Predictor(model, "embedding", normalize=True)(texts)]
        )
        return (vectors @ vectors.T)[np.triu_indices(len(texts), 1)]

    before, after = (
        np.corrcoef(similarities(SMALL_SQUAD), similarities(each))[0, 1]
        for each in (student["init_checkpoint"], tmp_path / "out")
    )
    assert after > before + 0.4


def test_keep_layers_starts_from_the_teachers_lowest(tmp_path):
    rows = [(text, "and", str(number % 3)) for number, (text, _) in enumerate(samples.reviews(12))]
    train_file = samples.write_csv(tmp_path / "train.csv", ["text", "text_b", "label"], rows)
    flags = {"train_file": train_file, "do_train": True, "num_train_steps": 1, "learning_rate": 0}
    run("run_classifier", **flags, teacher=SMALL_CLASSIFIER, keep_layers=1, output_dir=tmp_path / "out")
    cut, whole = (load_checkpoint(str(folder)) for folder in (tmp_path / "out", SMALL_CLASSIFIER))
    assert (cut.config.num_hidden_layers, whole.config.num_hidden_layers) == (1, 2)
    np.testing.assert_array_equal(cut.weights["layer_0/query/kernel"], whole.weights["layer_0/query/kernel"])


def test_the_loss_is_hintons():
    task = catalog.text_task(load_checkpoint(str(SMALL_CLASSIFIER)))
    theirs, ours = np.random.default_rng(0).normal(0, 3, (2, 5, 3)).astype(np.float32)
    expected = 4 * special.rel_entr(special.softmax(theirs / 2, 1), special.softmax(ours / 2, 1)).sum(axis=1)
    loss = LabelDistiller.loss(task, {"teacher": tf.constant(theirs)}, {"logits": tf.constant(ours)})
    np.testing.assert_allclose(loss, expected, atol=1e-5)


def test_a_teachers_outputs_are_put_in_the_students_order(classifier):
    source = load_checkpoint(str(classifier))
    own = catalog.text_task(source)
    turned = teachers.task_like(dataclasses.replace(own, labels=own.labels[::-1]), source)
    examples = answering.encode_all(own, [{"text": text} for text, _ in samples.reviews(4)])
    first, second = (load_inference(task, source, Devices(), 8)(examples)["logits"] for task in (own, turned))
    np.testing.assert_allclose(first, second[:, ::-1], atol=1e-6)


def test_mistakes_are_explained_before_the_teacher_runs(quick, classifier, tmp_path, capsys, teacher_runs):
    reviews = samples.write_reviews(tmp_path / "train.csv")
    others = samples.write_csv(tmp_path / "others.csv", ["text", "label"], [("a", "yes"), ("b", "no")] * 2)
    (tmp_path / "empty.txt").write_text("\n \n")
    shutil.copytree(classifier, tmp_path / "taken")
    usual = quick | {"train_file": reviews, "teacher": classifier, "output_dir": tmp_path / "out"}
    for flags, message in (
        ({"train_file": others}, "but the training file has no, yes"),
        ({"teacher": SMALL_SQUAD}, "trained for squad, so it cannot teach classification"),
        ({"teacher": None, "unlabelled_file": reviews}, "--unlabelled_file needs --teacher"),
        ({"unlabelled_file": tmp_path / "empty.txt"}, "has no texts"),
        ({"unlabelled_file": tmp_path / "none.txt"}, "does not exist"),
        ({"keep_layers": 1}, "the model has only 1"),
        ({"output_dir": classifier}, "would replace its --teacher"),
        ({"output_dir": tmp_path / "taken"}, "another run"),
        (
            {"train_file": None, "validation_fraction": None, "unlabelled_file": reviews, "do_eval": True},
            "needs --eval_file",
        ),
        ({"do_train": None, "do_eval": True}, "--teacher has no effect without --do_train"),
    ):
        given = {name: value for name, value in (usual | flags).items() if value is not None}
        assert message in refusal(capsys, "run_classifier", **given)
    assert teacher_runs == []
