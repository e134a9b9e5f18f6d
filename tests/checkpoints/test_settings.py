"""Settings in a model folder are obeyed, kept through training, or refused by name."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import tokenizers

import bert_tf
from bert_tf.checkpoints import conversion
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.checkpoints.sentence_modules import DenseModule, SentenceModules
from bert_tf.checkpoints.tokenizer_files import write_tokenizer
from bert_tf.text.bpe import SYMBOLS
from bert_tf.text.spec import AddedToken, TokenizerSpec
from tests import samples
from tests.checkpoints.models import VOCAB, random_checkpoint
from tests.support import read_json, refusal, run

WORD, OTHER = samples.WORDS[:2]
DENSE = DenseModule("Tanh", {"kernel": np.eye(16, 4, dtype=np.float32)})
MODULES = SentenceModules(
    ("cls",), dense=(DENSE,), normalize=True, max_seq_length=12, prompts={"query": f"{WORD} "}
)


def saved(folder, checkpoint):
    write_model_folder(checkpoint, str(folder))
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


@pytest.mark.slow
def test_training_keeps_the_tokenizer_the_modules_and_the_rest_of_the_config(tmp_path):
    spec = TokenizerSpec(
        added=(AddedToken("zorbafen", 1000),), strip_accents=False, never_split=("a.b",), truncation="tail"
    )
    config = {"vocab_size": 1001, "classifier_dropout": 0.3, "other_fields": {"language": "english"}}
    start = random_checkpoint(
        config=config,
        vocab=[*VOCAB, "zorbafen"],
        tokenizer_spec=dataclasses.replace(spec, config={"never_split": ["a.b"]}),
        sentence=MODULES,
    )
    rows = [{"text": text, "label": label} for text, label in samples.reviews(8)]
    bert_tf.train(
        "classification",
        saved(tmp_path / "start", start),
        rows,
        recipe="original",
        output_dir=tmp_path / "out",
    )
    trained = load_checkpoint(str(tmp_path / "out"))
    assert (trained.tokenizer_spec, trained.sentence, trained.config) == (spec, MODULES, start.config)
    assert trained.config.other_fields["language"] == "english"
    np.testing.assert_array_equal(trained.sentence.dense[0].weights["kernel"], DENSE.weights["kernel"])
    tokenizer = trained.tokenizer()
    assert tokenizer.encode(["Zorbafen a.b"]) == [[1000, tokenizer.id_of("[UNK]")]]
    assert tokenizer.id_of("[SEP]") not in tokenizer.encode(["[SEP]"])[0]
    with pytest.raises(bert_tf.UserError, match="added, strip_accents, never_split"):
        conversion.convert(trained, "tf1", str(tmp_path / "tf1"))
    plain = dataclasses.replace(trained, tokenizer_spec=TokenizerSpec())
    warnings = " ".join(conversion.convert(plain, "tf1", str(tmp_path / "tf1")).warnings)
    assert "pooling" in warnings and "classifier_dropout" in warnings


def test_prompts_and_the_makers_length(tmp_path):
    folder = saved(tmp_path, random_checkpoint(sentence=MODULES))

    def vector(text, **options):
        return bert_tf.Predictor(folder, **options).predict([text])[0]["embedding"]

    assert vector(OTHER, prompt_name="query") == vector(f"{WORD} {OTHER}") != vector(OTHER)
    assert vector(f"{OTHER} " * 10 + WORD) == vector(f"{OTHER} " * 10)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Softplus"}, "Softplus"),
        ("1_Pooling/config.json", {"pooling_mode": "attention"}, "'attention'"),
        ("sentence_bert_config.json", {"processing_kwargs": {"a": 1}}, "processing_kwargs"),
        ("config.json", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("config.json", {"model_type": "albert"}, "'albert', which bert-tf cannot run"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(tmp_path, capsys, name, changes, message):
    edit(saved(tmp_path, random_checkpoint(sentence=MODULES)) / name, **changes)
    assert message in refusal(capsys, "predict", init_checkpoint=tmp_path, text="a")


def test_a_dense_module_in_bfloat16(tmp_path):
    folder = saved(tmp_path, random_checkpoint(sentence=MODULES))
    stored = np.linspace(-2, 2, 64).reshape(4, 16).astype("bfloat16")
    safetensors.numpy.save_file({"linear.weight": stored}, folder / "2_Dense" / "model.safetensors")
    [dense] = load_checkpoint(str(folder)).sentence.dense
    np.testing.assert_array_equal(dense.weights["kernel"], stored.T.astype(np.float32), strict=True)


def test_a_wordpiece_folder_has_a_tokenizer_json_that_gives_our_ids(tmp_path):
    spec = TokenizerSpec(added=(AddedToken("zorbafen", 1000),))
    start = random_checkpoint(config={"vocab_size": 1001}, vocab=[*VOCAB, "zorbafen"], tokenizer_spec=spec)
    theirs = tokenizers.Tokenizer.from_file(str(saved(tmp_path, start) / "tokenizer.json"))
    text = f"{WORD.upper()} Zorbafen, {OTHER}!"
    cls, sep = start.tokenizer().marker_ids
    assert list(theirs.compile().encode(text).ids) == [cls, *start.tokenizer().encode([text])[0], sep]


def test_modules_state_the_options_of_a_task():
    changed = MODULES.with_options(
        {"pooling": "max", "normalize": False, "max_seq_length": 8, "prompt": "a "}
    )
    assert (changed.pooling, changed.normalize, changed.max_seq_length) == (("max",), False, 8)
    assert changed.prompts[changed.default_prompt_name] == "a "


def test_an_old_cross_encoder_takes_pairs_and_its_activation(tmp_path):
    folder = saved(tmp_path, random_checkpoint("classification", ("pooler", "classifier"), outputs=1))
    [logit] = bert_tf.Predictor(folder, pair=True).predict([(WORD, OTHER)])
    edit(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.activation.Sigmoid")
    [answer] = bert_tf.Predictor(folder).predict([(WORD, OTHER)])
    assert answer["score"] == pytest.approx(1 / (1 + np.exp(-logit["score"])), abs=1e-6)


def test_neighbours_with_one_bare_tag_are_one_entity(tmp_path):
    tagger = random_checkpoint("tagging", ("classifier",), outputs=2, labels=("O", "PER"))
    tagger.weights["classifier/bias"][1] = 99
    model = bert_tf.Predictor(saved(tmp_path, tagger))
    assert [each["text"] for each in model.predict([f"{WORD} {OTHER}"])[0]["entities"]] == [f"{WORD} {OTHER}"]
    assert model.evaluate([{"tokens": [WORD, OTHER], "tags": ["B-PER", "I-PER"]}])["f1"] == 1


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """Random weights, and a BPE that knows the sample words after a space."""
    merges = dict.fromkeys((f"Ġ{word[:n]}", word[n]) for word in samples.WORDS[:40] for n in range(len(word)))
    vocab = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *SYMBOLS, *map("".join, merges)]
    config = {
        "vocab_size": len(vocab),
        "family": "roberta",
        "type_vocab_size": 1,
        "position_offset": 2,
        "max_position_embeddings": 64,
    }
    start = random_checkpoint(config=config, parts=())
    weights = {name: value / 3 if value.ndim > 1 else value for name, value in start.weights.items()}
    folder = saved(tmp_path_factory.mktemp("roberta"), dataclasses.replace(start, weights=weights))
    for name in ("vocab.txt", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate(vocab)}))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in merges), encoding="utf-8")
    return folder


def test_a_length_limit_reaches_a_tokenizer_that_came_with_its_own_file(roberta, tmp_path):
    with_json = load_checkpoint(str(saved(tmp_path / "source", load_checkpoint(str(roberta)))))
    write_tokenizer(with_json, str(tmp_path), max_length=7)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert len(theirs.compile().encode(f"{WORD} " * 30).ids) == 7
    assert read_json(tmp_path / "tokenizer_config.json")["model_max_length"] == 7


@pytest.mark.slow
def test_roberta_is_pretrained_further_and_then_tags_raw_text(roberta, tmp_path):
    corpus, adapted = samples.write_corpus(tmp_path / "corpus.txt"), tmp_path / "adapted"
    run(
        "run_pretraining",
        init_checkpoint=roberta,
        input_file=corpus,
        do_train=True,
        num_train_steps=4,
        do_whole_word_mask=True,
        max_seq_length=32,
        output_dir=adapted,
    )
    assert read_json(adapted / "config.json")["architectures"] == ["RobertaForMaskedLM"]
    options = {
        "learning_rate": 1e-2,
        "num_train_steps": 120,
        "validation_fraction": 0,
        "output_dir": tmp_path / "out",
    }
    model = bert_tf.train("tagging", adapted, samples.write_conll(tmp_path / "train.conll"), **options)
    name, filler = " ".join(samples.CUES[:2]), samples.FILLER[0]
    text = f"{filler} {filler}  {name} {filler}"
    [entity] = model.predict([text])[0]["entities"]
    assert (entity["text"], entity["type"], entity["start"]) == (name, "PER", text.index(name))
    served = tf.saved_model.load(model.export(tmp_path / "export")).signatures["serving_default"]
    assert served(text=tf.constant([text, ""]))["entities"].numpy().tolist() == [[name.encode()], [b""]]


def test_a_format_of_bert_alone_refuses_a_relative(roberta, tmp_path, capsys):
    assert "roberta" in refusal(
        capsys, "convert_checkpoint", init_checkpoint=roberta, format="tf1", output_dir=tmp_path
    )
