"""Every architecture, by the `model_type` that Transformers gives it. A new one adds its folder and a line here."""

from bert_tf.errors import UserError
from bert_tf.modeling.architecture import Architecture
from bert_tf.modeling.bert import BERT
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.deberta import DEBERTA
from bert_tf.modeling.distilbert import DISTILBERT
from bert_tf.modeling.electra import ELECTRA
from bert_tf.modeling.modernbert import MODERNBERT
from bert_tf.modeling.mpnet import MPNET
from bert_tf.modeling.roberta import ROBERTA, XLM_ROBERTA

ARCHITECTURES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "electra": ELECTRA,
    "mpnet": MPNET,
    "deberta-v2": DEBERTA,
    "modernbert": MODERNBERT,
}


def architecture_of(config: BertConfig) -> Architecture:
    if config.family not in ARCHITECTURES:
        raise UserError(f"family is {config.family!r}; it must be one of {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[config.family]
