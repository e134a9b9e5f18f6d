"""Hugging Face folders, ours and others'."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import is_model_folder, write_model_folder
from bert_tf.errors import UserError
from tests.checkpoints.models import VOCAB, assert_same, random_checkpoint
from tests.support import read_json

PRETRAINED = random_checkpoint("pretraining", ("pooler", "masked_lm", "next_sentence"))
CLASSIFIER = ("pooler", "classifier")
WORDS = "bert.embeddings.word_embeddings.weight"


@pytest.fixture
def folder(tmp_path):
    write_model_folder(PRETRAINED, str(tmp_path))
    return tmp_path


def edit_json(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def edit_tensors(folder, edit):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(edit(safetensors.numpy.load(path.read_bytes())), path)


def refused(folder):
    with pytest.raises(UserError) as error:
        load_checkpoint(str(folder))
    return str(error.value)


@pytest.mark.parametrize(
    "checkpoint",
    [
        random_checkpoint(parts=(), do_lower_case=False),
        random_checkpoint("pretraining", ("masked_lm",), config={"left_to_right": True}, global_step=9),
        random_checkpoint(
            "classification", CLASSIFIER, settings={"max_seq_length": 12, "pairs": [True, None]}
        ),
        random_checkpoint("classification", CLASSIFIER, outputs=2, labels=("LABEL_0", "LABEL_1")),
        random_checkpoint("classification", CLASSIFIER, outputs=12, labels=tuple("zyxwvutsrqp好")),
        random_checkpoint("multiple_choice", CLASSIFIER, outputs=1),
        random_checkpoint("tagging", CLASSIFIER, labels=("O", "B-X", "I-X")),
        random_checkpoint("squad", ("span",), vocab=VOCAB[:500]),
    ],
)
def test_everything_survives(tmp_path, checkpoint):
    folder = tmp_path
    write_model_folder(checkpoint, str(folder))
    assert is_model_folder(str(folder))
    assert_same(load_checkpoint(str(folder)), checkpoint)
    assert len(os.listdir(folder)) == 5
    assert (folder / "model.safetensors").stat().st_mode == (folder / "vocab.txt").stat().st_mode


def test_a_file_system_that_only_tensorflow_knows():
    write_model_folder(PRETRAINED, "ram://model_folder")
    assert_same(load_checkpoint("ram://model_folder"), PRETRAINED)


def test_a_bilstm_and_its_head_are_kept_from_transformers(tmp_path):
    checkpoint = random_checkpoint("tagging", ("classifier",), labels=("O", "B-X", "I-X"))
    checkpoint.weights["bilstm/forward_0/cell/kernel"] = np.ones((16, 40), np.float32)
    checkpoint.weights["classifier/kernel"] = np.ones((20, 3), np.float32)
    write_model_folder(checkpoint, str(tmp_path))
    loaded = load_checkpoint(str(tmp_path))
    assert_same(loaded, checkpoint)
    assert {"bert_tf.bilstm.forward_0.cell.kernel", "bert_tf.classifier.kernel"} < loaded.variable_map.keys()


def test_old_spellings_buffers_and_tied_copies(folder):
    def respell(tensors):
        tensors["bert.embeddings.position_ids"] = np.arange(20)[None]
        tensors["cls.predictions.decoder.weight"] = tensors[WORDS]
        tensors["cls.predictions.decoder.bias"] = tensors.pop("cls.predictions.bias")
        return {
            name.removeprefix("bert.")
            .replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta"): value
            for name, value in tensors.items()
        }

    edit_tensors(folder, respell)
    loaded = load_checkpoint(str(folder))
    assert_same(loaded, PRETRAINED)
    assert loaded.variable_map["cls.predictions.decoder.weight"] == "tied copy"
    assert loaded.variable_map["embeddings.position_ids"] == "index buffer"


def test_float16(folder):
    edit_tensors(folder, lambda tensors: {name: value.astype(np.float16) for name, value in tensors.items()})
    expected = PRETRAINED.weights["pooler/kernel"].astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(
        load_checkpoint(str(folder)).weights["pooler/kernel"], expected, strict=True
    )


def test_an_untied_decoder_is_refused(folder):
    edit_tensors(folder, lambda tensors: tensors | {"cls.predictions.decoder.weight": tensors[WORDS] + 1})
    assert "cls.predictions.decoder.weight" in refused(folder)


@pytest.mark.parametrize("length", [0, 4, 100, -1])
def test_truncated_weights(folder, length):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:length])
    assert "model.safetensors is truncated or damaged" in refused(folder)


@pytest.mark.parametrize(
    ("shard", "cause"), [("a.safetensors", "is missing"), ("../a.safetensors", "same folder")]
)
def test_a_bad_shard_index(folder, shard, cause):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {WORDS: shard}}))
    assert cause in refused(folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "distilbert"}, "'distilbert'"),
        ({"model_type": "roberta"}, "'roberta'"),
        ({"model_type": "albert"}, "'albert'"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type is 'relative_key'"),
        ({"hidden_act": "swish"}, "'swish'"),
        ({"num_hidden_layers": 1}, "holds bert.encoder.layer.1."),
        ({"num_hidden_layers": 3}, "lacks bert.encoder.layer.2."),
        ({"bert_tf": {"format_version": 2}}, "Upgrade bert-tf"),
        ({"bert_tf": {"format_version": 1, "global_step": "x"}}, "damaged"),
        ({"id2label": {"1": "a"}}, "id2label"),
    ],
)
def test_a_config_that_does_not_fit(folder, changes, cause):
    edit_json(folder / "config.json", **changes)
    assert cause in refused(folder)


def test_notes_are_dropped_when_transformers_has_trained_another_head(tmp_path):
    write_model_folder(random_checkpoint("classification", CLASSIFIER, outputs=1), str(tmp_path))
    stale = {"format_version": 1, "task": "squad", "global_step": 5, "doc_stride": 4}
    edit_json(tmp_path / "config.json", bert_tf=stale)
    loaded = load_checkpoint(str(tmp_path))
    assert (loaded.task, loaded.labels, loaded.global_step) == ("classification", (), 0)
    assert loaded.settings == {"problem_type": "regression"}


def test_other_tokenizers_are_refused_and_tokens_without_embeddings_reported(folder, caplog):
    edit_json(folder / "tokenizer_config.json", strip_accents=False)
    (folder / "added_tokens.json").write_text('{"<url>": 1000}')
    assert load_checkpoint(str(folder)).tokenizer_spec.strip_accents is False
    assert "such as <url>" in caplog.text
    edit_json(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    assert "BertJapaneseTokenizer" in refused(folder)
