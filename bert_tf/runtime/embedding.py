"""What a model does without fine-tuning: embedding texts, and filling masks."""

import re
from collections.abc import Sequence

import numpy as np

from . import sequences
from .engines import Arrays
from .folder import InputError
from .sequences import Tokens
from .task import Answer, Record, Task, as_floats, softmax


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
        # The count includes the [CLS] before the prompt.
        self._prompt_tokens = 1 + len(self._pieces([""])[0]) if self._prompt else 0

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
