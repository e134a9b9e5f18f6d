"""tests/parity compares its numbers with the original's."""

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
