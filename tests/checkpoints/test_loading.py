"""Finding a checkpoint, TensorFlow's files, zips, and the flags that go with them."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from bert_tf.checkpoints import archive
from bert_tf.checkpoints.config_files import read_config
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.errors import UserError
from tests.checkpoints.models import VOCAB, assert_same, random_checkpoint
from tests.support import SMALL_CLASSIFIER, SMALL_VOCAB, read_json

DATA = "model.ckpt-300.data-00000-of-00001"


@pytest.fixture(scope="module")
def newest():
    return load_checkpoint(str(SMALL_CLASSIFIER / "model.ckpt-300"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SMALL_CLASSIFIER, tmp_path / "run [1] é")


def refused(source, **flags):
    with pytest.raises(UserError) as error:
        load_checkpoint(str(source), **flags)
    return str(error.value)


def edited_config(tmp_path, **changes):
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(read_json(SMALL_CLASSIFIER / "bert_config.json") | changes))
    return str(path)


def vocab_file(tmp_path, tokens):
    (tmp_path / "given.txt").write_text("\n".join(tokens), encoding="utf-8")
    return str(tmp_path / "given.txt")


def rewrite(folder, changes):
    """Sets variables of the newest checkpoint, or with None deletes them."""
    prefix = str(SMALL_CLASSIFIER / "model.ckpt-300")
    values = {name: tf.train.load_variable(prefix, name) for name, _ in tf.train.list_variables(prefix)}
    values = {name: value for name, value in (values | changes).items() if value is not None}
    tf.raw_ops.SaveV2(
        prefix=str(folder / "model.ckpt-300"),
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )


def test_a_training_folder_brings_its_head_and_accounts_for_its_slots(caplog):
    checkpoint = load_checkpoint(str(SMALL_CLASSIFIER))
    assert (checkpoint.task, checkpoint.global_step, checkpoint.do_lower_case) == (
        "classification",
        300,
        True,
    )
    assert checkpoint.variable_map.keys() == dict(tf.train.list_variables(str(SMALL_CLASSIFIER))).keys()
    assert "optimizer state (82)" in caplog.text


@pytest.mark.parametrize("name", ["", "checkpoint", "model.ckpt-300", "model.ckpt-300.index", DATA])
def test_any_name_for_a_checkpoint_will_do(folder, newest, name):
    assert_same(load_checkpoint(f"{folder}/{name}"), newest)


def test_a_bare_prefix_in_the_working_folder(folder, newest, monkeypatch):
    monkeypatch.chdir(folder)
    assert_same(load_checkpoint("model.ckpt-300"), newest)


@pytest.mark.parametrize("old", ["/gone/caf\\303\\251/", "C:\\\\runs\\\\"])
def test_a_moved_folder_gives_the_checkpoint_that_it_names(folder, old):
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{old}model.ckpt-0"\n')
    assert load_checkpoint(str(folder)).global_step == 0


def test_several_checkpoints_and_no_state_file(folder):
    (folder / "checkpoint").unlink()
    assert "model.ckpt-0, model.ckpt-300" in refused(folder)


def test_an_older_checkpoint_never_stands_in_for_a_missing_newest(folder):
    (folder / "model.ckpt-300.index").unlink()
    assert "To read model.ckpt-0, add that" in refused(folder)


def test_a_mistyped_path_gets_a_suggestion():
    assert f"Did you mean {SMALL_CLASSIFIER}/model.ckpt-300?" in refused(SMALL_CLASSIFIER / "model.ckpt-30")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pytorch_model.bin", "pytorch_model.bin is a pickle"),
        ("model.safetensors", "lacks config.json"),
        (DATA, "lacks its .index"),
        ("saved_model.pb", "is a SavedModel"),
        ("checkpoints", "written no model yet"),
        ("notes.txt", "is no checkpoint"),
    ],
)
def test_what_is_no_checkpoint_is_explained(tmp_path, name, cause):
    (tmp_path / name).touch()
    assert cause in refused(tmp_path)
    assert cause in refused(tmp_path / name)


@pytest.mark.parametrize("name", ["model.ckpt-300.index", DATA])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_truncated_file_is_named(folder, name, share):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(len(content) * share)])
    assert f"{name} is truncated or damaged" in refused(folder)


def test_a_missing_data_file_or_its_lfs_pointer(folder):
    (folder / DATA).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refused(folder)
    (folder / DATA).unlink()
    assert f"{DATA} is missing" in refused(folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bert/encoder/layer_1/output/dense/bias": None}, "lacks bert/encoder/layer_1/output/dense/bias."),
        ({"output_bias": None}, "lacks output_bias."),
        ({"crf/transitions": np.ones(2)}, "holds crf/transitions"),
        ({"output_weights": np.ones((32, 3))}, "has the shape [32, 3], but the config calls for [3, 32]"),
        ({"output_bias": np.ones(3, np.int8)}, "is int8"),
        ({"electra/embeddings/word_embeddings": np.ones(2)}, "ELECTRA"),
    ],
)
def test_a_wrong_weight_is_named(folder, changes, cause):
    rewrite(folder, changes)
    assert cause in refused(folder)


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize("inner", ["", "uncased_L-2/"])
def test_a_zip(tmp_path, newest, inner):
    members = {inner + path.name: path.read_bytes() for path in SMALL_CLASSIFIER.iterdir()}
    path = zipped(tmp_path / "model.zip", members | {"__MACOSX/._vocab.txt": ""})
    assert_same(load_checkpoint(str(path)), newest)
    path.write_bytes(path.read_bytes()[:-500])
    assert "model.zip is truncated or damaged" in refused(path)


def test_errors_name_the_zip_and_not_where_it_was_unpacked(tmp_path):
    members = {f"inner/{path.name}": path.read_bytes() for path in SMALL_CLASSIFIER.iterdir()}
    path = zipped(tmp_path / "model.zip", members | {f"inner/{DATA}": ""})
    assert refused(path).startswith(f"{path}/inner/{DATA} is truncated")


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "a\\..\\..\\outside"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    assert "outside its folder" in refused(zipped(tmp_path / "model.zip", {name.format(tmp_path): "x"}))


def test_a_zips_contents_are_limited(tmp_path, monkeypatch):
    assert "1,001 files" in refused(zipped(tmp_path / "many.zip", dict.fromkeys(map(str, range(1001)), "")))
    monkeypatch.setattr(archive, "RATIO_ALLOWANCE", 1000)
    assert "unpacks to 1,000,000 bytes" in refused(zipped(tmp_path / "zeros.zip", {"a": bytes(10**6)}))


def test_flags_supply_what_the_originals_output_folder_lacks(folder, newest):
    (folder / "bert_config.json").unlink()
    (folder / "vocab.txt").unlink()
    assert "--bert_config_file" in refused(folder)
    flags = {"bert_config_file": str(SMALL_CLASSIFIER / "bert_config.json")}
    assert "--vocab_file" in refused(folder, **flags)
    assert_same(
        load_checkpoint(str(folder), vocab_file=str(SMALL_VOCAB), do_lower_case=True, **flags), newest
    )


def test_a_config_file_may_change_the_dropout_and_no_shape(tmp_path):
    given = edited_config(tmp_path, hidden_dropout_prob=0.3)
    assert load_checkpoint(str(SMALL_CLASSIFIER), bert_config_file=given).config.hidden_dropout_prob == 0.3
    given = edited_config(tmp_path, num_attention_heads=2)
    assert "has num_attention_heads 2" in refused(SMALL_CLASSIFIER, bert_config_file=given)


def test_googles_gelu_does_not_contradict_the_hubs(tmp_path):
    checkpoint = random_checkpoint(config={"hidden_act": "gelu_erf"})
    write_model_folder(checkpoint, str(tmp_path))
    given = edited_config(tmp_path, **checkpoint.config.to_dict() | {"hidden_act": "gelu"})
    assert load_checkpoint(str(tmp_path), bert_config_file=given).config == checkpoint.config
    given = edited_config(tmp_path, **checkpoint.config.to_dict() | {"hidden_act": "relu"})
    assert "hidden_act 'relu'" in refused(tmp_path, bert_config_file=given)


def test_read_config_knows_both_dialects(tmp_path):
    assert read_config(edited_config(tmp_path)).hidden_act == "gelu"
    assert read_config(edited_config(tmp_path, model_type="bert")).hidden_act == "gelu_erf"
    with pytest.raises(UserError, match=r"edited\.json: hidden_size is 1000000"):
        read_config(edited_config(tmp_path, hidden_size=10**6))
    with pytest.raises(UserError, match="lacks vocab_size"):
        read_config(str(SMALL_CLASSIFIER / "expected.json"))


def test_contradicting_vocabulary_and_casing_are_refused(tmp_path):
    swapped = vocab_file(tmp_path, [*VOCAB[:-2], VOCAB[-1], VOCAB[-2]])
    assert "line 999" in refused(SMALL_CLASSIFIER, vocab_file=swapped)
    assert "--do_lower_case=False contradicts" in refused(SMALL_CLASSIFIER, do_lower_case=False)


def test_a_given_vocabulary_may_fall_short_only_by_padding(folder, tmp_path):
    (folder / "vocab.txt").unlink()
    assert len(load_checkpoint(str(folder), vocab_file=vocab_file(tmp_path, VOCAB[:995])).vocab) == 995
    assert "has 990 tokens" in refused(folder, vocab_file=vocab_file(tmp_path, VOCAB[:990]))
    assert "has 1,001 tokens" in refused(folder, vocab_file=vocab_file(tmp_path, [*VOCAB, "more"]))


def test_a_checkpoints_own_vocabulary_may_leave_a_few_rows_spare(folder, tmp_path):
    shutil.copy(vocab_file(tmp_path, VOCAB[:990]), folder / "vocab.txt")
    assert len(load_checkpoint(str(folder)).vocab) == 990
    shutil.copy(vocab_file(tmp_path, VOCAB[:900]), folder / "vocab.txt")
    assert "has 900 tokens" in refused(folder)
