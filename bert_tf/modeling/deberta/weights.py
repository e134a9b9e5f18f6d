"""The shapes of DeBERTa's weights, and Transformers' names for them."""

import dataclasses

from bert_tf.modeling.architecture import Shapes
from bert_tf.modeling.bert import weights as bert
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.deberta.config import settings_of

NAMES = dataclasses.replace(
    bert.NAMES,
    body="deberta.",
    in_block={
        **bert.NAMES.in_block,
        **{name: f"attention.self.{name}_proj" for name in ("query", "key", "value")},
    },
    others={
        **bert.EMBEDDINGS,
        **bert.TASK_HEADS,
        **bert.MASKED_LM,
        "embeddings/distance": "{body}encoder.rel_embeddings",
        "embeddings/distance_norm": "{body}encoder.LayerNorm",
    },
    by_task={"classification": {"pooler": "pooler.dense"}, "multiple_choice": {"pooler": "pooler.dense"}},
    # Microsoft's checkpoints are discriminators, as ELECTRA's are, and keep what only their pretraining used.
    unused={
        r"(lm|mask)_predictions\..*": "pretraining head",
        r".*embeddings\.(position_embeddings\._?weight|word_embeddings\._weight)": "pretraining embeddings",
    },
)


def shapes(config: BertConfig) -> Shapes:
    found = bert.shapes(config, has_segments=False)
    del found["embeddings/position/embeddings"]
    found["embeddings/distance/embeddings"] = (2 * settings_of(config).position_buckets, config.hidden_size)
    return found | bert.norm_shapes("embeddings/distance_norm", config.hidden_size)
