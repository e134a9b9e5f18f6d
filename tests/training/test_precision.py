"""`--recipe=auto` takes its steps in bfloat16 where that is quicker, and does all else in float32."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import bert_tf
from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.export.samples import SENTENCES
from bert_tf.training import precision
from tests import samples
from tests.modeling.test_architectures import SUCCESSORS
from tests.support import read_json
from tests.training.steps import pretrain

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", [None, *SUCCESSORS])
def test_steps_in_bfloat16_follow_float32(family):
    _, exact = pretrain(steps=3, family=family)
    _, rounded = pretrain(steps=3, family=family, in_bfloat16=True)
    assert rounded != exact
    np.testing.assert_allclose(rounded, exact, rtol=0.05)


def test_scores_are_float32s_and_the_run_goes_on_without_the_instructions(tmp_path, monkeypatch):
    write_model_folder(samples.small_model(0.0, num_hidden_layers=2), str(tmp_path / "start"))
    rows = [{"text": text, "label": "ab"[number % 2]} for number, text in enumerate(SENTENCES)]

    def train(name, has_instructions, steps=4, **flags):
        monkeypatch.setattr(precision, "_LEAST_WIDTH", 0)
        monkeypatch.setattr(precision, "_has_instructions", lambda: has_instructions)
        flags |= {"num_train_steps": steps, "eval_data": rows, "output_dir": tmp_path / name}
        bert_tf.train("classification", tmp_path / "start", rows, **flags)
        return load_checkpoint(str(tmp_path / name)).weights["layer_0/query/kernel"]

    exact = train("without", False)
    assert np.array_equal(train("refused", True, precision="float32"), exact)
    assert not np.array_equal(train("with", True), exact)
    answers = bert_tf.Predictor(tmp_path / "with").predict([row["text"] for row in rows])
    loss = log_loss([row["label"] for row in rows], [each["probabilities"]["b"] for each in answers])
    assert read_json(tmp_path / "with" / "metrics.json")["loss"] == pytest.approx(loss, abs=1e-5)

    train("with", False, steps=6)
    assert load_checkpoint(str(tmp_path / "with")).global_step == 6
