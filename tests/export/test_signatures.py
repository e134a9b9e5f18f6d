"""What exported models answer, through the Session loader."""

import numpy as np
import pytest
import tensorflow as tf

from bert_tf import Predictor
from bert_tf.export import guards, signatures
from tests.export import dev_sets
from tests.export.dev_sets import binary_answers, largest_difference, served_answers
from tests.export.models import NAMES, TAGS
from tests.support import SMALL_CLASSIFIER, SMALL_SQUAD, SMALL_VOCAB, needs_shared, read_json

pytestmark = pytest.mark.slow

TOKENS = ("input_ids", "input_mask", "segment_ids")
VOCAB = SMALL_VOCAB.read_text(encoding="utf-8").split("\n")
CLS, SEP = VOCAB.index("[CLS]"), VOCAB.index("[SEP]")
EVERY_SIGNATURE = [*((name, "serving_default") for name in NAMES), ("embedder", "fill_mask")]
MEGABYTE = ("The keeper lit the lamp at dusk, and ships saw it. " * 21_000)[: 1 << 20].encode()


def ask(served, texts, signature="serving_default"):
    """Puts each text in every input, but for a fixed question and a second choice."""
    inputs = dict.fromkeys(("text", "text_b", "context"), texts)
    choices = np.array([[text, b"no"] for text in texts], object).reshape(-1, 2)
    return served(signature, **inputs, question=[b"Who lit it?"] * len(texts), choices=choices)


def tokens(*sequences):
    ids = np.array([row + [0] * (max(map(len, sequences)) - len(row)) for row in sequences])
    return dict(zip(TOKENS, (ids, (ids > 0).astype(int), 0 * ids), strict=True))


def test_classifier_gives_the_originals_probabilities(exported):
    examples = read_json(SMALL_CLASSIFIER / "expected.json")["examples"]
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    served = exported("classifier").served
    from_text = served(text=columns["text_a"], text_b=columns["text_b"])
    np.testing.assert_allclose(from_text["probabilities"], columns["probabilities"], atol=1e-4)
    assert list(from_text["label"][:2]) == [b"neutral", b"entailment"]
    np.testing.assert_allclose(served("tokens", **columns)["logits"], columns["logits"], atol=1e-4)


def test_question_answering_gives_the_originals_logits_and_answers(exported):
    served, features = exported("squad").served, read_json(SMALL_SQUAD / "expected.json")["features"]
    columns = {name: np.array([feature[name] for feature in features]) for name in features[0]}
    real = columns["input_mask"] > 0
    for name, logits in served("tokens", **columns).items():
        np.testing.assert_allclose(logits[real], columns[name][real], atol=1e-4)

    paragraphs = [
        p for article in read_json(SMALL_SQUAD / "input.json")["data"] for p in article["paragraphs"]
    ]
    inputs = {
        qa["id"]: {"question": qa["question"], "context": p["context"]} for p in paragraphs for qa in p["qas"]
    }
    answers = dict(zip(inputs, served_answers(served, list(inputs.values())), strict=True))
    assert {id: answer["answer"] for id, answer in answers.items()} == read_json(
        SMALL_SQUAD / "predictions.json"
    )
    for id, answer in answers.items():
        assert inputs[id]["context"][answer["start"] : answer["end"]] == answer["answer"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "signature", "read"),
    [
        ("classifier", "serving_default", dev_sets.pairs),
        ("regressor", "serving_default", dev_sets.sentences),
        ("multi_label", "serving_default", dev_sets.sentences),
        ("squad", "serving_default", dev_sets.questions),
        ("tagger", "serving_default", dev_sets.news),
        ("feature_tagger", "serving_default", dev_sets.news),
        ("chooser", "serving_default", dev_sets.situations),
        ("embedder", "serving_default", dev_sets.sentences),
        ("embedder", "fill_mask", dev_sets.masked_sentences),
    ],
)
def test_answers_equal_the_binarys_whatever_shares_the_batch(exported, tmp_path, name, signature, read):
    model, inputs = exported(name), read()[:80]
    assert len(inputs) == 80
    task = {"task": "fill_mask"} if signature == "fill_mask" else {}
    together = served_answers(model.served, inputs, signature)
    assert largest_difference(together, binary_answers(inputs, tmp_path, **model.flags, **task)) < 1e-4
    alone = [served_answers(model.served, [row], signature)[0] for row in inputs[::5]]
    assert largest_difference(together[::5], alone) < 1e-4
    assert len({str(answer) for answer in together}) > 16


@pytest.mark.parametrize("name", NAMES)
def test_a_predictor_on_the_export_answers_as_the_signature(exported, name):
    model, text = exported(name), "The keeper lit the lamp at dusk. " * 12
    values = {
        "text": text,
        "text_b": "A ship.",
        "context": text,
        "question": "Who lit it?",
        "choices": ["a", "b"],
    }
    row = {each: values[each] for each in model.served.signatures["serving_default"].inputs}
    assert (
        largest_difference(served_answers(model.served, [row]), Predictor(model.folder).predict([row])) < 1e-4
    )


@pytest.mark.parametrize(("name", "signature"), EVERY_SIGNATURE)
def test_odd_texts_have_answers(exported, name, signature):
    served = exported(name).served
    assert {len(values) for values in ask(served, [], signature).values()} == {0}
    odd = [
        b"",
        b" \t\x00",
        "🙂 👩‍👩‍👧 [MASK]".encode(),
        b"caf\xe9 \xff lamp [MASK]",
        "caf\ufffd \ufffd lamp [MASK]".encode(),
    ]
    for texts in (odd[:1], odd):
        answers = ask(served, texts, signature)
        for values in answers.values():
            assert len(values) == len(texts)
            if values.dtype == object:
                b"".join(values.ravel()).decode()  # A REST server could not send what is not UTF-8.
            else:
                assert np.isfinite(values).all()
    for values in answers.values():  # A bad byte reads as U+FFFD.
        assert largest_difference(*values[3:].tolist()) < 1e-4


def test_a_megabyte_is_truncated_or_read_to_its_end(exported):
    classifier = exported("classifier").served
    whole, head = (ask(classifier, [text])["probabilities"] for text in (MEGABYTE, MEGABYTE[:2000]))
    np.testing.assert_allclose(whole, head, atol=1e-6)
    assert ask(exported("tagger").served, [MEGABYTE])["ends"].max() > len(MEGABYTE) - 100


@pytest.mark.parametrize(
    ("name", "texts", "message"),
    [
        ("classifier", [b"a"] * (guards.MAX_INPUTS + 1), "over 4,096 inputs"),
        ("chooser", [b"a"] * (guards.MAX_INPUTS // 2 + 1), "over 4,096 inputs"),
        ("regressor", [MEGABYTE] * 5, "over 4,194,304 bytes"),
        ("chooser", [MEGABYTE] * 2, "over 4,194,304 bytes"),
        ("squad", [b"." * (2 << 20)], "windows .* over 4,194,304 tokens"),
        ("tagger", [MEGABYTE[:20_000], *[b"a"] * 4000], "Send that text alone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_too_much_is_refused(exported, name, texts, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ask(exported(name).served, texts)


def test_inputs_of_unequal_length_are_refused(exported):
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="text and text_b have different numbers of rows"
    ):
        exported("classifier").served(text=["a", "b"], text_b=["c"])


def test_no_choices_give_minus_one(exported):
    served = exported("chooser").served
    assert list(served(context=["a", "b"], choices=[["", ""], ["", "c"]])["choice"]) == [-1, 1]
    assert list(served(context=["a"], choices=[[]])["choice"]) == [-1]


@pytest.mark.parametrize("name", NAMES)
def test_the_servers_padding_changes_no_answer(exported, name):
    served, request = exported(name).served, tokens([CLS, 115, 588, 90, SEP], [CLS, 43, SEP])
    if name == "chooser":
        request = {key: values[None] for key, values in request.items()}
    # TF Serving's way: every dimension but the batch grows by copies of the tensor's first element.
    padded = {
        key: np.pad(values, [(0, 0), *[(0, 7)] * (values.ndim - 1)], constant_values=values.flat[0])
        for key, values in request.items()
    }
    answers = served("tokens", **padded)
    for key, expected in served("tokens", **request).items():
        answer = answers[key][tuple(map(slice, expected.shape))]
        assert largest_difference(answer.tolist(), expected.tolist()) < 1e-5
    if name == "chooser":
        assert (answers["logits"][0, 2:] < -1e29).all()
    empty = served("tokens", **{key: values[:0] for key, values in request.items()})
    assert {len(values) for values in empty.values()} == {0}


@pytest.mark.parametrize("name", ["tagger", "feature_tagger"])
def test_token_tags_stand_at_first_pieces(exported, name):
    served, pieces = exported(name).served, ["the", "b", "##o", "##a", "##t", "is"]
    logits = served("tokens", **tokens([CLS, *map(VOCAB.index, pieces), SEP]))["logits"][0]
    assert list(np.flatnonzero(logits.any(axis=1))) == [1, 2, 6]
    tags = [TAGS[tag] for tag in logits[[1, 2, 6]].argmax(axis=1)]
    [answer] = served_answers(served, [{"text": "the boat is"}])
    by_word = [entity["type"] for entity in answer["entities"] for _ in entity["text"].split()]
    assert by_word == [tag[2:] for tag in tags if tag != "O"] != []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": [[CLS, 1000, SEP]]}, "input_ids must be from 0 to 999"),
        ({"input_ids": [[CLS, -1, SEP]]}, "input_ids must be from 0 to 999"),
        ({"segment_ids": [[0, 2, 0]]}, "segment_ids must be from 0 to 1"),
        ({"input_mask": [[1, 2, 1]]}, "input_mask must be from 0 to 1"),
        ({"input_mask": [[1, 1]]}, "must have one shape"),
        ({"input_ids": [[43, 44, SEP]]}, r"must begin with \[CLS\], id 2"),
        (tokens([0, CLS, SEP]), "padding at the end"),
        (tokens([CLS] + [43] * 64), "length from 1 to 64"),
        ({name: [[]] for name in TOKENS}, "length from 1 to 64"),
    ],
)
def test_bad_tokens_are_refused(exported, change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        exported("classifier").served("tokens", **tokens([CLS, 43, SEP]) | change)


@pytest.mark.parametrize(("shape", "largest"), [((200, 8), 64), ((30, 512), 8), ((30, 4, 128), 8)])
def test_the_model_sees_a_slice_at_a_time(shape, largest):
    def forward(batch):
        return {"row": batch["row"], "seen": tf.size(batch["row"]) + 0 * batch["row"]}

    outputs = signatures.in_slices(
        forward, {"input_mask": tf.ones(shape, tf.int32), "row": tf.range(shape[0])}
    )
    assert list(outputs["row"].numpy()) == list(range(shape[0]))
    assert outputs["seen"].numpy().max() == largest
