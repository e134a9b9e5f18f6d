"""MPNet's `config.json`. Its positions are counted as RoBERTa's are."""

import dataclasses

from bert_tf.modeling import roberta

# Transformers fixes the buckets, their reach and the padding's id, whatever the config says.
BUCKETS, MAX_DISTANCE = 32, 128

FORMAT = dataclasses.replace(
    roberta.FORMAT, supported={"relative_attention_num_buckets": (BUCKETS,), "pad_token_id": (1,)}
)
