"""Small checkpoints with random weights, and their outputs."""

import dataclasses

import numpy as np

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import OPTIONAL_LAYERS, top_layer, weight_shapes
from bert_tf.modeling import ops
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.weights import assign_weights
from bert_tf.text.vocabulary import read_vocabulary
from tests.support import SMALL_VOCAB

VOCAB = read_vocabulary(str(SMALL_VOCAB))
CONFIG = BertConfig(1000, 16, 2, 4, 24, max_position_embeddings=20)
INPUTS = {
    "input_ids": np.random.default_rng(0).integers(5, 1000, (2, 9), dtype=np.int32),
    "input_mask": np.ones((2, 9), np.int32),
    "segment_ids": np.array([[0] * 4 + [1] * 5, [0] * 9], np.int32),
}


def random_checkpoint(task=None, parts=("pooler",), outputs=3, config=None, **fields):
    """Weights this large make the two forms of GELU differ by more than 1e-4."""
    config, random = dataclasses.replace(CONFIG, **config or {}), np.random.default_rng(1)
    weights = {
        name: random.normal(name.endswith("gamma"), 0.3, shape).astype(np.float32)
        for name, shape in weight_shapes(config, outputs).items()
        if top_layer(name) in parts or top_layer(name) not in OPTIONAL_LAYERS
    }
    return Checkpoint(config, weights, **{"vocab": VOCAB, "do_lower_case": True, "task": task} | fields)


def assert_same(ours, theirs):
    assert dataclasses.replace(ours, weights={}) == dataclasses.replace(theirs, weights={})
    assert ours.weights.keys() == theirs.weights.keys()
    for name, weight in ours.weights.items():
        np.testing.assert_array_equal(weight, theirs.weights[name], err_msg=name, strict=True)


def outputs_of(checkpoint, inputs=INPUTS):
    """Our encoder's outputs, and those of each head that the checkpoint has."""
    config, weights = checkpoint.config, checkpoint.weights

    def dense(name, values):
        return values @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    encoder = Encoder(config, pooler=checkpoint.has("pooler"))
    assign_weights(encoder, weights)
    encoded = encoder.hidden_states(**inputs)
    found = {"sequence": encoded.sequence().numpy()}
    if checkpoint.has("pooler"):
        found["pooled"] = encoder.pool(encoded).numpy()
    classified = "sequence" if checkpoint.task == "tagging" else "pooled"
    for head, source in {"classifier": classified, "span": "sequence", "next_sentence": "pooled"}.items():
        if checkpoint.has(head):
            found[head] = dense(head, found[source])
    if checkpoint.has("masked_lm"):
        hidden = np.array(
            ops.activate(dense("masked_lm/transform", found["sequence"]), config.hidden_act, ops.Mode())
        )
        hidden = (hidden - hidden.mean(-1, keepdims=True)) / hidden.std(-1, keepdims=True)
        hidden = hidden * weights["masked_lm/norm/gamma"] + weights["masked_lm/norm/beta"]
        found["masked_lm"] = hidden @ weights["embeddings/word/embeddings"].T + weights["masked_lm/bias"]
    return found
