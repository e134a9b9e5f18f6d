"""Answers the requests of tools/compare_models.py, a line of JSON for each, in the peers' environment."""

import json
import sys
from typing import Any

import sentence_transformers
import torch
import transformers


def answer(source: str, task: str, inputs: list[list[str]], spans: Any = None) -> tuple[str, Any]:
    if task == "embedding":
        return "vectors", sentence_transformers.SentenceTransformer(source).encode(inputs[0]).tolist()
    if task == "classification" and inputs[1:]:
        return "scores", sentence_transformers.CrossEncoder(source).predict(
            list(zip(*inputs, strict=True))
        ).tolist()
    tokens = transformers.AutoTokenizer.from_pretrained(source)(
        *inputs, padding=True, truncation=True, return_tensors="pt"
    )
    if task == "classification":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
        return "probabilities", model(**tokens).logits.softmax(1).tolist()
    if task == "tagging":
        best = (
            transformers.AutoModelForTokenClassification.from_pretrained(source)(**tokens)
            .logits.softmax(2)
            .amax(2)
        )
        scores = []
        for row, entities in enumerate(spans):
            for start, end in entities:
                words = range(tokens.char_to_word(row, start), tokens.char_to_word(row, end - 1) + 1)
                scores.append(
                    best[row, [tokens.word_to_tokens(row, word).start for word in words]].mean().item()
                )
        return "entities' scores", scores
    outputs = transformers.AutoModelForQuestionAnswering.from_pretrained(source)(**tokens)
    scores = []
    for row, (starts, ends) in enumerate(zip(outputs.start_logits, outputs.end_logits, strict=True)):
        inside = [at for at, part in enumerate(tokens.sequence_ids(row)) if part == 1]
        scores.append(max((starts[a] + ends[a : min(a + 30, inside[-1] + 1)].max()).item() for a in inside))
    return "best span's logits", scores


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), flush=True)
