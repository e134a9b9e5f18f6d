"""DeBERTa-v3 (He et al., 2021), which Transformers calls deberta-v2. Only attention knows the tokens' positions."""

import dataclasses

from bert_tf.modeling.bert import BERT
from bert_tf.modeling.deberta import config, layers, weights

DEBERTA = dataclasses.replace(
    BERT,
    title="DebertaV2",
    tokenizer_class="DebertaV2Tokenizer",
    config_format=config.FORMAT,
    names=weights.NAMES,
    shapes=weights.shapes,
    embeddings=layers.DebertaEmbeddings,
    block=layers.DebertaLayer,
    pooler_act="gelu_erf",
)
