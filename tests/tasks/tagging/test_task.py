import numpy as np
import pytest
from seqeval.metrics import f1_score

import bert_tf
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.modeling.ops import Mode
from bert_tf.tasks import answering
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from tests import samples
from tests.samples import CUES, FILLER
from tests.support import (
    read_json,
    refusal,
    run,
)


def test_a_random_encoder_is_not_frozen(tmp_path, capsys):
    flags = {
        "bert_config_file": "config.json",
        "vocab_file": "vocab.txt",
        "train_file": "train",
        "do_train": True,
    }
    assert "needs --init_checkpoint" in refusal(
        capsys, "run_ner", **flags, feature_layers="last", output_dir=tmp_path
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"document_context": True},
        {
            "feature_layers": "sum_all",
            "learning_rate": 1e-2,
            "num_train_epochs": 20,
            "distribution_strategy": "mirrored",
        },
    ],
    ids=["sentences", "documents", "features"],
)
def test_tagging_in_windows_shorter_than_the_sentences(quick, tmp_path, options):
    path = samples.write_conll(tmp_path / "data.conll", count=100)
    run(
        "run_ner",
        do_eval=True,
        **quick | {"num_train_epochs": 4} | options,
        train_file=path,
        eval_file=path,
        predict_file=path,
        do_predict=True,
        max_seq_length=12,
        output_dir=tmp_path,
    )
    sentences = [
        [line.split("\t") for line in text.split("\n")]
        for text in (tmp_path / "predictions.conll").read_text().strip().split("\n\n")
    ]
    words, truth, guess = (
        [[line[column] for line in sentence] for sentence in sentences] for column in range(3)
    )
    assert [word for sentence in words for word in sentence] == [
        w for w in path.read_text().split()[::2] if w != "-DOCSTART-"
    ]
    scores = read_json(tmp_path / "metrics.json")
    assert scores["f1"] == pytest.approx(f1_score(truth, guess))
    assert min(scores["f1_PER"], scores["f1_LOC"]) > 0.9

    text = " ".join([*FILLER[:14], CUES[0].upper(), CUES[1], *FILLER[:3], CUES[2], FILLER[0]])
    nothing, found = bert_tf.Predictor(tmp_path).predict(["", text])
    assert nothing == {"entities": []}
    assert [(entity["text"], entity["type"]) for entity in found["entities"]] == [
        (f"{CUES[0].upper()} {CUES[1]}", "PER"),
        (CUES[2], "LOC"),
    ]
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in found["entities"])
    before, after = (
        load_checkpoint(str(source)).weights["layer_0/query/kernel"]
        for source in (quick["init_checkpoint"], tmp_path)
    )
    assert (before == after).all() == ("feature_layers" in options)


@pytest.mark.parametrize(
    ("choice", "layers"),
    [
        ("embeddings", [0]),
        ("last", [5]),
        ("second_to_last", [4]),
        ("sum_last_four", [2, 3, 4, 5]),
        ("concat_last_four", [2, 3, 4, 5]),
        ("sum_all", [1, 2, 3, 4, 5]),
    ],
)
def test_the_six_choices_of_features(choice, layers):
    checkpoint, mode = samples.small_model(num_hidden_layers=5), Mode()
    task = FeatureTagging.for_checkpoint(
        checkpoint, feature_layers=choice, labels=("O", "B-X"), max_seq_length=8
    )
    model, batch = (
        task.build_model(checkpoint.config),
        task.encode(answering.as_tensors(task, [{"text": " ".join(CUES)}])),
    )
    expected = np.concatenate(
        [model.hidden_states(batch, mode).sequence(layer)[0, 1:4] for layer in layers], axis=1
    )
    np.testing.assert_allclose(
        task._features(model, batch, mode)["word_features"][0, :3], expected, atol=1e-6
    )
    assert task.forward(model, batch, mode)["logits"].shape == [1, 8, 2]
