"""ModernBERT (Warner et al., 2024): rotary positions, and attention that is local in most layers."""

from bert_tf.modeling.architecture import Architecture
from bert_tf.modeling.modernbert import config, layers, weights

MODERNBERT = Architecture(
    title="ModernBert",
    tokenizer_class="PreTrainedTokenizerFast",
    config_format=config.FORMAT,
    names=weights.NAMES,
    shapes=weights.shapes,
    embeddings=layers.ModernBertEmbeddings,
    block=layers.ModernBertLayer,
    final_norm=layers.final_norm,
    attends_evenly=False,
    pooler=layers.pooler,
    pooler_act="linear",  # The layer has its own activation.
    pools_by_mean=lambda model: config.settings_of(model).classifier_pooling == "mean",
    pooler_on_tokens=True,
)
