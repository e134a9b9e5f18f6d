"""Classifying texts, and choosing among several."""

from collections.abc import Sequence

import numpy as np

from . import features, sequences
from .engines import Arrays
from .folder import InputError
from .sequences import Tokens
from .task import Answer, Record, Task, as_floats, in_groups, sigmoid, softmax

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"


class Classification(Task):
    options = ("max_seq_length", "truncation", "top_k", "min_confidence")

    def prepare(self) -> None:
        self._texts = ("text", "text_b") if self.settings["pair"] else ("text",)
        self._features = self.settings.get("features", ())
        self.input_names = (*self._texts, *features.names_of(self._features))
        if self._features and self.settings["truncation"] == "windows":
            raise InputError(
                "A model with feature columns cannot read in windows. Choose another --truncation."
            )
        self._problem = self.settings["problem_type"]
        self._log_thresholds = np.log(self.settings.get("thresholds") or 1).astype(np.float32)
        unused = {REGRESSION: ("top_k", "min_confidence"), MULTI_LABEL: ("min_confidence",)}
        for name in unused.get(self._problem, ()):
            if self.settings.get(name) is not None:
                raise InputError(f"--{name} has no effect in {self._problem}. Leave it out.")

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        if self._features:
            records = [features.with_texts(self._features, record, self._texts[-1]) for record in records]
        by_text = [self._sequences(segments) for segments in self.segments(records, self._texts)]
        if self._features:
            ids = [features.ids(self._features, record) for record in records]
            by_text = [[row._replace(feature_ids=each)] for [row], each in zip(by_text, ids, strict=True)]
        logits = self.run([row for rows in by_text for row in rows], lambda _, outputs: outputs["logits"])
        answers = [self._decide(each) for each in in_groups(logits, by_text)]
        return answers, sum(rows[0].is_truncated for rows in by_text)

    def model_inputs(self, rows: Sequence[Tokens]) -> Arrays:
        inputs = super().model_inputs(rows)
        return (
            inputs | {"feature_ids": np.array([row.feature_ids for row in rows])}
            if self._features
            else inputs
        )

    def _sequences(self, segments: list[list[int]]) -> list[Tokens]:
        truncation = self.settings["truncation"]
        if truncation == "windows":
            return sequences.in_windows(self.tokenizer, segments, self.length)
        return [sequences.truncate_and_assemble(self.tokenizer, segments, self.length, truncation)]

    def _decide(self, windows: list[np.ndarray]) -> Answer:
        logits = over_windows(windows, self._problem)
        labels, settings = self.export.labels, self.settings
        if self._problem == REGRESSION:
            scores = as_floats(sigmoid(logits) if settings.get("sigmoid") else logits)
            return {"scores": dict(zip(labels, scores, strict=True))} if labels else {"score": scores[0]}

        probabilities = as_floats(sigmoid(logits) if self._problem == MULTI_LABEL else softmax(logits))
        shown = list(range(len(labels)))
        if settings.get("top_k"):
            shown = sorted(shown, key=lambda at: -probabilities[at])[: settings["top_k"]]
        answer: Answer
        if self._problem == MULTI_LABEL:
            thresholds = np.array(settings.get("thresholds") or 0.5)
            applies = logits > np.log(thresholds / (1 - thresholds)).astype(np.float32)
            answer = {"label": [labels[at] for at in shown if applies[at]]}
        else:
            # A rare label may have a lower threshold. The label is then the one that most exceeds its own.
            best = int((logits - self._log_thresholds).argmax())
            is_sure = probabilities[best] >= (settings.get("min_confidence") or 0)
            answer = {"label": labels[best] if is_sure else None, "confidence": probabilities[best]}
        return answer | {"probabilities": {labels[at]: probabilities[at] for at in shown}}


class MultipleChoice(Task):
    """An empty choice is no choice. With none left, `choice` is -1."""

    input_names = ("context", "choices")
    options = ("max_seq_length", "truncation")

    def prepare(self) -> None:
        if self.settings["truncation"] == "windows":
            raise InputError("truncation is 'windows'; it must be one of head, tail, head_and_tail.")

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        by_record = [self._sequences(record) for record in records]
        logits = self.run(
            [row for rows in by_record for row in rows], lambda _, outputs: outputs["logits"][0]
        )
        answers = []
        for record, own in zip(records, in_groups(logits, by_record), strict=True):
            probabilities = np.zeros(len(record["choices"]))
            if own:
                probabilities[[bool(choice) for choice in record["choices"]]] = softmax(np.array(own))
            choice = int(probabilities.argmax()) if own else -1
            answers.append({"choice": choice, "probabilities": as_floats(probabilities)})
        return answers, sum(any(row.is_truncated for row in rows) for rows in by_record)

    def _sequences(self, record: Record) -> list[Tokens]:
        context, *choices = self.tokenizer.encode([record["context"], *filter(None, record["choices"])])
        truncation = self.settings["truncation"]
        return [
            sequences.truncate_and_assemble(self.tokenizer, [context, choice], self.length, truncation)
            for choice in choices
        ]

    def model_inputs(self, rows: Sequence[Tokens]) -> Arrays:
        """The model takes `[batch, choices, length]`. With one choice a row, no row needs false ones."""
        return {name: values[:, None] for name, values in super().model_inputs(rows).items()}


def over_windows(logits: Sequence[np.ndarray], problem_type: str) -> np.ndarray:
    """Of a text in windows, each logit is the largest of its windows', and each amount their mean."""
    if len(logits) == 1:
        return logits[0]
    return np.mean(logits, axis=0) if problem_type == REGRESSION else np.max(logits, axis=0)
