"""bert-tf's training step, fed as the trainer feeds it, its tokenizer, and the encoder of its search."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from bert_tf.binaries import process

from . import worker
from .worker import BATCH_SIZE, Entry, Job


def train(job: Job, xla: bool = False, packs: bool = True) -> Entry:
    from bert_tf.checkpoints.loading import load_checkpoint
    from bert_tf.data import batching
    from bert_tf.devices.strategy import Devices
    from bert_tf.options.fine_tuning import FineTuningHyperparameters
    from bert_tf.options.model import DeviceOptions
    from bert_tf.pretraining.task import Pretraining
    from bert_tf.tasks import catalog
    from bert_tf.tasks.embedding.pairs import Kind, Pair, Pairs
    from bert_tf.tasks.weights import load_model
    from bert_tf.training.batches import Batches
    from bert_tf.training.step import TrainStep

    devices, start = Devices(DeviceOptions(xla=xla)), load_checkpoint(job.model)
    task: Any = Pretraining.for_checkpoint(start) if job.kind == "pretraining" else catalog.text_task(start)
    recipe = FineTuningHyperparameters(num_train_steps=100_000, learning_rate=worker.LEARNING_RATE)
    if job.kind in ("auto", "contrastive"):  # The choices of --recipe=auto that bear on a step's time.
        recipe = dataclasses.replace(recipe, bias_correction=True, sparse_embeddings=True)
    if job.kind == "contrastive":
        recipe = dataclasses.replace(recipe, dropout=0.0)
        examples = task.examples(Pairs(Kind.MATCHED, [Pair(a, b, a, "") for a, b in job.texts()]))
    else:
        examples = job.examples()
    with devices.scope():
        model = load_model(task, start, for_training=True)
    start.weights.clear()
    step = TrainStep(task, model, devices, recipe, in_bfloat16=job.precision == "bfloat16")
    steps = batching.count(examples) // BATCH_SIZE
    batches, starts = (
        Batches(task, batching.TrainingData.in_memory(examples), recipe, devices),
        itertools.count(0, steps),
    )
    if not packs:
        batches.capacity = None

    def epoch() -> dict[str, Any]:
        start = next(starts)
        return {"losses": [result.loss for result in step(batches.take(range(start, start + steps)))]}

    return Entry(epoch, epoch)


def tokenize(job: Job) -> Entry:
    from bert_tf import Tokenizer

    tokenizer, texts = Tokenizer.from_pretrained(job.model), job.texts()
    return Entry(
        lambda: {"tokens": sum(map(len, tokenizer.encode(texts)))}, lambda: tokenizer.encode(texts[:100])
    )


def embed(job: Job) -> Entry:
    from bert_tf.inference.predictor import Opened
    from bert_tf.search.models import Encoder

    encoder = Encoder(Opened.of(job.model), {})
    return worker.embedding(lambda texts: np.concatenate(encoder.documents(texts)[0]), job.texts())


def entries(job: Job) -> dict[str, Entry]:
    if job.kind in ("vectors", "long_text"):
        return {"bert-tf": embed(job)}
    if job.kind == "tokenizing":
        return {"bert-tf": tokenize(job)}
    if job.kind == "fixed_shapes":
        return {"bert-tf": train(job, xla=True), "bert-tf, padded": train(job, xla=True, packs=False)}
    if job.precision == "bfloat16":
        return {"bert-tf": train(job), "bert-tf, float32": train(job._replace(precision="float32"))}
    return {"bert-tf": train(job)}


if __name__ == "__main__":
    process.prepare()
    worker.serve(entries)
