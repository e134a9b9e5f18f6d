"""bert-tf's training step, fed as the trainer feeds it, its tokenizer, and the encoder of its search."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from bert_tf.binaries import process

from . import worker
from .worker import BATCH_SIZE, Entry, Job


def train(job: Job, xla: bool = False, packs: bool = True, auto: bool = False) -> Entry:
    from bert_tf.checkpoints.loading import load_checkpoint
    from bert_tf.data import batching
    from bert_tf.devices.strategy import Devices
    from bert_tf.options.fields import pick
    from bert_tf.options.fine_tuning import FineTuningHyperparameters, FineTuningOptions, FineTuningRun
    from bert_tf.options.model import DeviceOptions
    from bert_tf.options.training import Hyperparameters
    from bert_tf.pretraining.task import Pretraining
    from bert_tf.tasks import catalog
    from bert_tf.tasks.embedding.pairs import Kind, Pair, Pairs
    from bert_tf.tasks.recipe import Facts
    from bert_tf.tasks.weights import load_model
    from bert_tf.training.batches import Batches
    from bert_tf.training.step import TrainStep

    devices, start = Devices(DeviceOptions(xla=xla)), load_checkpoint(job.model)
    task: Any = Pretraining.for_checkpoint(start) if job.kind == "pretraining" else catalog.text_task(start)
    if job.kind == "contrastive":
        examples = task.examples(Pairs(Kind.MATCHED, [Pair(a, b, a, "") for a, b in job.texts()]))
    else:
        examples = job.examples()
    recipe = Hyperparameters(num_train_steps=100_000, learning_rate=worker.LEARNING_RATE)
    if auto:  # All that the recipe chooses and that bears on a step's time.
        options = FineTuningOptions(
            files=task.file_options(),
            run=FineTuningRun(),
            hyperparameters=FineTuningHyperparameters(
                recipe.num_train_steps, learning_rate=recipe.learning_rate, bias_correction=True
            ),
            explicit=(*vars(recipe), "linear_start"),
            task={"linear_start": False},
        )
        facts = Facts(
            config=start.config,
            is_pretrained=True,
            keeps_head=False,
            num_examples=batching.count(examples),
            mean_tokens=32,
        )
        options = task.recipe(options, facts, examples)
        task = dataclasses.replace(task, **pick(type(task), options.chosen))
        setup = task.for_training(examples, start, options, devices)
        task, examples, start, recipe = setup.task, setup.examples, setup.start, options.hyperparameters
        if setup.first_weights:
            start = dataclasses.replace(start, weights=setup.first_weights())
    with devices.scope():
        model = load_model(task, start, for_training=True)
    start.weights.clear()
    step, steps = TrainStep(task, model, devices, recipe), batching.count(examples) // BATCH_SIZE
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
    if job.kind == "vectors":
        return {"bert-tf": embed(job)}
    if job.kind == "tokenizing":
        return {"bert-tf": tokenize(job)}
    if job.kind == "fixed_shapes":
        return {"bert-tf": train(job, xla=True), "bert-tf, padded": train(job, xla=True, packs=False)}
    return {"bert-tf": train(job, auto=job.kind in ("auto", "contrastive"))}


if __name__ == "__main__":
    process.prepare()
    worker.serve(entries)
