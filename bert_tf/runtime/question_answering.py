"""Finding the span of a context that answers a question."""

from collections.abc import Sequence

import numpy as np

from . import sequences
from .engines import Arrays
from .folder import InputError
from .offsets import Offsets
from .task import Answer, Record, Task, as_floats, in_groups
from .tokenizer import without_surrogates


class QuestionAnswering(Task):
    input_names = ("question", "context")
    options = (
        "max_seq_length",
        "doc_stride",
        "max_query_length",
        "max_answer_length",
        "version_2_with_negative",
        "null_score_diff_threshold",
    )

    def prepare(self) -> None:
        self._offsets = Offsets(self.tokenizer)
        if sequences.room(self.tokenizer, self.length, 2) <= self.settings["max_query_length"]:
            raise InputError(
                f"A length of {self.length} leaves no room for the context after a question of "
                f"{self.settings['max_query_length']}. Raise --max_seq_length or lower --max_query_length."
            )

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        stride, longest_question = self.settings["doc_stride"], self.settings["max_query_length"]
        segments = self.segments(records, self.input_names)
        by_record = [
            sequences.slide(self.tokenizer, context, self.length, stride, question[:longest_question])
            for question, context in segments
        ]
        rows = [window.tokens for windows in by_record for window in windows]
        outputs = in_groups(self.run(rows, lambda _, outputs: outputs), by_record)
        answers = [
            self._decide(record["context"], context, windows, own)
            for record, (_, context), windows, own in zip(records, segments, by_record, outputs, strict=True)
        ]
        return answers, 0

    def _decide(
        self, context: str, pieces: list[int], windows: list[sequences.Window], outputs: list[Arrays]
    ) -> Answer:
        # No answer points at [CLS]. It counts in the window that believes in it least.
        no_answer_score = min(each["start_logits"][0] + each["end_logits"][0] for each in outputs)
        score, start, end = 0.0, 0, 0
        if pieces:
            score, first, last = self._best_span(windows, outputs)
            abstains = no_answer_score - score > self.settings["null_score_diff_threshold"]
            if not (abstains and self.settings["version_2_with_negative"]):
                spans = self._offsets.pieces(context, pieces)
                start, end = spans[first][0], spans[last][1]
        score, no_answer_score = as_floats(np.array([score, no_answer_score]))
        text = without_surrogates(context[start:end])
        return {
            "answer": text,
            "score": score,
            "start": start,
            "end": end,
            "no_answer_score": no_answer_score,
        }

    def _best_span(self, windows: list[sequences.Window], outputs: list[Arrays]) -> tuple[float, int, int]:
        """Its score, and its first and last piece. A span may start only in its first piece's best window."""
        owners, best = sequences.best_windows(windows), (-np.inf, 0, 0)
        reach = min(self.settings["max_answer_length"], self.length)
        for number, (_, start, stop, offset) in enumerate(windows):
            if start == stop:
                continue
            starts, ends = (
                outputs[number][name][offset : offset + stop - start]
                for name in ("start_logits", "end_logits")
            )
            starts = np.where(owners[start:stop] == number, starts, -np.inf)
            ends = np.pad(ends, (0, reach - 1), constant_values=-np.inf)
            # A row for each first piece, and a column for each number of further ones.
            scores = starts[:, None] + np.lib.stride_tricks.sliding_window_view(ends, reach)
            first, further = divmod(int(scores.argmax()), reach)
            if scores[first, further] > best[0]:
                best = (scores[first, further], start + first, start + first + further)
        return best
