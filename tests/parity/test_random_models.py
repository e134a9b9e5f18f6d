"""Small random models of every family, head and setting, against Transformers and sentence-transformers."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import tensorflow as tf
import tokenizers

import bert_tf
from bert_tf.checkpoints import conversion
from bert_tf.checkpoints.loading import load_checkpoint, load_without_weights
from bert_tf.checkpoints.tokenizer_files import write_tokenizer
from bert_tf.export import samples, saved_model
from bert_tf.modeling import packing
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.weights import named_weights
from bert_tf.tasks import catalog
from bert_tf.tasks.weights import load_model
from bert_tf.text import sequences
from tests.export.conftest import check_here
from tests.export.dev_sets import largest_difference
from tests.support import PEERS_PYTHON, needs_peers, read_json

pytestmark = [needs_peers, pytest.mark.slow]

# Each successor has six seeds in a row: classification, embedding, tagging, squad, multiple choice and fill-mask.
MPNET, DEBERTA, MODERNBERT = 100, 106, 112
SEEDS = [*range(40), *range(MPNET, MODERNBERT + 6)]


def run_peer(*arguments):
    script = Path(__file__).with_name("random_models.py")
    result = subprocess.run([PEERS_PYTHON, script, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.fixture(scope="module")
def world(request, tmp_path_factory):
    """The peer makes only the models that the selected tests ask for."""
    own = [item for item in request.session.items if item.module is request.module]
    seeds = {item.callspec.params["seed"] for item in own}
    folder = tmp_path_factory.mktemp("random_models")
    run_peer("make", folder, *seeds)
    return folder, read_json(folder / "expected.json")


@pytest.fixture(scope="module")
def reopened(world):
    """The peer's answers from the folders that we write."""
    folder, expected = world
    for seed in expected["cases"]:
        conversion.convert(load_checkpoint(str(folder / seed)), "huggingface", str(folder / "again" / seed))
    run_peer("reopen", folder)
    return read_json(folder / "again.json")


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


@pytest.mark.parametrize("seed", SEEDS)
def test_ids_and_answers_are_the_makers(world, seed):
    folder, expected = world
    case, texts = expected["cases"][str(seed)], expected["texts"]
    tokenizer = bert_tf.Tokenizer.from_pretrained(folder / str(seed))
    pieces = tokenizer.tokenize_with_offsets(tf.constant(texts))
    assert tokenizer.tokenize(tf.constant(texts)).to_list() == pieces.ids.to_list() == case["ids"]
    spans = zip(*(each[2].numpy() for each in pieces), strict=True)
    added = {token.id: token.content for token in tokenizer.spec.added}
    assert all(texts[2][start:end].lower() == added[id].lower() for id, start, end in spans if id in added)

    theirs = case["answers"]
    if case["kind"] == "classification" and len(theirs[0]) > 1:
        problem = read_json(folder / str(seed) / "config.json").get("problem_type")
        as_answers = {None: lambda logits: scipy.special.softmax(logits, 1), "regression": np.asarray}
        theirs = as_answers.get(problem, scipy.special.expit)(theirs)
    ours = our_answers(folder / str(seed), case, texts, expected["others"])
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_folder_that_we_write_gives_them_the_same_answers(world, reopened, seed):
    np.testing.assert_allclose(
        flat(reopened[str(seed)]), flat(world[1]["cases"][str(seed)]["answers"]), atol=1e-5
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tokenizer_file_that_we_write_gives_the_makers_ids(world, tmp_path, seed):
    folder, expected = world
    write_tokenizer(load_without_weights(str(folder / str(seed))), str(tmp_path), max_length=1000)
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).compile()
    ids = [list(tokenizer.encode(text).ids)[1:-1] for text in expected["texts"]]
    assert ids == expected["cases"][str(seed)]["ids"]


def mode_for(layout, mask):
    if layout == "packed under XLA":
        indices = packing.pack(np.array(mask), packing.Capacity(tokens=288, rows=3))
        return Mode(fixed_shapes=True, packing=tf.nest.map_structure(tf.constant, indices))
    return Mode(fixed_shapes=layout == "padded", recompute=layout == "recomputed")


@pytest.mark.parametrize(
    ("seed", "layout"),
    [
        (first + kind, layout)
        for first in (MPNET, DEBERTA, MODERNBERT)
        for kind, layout in ((0, "packed"), (0, "packed under XLA"), (5, "padded"), (5, "recomputed"))
    ],
)
def test_gradients_are_the_makers(world, seed, layout):
    case, checkpoint = world[1]["cases"][str(seed)], load_checkpoint(str(world[0] / str(seed)))
    model = load_model(catalog.text_task(checkpoint, case["kind"]), checkpoint)
    batch = {name: tf.constant(values) for name, values in case["batch"].items()}
    batch["segment_ids"] = tf.zeros_like(batch["input_ids"])
    weights = {name: weight.value for name, weight in named_weights(model).items()}
    mode = mode_for(layout, batch["input_mask"])

    @tf.function(jit_compile="XLA" in layout, autograph=False)
    def gradients():
        with tf.GradientTape() as tape:
            if case["kind"] == "classification":
                logits = model.classify(model.pooled_output(batch, mode), mode)
            else:
                logits = model.predict_words(
                    model.sequence_output(batch, mode)[batch["input_mask"] > 0], mode
                )
            loss = tf.reduce_mean(tf.sin(logits))
        return {name: tf.convert_to_tensor(value) for name, value in tape.gradient(loss, weights).items()}

    theirs = load_checkpoint(str(world[0] / str(seed) / "gradients")).weights
    scale = max(np.abs(value).max() for value in theirs.values())
    assert theirs.keys() == weights.keys()
    for name, ours in gradients().items():
        np.testing.assert_allclose(ours, theirs[name], rtol=1e-3, atol=1e-5 * scale, err_msg=name)


@pytest.mark.parametrize(
    ("seed", "format"),
    [
        *((1, "litert"), (2, "onnx"), (3, "onnx"), (24, "litert")),  # tests/export has BERT.
        *((MPNET, "litert"), (MPNET + 1, "onnx"), (MPNET + 2, "saved_model")),
        *((DEBERTA, "onnx"), (DEBERTA + 1, "saved_model"), (DEBERTA + 2, "litert")),
        *((MODERNBERT, "litert"), (MODERNBERT + 1, "saved_model"), (MODERNBERT + 2, "onnx")),
    ],
)
def test_an_export_answers_alike(world, tmp_path, monkeypatch, seed, format):
    monkeypatch.setattr(saved_model, "check_in_fresh_process", check_here)
    monkeypatch.setattr(samples, "COUNT", 12)
    folder, expected = world
    case, texts = expected["cases"][str(seed)], expected["texts"]
    options = {"max_query_length": 8, "doc_stride": 8} if case["kind"] == "squad" else {}
    source = bert_tf.Predictor(folder / str(seed), case["kind"], **options)
    export = source.export(tmp_path, format=format)
    inputs = {
        "squad": list(zip(expected["others"], texts, strict=True)),
        "multiple_choice": [(text, expected["others"]) for text in texts],
        "fill_mask": [f"[MASK] {text}" for text in texts],
        "tagging": [texts[0], texts[3]],  # The two without added tokens.
    }.get(case["kind"], texts)
    assert largest_difference(bert_tf.Predictor(export).predict(inputs), source.predict(inputs)) < 1e-3
