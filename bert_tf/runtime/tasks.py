"""Each task's way from texts to tokens, and from the model's outputs to answers.

These are the NumPy twins of the tasks' `encode` and `decode` in bert-tf, whose tests compare the two.
"""

import abc
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from . import entities, features, sequences
from .engines import Arrays, Engine
from .folder import Export, InputError
from .offsets import Offsets, Word
from .sequences import Tokens
from .tokenizer import Tokenizer, without_surrogates

Record = Mapping[str, Any]  # One input, by the names of the task's inputs.
Answer = dict[str, Any]
Result = TypeVar("Result")

SINGLE_LABEL, MULTI_LABEL, REGRESSION = (
    "single_label_classification",
    "multi_label_classification",
    "regression",
)


class Task(abc.ABC):
    """`settings` are those of the export, with the caller's changes."""

    input_names: tuple[str, ...] = ("text",)
    options: ClassVar[tuple[str, ...]] = ()  # The settings that act outside the model, and so may be changed.

    def __init__(self, export: Export, settings: dict[str, Any], engine: Engine, batch_size: int) -> None:
        self.export, self.settings, self.engine, self.batch_size = export, settings, engine, batch_size
        self.tokenizer = Tokenizer(export)
        self.length: int = settings["max_seq_length"]
        self.prepare()

    def prepare(self) -> None:  # noqa: B027  Not every task needs it.
        """Checks the settings, and works out what follows from them."""

    @abc.abstractmethod
    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        """An answer for each record, and the number of records that were too long to be read whole."""

    def segments(self, records: Sequence[Record], names: Sequence[str]) -> list[list[list[int]]]:
        """For each record, the pieces of each of the texts that are called `names`."""
        pieces = self.tokenizer.encode([record[name] for record in records for name in names])
        return [pieces[start : start + len(names)] for start in range(0, len(pieces), len(names))]

    def run(self, rows: Sequence[Tokens], read: Callable[[Tokens, Arrays], Result]) -> list[Result]:
        """What `read` makes of each sequence and its outputs. Those may run on into padding."""
        results: list[Any] = [None] * len(rows)
        for call in self.engine.calls([len(row.ids) for row in rows], self.batch_size):
            outputs = self.engine.run(self.model_inputs([rows[index] for index in call]))
            for at, index in enumerate(call):
                results[index] = read(rows[index], {name: values[at] for name, values in outputs.items()})
        return results

    def model_inputs(self, rows: Sequence[Tokens]) -> Arrays:
        """Padded to the last row, which is the longest."""
        ids, mask, segments = np.zeros(
            (3, len(rows), self.engine.fixed_length or len(rows[-1].ids)), np.int32
        )
        for at, row in enumerate(rows):
            ids[at, : len(row.ids)] = row.ids
            mask[at, : len(row.ids)] = 1
            segments[at, row.first_segment : len(row.ids)] = 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}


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
        answers = [self._decide(each) for each in _in_groups(logits, by_text)]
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
        for record, own in zip(records, _in_groups(logits, by_record), strict=True):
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
        outputs = _in_groups(self.run(rows, lambda _, outputs: outputs), by_record)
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
            scores = starts[:, None] + np.lib.stride_tricks.sliding_window_view(
                ends, reach
            )  # [first, further]
            first, further = divmod(int(scores.argmax()), reach)
            if scores[first, further] > best[0]:
                best = (scores[first, further], start + first, start + first + further)
        return best


class Tagging(Task):
    """Long texts are read in windows that overlap by half. A word has the tag of its first piece."""

    options = ("max_seq_length", "viterbi")

    def prepare(self) -> None:
        self._offsets = Offsets(self.tokenizer)
        self._meanings = [entities.split_tag(label) for label in self.export.labels]
        self._transitions = entities.transitions(self.export.labels)

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        pieces = self.tokenizer.encode([record["text"] for record in records])
        stride = max((self.length - 2) // 2, 1)
        by_text = [sequences.slide(self.tokenizer, ids, self.length, stride) for ids in pieces]
        rows = [window.tokens for windows in by_text for window in windows]
        logits = _in_groups(self.run(rows, lambda _, outputs: outputs["logits"]), by_text)
        answers = [
            {"entities": self._entities(record["text"], self._tagged(record["text"], ids, windows, own))}
            for record, ids, windows, own in zip(records, pieces, by_text, logits, strict=True)
        ]
        return answers, 0

    def _tagged(
        self, text: str, ids: list[int], windows: list[sequences.Window], logits: list[np.ndarray]
    ) -> Iterator[tuple[Word, int, float]]:
        """Each word, with the index and the probability of its tag."""
        owners = sequences.best_windows(windows)
        for number, group in itertools.groupby(
            self._offsets.words(text, ids), lambda word: owners[word.piece]
        ):
            words, window = list(group), windows[number]
            own = logits[number][[window.offset + word.piece - window.start for word in words]]
            tags = entities.viterbi(own, self._transitions) if self.settings.get("viterbi") else own.argmax(1)
            yield from zip(words, tags, softmax(own)[np.arange(len(words)), tags], strict=True)

    def _entities(self, text: str, tagged: Iterator[tuple[Word, int, float]]) -> list[Answer]:
        groups: list[tuple[str, list[Word], list[float]]] = []  # Each entity's type, words and probabilities.
        open_type = ""
        for word, tag, probability in tagged:
            prefix, kind = self._meanings[tag]
            if kind and (prefix in "BSU" or kind != open_type):
                groups.append((kind, [], []))
            if kind:
                groups[-1][1].append(word)
                groups[-1][2].append(probability)
            open_type = "" if prefix in "ELSU" else kind

        found = []
        for kind, words, scores in groups:
            start, end = words[0].start, max(word.end for word in words)
            entity = {"text": without_surrogates(text[start:end]), "type": kind, "start": start, "end": end}
            found.append(entity | {"score": as_floats(np.mean(scores))})
        return found


class Embedding(Task):
    options = ("max_seq_length", "prompt", "prompt_name")

    def prepare(self) -> None:
        stated = self.export.optional_json("config_sentence_transformers.json")
        prompts, prompt, name = (
            stated.get("prompts") or {},
            self.settings.get("prompt"),
            self.settings.get("prompt_name"),
        )
        if prompt is not None and name is not None:
            raise InputError("--prompt and --prompt_name both give the prompt. Leave one out.")
        if name not in (None, *prompts):
            raise InputError(
                f"--prompt_name={name} is not among the model's prompts ({', '.join(prompts) or 'none'}). "
                "Give its text in --prompt."
            )
        self._prompt = (
            prompts.get(name or stated.get("default_prompt_name"), "") if prompt is None else prompt
        )
        self._lowers = self.export.optional_json("sentence_bert_config.json").get("do_lower_case")
        self._prompt_tokens = (
            1 + len(self._pieces([""])[0]) if self._prompt else 0
        )  # With the [CLS] before them.

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        pieces = self._pieces([record["text"] for record in records])
        rows = [sequences.truncate_and_assemble(self.tokenizer, [ids], self.length) for ids in pieces]
        answers = self.run(rows, lambda _, outputs: {"embedding": as_floats(outputs["sentence_embedding"])})
        return answers, sum(row.is_truncated for row in rows)

    def _pieces(self, texts: list[str]) -> list[list[int]]:
        texts = [self._prompt + text for text in texts]
        return self.tokenizer.encode([text.lower() for text in texts] if self._lowers else texts)

    def model_inputs(self, rows: Sequence[Tokens]) -> Arrays:
        """Only a model that leaves its prompt out of the mean reads `prompt_tokens`."""
        return super().model_inputs(rows) | {"prompt_tokens": np.full(len(rows), self._prompt_tokens)}


class FillMask(Task):
    options = ("max_seq_length", "top_k")

    def prepare(self) -> None:
        self._mask_id = self.tokenizer.special_id("mask")
        # Either spelling does for any model.
        self._mask = re.compile(rf"\[MASK\]|{re.escape(self.tokenizer.special['mask'])}")

    def answer(self, records: Sequence[Record]) -> tuple[list[Answer], int]:
        rows = [
            sequences.truncate_and_assemble(self.tokenizer, [self._pieces(record["text"])], self.length)
            for record in records
        ]
        return self.run(rows, self._guesses), sum(row.is_truncated for row in rows)

    def _pieces(self, text: str) -> list[int]:
        *parts, last = self._mask.split(text)
        # The mask takes the space before it, which BPE would make a piece of.
        pieces = self.tokenizer.encode([*(part.rstrip() for part in parts), last])
        return [token_id for part in pieces for token_id in (*part, self._mask_id)][:-1]  # type: ignore[return-value]

    def _guesses(self, row: Tokens, outputs: Arrays) -> Answer:
        masks = []
        for position in np.flatnonzero(np.array(row.ids) == self._mask_id):
            probabilities = softmax(outputs["logits"][position])[: self.tokenizer.size]
            best = np.argsort(-probabilities, kind="stable")[: self.settings["top_k"]].tolist()
            masks.append(
                [{"token": self._word(at), "probability": as_floats(probabilities[at])} for at in best]
            )
        return {"masks": masks}

    def _word(self, token_id: int) -> str:
        text = self.tokenizer.piece_bytes(token_id).decode(errors="replace")
        return text.strip() or self.tokenizer.piece(token_id)


# By the names that a model folder stores.
TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multiple_choice": MultipleChoice,
    "squad": QuestionAnswering,
    "tagging": Tagging,
    "embedding": Embedding,
    "fill_mask": FillMask,
}


def over_windows(logits: Sequence[np.ndarray], problem_type: str) -> np.ndarray:
    """Of a text in windows, each logit is the largest of its windows', and each amount their mean."""
    if len(logits) == 1:
        return logits[0]
    return np.mean(logits, axis=0) if problem_type == REGRESSION else np.max(logits, axis=0)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def as_floats(values: Any) -> Any:
    """Python's floats with seven significant digits, which is about all that float32 holds."""
    if values.ndim == 1 and len(values) <= 16:  # For so few, NumPy's calls take longer than Python's loop.
        return [float(f"{value:.7g}") for value in values.tolist()]
    values = np.asarray(values, float)
    scale = 10.0 ** (6 - np.floor(np.log10(np.abs(values) + 1e-40)))
    return (np.rint(values * scale) / scale).tolist()


def _in_groups(items: list[Result], groups: Sequence[Sequence[Any]]) -> list[list[Result]]:
    """Divides `items` into lists as long as those in `groups`."""
    iterator = iter(items)
    return [list(itertools.islice(iterator, len(group))) for group in groups]
