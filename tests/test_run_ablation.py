import json
import statistics

import pytest

from bert_tf.binaries import cli
from tests import samples
from tests.support import ROOT, SMALL_VOCAB, read_json
from tools import run_ablation


def test_a_study_shares_runs_resumes_and_reports(tmp_path, monkeypatch):
    samples.write_reviews(tmp_path / "reviews.csv")
    model = samples.write_blank_model(tmp_path / "blank")
    config = {
        "pretrain": [f"--bert_config_file={model}/config.json", "--max_seq_length=16", "--num_train_steps=2"],
        "tasks": {
            "toy": {"metric": "loss", "command": ["run_classifier", "--train_file={data}/reviews.csv"]}
        },
        "studies": {name: {"tasks": ["toy"], "variants": {"plain": {}}} for name in ("one", "two")},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    arguments = [
        f"--config={tmp_path}/config.json",
        f"--input_file={samples.write_corpus(tmp_path / 'corpus.txt')}",
        f"--vocab_file={SMALL_VOCAB}",
        f"--data_dir={tmp_path}",
        f"--output_dir={tmp_path}/out",
        "--seeds=2",
    ]
    assert cli.run_module(run_ablation, arguments) == 0
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 3
    losses = read_json(tmp_path / "out" / "two.json")["plain"]["toy"]
    assert len(set(losses)) == 2
    assert f"| plain | {statistics.mean(losses):.3f} ±" in (tmp_path / "out" / "one.md").read_text()
    monkeypatch.setattr(cli, "run", lambda command: pytest.fail(f"Ran again: {command}"))
    assert cli.run_module(run_ablation, arguments) == 0


def test_every_shipped_variant_has_valid_flags():
    config = read_json(ROOT / "configs" / "ablations.json")
    for study in config["studies"].values():
        for variant in study["variants"].values():
            commands = [(["run_pretraining", "--input_file=in", "--vocab_file=vocab"], "pretrain")]
            commands += [
                ([*config["tasks"][task]["command"], "--init_checkpoint=in"], "fine_tune")
                for task in study["tasks"]
            ]
            for (name, *command), phase in commands:
                command += [flag for level in (config, study, variant) for flag in level.get(phase, ())]
                binary, flags = cli._binary(name), cli.Flags()
                binary.define_flags(cli.Define(flags))
                cli._parse(flags, [*command, "--do_train", "--output_dir=out"])
                binary.check_flags(flags)
                assert flags.bias_correction
