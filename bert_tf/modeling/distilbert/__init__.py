"""DistilBERT (Sanh et al., 2019): BERT's layers without segments, under other names."""

import dataclasses
import functools

import keras

from bert_tf.modeling.architecture import ConfigFormat, Names
from bert_tf.modeling.bert import BERT
from bert_tf.modeling.bert.layers import Embeddings
from bert_tf.modeling.bert.weights import EMBEDDINGS, TASK_HEADS, WORDS, shapes

FORMAT = ConfigFormat(
    renamed={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    defaults={"dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072, "seq_classif_dropout": 0.2},
)


@keras.saving.register_keras_serializable("bert_tf")
class DistilBertEmbeddings(Embeddings):
    has_segments = False


NAMES = Names(
    body="distilbert.",
    blocks="transformer.layer",
    in_block={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "intermediate": "ffn.lin1",
        "output": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    others={
        **EMBEDDINGS,
        **TASK_HEADS,
        "masked_lm": "vocab_projector",
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
    },
    by_task={"classification": {"pooler": "pre_classifier"}, "multiple_choice": {"pooler": "pre_classifier"}},
    copies={WORDS: ("vocab_projector.weight",)},
)
DISTILBERT = dataclasses.replace(
    BERT,
    title="DistilBert",
    tokenizer_class="DistilBertTokenizer",
    config_format=FORMAT,
    names=NAMES,
    shapes=functools.partial(shapes, has_segments=False),
    embeddings=DistilBertEmbeddings,
    pooler_act="relu",
)
