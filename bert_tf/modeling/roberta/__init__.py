"""RoBERTa (Liu et al., 2019) and XLM-RoBERTa (Conneau et al., 2020): BERT's layers, with other tokenizers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.errors import UserError
from bert_tf.modeling.architecture import ConfigFormat
from bert_tf.modeling.bert import BERT
from bert_tf.modeling.bert.weights import EMBEDDINGS, TASK_HEADS, WORDS
from bert_tf.modeling.config import BertConfig


def _read(values: Mapping[str, Any]) -> dict[str, Any]:
    """The positions are counted on from the padding's id, so the table has some rows before the first position's."""
    rows, padding = values.get("max_position_embeddings", 512), values.get("pad_token_id", 1)
    if type(rows) is not int or type(padding) is not int or padding < 0:
        raise UserError("max_position_embeddings and pad_token_id must be whole numbers.")
    return {"position_offset": padding + 1, "max_position_embeddings": rows - padding - 1}


def _write(config: BertConfig) -> dict[str, Any]:
    rows = config.position_offset + config.max_position_embeddings
    return {"max_position_embeddings": rows, "pad_token_id": config.position_offset - 1}


FORMAT = ConfigFormat(read=_read, write=_write)
NAMES = dataclasses.replace(
    BERT.names,
    body="roberta.",
    others={
        **EMBEDDINGS,
        **TASK_HEADS,
        "pooler": "{body}pooler.dense",
        "masked_lm": "lm_head",
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
    },
    by_task={"classification": {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}},
    copies={WORDS: ("lm_head.decoder.weight",), "masked_lm/bias": ("lm_head.decoder.bias",)},
)
ROBERTA = dataclasses.replace(
    BERT,
    title="Roberta",
    tokenizer_class="RobertaTokenizer",
    config_format=FORMAT,
    names=NAMES,
    masked_lm_act="gelu_erf",
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, title="XLMRoberta", tokenizer_class="XLMRobertaTokenizer")
