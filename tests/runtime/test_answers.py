"""A model's folder and each of its exports give the same answers, in bert-tf and alone."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bert_tf
from bert_tf.export import samples
from bert_tf.runtime import engines
from tests.export.dev_sets import largest_difference
from tests.export.models import inputs_for
from tests.support import PEERS_PYTHON, ROOT, needs_peers

JAVASCRIPT_PEERS = ROOT / ".venv-peers" / "node_modules"
NAMES = ("classifier", "regressor", "windows", "squad", "tagger", "chooser", "embedder", "fill_mask")
# Runs an export's run.py where importing these would fail.
ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["bert_tf", "tensorflow", "keras", "pandas"]))
sys.path.insert(0, ".")
runpy.run_path("run.py", run_name="__main__")
"""


def run_alone(folder, lines, *flags, python=sys.executable):
    data = "".join(f"{line}\n" for line in lines)
    return subprocess.run(
        [python, "-B", "-c", ALONE, *flags],
        cwd=folder,
        input=data,
        capture_output=True,
        encoding="utf-8",
    )


def answers_alone(folder, lines, *flags, **options):
    result = run_alone(folder, lines, *flags, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["litert", "onnx"])  # tests/export/test_signatures.py has the SavedModels.
@pytest.mark.parametrize("name", NAMES)
def test_every_task_answers_alike_everywhere(export, expected, name, format):
    folder, inputs = export(name, format), inputs_for(name)
    predictor = bert_tf.Predictor(folder)
    assert largest_difference(predictor.predict(inputs), expected(name)) < 1e-4
    with ThreadPoolExecutor(4) as pool:
        one_by_one = list(pool.map(lambda row: predictor.predict([row])[0], inputs))
    assert largest_difference(one_by_one, expected(name)) < 1e-4
    assert predictor.predict([]) == []
    assert largest_difference(answers_alone(folder, map(json.dumps, inputs)), expected(name)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "classifier",
            {"top_k": 2, "min_confidence": 0.8, "truncation": "head_and_tail", "max_seq_length": 16},
        ),
        ("classifier", {"truncation": "windows", "max_seq_length": 20}),
        ("windows", {"truncation": "tail", "top_k": 2}),
        (
            "squad",
            {"max_seq_length": 32, "doc_stride": 7, "max_answer_length": 3, "version_2_with_negative": False},
        ),
        ("tagger", {"max_seq_length": 9}),
        ("tagger", {"max_seq_length": 16, "viterbi": True}),
    ],
)
def test_options_outside_the_model_act_as_on_the_source(export, source, name, options):
    flags = dict(source(name))
    if "labels" in flags:
        flags["labels"] = flags["labels"].split(",")
    wanted = bert_tf.Predictor(flags.pop("init_checkpoint"), **flags | options).predict(inputs_for(name))
    answers = bert_tf.Predictor(export(name, "litert"), **options).predict(inputs_for(name))
    assert largest_difference(answers, wanted) < 1e-4


@needs_peers
@pytest.mark.slow
def test_the_older_tokenizers_that_transformers_needs_give_the_same_answers(export, expected):
    answers = answers_alone(
        export("tagger", "onnx"), map(json.dumps, inputs_for("tagger")), python=PEERS_PYTHON
    )
    assert largest_difference(answers, expected("tagger")) < 1e-4


@pytest.mark.skipif(not JAVASCRIPT_PEERS.exists(), reason="needs npm, and then `make peers`")
@pytest.mark.slow
@pytest.mark.parametrize(("precision", "dtype"), [("float32", "fp32"), ("int8", "q8")])
def test_transformers_js_gives_the_same_probabilities(export, precision, dtype):
    # These pairs fit the model's length. Transformers.js cuts a longer one at another place.
    folder, pairs = export("classifier", "onnx", precision), list(samples.SENTENCES.items())[:4]
    script, columns = ROOT / "tests/runtime/answer.mjs", json.dumps(list(zip(*pairs, strict=True)))
    printed = subprocess.check_output(["node", script, folder, dtype, columns], cwd=JAVASCRIPT_PEERS)
    ours = [list(answer["probabilities"].values()) for answer in bert_tf.Predictor(folder).predict(pairs)]
    tolerance = 1e-4 if precision == "float32" else 0.01
    np.testing.assert_allclose(special.softmax(json.loads(printed), axis=1), ours, atol=tolerance)


@pytest.mark.slow
def test_run_py_reads_lines_as_predict_does(export):
    folder = export("classifier", "litert")
    lines = ["A boat. ||| A ship.", "", '{"text": "A boat.", "text_b": "A ship.", "label": 7, "id": "x"}']
    plain, blank, with_columns = answers_alone(folder, lines, "--top_k=1")
    [wanted] = bert_tf.Predictor(folder, top_k=1).predict([("A boat.", "A ship.")])
    assert largest_difference(plain, wanted) < 1e-5 and "label" in blank
    assert largest_difference(with_columns, wanted | {"input_label": 7, "id": "x"}) < 1e-5
    refused = run_alone(folder, ["Only one text."])
    assert refused.returncode == 2 and "Line 1" in refused.stderr and "text ||| text_b" in refused.stderr
    assert "ai-edge-litert==" in (folder / "requirements.txt").read_text()


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_predictor_imports_no_tensorflow_and_runs_none_of_the_folders_code(tmp_path, format):
    folder = shutil.copytree(ROOT / "tests/stored/exports" / format, tmp_path / "export")
    (folder / "bert_tf_runtime").mkdir()
    for name in ("run.py", "bert_tf_runtime/__init__.py"):
        (folder / name).write_text("raise SystemExit(1)")
    code = f"""
import sys, bert_tf
print(bert_tf.Predictor({str(folder)!r}, top_k=1).predict([("a b", "c")])[0]["label"], "tensorflow" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout.split() in (["yes", "False"], ["no", "False"]) and not result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pair": False}, "--pair was fixed"),
        ({"pooling": "cls"}, "--pooling has no effect"),
        ({"top_k": 0}, "top_k is 0"),
        ({"max_seq_length": 13}, "only 12 positions"),
    ],
)
def test_options_that_an_export_cannot_obey_are_refused(options, message):
    with pytest.raises(bert_tf.UserError, match=message):
        bert_tf.Predictor(ROOT / "tests/stored/exports/litert", **options)


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=80), st.integers(1, 40))
def test_calls_cover_every_row_within_the_limits(lengths, most_rows):
    lengths = np.sort(lengths)
    cuts = engines.cuts(lengths.tolist(), most_rows)
    sizes = np.diff(cuts)
    assert (cuts[0], cuts[-1]) == (0, len(lengths)) and 0 < sizes.min() <= sizes.max() <= most_rows
    assert all((sizes == 1) | (sizes * lengths[np.array(cuts[1:]) - 1] <= 1024))


def test_short_and_long_rows_go_into_different_calls():
    assert engines.cuts([5, 5, 6, 6, 60, 61], 32) == [0, 4, 6]
