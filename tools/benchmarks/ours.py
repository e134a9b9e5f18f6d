"""bert-tf's training step, fed as the trainer feeds it, and its tokenizer."""

import os
from typing import Any

from bert_tf.binaries import process

from . import worker
from .worker import BATCH_SIZE, Entry, Job


def train(job: Job) -> Entry:
    from bert_tf.checkpoints.loading import load_checkpoint
    from bert_tf.data import batching
    from bert_tf.devices.strategy import Devices
    from bert_tf.tasks.classification import Classification
    from bert_tf.tasks.pretraining import Pretraining
    from bert_tf.tasks.weights import load_model
    from bert_tf.training.optimizer import Recipe
    from bert_tf.training.step import TrainStep

    devices, start, examples = Devices(), load_checkpoint(job.model), job.examples()
    task = (Pretraining if job.kind == "pretraining" else Classification).for_checkpoint(start)
    with devices.scope():
        model = load_model(task, start, for_training=True)
    start.weights.clear()
    recipe = Recipe(num_train_steps=100_000, learning_rate=worker.LEARNING_RATE)
    step, numbers = TrainStep(task, model, devices, recipe), iter(range(recipe.num_train_steps))
    stream = batching.Stream(batching.TrainingData.in_memory(examples), recipe.random_seed, batching.Place())

    def epoch() -> dict[str, Any]:
        steps = batching.count(examples) // BATCH_SIZE
        return {"losses": [step(stream.take(BATCH_SIZE), next(numbers)).loss for _ in range(steps)]}

    return Entry(epoch, epoch)


def tokenize(job: Job) -> Entry:
    from bert_tf import Tokenizer

    tokenizer, texts = Tokenizer(os.path.join(job.model, "vocab.txt")), job.texts()
    return Entry(
        lambda: {"tokens": sum(map(len, tokenizer.encode(texts)))}, lambda: tokenizer.encode(texts[:100])
    )


if __name__ == "__main__":
    process.prepare()
    worker.serve(lambda job: {"bert-tf": tokenize(job) if job.kind == "tokenizing" else train(job)})
