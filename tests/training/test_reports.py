"""The files that describe a run: its baselines and its curves."""

from bert_tf.tasks.base import Diagnostics, Evaluation
from bert_tf.training import plots, reports
from tests.support import read_json

_BM25, _START = {"bm25": {"ndcg": 0.5}}, {"start": {"ndcg": 0.6}}


def _evaluate(folder, baselines):
    diagnostics = Diagnostics(baselines=baselines)
    reports.write_evaluation(str(folder), Evaluation({"ndcg": 0.7}), diagnostics, global_step=1, prefix="")
    return read_json(folder / "baselines.json")


def test_a_later_evaluation_keeps_the_baselines_that_it_cannot_make(tmp_path):
    _evaluate(tmp_path, _BM25 | _START)
    assert _evaluate(tmp_path, {}) == _evaluate(tmp_path, _BM25) == _BM25 | _START
    on_other_rows = {"bm25": {"ndcg": 0.1}}
    assert _evaluate(tmp_path, on_other_rows) == on_other_rows


def test_the_validation_loss_is_drawn_on_the_training_loss_axes(monkeypatch):
    figures = []
    monkeypatch.setattr(plots, "save", lambda figure, path: figures.append(figure))
    losses = {"training": [(1, 0.9), (2, 0.5)], "validation": [(2, 0.7)], "empty": []}
    plots.plot_training("curves.png", losses, {"validation accuracy": [(2, 0.8)]})
    drawn = [
        {line.get_label(): line.get_xydata().tolist() for line in axes.lines} for axes in figures[0].axes
    ]
    assert drawn == [
        {"training": [[1, 0.9], [2, 0.5]], "validation": [[2, 0.7]]},
        {"validation accuracy": [[2, 0.8]]},
    ]
