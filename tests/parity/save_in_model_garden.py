"""Saves Model Garden models and their outputs under argv[1]. Importing it switches a process to Keras 2."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from official.modeling import tf_utils
from official.nlp.modeling import layers, models, networks

root = Path(sys.argv[1])
arrays = np.load(root / "inputs.npz")
names = {"input_word_ids": "input_ids", "input_mask": "input_mask", "input_type_ids": "segment_ids"}
inputs = {theirs: tf.constant(arrays[ours]) for theirs, ours in names.items()}
random = np.random.default_rng(0)
sizes = {"hidden_size": 16, "num_layers": 2, "num_attention_heads": 4, "inner_dim": 24}
v1, v2 = (
    cls(vocab_size=1000, max_sequence_length=20, type_vocab_size=2, dict_outputs=True, **sizes)
    for cls in (networks.BertEncoder, networks.BertEncoderV2)
)


def save(name, model, outputs, /, **objects):
    model(inputs)
    for weight in model.weights:
        weight.assign(random.normal("gamma" in weight.name, 0.3, weight.shape))
    np.savez(root / f"{name}.npz", **outputs(model(inputs)))
    tf.train.Checkpoint(**objects or {"model": model}).save(root / name / "ckpt")


def save_as_trainer(name, model, outputs):
    optimizer = tf_keras.optimizers.legacy.Adam()
    optimizer._create_all_weights(model.trainable_weights)
    state = {"optimizer": optimizer, "global_step": tf.Variable(7, dtype=tf.int64)}
    save(name, model, outputs, model=model, **state, **model.checkpoint_items)


def encoded(outputs):
    return {"sequence": outputs["sequence_output"], "pooled": outputs["pooled_output"]}


save("encoder", v1, encoded, encoder=v1)
save("encoder_v2", v2, encoded)
save("classifier", models.BertClassifier(v1, 3), lambda logits: {"classifier": logits})
save_as_trainer(
    "classifier_with_own_pooler",
    models.BertClassifier(v2, 2, use_encoder_pooler=False),
    lambda logits: {"classifier": logits},
)
save_as_trainer("span", models.BertSpanLabeler(v1), lambda logits: {"span": np.stack(logits, -1)})
save("tagger", models.BertTokenClassifier(v1, 5), lambda outputs: {"classifier": outputs["logits"]})

head = layers.ClassificationHead(16, 2, name="next_sentence")
pretrainer = models.BertPretrainerV2(v1, tf_utils.get_activation("gelu"), classification_heads=[head])
inputs["masked_lm_positions"] = tf.tile(tf.range(9)[None], [2, 1])
save_as_trainer(
    "pretrainer",
    pretrainer,
    lambda outputs: {"masked_lm": outputs["mlm_logits"], "next_sentence": outputs["next_sentence"]},
)
save(
    "pretrainer_items",
    pretrainer,
    lambda outputs: {"masked_lm": outputs["mlm_logits"], **encoded(outputs)},
    **pretrainer.checkpoint_items,
)
