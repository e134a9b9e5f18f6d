"""sentence-transformers on PyTorch with SDPA: `encode`, and its in-batch loss in a bare loop with fused AdamW."""

import functools
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from . import worker
from .worker import BATCH_SIZE, Entry, Job


def load(job: Job) -> dict[str, Entry]:
    model, texts = SentenceTransformer(job.model, device="cpu"), job.texts()
    if job.kind != "contrastive":
        # It sorts by length. With too few batches, each would have more padding than in a long run.
        sizes = [size for size in (4, 8, 32, 128) if 8 * size <= len(texts)][-3:] or [1]
        return {
            f"sentence-transformers, batches of {size}": worker.embedding(
                functools.partial(model.encode, batch_size=size), texts
            )
            for size in sizes
        }
    loss_of = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(
        model.parameters(),
        worker.LEARNING_RATE,
        eps=worker.EPSILON,
        weight_decay=worker.WEIGHT_DECAY,
        fused=True,
    )
    batches = [
        [model.preprocess(list(column)) for column in zip(*texts[start : start + BATCH_SIZE], strict=True)]
        for start in range(0, len(texts), BATCH_SIZE)
    ]

    def step(batch: list[Any]) -> float:
        loss = loss_of([dict(column) for column in batch], None)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), worker.CLIP_NORM, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    def entry(has_dropout: bool) -> Entry:
        def run() -> dict[str, Any]:
            model.train(has_dropout)
            return {"losses": list(map(step, batches))}

        return Entry(run, run)

    return {"sentence-transformers, as it is": entry(True), "sentence-transformers, no dropout": entry(False)}


if __name__ == "__main__":
    worker.serve(load)
