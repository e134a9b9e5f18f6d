"""Transformers' Rust tokenizer, called directly, on all cores and without offsets."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from . import worker
from .worker import Entry, Job


def rust_tokenizer(job: Job) -> Any:
    if os.path.exists(path := os.path.join(job.model, "tokenizer.json")):
        return tokenizers.Tokenizer.from_file(path)
    wrapped = BertWordPieceTokenizer(os.path.join(job.model, "vocab.txt"))
    return tokenizers.Tokenizer.from_str(wrapped.to_str())


def classifying(
    tokenizer: Any, types: dict[str, Any], model: Callable[[worker.Examples], np.ndarray]
) -> Callable[[list[str]], np.ndarray]:
    """From texts to what `model` gives. `types` has those of its inputs."""
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding()

    def answer(texts: list[str]) -> np.ndarray:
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
