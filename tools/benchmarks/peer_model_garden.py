"""Model Garden's classifier and pretrainer on Keras 2, with its AdamW, whose update is fused."""

import tensorflow as tf
from official.modeling import tf_utils
from official.modeling.optimization.legacy_adamw import AdamWeightDecay
from official.nlp.modeling import layers, models, networks

from . import keras_training, worker
from .worker import Entry, Job

cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits


def load(job: Job) -> dict[str, Entry]:
    config, gelu = job.config(), tf_utils.get_activation("gelu")
    encoder = networks.BertEncoder(
        vocab_size=config["vocab_size"],
        hidden_size=config["hidden_size"],
        num_layers=config["num_hidden_layers"],
        num_attention_heads=config["num_attention_heads"],
        inner_dim=config["intermediate_size"],
        output_dropout=config["hidden_dropout_prob"],
        attention_dropout=config["attention_probs_dropout_prob"],
        dict_outputs=True,
    )
    if job.kind == "pretraining":
        head = layers.ClassificationHead(config["hidden_size"], 2, name="next_sentence")
        model = models.BertPretrainerV2(encoder, gelu, classification_heads=[head])
    else:
        model = models.BertClassifier(encoder, 2)
    optimizer = AdamWeightDecay(
        worker.LEARNING_RATE,
        epsilon=worker.EPSILON,
        weight_decay_rate=worker.WEIGHT_DECAY,
        exclude_from_weight_decay=["layer_norm", "LayerNorm", "bias"],
        gradient_clip_norm=worker.CLIP_NORM,
    )

    def loss_of(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        names = {"input_word_ids": "input_ids", "input_mask": "input_mask", "input_type_ids": "segment_ids"}
        inputs = {theirs: batch[ours] for theirs, ours in names.items()}
        if job.kind == "classification":
            return tf.reduce_mean(cross_entropy(batch["label"], model(inputs, training=True)))
        outputs = model(inputs | {"masked_lm_positions": batch["masked_lm_positions"]}, training=True)
        weights = batch["masked_lm_weights"]
        words = cross_entropy(batch["masked_lm_ids"], outputs["mlm_logits"])
        sentences = cross_entropy(batch["next_sentence_labels"], outputs["next_sentence"])
        return tf.reduce_sum(words * weights) / tf.reduce_sum(weights) + tf.reduce_mean(sentences)

    def step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = loss_of(batch)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    return keras_training.entries("Model Garden", step, job)


if __name__ == "__main__":
    worker.serve(load, lends_memory=True)
