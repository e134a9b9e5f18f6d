import json

import numpy as np
import pytest

from bert_tf.binaries import cli
from tests import samples
from tests.samples import CUES, FILLER
from tests.support import (
    read_json,
    read_json_lines,
    run,
)

pytestmark = pytest.mark.slow


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith("{")]


def test_multiple_choice(quick, tmp_path, capsys):
    path = samples.write_choices(tmp_path / "choices.jsonl", 120)
    run(
        "run_swag",
        **quick,
        do_eval=True,
        train_file=path,
        eval_file=path,
        predict_file=path,
        do_predict=True,
        num_train_epochs=10,
        distribution_strategy="mirrored",
        output_dir=tmp_path,
    )
    rows, answers = read_json_lines(path), read_json_lines(tmp_path / "predictions.jsonl")
    assert [len(answer["probabilities"]) for answer in answers] == [len(row["choices"]) for row in rows]
    correct = np.mean([answer["choice"] == row["label"] for answer, row in zip(answers, rows, strict=True)])
    assert correct == read_json(tmp_path / "metrics.json")["accuracy"] > 0.9
    choices = [f"--choice={FILLER[n]} {CUES[0] * (n == 3)}" for n in range(5)]
    assert cli.run(["predict", f"--init_checkpoint={tmp_path}", f"--context={FILLER[0]}", *choices]) == 0
    assert printed(capsys)[0]["choice"] == 3

    hidden = samples.write_csv(
        tmp_path / "test.csv", ["context", "choice0", "choice1", "label"], [[*FILLER[:3], -1]]
    )
    run("run_swag", predict_file=hidden, do_predict=True, output_dir=tmp_path)
    assert len(read_json_lines(tmp_path / "predictions.jsonl")) == 1
