"""Transformers' Rust tokenizer, called directly, on all cores and without offsets."""

import os
from typing import Any

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from . import worker
from .worker import Entry, Job


def rust_tokenizer(job: Job) -> Any:
    if os.path.exists(path := os.path.join(job.model, "tokenizer.json")):
        return tokenizers.Tokenizer.from_file(path)
    wrapped = BertWordPieceTokenizer(os.path.join(job.model, "vocab.txt"))
    return tokenizers.Tokenizer.from_str(wrapped.to_str())


def load(job: Job) -> dict[str, Entry]:
    tokenizer, texts = rust_tokenizer(job), job.texts()

    def encode(texts: list[str]) -> dict[str, Any]:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        return {"tokens": sum(map(len, ids))}

    return {"Transformers' Rust tokenizer": Entry(lambda: encode(texts), lambda: encode(texts[:100]))}


if __name__ == "__main__":
    worker.serve(load)
