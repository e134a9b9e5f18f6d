import gzip
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bert_tf import files
from bert_tf.data.batching import concatenate
from bert_tf.errors import UserError
from bert_tf.options.data import InstanceOptions
from bert_tf.pretraining import record_source, sources
from bert_tf.pretraining.serialization import serialize
from bert_tf.text.tokenizer import TextTokenizer
from tests.support import GOOGLE_TINY, SHARED, needs_shared, refusal, run

MODEL_GARDEN_READER = """
import json, sys
from official.nlp.data import pretrain_dataloader as loader
config = loader.BertPretrainDataConfig(
    input_path=sys.argv[1], global_batch_size=1, is_training=False, seq_length=128, max_predictions_per_seq=20
)
for batch in loader.BertPretrainDataLoader(config).load().as_numpy_iterator():
    print(json.dumps({name: values[0].tolist() for name, values in batch.items()}))
"""


@pytest.fixture(scope="module")
def create(corpus_file, vocab_file):
    def create(folder, **flags):
        defaults = {"input_file": corpus_file, "vocab_file": vocab_file, "output_file": folder / "out"}
        run("create_pretraining_data", **defaults | {"dupe_factor": 2} | flags)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return create


@pytest.fixture(scope="module")
def shards(create, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    create(folder, num_shards=3)
    return sorted(folder.iterdir())


def open_records(paths, tokenizer, **options):
    return sources.open_source(list(map(str, paths)), tokenizer, InstanceOptions(**options), seed=1)


def raw(paths):
    return list(next(tf.data.TFRecordDataset(list(map(str, paths))).batch(100_000).as_numpy_iterator()))


def rewrite(source, target, change, index=0):
    examples = [tf.train.Example.FromString(record) for record in raw([source])]
    change(examples[index].features.feature)
    with tf.io.TFRecordWriter(str(target)) as writer:
        for example in examples:
            writer.write(example.SerializeToString())
    return [target]


@given(
    arrays(
        np.int32, (3, 70), elements=st.sampled_from([0, 1, 127, 128, 16_383, 16_384, 1 << 21, (1 << 31) - 1])
    ),
    arrays(np.float32, (3, 40), elements=st.sampled_from([0, 1])),
)
def test_serialization_equals_protobufs(ids, weights):
    for row, record in enumerate(serialize({"input_ids": ids, "weights": weights, "label": ids[:, 0]})):
        example = tf.train.Example()
        example.features.feature["input_ids"].int64_list.value.extend(ids[row])
        example.features.feature["weights"].float_list.value.extend(weights[row])
        example.features.feature["label"].int64_list.value.append(ids[row, 0])
        assert record == example.SerializeToString(deterministic=True)


@pytest.mark.slow
def test_model_garden_reads_what_we_read(shards, tokenizer):
    command = [sys.executable, "-c", MODEL_GARDEN_READER, str(shards[0].parent / "*")]
    theirs = map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())
    ours = concatenate(list(open_records(shards, tokenizer).chunks(0)))
    ours["next_sentence_labels"] = ours["next_sentence_labels"][:, None]
    renamed = {"input_ids": "input_word_ids", "segment_ids": "input_type_ids"}
    expected = sorted([row[renamed.get(name, name)] for name in ours] for row in theirs)
    assert sorted(map(list, zip(*(values.tolist() for values in ours.values()), strict=True))) == expected


@pytest.mark.slow
def test_the_bytes_depend_on_the_seed_but_not_on_workers_or_machines(create, tmp_path):
    flags = {"num_shards": 3, "dupe_factor": 8}
    whole = create(tmp_path / "a", num_workers=1, **flags)
    assert sorted(whole) == [f"out-0000{index}-of-00003" for index in range(3)]
    assert create(tmp_path / "b", num_workers=5, **flags) == whole
    assert list(create(tmp_path / "c", num_machines=2, machine_index=1, **flags)) == ["out-00001-of-00003"]
    assert create(tmp_path / "c", num_machines=2, machine_index=0, **flags) == whole
    assert not set(create(tmp_path / "d", random_seed=1, **flags).values()) & set(whole.values())


@pytest.mark.parametrize("dupe_factor", [1, 8])
def test_shards_share_the_examples_out(create, tmp_path, dupe_factor):
    paths = [tmp_path / "many" / name for name in "abcde"]
    create(tmp_path / "many", output_file=",".join(map(str, paths)), dupe_factor=dupe_factor)
    create(tmp_path / "one", dupe_factor=1)
    assert len(set(raw(paths))) > 0.99 * len(raw(paths))  # The very shortest examples can recur.
    assert len(raw(paths)) == pytest.approx(dupe_factor * len(raw([tmp_path / "one" / "out"])), rel=0.1)
    assert min(len(raw([path])) for path in paths) > len(raw(paths)) / 11


def test_chunks_interleave_files_and_can_be_skipped(shards, tokenizer, monkeypatch):
    monkeypatch.setattr(record_source, "RECORDS_PER_CHUNK", 160)
    source = open_records(shards, tokenizer)

    def chunks(*arguments):
        return [[row.tobytes() for row in chunk["input_ids"]] for chunk in source.chunks(*arguments)]

    first = chunks(0)
    assert sum(map(len, first)) == len(raw(shards)) and max(map(len, first)) < 170
    assert chunks(0, 3) == first[3:] and chunks(1) != first
    for path in shards:
        assert {row.tobytes() for row in next(open_records([path], tokenizer).chunks(0))["input_ids"]} & set(
            first[0]
        )


def test_gzipped_records_and_added_tokens_are_accepted(shards, tokenizer, tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(shards[0].read_bytes()))
    (tmp_path / "empty").touch()
    source = open_records([tmp_path], TextTokenizer([*tokenizer.vocab, "new"]))
    np.testing.assert_equal(next(source.chunks(0)), next(open_records(shards[:1], tokenizer).chunks(0)))


@needs_shared
def test_the_originals_records_are_read(tokenizer):
    paths = [SHARED / "reference" / "pretraining.tfrecord"]
    source = open_records(paths, TextTokenizer(GOOGLE_TINY / "vocab.txt"))
    assert not source.is_text and next(source.chunks(0))["input_ids"].shape == (189, 128)
    with pytest.raises(UserError, match=r"pretraining\.tfrecord was made with another vocabulary"):
        open_records(paths, tokenizer)


@pytest.mark.parametrize(("flag", "made_with"), [("max_seq_length", 128), ("max_predictions_per_seq", 20)])
def test_other_sizes_are_refused_by_flag(shards, tokenizer, flag, made_with):
    with pytest.raises(UserError, match=f"00000-of-00003 was made with --{flag}={made_with}"):
        open_records(shards, tokenizer, **{flag: 64})


def test_another_tokenizer_is_refused(shards, tokenizer):
    with pytest.raises(UserError, match="another vocabulary"):
        open_records(shards, TextTokenizer([*tokenizer.vocab[:-1], "other"]))
    with pytest.raises(UserError, match="--do_lower_case=True"):
        open_records(shards, TextTokenizer(tokenizer.vocab, do_lower_case=False))


@pytest.mark.parametrize("size", [8, 12, 100, 70_000, -1])
def test_torn_files_are_refused_at_once(shards, tokenizer, tmp_path, size):
    (tmp_path / "torn").write_bytes(shards[0].read_bytes()[:size])
    with pytest.raises(UserError, match="torn is cut short"):
        open_records([shards[1], tmp_path], tokenizer)


def test_damage_in_the_middle_is_reported(shards, tokenizer, tmp_path):
    content = bytearray(shards[0].read_bytes())
    content[-5000] ^= 1
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match=r"a is cut short or damaged \(corrupted record at \d+\)"):
        list(open_records([tmp_path], tokenizer).chunks(0))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("input_ids", 9999, "id 9999"), ("input_ids", -1, "range"), ("masked_lm_positions", 128, "range")],
)
def test_bad_values_are_caught_in_late_records(shards, tokenizer, tmp_path, name, value, message):
    def change(features):
        features[name].int64_list.value[1] = value

    source = open_records(rewrite(shards[0], tmp_path / "a", change, index=-1), tokenizer)
    with pytest.raises(UserError, match=message):
        list(source.chunks(0))


def test_newer_foreign_and_mixed_inputs_are_refused(shards, tokenizer, corpus_file, tmp_path):
    def newer(features):
        features["bert_tf"].bytes_list.value[0] = b'{"format_version": 2}'

    with pytest.raises(UserError, match="newer bert-tf"):
        open_records(rewrite(shards[0], tmp_path / "a", newer), tokenizer)
    with pytest.raises(UserError, match="no masked_lm_ids"):
        open_records(
            rewrite(shards[0], tmp_path / "b", lambda features: features.pop("masked_lm_ids")), tokenizer
        )
    with pytest.raises(UserError, match="both records"):
        open_records([*shards, corpus_file], tokenizer)


def test_mistakes_on_the_command_line(capsys, corpus_file, vocab_file, shards, tmp_path):
    defaults = {"input_file": corpus_file, "vocab_file": vocab_file, "output_file": tmp_path / "out"}
    for flags, message in [
        ({"input_file": tmp_path / "*.txt"}, "matches no file"),
        ({"input_file": shards[0]}, "holds records, not text"),
        ({"input_format": "prose"}, "single document"),
        ({"output_file": corpus_file}, "both an input and the output"),
        ({"output_file": tmp_path}, "is a folder"),
        ({"output_file": "a,./a"}, "repeated"),
        ({"mask_token_prob": 1}, "add up to 1.2"),
        ({"num_machines": 2}, "--num_shards=2"),
        ({"machine_index": 1}, "counts from 0"),
    ]:
        assert message in refusal(capsys, "create_pretraining_data", **defaults | flags)
    assert not list(tmp_path.iterdir())


def test_a_set_with_a_lost_shard_is_refused_unless_named_file_by_file(shards, tokenizer, tmp_path):
    copies = [shutil.copy(shard, tmp_path) for shard in shards[:2]]
    for pattern in (tmp_path, tmp_path / "out-*"):
        with pytest.raises(UserError, match=r"only 2 of the 3 shards.*out-00002-of-00003 does not exist"):
            open_records([pattern], tokenizer)
    assert open_records(copies, tokenizer).num_examples == len(raw(copies))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_shards": 2}, "differ in the number of shards"),
        ({"random_seed": 1}, "differ in random_seed"),
        ({}, "differ in corpus"),
    ],
)
def test_shards_of_two_runs_are_refused(create, shards, write_corpus, tokenizer, tmp_path, change, cause):
    create(tmp_path, **{"num_shards": 3} | (change or {"input_file": write_corpus([100] * 59)}))
    shutil.copy(shards[0], tmp_path)
    with pytest.raises(UserError, match=cause):
        open_records([tmp_path], tokenizer)


def test_shards_replace_only_their_own_set(create, capsys, corpus_file, vocab_file, tmp_path):
    flags = {"input_file": corpus_file, "vocab_file": vocab_file, "output_file": tmp_path / "out"}
    before = create(tmp_path, num_shards=2)
    assert create(tmp_path, num_shards=2) == before
    assert "another --num_shards" in refusal(capsys, "create_pretraining_data", **flags, num_shards=3)
    first = tmp_path / "out-00000-of-00002"
    rewrite(first, first, lambda features: features.pop("bert_tf"))
    foreign = first.read_bytes()
    assert "did not make it" in refusal(capsys, "create_pretraining_data", **flags, num_shards=2)
    assert first.read_bytes() == foreign


def test_a_cased_vocabulary_keeps_the_case(create, tokenizer, tmp_path):
    cased = TextTokenizer([*tokenizer.vocab, *"ABCDEFGHW"], do_lower_case=False)
    (tmp_path / "vocab.txt").write_text("\n".join(cased.vocab))
    (tmp_path / "text.txt").write_text("W w .\nW W .\n\n" * 20)
    create(tmp_path / "records", vocab_file=tmp_path / "vocab.txt", input_file=tmp_path / "text.txt")
    assert cased.id_of("W") in next(open_records([tmp_path / "records"], cased).chunks(0))["input_ids"]


def test_checking_a_shard_opens_it_once(shards, tokenizer, monkeypatch):
    opened, real = [], files.gfile.GFile
    monkeypatch.setattr(files.gfile, "GFile", lambda path, mode: opened.append(path) or real(path, mode))
    monkeypatch.setattr(tf.data, "TFRecordDataset", None)
    open_records(shards, tokenizer)
    assert opened == list(map(str, shards))
