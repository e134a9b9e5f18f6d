import json
import statistics

import pytest

from bert_tf.binaries import cli
from tests import samples
from tests.support import ROOT, SMALL_VOCAB, read_json
from tools import run_ablation


def toy_config():
    return {
        "model": {
            "hidden_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "intermediate_size": 32,
        },
        "pretrain": ["--max_seq_length=16", "--num_train_steps=2"],
        "fine_tune": ["--max_seq_length=16", "--num_train_steps=1"],
        "tasks": {
            "toy": {
                "metric": "loss",
                "command": ["run_classifier", "--recipe=original", "--train_file={data}/reviews.csv"],
            }
        },
        "studies": {
            name: {"tasks": ["toy"], "variants": {"plain": {"model": {"num_hidden_layers": 1}}}}
            for name in ("one", "two")
        },
    }


def run_studies(folder, config):
    samples.write_reviews(folder / "reviews.csv", count=16)
    (folder / "config.json").write_text(json.dumps(config))
    arguments = [
        f"--config={folder}/config.json",
        f"--input_file={samples.write_corpus(folder / 'corpus.txt')}",
        f"--vocab_file={SMALL_VOCAB}",
        f"--data_dir={folder}",
        f"--output_dir={folder}/out",
        "--seeds=2",
    ]
    return cli.run_module(run_ablation, arguments)


@pytest.mark.slow
def test_a_study_shares_runs_resumes_and_reports(tmp_path, monkeypatch):
    config = toy_config()
    assert run_studies(tmp_path, config) == 0
    models = [read_json(run / "config.json") for run in (tmp_path / "out" / "runs").iterdir()]
    assert [(model["hidden_size"], model["num_hidden_layers"]) for model in models] == [(16, 1)] * 3
    losses = read_json(tmp_path / "out" / "two.json")["plain"]["toy loss"]
    assert len(set(losses)) == 2
    assert f"| plain | {statistics.mean(losses):.3f} ±" in (tmp_path / "out" / "one.md").read_text()

    monkeypatch.setattr(cli, "run", lambda command: pytest.fail(f"Ran again: {command}"))
    assert run_studies(tmp_path, config) == 0
    config["model"]["hidden_size"] = 8
    with pytest.raises(pytest.fail.Exception, match="run_pretraining"):
        run_studies(tmp_path, config)


def test_a_study_with_a_checkpoint_starts_by_fine_tuning_it(tmp_path, monkeypatch):
    config = toy_config()
    config["studies"]["one"] |= {"checkpoint": "folder", "variants": {"plain": {}}}
    monkeypatch.setattr(cli, "run", lambda command: pytest.fail(" ".join(command)))
    with pytest.raises(pytest.fail.Exception, match=r"^run_classifier .* --init_checkpoint=folder "):
        run_studies(tmp_path, config)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"fine_tune": ["--learning_rat=1"]}, "Did you mean --learning_rate?"),
        ({"pretrain": ["--num_train_steps=many"]}, "num_train_steps"),
        ({"finetune": []}, "'finetune'"),
        ({"model": {"layers": 3}}, "'layers'"),
        ({"model": {"hidden_size": 15}}, "not a multiple"),
        ({"checkpoint": "folder"}, "takes no model"),
        ({"tasks": ["other"]}, "lacks 'other'"),
        ({"variants": ["plain"]}, "not in the form"),
        ({"variants": {}}, "needs a task and a variant"),
    ],
)
def test_a_mistake_in_the_last_study_stops_the_first(tmp_path, capsys, study, cause):
    config = toy_config()
    config["studies"]["two"] |= study
    assert run_studies(tmp_path, config) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_users_file_with_a_studys_name_is_kept(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "two.md").write_text("My notes.")
    assert run_studies(tmp_path, toy_config()) == 2
    assert "two.md would be replaced" in capsys.readouterr().err


def test_the_shipped_studies_pass_the_check(tmp_path, monkeypatch):
    config = read_json(ROOT / "configs" / "ablations.json")
    for path in ("glue/STS-B/train.tsv", "ner/conll2003/eng.train", "ner/conll2003/eng.testa"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    monkeypatch.setattr(cli, "run", lambda command: pytest.fail(f"Started {command[0]}"))
    with pytest.raises(pytest.fail.Exception, match="Started run_pretraining"):
        run_studies(tmp_path, config)
