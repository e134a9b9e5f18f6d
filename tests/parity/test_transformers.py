"""Against Transformers on PyTorch, with the same weights."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.data.batching import TrainingData
from bert_tf.devices.strategy import Devices
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.weights import assign_weights
from bert_tf.options.training import Hyperparameters
from bert_tf.tasks import answering
from bert_tf.tasks.base import TOKEN_INPUTS
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.weights import load_model, snapshot
from bert_tf.training.batches import Batches
from bert_tf.training.step import TrainStep
from tests import samples
from tests.parity.test_original import assert_close
from tests.support import PEERS_PYTHON, needs_peers, run

pytestmark = needs_peers

BASE, SENTENCE = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "The ferry leaves at dawn.",
    "Ça coûte 4,50 €, doesn't it?",
    "Yes",
    "Bees shiver to keep the hive warm all winter long.",
]
CHOICE = {"context": "The boat is tied.", "choices": ["It is at sea.", "No.", "It is at the old pier."]}
RECIPE = Hyperparameters(num_train_steps=3, train_batch_size=16, learning_rate=1e-3, bias_correction=True)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, start, models = tmp_path_factory.mktemp("transformers"), samples.small_model(), {}
    for name in ("multiple_choice", "pretraining"):
        task, examples = samples.task_with_examples(name, start, folder)
        models[name] = task, load_model(task, start, for_training=True), examples
        write_model_folder(snapshot(task, models[name][1], 0), str(folder / name))
    labels = np.full_like(examples["input_ids"], -100)
    rows, slots = np.nonzero(examples["masked_lm_weights"])
    labels[rows, examples["masked_lm_positions"][rows, slots]] = examples["masked_lm_ids"][rows, slots]
    names = {
        "input_ids": "input_ids",
        "attention_mask": "input_mask",
        "token_type_ids": "segment_ids",
        "next_sentence_label": "next_sentence_labels",
    }
    request = CHOICE | {
        "base": BASE,
        "sentence": SENTENCE,
        "texts": TEXTS,
        "chooser": str(folder / "multiple_choice"),
        "pretrainer": str(folder / "pretraining"),
        "rates": [RECIPE.rate_at(step) for step in range(3)],
        "batch": {theirs: examples[ours].tolist() for theirs, ours in names.items()}
        | {"labels": labels.tolist()},
    }
    (folder / "request.json").write_text(json.dumps(request))
    script = Path(__file__).with_name("run_in_transformers.py")
    subprocess.run([PEERS_PYTHON, script, folder / "request.json", folder / "results.npz"], check=True)
    return folder, models, np.load(folder / "results.npz")


def test_base_uncased(world):
    checkpoint, theirs = load_checkpoint(BASE), world[2]
    task, encoder = Embedding.for_checkpoint(checkpoint), Encoder(checkpoint.config)
    assign_weights(encoder, checkpoint.weights)
    features = task.encode(answering.as_tensors(task, [{"text": text} for text in TEXTS]))
    encoded = encoder.hidden_states(*(features[name] for name in TOKEN_INPUTS))
    assert_close(encoded.sequence()[:, : theirs["base_states"].shape[1]], theirs["base_states"])
    assert_close(encoder.pool(encoded), theirs["base_pooled"])


def test_sentence_vectors(world, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    run(
        "extract_features",
        init_checkpoint=SENTENCE,
        input_file=tmp_path / "texts.txt",
        output_file=tmp_path / "vectors.npy",
        normalize=True,
        batch_size=3,
    )
    assert_close(np.load(tmp_path / "vectors.npy"), world[2]["sentence_vectors"])


def test_multiple_choice_logits(world):
    task, model, _ = world[1]["multiple_choice"]
    logits = task.forward(model, task.encode(answering.as_tensors(task, [CHOICE])), Mode())["logits"]
    assert np.ptp(logits) > 1e-3
    assert_close(logits, world[2]["choice_logits"], 1e-5)


def test_pretraining_steps(world):
    """Checks the losses, our written-out gradients and the optimizer together."""
    folder, (task, model, examples) = world[0], world[1]["pretraining"]
    batches = Batches(task, TrainingData.in_memory(examples), RECIPE, Devices())
    TrainStep(task, model, Devices(), RECIPE)(batches.take(range(3)))
    shutil.copy(folder / "pretraining" / "vocab.txt", folder / "pretraining-trained")
    theirs = load_checkpoint(str(folder / "pretraining-trained")).weights
    for name, ours in snapshot(task, model, 3).weights.items():
        assert_close(ours, theirs[name], 2e-5)
