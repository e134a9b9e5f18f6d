"""What each --min_confidence would give: the texts that get a label, and the off-topic ones that get none."""

from typing import NamedTuple

import numpy as np

from bert_tf.tasks.base import Rows

_CONFIDENCES = (*np.arange(5) / 10, *np.arange(10, 19) / 20, 0.925, 0.95, 0.975, 0.99, 0.999)
_TO_BALANCE = ("right_of_all", "off_topic_turned_away")


class Coverage(NamedTuple):
    confidence: np.ndarray  # Of the answer to each labelled eval row.
    is_right: np.ndarray
    off_topic: np.ndarray  # The confidence of the answer to each off-topic row, of which there may be none.

    def at(self, min_confidence: float) -> dict[str, float]:
        answered = self.confidence >= min_confidence
        right = answered & self.is_right
        figures = {
            "coverage": answered.mean(),
            "accuracy": right.sum() / max(answered.sum(), 1),
            "right_of_all": right.mean(),
        }
        if len(self.off_topic):
            figures["off_topic_turned_away"] = np.mean(self.off_topic < min_confidence)
        return {name: float(value) for name, value in figures.items()}

    def scores(self, min_confidence: float | None) -> dict[str, float]:
        """For metrics.json, if the model has a `min_confidence`."""
        if not min_confidence:
            return {}
        figures = self.at(min_confidence)
        figures["answered_accuracy"] = figures.pop("accuracy")
        del figures["right_of_all"]
        return figures

    def table(self) -> Rows:
        rows = [{"min_confidence": each} | self.at(each) for each in _CONFIDENCES]
        return list(rows[0]), [np.round(list(row.values()), 4).tolist() for row in rows if row["coverage"]]

    def advice(self) -> list[str]:
        """The threshold at which a wrong refusal and a label on an off-topic text are equally bad."""
        if not len(self.off_topic):
            return []
        by_threshold = {float(each): self.at(each) for each in _CONFIDENCES}
        best = max(by_threshold, key=lambda each: sum(by_threshold[each][name] for name in _TO_BALANCE))
        right, turned_away = (by_threshold[best][name] for name in _TO_BALANCE)
        return [
            f"For off-topic texts, use --min_confidence={best:g}. On these rows, by which it was chosen, it turns "
            f"away {turned_away:.0%} of the off-topic texts, and {right:.0%} of the others still get the right label."
        ]
