import io
import json

import numpy as np
import pytest

import bert_tf
from tests import samples
from tests.support import (
    HUB_TINY,
    SMALL_CLASSIFIER,
    read_json_lines,
    refusal,
    run,
)


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_predict_fills_masks_from_flags_and_standard_input(capsys, monkeypatch):
    run(
        "predict",
        init_checkpoint=HUB_TINY,
        text="The [MASK] sat on the kitchen table and watched [MASK] rain.",
        top_k=3,
    )
    (answer,) = printed(capsys)
    assert [len(guesses) for guesses in answer["masks"]] == [3, 3]
    assert answer["masks"][1][0]["token"] == "the"
    lines = b'no mask\n\n{"text": "The [MASK] sat on the kitchen table and watched [MASK] rain."}\n'
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(lines))))
    run("predict", init_checkpoint=HUB_TINY, task="fill_mask", xla=True, max_seq_length=16, batch_size=2)
    piped = printed(capsys)
    assert [len(line["masks"]) for line in piped] == [0, 0, 2]
    assert piped[2]["masks"][1][0] == pytest.approx(answer["masks"][1][0], abs=1e-4)


def test_predict_from_a_file_keeps_the_order(tmp_path):
    texts = [text for text, _ in samples.reviews(9)]
    flags = {"init_checkpoint": SMALL_CLASSIFIER, "task": "embedding", "pooling": "cls", "batch_size": 2}
    run(
        "predict",
        **flags,
        input_file=samples.write_reviews(tmp_path / "in.csv", 9),
        output_file=tmp_path / "out.jsonl",
    )
    predictor = bert_tf.Predictor(SMALL_CLASSIFIER, "embedding", pooling="cls")
    alone = [predictor.predict([text])[0]["embedding"] for text in texts]
    np.testing.assert_allclose(
        [line["embedding"] for line in read_json_lines(tmp_path / "out.jsonl")], alone, atol=1e-5
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"question": "Who?"}, "takes --text"),
        ({"text": "a", "output_file": "labels.xls"}, ".xlsx or .parquet"),
        ({"text": "a", "text_b": "b"}, "--pair"),
        ({"text": "a", "labels": "x,y"}, "trained to give"),
        ({"text": "a", "pooling": "cls"}, "--pooling has no effect"),
        ({"text": "a", "task": "fill_mask"}, "no trained masked_lm"),
    ],
)
def test_predict_mistakes(capsys, flags, cause):
    assert cause in refusal(capsys, "predict", init_checkpoint=SMALL_CLASSIFIER, **flags)


@pytest.mark.parametrize("option", [{"pooling": "median"}, {"max_seq_length": 0}])
def test_a_predictor_checks_its_options(option):
    with pytest.raises(bert_tf.UserError, match=next(iter(option))):
        bert_tf.Predictor(SMALL_CLASSIFIER, "embedding", **option)
