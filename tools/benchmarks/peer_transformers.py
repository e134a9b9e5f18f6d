"""Transformers with SDPA where a model has it, and fused AdamW, in a bare loop without `Trainer`'s overhead."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.nn.functional import cross_entropy

from . import worker
from .worker import Entry, Examples, Job

Batch = dict[str, torch.Tensor]
_IGNORED = -100


def load(job: Job) -> dict[str, Entry]:
    pretrains, examples = job.kind == "pretraining", job.examples()
    cls = transformers.BertForPreTraining if pretrains else transformers.AutoModelForSequenceClassification
    model = cls.from_pretrained(job.model, dtype=torch.float32).train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": worker.WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, worker.LEARNING_RATE, eps=worker.EPSILON, fused=True)

    def entry(loss_of: Callable[[Batch], torch.Tensor], batches: list[Examples]) -> Entry:
        def step(batch: Examples) -> float:
            with torch.autocast("cpu", enabled=job.precision == "bfloat16"):
                loss = loss_of({name: torch.from_numpy(values).long() for name, values in batch.items()})
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), worker.CLIP_NORM, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            return loss.item()

        widest = max(batches, key=lambda batch: batch["input_ids"].size)
        return Entry(lambda: {"losses": list(map(step, batches))}, lambda: step(widest))

    def classify(batch: Batch) -> torch.Tensor:
        inputs = _inputs(batch)
        if getattr(model.config, "type_vocab_size", 0) < 2:
            del inputs["token_type_ids"]
        return model(**inputs, labels=batch["label"]).loss

    def predict_everywhere(batch: Batch) -> torch.Tensor:
        places, ids = _masked(batch)
        labels = torch.full_like(batch["input_ids"], _IGNORED).index_put(places, ids)
        return model(**_inputs(batch), labels=labels, next_sentence_label=batch["next_sentence_labels"]).loss

    def predict_masked(batch: Batch) -> torch.Tensor:
        places, ids = _masked(batch)
        outputs = model.bert(**_inputs(batch))
        words, sentences = model.cls(outputs.last_hidden_state[places], outputs.pooler_output)
        return cross_entropy(words, ids) + cross_entropy(sentences, batch["next_sentence_labels"])

    shuffled, grouped = worker.batches(examples), worker.batches(examples, grouped=True)
    if pretrains:
        return {
            "Transformers, as it is": entry(predict_everywhere, shuffled),
            "Transformers, logits at masks only": entry(predict_masked, grouped),
        }
    return {"Transformers, grouped by length": entry(classify, grouped)}


def _inputs(batch: Batch) -> Batch:
    names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    return {theirs: batch[ours] for theirs, ours in names.items()}


def _masked(batch: Batch) -> tuple[Any, torch.Tensor]:
    """The rows and columns of the tokens to predict, and their ids."""
    used = batch["masked_lm_weights"] > 0
    return (used.nonzero()[:, 0], batch["masked_lm_positions"][used]), batch["masked_lm_ids"][used]


if __name__ == "__main__":
    worker.serve(load)
