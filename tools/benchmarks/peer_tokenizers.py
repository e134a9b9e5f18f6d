"""Transformers' Rust tokenizer, called directly, on all cores and without offsets."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from . import worker
from .worker import Entry, Job

_GROUP = 8  # Groups of 2 or 4 do no better.


def rust_tokenizer(job: Job) -> Any:
    if os.path.exists(path := os.path.join(job.model, "tokenizer.json")):
        return tokenizers.Tokenizer.from_file(path)
    wrapped = BertWordPieceTokenizer(os.path.join(job.model, "vocab.txt"))
    return tokenizers.Tokenizer.from_str(wrapped.to_str())


def classifier_entries(
    job: Job, types: dict[str, Any], probabilities: Callable[[worker.Examples], np.ndarray]
) -> dict[str, Entry]:
    """An engine's rows of the report. For batches, it also runs on groups of texts of like length."""
    tokenizer = rust_tokenizer(job)
    answer = classifying(tokenizer, types, probabilities)

    def in_groups(texts: list[str]) -> np.ndarray:
        order = np.argsort([sum(each.attention_mask) for each in tokenizer.encode_batch_fast(texts)])
        groups = np.split(order, range(_GROUP, len(order), _GROUP))
        return np.concatenate([answer([texts[at] for at in group]) for group in groups])[np.argsort(order)]

    entries = {job.row: worker.answering(answer, job)}
    if job.kind == "batches":
        entries[f"{job.row}, sorted into groups of {_GROUP}"] = worker.answering(in_groups, job)
    return entries


def classifying(
    tokenizer: Any, types: dict[str, Any], model: Callable[[worker.Examples], Any]
) -> Callable[[list[str]], Any]:
    """From texts to what `model` gives. `types` has those of its inputs."""
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding()

    def answer(texts: list[str]) -> Any:
        encodings = tokenizer.encode_batch_fast(texts) if len(texts) > 1 else [tokenizer.encode(texts[0])]
        return model(
            {
                name: np.array([getattr(each, fields[name]) for each in encodings], types[name])
                for name in types
            }
        )

    return answer


def load(job: Job) -> dict[str, Entry]:
    tokenizer, texts = rust_tokenizer(job), job.texts()

    def encode(texts: list[str]) -> dict[str, Any]:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        return {"tokens": sum(map(len, ids))}

    return {"Transformers' Rust tokenizer": Entry(lambda: encode(texts), lambda: encode(texts[:100]))}


if __name__ == "__main__":
    worker.serve(load)
