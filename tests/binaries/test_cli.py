"""Flags, help and version, for every binary."""

import re
import subprocess
import sys

import pytest

from bert_tf.binaries import cli, process
from bert_tf.options.files import GLUE_NAMES
from bert_tf.tasks.classification.glue import GLUE_TASKS
from tests.support import ROOT, refusal


def shown_flags(capsys, *arguments):
    assert cli.run(arguments) == 0
    return re.findall(r"^  --(\w+)(.*)", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize("binary", cli.BINARIES)
def test_help_shows_at_most_30_flags_and_helpfull_all(capsys, binary):
    module, flags = cli._binary(binary), cli.Flags()
    module.define_flags(cli.Define(flags))
    assert set(getattr(module, "COMMON_FLAGS", ())) <= set(flags)
    assert 0 < len(shown_flags(capsys, binary, "--help")) <= 30
    assert sorted(name for name, _ in shown_flags(capsys, binary, "--helpfull")) == sorted(flags)


def test_help_shows_the_defaults_that_a_run_really_has(capsys):
    defaults = dict(shown_flags(capsys, "run_classifier", "--help"))
    assert "chosen from the data" in defaults["init_checkpoint"]
    assert "chosen from the data; 5e-05 with --recipe=original" in defaults["learning_rate"]
    assert defaults["random_seed"] == "=12345"


def test_version(capsys):
    assert cli.run(["--version"]) == 0
    version = re.search(r'version="(.*)"', (ROOT / "setup.py").read_text())[1]
    assert capsys.readouterr().out == f"bert-tf {version}\n"


def test_the_help_names_every_glue_task():
    assert sorted(GLUE_NAMES) == sorted(task.name for task in GLUE_TASKS.values())


def test_help_and_flag_mistakes_need_no_tensorflow():
    script = f"""
import sys
from bert_tf.binaries import cli
assert cli.run(["--help"]) == 0
for binary in {cli.BINARIES}:
    assert (cli.run([binary, "--help"]), cli.run([binary]), cli.run([binary, "--no_such_flag"])) == (0, 2, 2)
assert cli.run(["run_classifier", "--output_dir=x", "--do_eval", "--task_name=imdb"]) == 2
assert cli.run(["run_ner", "--output_dir=x", "--do_eval", "--eval_file=absent.conll"]) == 2
assert cli.run(["run_pretraining", "--output_dir=x", "--do_eval", "--input_file=absent/*"]) == 2
assert "tensorflow" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("source", ["absent", "tests/absent", "/absent/model", "a/b/c"])
def test_a_wrong_checkpoint_path_is_reported_before_tensorflow_loads(monkeypatch, capsys, source):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(process, "import_tensorflow", lambda: pytest.fail("TensorFlow was imported first."))
    assert f"{source} does not exist" in refusal(capsys, "predict", init_checkpoint=source, text="a")


@pytest.mark.parametrize("recipe", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.stem)
def test_each_recipe_parses(recipe, monkeypatch):
    """A recipe's first line names its binary."""
    monkeypatch.chdir(ROOT)
    binary, flags = cli._binary(recipe.read_text().split()[1].rstrip(":")), cli.Flags()
    binary.define_flags(cli.Define(flags))
    cli._parse(
        flags, [f"--flagfile={recipe}", "--output_dir=out", *["--input_file=in"] * ("input_file" in flags)]
    )
    assert flags.do_train
