"""KerasHub's classifier, trained by the step that `fit` runs."""

import keras
import keras_hub
import tensorflow as tf

from . import keras_training, worker
from .worker import Entry, Job


def load(job: Job) -> dict[str, Entry]:
    config = job.config()
    backbone = keras_hub.models.BertBackbone(
        vocabulary_size=config["vocab_size"],
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        hidden_dim=config["hidden_size"],
        intermediate_dim=config["intermediate_size"],
        dropout=config["hidden_dropout_prob"],
    )
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=2)
    optimizer = keras.optimizers.AdamW(
        worker.LEARNING_RATE, worker.WEIGHT_DECAY, epsilon=worker.EPSILON, global_clipnorm=worker.CLIP_NORM
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(optimizer=optimizer, metrics=None)
    optimizer.build(model.trainable_variables)

    def step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        names = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}
        inputs = {theirs: batch[ours] for theirs, ours in names.items()}
        return model.train_step((inputs, batch["label"]))["loss"]

    return keras_training.entries("KerasHub", step, job)


if __name__ == "__main__":
    worker.serve(load, lends_memory=True)
