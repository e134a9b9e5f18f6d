"""`BertEncoder` and the reusable SavedModel, inside users' own models."""

import dataclasses
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertConfig, BertEncoder, Tokenizer, UserError
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.modeling.weights import named_layers, named_weights
from tests.export.models import Served
from tests.support import SMALL_CLASSIFIER, read_json, run

EXAMPLES = read_json(SMALL_CLASSIFIER / "expected.json")["examples"]
INPUTS = {
    name: np.array([row[name] for row in EXAMPLES], np.int32)
    for name in ("input_ids", "input_mask", "segment_ids")
}
HUB_INPUTS = dict(zip(("input_word_ids", "input_mask", "input_type_ids"), INPUTS.values(), strict=True))
IDS, LABELS = INPUTS["input_ids"], np.array([0, 1, 0, 1, 1, 0])
CONFIG = BertConfig(1000, 16, 1, 2, 32, max_position_embeddings=48)


def assert_gives_the_originals_logits(pooled):
    weights = load_checkpoint(str(SMALL_CLASSIFIER)).weights
    logits = np.asarray(pooled) @ weights["classifier/kernel"] + weights["classifier/bias"]
    np.testing.assert_allclose(logits, [row["logits"] for row in EXAMPLES], atol=1e-4)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.bert, self.head = BertEncoder(CONFIG), keras.layers.Dense(2)

    def call(self, inputs):
        return self.head(self.bert(inputs)["pooled_output"])


def functional(encoder=None):
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in INPUTS}
    return keras.Model(
        inputs, keras.layers.Dense(2)((encoder or BertEncoder(CONFIG))(inputs)["pooled_output"])
    )


def fit(model, epochs, **options):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, **options)
    return model.fit(INPUTS, LABELS, epochs=epochs, verbose=0).history["loss"]


def test_pretrained_encoder_equals_the_original():
    outputs = BertEncoder.from_pretrained(SMALL_CLASSIFIER)(INPUTS)
    assert outputs["sequence_output"].shape == (6, 48, 32)
    assert_gives_the_originals_logits(outputs["pooled_output"])


def test_bare_ids_mask_their_padding():
    encoder, length = BertEncoder.from_pretrained(SMALL_CLASSIFIER), INPUTS["input_mask"][0].sum()
    padded, exact = (encoder(ids)["pooled_output"] for ids in (IDS[:1].astype(float), IDS[:1, :length]))
    np.testing.assert_allclose(padded, exact, atol=1e-5)


@pytest.mark.parametrize("build", [functional, Subclassed])
def test_it_trains_saves_and_reloads_inside_a_model(tmp_path, build):
    keras.utils.set_random_seed(0)
    model = build()
    [encoder] = [layer for layer in model.layers if isinstance(layer, BertEncoder)]
    before = encoder.get_weights()
    assert fit(model, 40)[-1] < 0.2
    # Softmax ignores the keys' bias, which is the one weight with no gradient.
    assert sum(np.array_equal(*pair) for pair in zip(before, encoder.get_weights(), strict=True)) <= 1
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(INPUTS), model(INPUTS))


def test_a_frozen_encoder_stays_frozen(tmp_path):
    model = functional(BertEncoder(CONFIG, trainable=False))
    model.save(tmp_path / "model.keras")
    assert (
        len(model.trainable_weights)
        == len(keras.saving.load_model(tmp_path / "model.keras").trainable_weights)
        == 2
    )


def test_layers_are_listed_configured_and_frozen_one_by_one(tmp_path):
    encoder, lines = BertEncoder(CONFIG), []
    encoder.summary(print_fn=lambda line, **_: lines.append(line))
    assert [layer.name for layer in encoder.layers] == ["embeddings", "layer_0", "pooler"]
    assert all(f"{layer.count_params():,}" in "".join(lines) for layer in encoder.layers)
    for _, layer in named_layers(encoder.encoder):
        copy = keras.layers.deserialize(keras.layers.serialize(layer))
        assert [weight.shape for weight in copy.weights] == [weight.shape for weight in layer.weights]

    encoder.get_layer("embeddings").trainable = False
    model, before = functional(encoder), encoder.layers[0].get_weights()
    fit(model, 2)
    assert all(map(np.array_equal, before, encoder.layers[0].get_weights()))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == len(model.trainable_weights) == len(model.weights) - 5


def test_lora_trains_only_its_own_weights_and_survives_saving(tmp_path):
    keras.utils.set_random_seed(0)
    encoder = BertEncoder.from_pretrained(SMALL_CLASSIFIER)
    before, outputs = (
        {name: weight.numpy() for name, weight in named_weights(encoder).items()},
        encoder(INPUTS),
    )
    encoder.enable_lora(2)
    np.testing.assert_array_equal(encoder(INPUTS)["pooled_output"], outputs["pooled_output"])
    assert sum(weight.numpy().size for weight in encoder.trainable_weights) == 2 * 2 * 2 * 32 * 2
    fit(model := functional(encoder), 3)
    assert all(np.array_equal(named_weights(encoder)[name], value) for name, value in before.items())
    assert np.abs(encoder(INPUTS)["pooled_output"] - outputs["pooled_output"]).max() > 1e-3
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(INPUTS), model(INPUTS), atol=1e-5)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


def test_quantizing_is_refused():
    for model in (BertEncoder(CONFIG), functional()):
        with pytest.raises(UserError, match="cannot be quantized"):
            model.quantize("int8")


def test_the_tokenizer_gives_the_originals_inputs_also_in_tf_data():
    tokenizer = Tokenizer.from_pretrained(SMALL_CLASSIFIER)
    first, second = ([row[name] for row in EXAMPLES] for name in ("text_a", "text_b"))
    pairs = tf.data.Dataset.from_tensor_slices((first, second))
    call = functools.partial(tokenizer, max_seq_length=48)
    for inputs in (
        call(first, second),
        call(list(zip(first, second, strict=True))),
        next(iter(pairs.batch(6).map(lambda a, b: call(a, b)))),
        next(iter(pairs.map(lambda a, b: call(a, b)).batch(6))),
    ):
        np.testing.assert_equal({name: values.numpy() for name, values in inputs.items()}, INPUTS)
    assert tokenizer(["a", "a a a"])["input_mask"].numpy().tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    with pytest.raises(UserError, match="Text 1 is 'nan'"):
        tokenizer(["a", float("nan")])


def test_mixed_precision_trains_and_survives_saving(tmp_path):
    model = functional(BertEncoder(CONFIG, dtype="mixed_bfloat16"))
    assert np.isfinite(fit(model, 1)).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(INPUTS), model(INPUTS))
    [encoder] = [layer for layer in loaded.layers if isinstance(layer, BertEncoder)]
    assert encoder.encoder.pooler.compute_dtype == "bfloat16"


def test_dropout_differs_by_step_and_replica_and_repeats_with_a_seed():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def draws():
        keras.utils.set_random_seed(1)
        with strategy.scope():
            encoder = BertEncoder(CONFIG)
        step = tf.function(lambda: strategy.run(lambda: encoder(IDS, training=True)["pooled_output"]))
        return [value.numpy().tobytes() for _ in range(2) for value in step().values]

    first = draws()
    assert len(set(first)) == 4
    assert draws() == first


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": IDS, "attention_mask": IDS}, "got .*attention_mask"),
        (np.ones((1, 49), int), "has 48 positions"),
        (IDS[0], r"\[batch, length\]"),
    ],
)
def test_bad_inputs_are_explained(inputs, message):
    with pytest.raises(UserError, match=message):
        BertEncoder(CONFIG)(inputs)


def test_a_newer_file_is_refused():
    with pytest.raises(UserError, match="Upgrade bert-tf"):
        BertEncoder.from_config(BertEncoder(CONFIG).get_config() | {"format_version": 3})


def test_a_missing_pooler_gets_a_warning(tmp_path, caplog):
    small = load_checkpoint(str(SMALL_CLASSIFIER))
    weights = {
        name: value for name, value in small.weights.items() if not name.startswith(("pooler", "classifier"))
    }
    write_model_folder(dataclasses.replace(small, weights=weights, task=None), str(tmp_path))
    BertEncoder.from_pretrained(tmp_path)
    assert "no pooler" in caplog.text


def test_reusable_encoder_serves_and_fine_tunes(tmp_path, quick_check):
    run("export_saved_model", init_checkpoint=SMALL_CLASSIFIER, export_dir=tmp_path, reusable_encoder=True)
    assert_gives_the_originals_logits(Served(tmp_path / "1")(**HUB_INPUTS)["pooled_output"])
    assert (tmp_path / "1/assets.extra/vocab.txt").read_bytes() == (
        SMALL_CLASSIFIER / "vocab.txt"
    ).read_bytes()

    encoder = tf.saved_model.load(str(tmp_path / "1"))
    outputs = encoder(HUB_INPUTS)
    assert_gives_the_originals_logits(outputs["default"])
    assert len(outputs["encoder_outputs"]) == 2 and list(encoder.regularization_losses) == []
    np.testing.assert_array_equal(outputs["encoder_outputs"][-1], outputs["sequence_output"])
    assert len({encoder(HUB_INPUTS, training=True)["default"].numpy().tobytes() for _ in range(2)}) == 2

    # TF Hub's own layer, which belongs to Keras 2, is the judge of the conventions.
    import tensorflow_hub as hub

    layer = hub.KerasLayer(str(tmp_path / "1"), trainable=True, output_key="pooled_output")
    assert len(layer.trainable_weights) == 39

    def loss_and_gradients(training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(layer(HUB_INPUTS, training=training)))
        return loss, list(map(tf.convert_to_tensor, tape.gradient(loss, layer.trainable_weights)))

    assert 0 < tf.linalg.global_norm(loss_and_gradients(True)[1]) < np.inf
    # Without dropout, a small step lowers the loss by its length times the gradient's squared norm.
    before, gradients = loss_and_gradients(False)
    for weight, gradient in zip(layer.trainable_weights, gradients, strict=True):
        weight.assign_sub(1e-4 * gradient)
    gain = before - loss_and_gradients(False)[0]
    np.testing.assert_allclose(gain, 1e-4 * tf.linalg.global_norm(gradients) ** 2, rtol=0.1)
