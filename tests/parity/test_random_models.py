"""Small random models of every family, head and setting, against Transformers and sentence-transformers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints import conversion
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.tokenizer_json import write_tokenizer_json
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import catalog
from bert_tf.tasks.weights import load_model
from bert_tf.text import sequences
from tests.export.dev_sets import largest_difference
from tests.support import PEERS_PYTHON, needs_peers, read_json

pytestmark = needs_peers

CASES = 40
TOKENIZE = """
import json, sys, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
tokenizer.no_truncation()
print(json.dumps([tokenizer.encode(text, add_special_tokens=False).ids for text in sys.argv[2:]]))
"""


def run_peer(*arguments):
    script = Path(__file__).with_name("random_models.py")
    result = subprocess.run([PEERS_PYTHON, script, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random_models")
    run_peer("make", folder, CASES)
    return folder, read_json(folder / "expected.json")


def flat(rows):
    return np.concatenate([np.ravel(row) for row in rows])


def our_answers(folder, case, texts, others):
    """In the form of the peer's, from a model that is given no options but that it takes pairs."""
    kind, checkpoint = case["kind"], load_checkpoint(str(folder))
    task = catalog.text_task(checkpoint, kind, **{"pair": True} if kind == "classification" else {})
    model = load_model(task, checkpoint)

    def answer(inputs):
        features = task.encode(inputs)
        return task.decode(inputs, features, task.forward(model, features, Mode()))

    others = [others[0]] * len(texts) if case["family"] == "bert" else others
    if kind == "embedding":
        return answer({"text": tf.constant(texts)})["embedding"].numpy()
    if kind == "fill_mask":
        return answer({"text": tf.constant([f"{texts[0]}[MASK] bees"])})["probabilities"].numpy()
    if kind == "classification":
        found = answer({"text": tf.constant(texts), "text_b": tf.constant(others)})
        return next(found[name].numpy() for name in ("score", "scores", "probabilities") if name in found)
    segments = [
        task.tokenizer.tokenize(tf.constant(each)) for each in (texts, others)[: 1 + (kind != "tagging")]
    ]
    tokens = sequences.truncate_and_assemble(task.tokenizer, segments, checkpoint.tokenizer_spec.max_length)
    if kind == "multiple_choice":
        return task.forward(model, {name: values[None] for name, values in tokens.items()}, Mode())[
            "logits"
        ].numpy()
    head = model.heads["classifier" if kind == "tagging" else "span"]
    return head(model.sequence_output(tokens, Mode())[tokens["input_mask"] > 0])[:, 0].numpy()


@pytest.mark.parametrize("seed", range(CASES))
def test_ids_and_answers_are_the_makers(world, seed):
    folder, expected = world
    case, texts = expected["cases"][seed], expected["texts"]
    tokenizer = bert_tf.Tokenizer.from_pretrained(folder / str(seed))
    pieces = tokenizer.tokenize_with_offsets(tf.constant(texts))
    assert tokenizer.tokenize(tf.constant(texts)).to_list() == pieces.ids.to_list() == case["ids"]
    spans = zip(*(each[2].numpy() for each in pieces), strict=True)
    added = {token.id: token.content for token in tokenizer.spec.added}
    assert all(
        texts[2][start:end].strip().lower() == added[id].lower() for id, start, end in spans if id in added
    )

    theirs = case["answers"]
    if case["kind"] == "classification" and len(theirs[0]) > 1:
        problem = read_json(folder / str(seed) / "config.json").get("problem_type")
        as_answers = {None: lambda logits: scipy.special.softmax(logits, 1), "regression": np.asarray}
        theirs = as_answers.get(problem, scipy.special.expit)(theirs)
    ours = our_answers(folder / str(seed), case, texts, expected["others"])
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-4)


@pytest.mark.parametrize("seed", [1, 2, 3, 24])  # One of each family but BERT, which tests/serving has.
def test_an_export_answers_alike_and_its_tokenizer_file_gives_the_makers_ids(world, tmp_path, seed):
    folder, expected = world
    case, texts = expected["cases"][seed], expected["texts"]
    options = {"max_query_length": 8, "doc_stride": 8} if case["kind"] == "squad" else {}
    source = bert_tf.Predictor(folder / str(seed), case["kind"], **options)
    export = Path(source.export(tmp_path, format=("litert", "onnx")[seed // 2 % 2]))
    inputs = {
        "squad": list(zip(expected["others"], texts, strict=True)),
        "multiple_choice": [(text, expected["others"]) for text in texts],
        "fill_mask": [f"[MASK] {text}" for text in texts],
    }.get(case["kind"], texts)
    assert largest_difference(bert_tf.Predictor(export).predict(inputs), source.predict(inputs)) < 1e-3

    checkpoint = load_checkpoint(str(folder / str(seed)))
    write_tokenizer_json(checkpoint, str(tmp_path), 1000)  # As for a model that has no such file.
    for path in (export / "tokenizer.json", tmp_path / "tokenizer.json"):
        answer = subprocess.run([PEERS_PYTHON, "-c", TOKENIZE, path, *texts], capture_output=True, check=True)
        assert json.loads(answer.stdout) == case["ids"]


def test_a_folder_that_we_write_gives_them_the_same_answers(world):
    folder, expected = world
    for seed in map(str, range(CASES)):
        conversion.convert(load_checkpoint(str(folder / seed)), "huggingface", str(folder / "again" / seed))
    run_peer("reopen", folder)
    for seed, (case, again) in enumerate(
        zip(expected["cases"], read_json(folder / "again.json"), strict=True)
    ):
        np.testing.assert_allclose(flat(again), flat(case["answers"]), atol=1e-5, err_msg=f"seed {seed}")
