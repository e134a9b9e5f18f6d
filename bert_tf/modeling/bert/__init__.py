"""BERT (Devlin et al., 2019). Its relatives state only how they differ from it."""

from bert_tf.modeling.architecture import Architecture
from bert_tf.modeling.bert.config import FORMAT
from bert_tf.modeling.bert.layers import Embeddings, TransformerLayer
from bert_tf.modeling.bert.weights import NAMES, shapes

BERT = Architecture(
    title="Bert",
    tokenizer_class="BertTokenizer",
    config_format=FORMAT,
    names=NAMES,
    shapes=shapes,
    embeddings=Embeddings,
    block=TransformerLayer,
)
