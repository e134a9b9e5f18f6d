import math
import re

import pytest
from matplotlib.image import imread

from bert_tf.binaries import cli
from tests.support import SMALL_CLASSIFIER, run
from tools import plot_pretraining


@pytest.mark.slow
def test_the_frequency_line_is_the_entropy_of_the_words(tmp_path, capsys):
    corpus, picture = tmp_path / "corpus.txt", tmp_path / "plot.png"
    corpus.write_text("\n".join(["the the oil bay\n" * 50] * 200))
    files = {"input_file": corpus, "eval_file": corpus}
    curve = {"eval_every_steps": 1, "best_metric": "mask_token_loss", "max_eval_steps": 1}
    length = {"num_train_steps": 2, "max_seq_length": 32}
    run(
        "run_pretraining",
        init_checkpoint=SMALL_CLASSIFIER,
        do_train=True,
        output_dir=tmp_path / "run",
        **files,
        **curve,
        **length,
    )
    flags = [f"--{name}={value}" for name, value in files.items()] + [f"--output_file={picture}"]
    assert cli.run_module(plot_pretraining, [*flags, f"--runs={tmp_path / 'run'}"]) == 0
    guessing = float(re.search(r"gives (\d+\.\d+)", capsys.readouterr().out)[1])
    assert guessing == pytest.approx(1.5 * math.log(2), abs=0.05)
    assert imread(picture).std() > 0
    assert cli.run_module(plot_pretraining, [*flags, f"--runs={tmp_path}"]) == 2
