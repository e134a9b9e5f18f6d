"""tests/parity compares its numbers with the original's."""

import numpy as np
import pytest

from tests import samples
from tests.support import SMALL_CLASSIFIER, read_json_lines, run


@pytest.mark.slow
def test_the_default_layers_are_those_that_a_small_classifier_has(tmp_path):
    """Its config counts three layers, of which the last only takes the mean."""
    run(
        "run_classifier",
        init_checkpoint=SMALL_CLASSIFIER,
        train_file=samples.write_reviews(tmp_path / "reviews.csv", count=16),
        do_train=True,
        mean_pooling=True,
        num_train_steps=1,
        output_dir=tmp_path / "out",
    )
    (tmp_path / "texts.txt").write_text("A good film.\n")
    features = tmp_path / "features.jsonl"
    run(
        "extract_features",
        init_checkpoint=tmp_path / "out",
        input_file=tmp_path / "texts.txt",
        output_file=features,
    )
    [line] = read_json_lines(features)
    assert [layer["index"] for layer in line["features"][0]["layers"]] == [-1, -2]


@pytest.mark.slow
def test_a_vector_is_the_mean_of_its_tokens_states(tmp_path):
    (tmp_path / "texts.txt").write_text("A good film.\nDull.\n")
    flags = {"init_checkpoint": SMALL_CLASSIFIER, "input_file": tmp_path / "texts.txt"}
    run("extract_features", **flags, output_file=tmp_path / "vectors.npy", pooling="mean", normalize=False)
    run("extract_features", **flags, output_file=tmp_path / "tokens.jsonl", layers=-1)
    lines = read_json_lines(tmp_path / "tokens.jsonl")
    means = [np.mean([token["layers"][0]["values"] for token in line["features"]], axis=0) for line in lines]
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), means, atol=1e-5)
