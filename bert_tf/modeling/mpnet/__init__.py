"""MPNet (Song et al., 2020): RoBERTa with a learnt bias on attention for each distance between two tokens."""

import dataclasses

from bert_tf.modeling.mpnet import config, layers, weights
from bert_tf.modeling.roberta import ROBERTA

MPNET = dataclasses.replace(
    ROBERTA,
    title="MPNet",
    tokenizer_class="MPNetTokenizer",
    config_format=config.FORMAT,
    names=weights.NAMES,
    shapes=weights.shapes,
    embeddings=layers.MpnetEmbeddings,
    block=layers.MpnetLayer,
    attends_evenly=False,
)
