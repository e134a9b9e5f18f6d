"""BERT's successors in every kind of training. tests/parity compares their numbers with Transformers'."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints.config_files import parse_config, to_hub_config
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.checkpoints.name_table import is_head, top_layer, weight_shapes
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layout import PackedLayout
from bert_tf.modeling.modernbert import layers
from bert_tf.modeling.modernbert.windows import Windows
from bert_tf.modeling.ops import Mode
from bert_tf.modeling.registry import ARCHITECTURES
from bert_tf.modeling.weights import named_weights
from tests import samples
from tests.checkpoints.models import CONFIG, random_checkpoint
from tests.support import run

SUCCESSORS = {
    "mpnet": {"position_offset": 2},
    "deberta-v2": {"family_fields": {"position_buckets": 8, "max_relative_positions": 20}},
    "modernbert": {"family_fields": {"local_attention": 4, "classifier_pooling": "mean"}},
}
ROWS = [{"text": text, "label": label} for text, label in samples.reviews(32)]
TEXTS = [row["text"] for row in ROWS]


@pytest.fixture(scope="module", params=SUCCESSORS)
def start(request, tmp_path_factory):
    """The folder of a small model with a masked-LM head, and with no dropout."""
    config = {"family": request.param, "max_position_embeddings": 32, **SUCCESSORS[request.param]}
    config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    folder = tmp_path_factory.mktemp("start")
    write_model_folder(random_checkpoint("pretraining", ("pooler", "masked_lm"), config=config), str(folder))
    return folder


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_the_declared_shapes_are_those_of_the_layers(family):
    config = dataclasses.replace(CONFIG, family=family)
    declared = {
        name: shape
        for name, shape in weight_shapes(config, outputs=0).items()
        if not is_head(name) and top_layer(name) not in ("masked_lm", "next_sentence")
    }
    assert declared == {name: tuple(weight.shape) for name, weight in named_weights(Encoder(config)).items()}


@pytest.mark.parametrize(
    ("family", "change", "cause"),
    [
        ("mpnet", {"relative_attention_num_buckets": 16}, "relative_attention_num_buckets is '16'"),
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size"),
        ("deberta-v2", {"pos_att_type": ["c2p"]}, "pos_att_type"),
        ("deberta-v2", {"position_buckets": -1}, "position_buckets is -1"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias"),
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
    ],
)
def test_a_variant_that_the_layers_do_not_compute_is_refused(family, change, cause):
    values = to_hub_config(dataclasses.replace(CONFIG, family=family, position_offset=2))
    assert parse_config(values, "config.json").family == family
    with pytest.raises(bert_tf.UserError, match=cause):
        parse_config(values | change, "config.json")


def test_local_attention_grows_in_proportion_to_the_length():
    def scores(length):
        layout = PackedLayout(tf.ones([1, length]), BertConfig())
        return int(tf.size(Windows(layout, BertConfig(), radius=64).attention_bias))

    assert scores(2048) == 4 * scores(512) == 2048 * 192


def test_global_attention_in_turns_changes_no_state(monkeypatch):
    monkeypatch.setattr(layers, "_SCORES_AT_ONCE", 1)
    encoder = Encoder(dataclasses.replace(CONFIG, family="modernbert", initializer_range=0.3))
    mask = tf.sequence_mask([75, 20, 40], 80)
    ids = np.random.default_rng(0).integers(1000, size=mask.shape, dtype=np.int32)
    in_turns, at_once = (encoder.hidden_states(ids, mask, 0 * ids, Mode(fixed)) for fixed in (False, True))
    np.testing.assert_allclose(in_turns.sequence()[mask], at_once.sequence()[mask], atol=1e-5)


@pytest.mark.slow
def test_xla_and_two_replicas_train_the_same_lora(start, tmp_path):
    def train(name, **options):
        options |= {"recipe": "original", "num_train_steps": 4, "train_batch_size": 8, "learning_rate": 1e-2}
        bert_tf.train("classification", start, ROWS, output_dir=tmp_path / name, lora_rank=2, **options)
        return load_checkpoint(str(tmp_path / name)).weights

    before, plain = load_checkpoint(str(start)).weights, train("plain")
    changed = {name for name in plain if name.startswith("layer_1") and (plain[name] != before[name]).any()}
    assert changed == {"layer_1/query/kernel", "layer_1/value/kernel"}
    for name, weight in train("split", xla=True, distribution_strategy="mirrored").items():
        np.testing.assert_allclose(weight, plain[name], atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_it_is_pretrained_further_learns_by_default_and_teaches_its_lowest_layer(start, tmp_path):
    corpus, adapted = samples.write_corpus(tmp_path / "corpus.txt"), tmp_path / "adapted"
    flags = {"num_train_steps": 3, "max_seq_length": 32, "precision": "bfloat16", "dropout": 0.1}
    run(
        "run_pretraining",
        init_checkpoint=start,
        input_file=corpus,
        do_train=True,
        output_dir=adapted,
        **flags,
    )
    biases = (load_checkpoint(str(folder)).weights["masked_lm/bias"] for folder in (start, adapted))
    assert not np.array_equal(*biases)

    options = {"learning_rate": 1e-2, "num_train_steps": 60, "validation_fraction": 0}
    teacher = bert_tf.train("classification", adapted, ROWS, output_dir=tmp_path / "teacher", **options)
    options |= {"teacher": tmp_path / "teacher", "keep_layers": 1}
    student = bert_tf.train("classification", adapted, ROWS, output_dir=tmp_path / "student", **options)
    assert teacher.evaluate(ROWS)["accuracy"] == student.evaluate(ROWS)["accuracy"] == 1


@pytest.mark.slow
def test_it_is_a_keras_layer(start, tmp_path):
    encoder, ids = bert_tf.BertEncoder.from_pretrained(start), keras.Input([None], dtype="int32")
    model = keras.Model(ids, encoder(ids)["pooled_output"])
    model.save(tmp_path / "model.keras")
    inputs = bert_tf.Tokenizer.from_pretrained(start)(TEXTS)["input_ids"]
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))
