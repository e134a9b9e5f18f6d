"""ELECTRA (Clark et al., 2020): BERT's layers, on embeddings that may be narrower than they are."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.modeling.architecture import ConfigFormat
from bert_tf.modeling.bert import BERT
from bert_tf.modeling.bert.weights import EMBEDDINGS, TASK_HEADS, WORDS


def _read(values: Mapping[str, Any]) -> dict[str, Any]:
    is_projected = values["embedding_size"] != values.get("hidden_size")
    return {"embedding_size": values["embedding_size"] if is_projected else None}


FORMAT = ConfigFormat(
    defaults={"embedding_size": 128},
    supported={"summary_type": ("first",), "summary_use_proj": (True,), "summary_activation": ("gelu",)},
    read=_read,
    write=lambda config: {"embedding_size": config.embedding_width},
)
NAMES = dataclasses.replace(
    BERT.names,
    body="electra.",
    others={
        **EMBEDDINGS,
        **TASK_HEADS,
        "embeddings/projection": "{body}embeddings_project",
        "masked_lm": "generator_lm_head",
        "masked_lm/transform": "generator_predictions.dense",
        "masked_lm/norm": "generator_predictions.LayerNorm",
    },
    by_task={
        "classification": {"pooler": "classifier.dense", "classifier": "classifier.out_proj"},
        "multiple_choice": {"pooler": "sequence_summary.summary"},
    },
    copies={WORDS: ("generator_lm_head.weight",)},
    unused={r"discriminator_predictions\..*": "discriminator's head"},
)
ELECTRA = dataclasses.replace(
    BERT,
    title="Electra",
    tokenizer_class="ElectraTokenizer",
    config_format=FORMAT,
    names=NAMES,
    pooler_act="gelu_erf",
    masked_lm_act="gelu_erf",
)
