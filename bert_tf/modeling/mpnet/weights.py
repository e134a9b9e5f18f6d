"""The shapes of MPNet's weights, and Transformers' names for them."""

import dataclasses

from bert_tf.modeling import roberta
from bert_tf.modeling.architecture import Shapes
from bert_tf.modeling.bert import weights as bert
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.mpnet.config import BUCKETS

NAMES = dataclasses.replace(
    roberta.NAMES,
    body="mpnet.",
    in_block={
        **bert.NAMES.in_block,
        "query": "attention.attn.q",
        "key": "attention.attn.k",
        "value": "attention.attn.v",
        "attention_output": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
    others={**roberta.NAMES.others, "embeddings/distance": "{body}encoder.relative_attention_bias"},
)


def shapes(config: BertConfig) -> Shapes:
    distances = {"embeddings/distance/embeddings": (BUCKETS, config.num_attention_heads)}
    return bert.shapes(config, has_segments=False) | distances
