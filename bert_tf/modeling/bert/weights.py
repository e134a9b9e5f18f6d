"""The shapes of BERT's weights, and Transformers' names for them."""

from bert_tf.modeling.architecture import Names, Shapes
from bert_tf.modeling.config import BertConfig

WORDS = "embeddings/word/embeddings"
EMBEDDINGS = {
    "embeddings/word": "{body}embeddings.word_embeddings",
    "embeddings/position": "{body}embeddings.position_embeddings",
    "embeddings/segment": "{body}embeddings.token_type_embeddings",
    "embeddings/norm": "{body}embeddings.LayerNorm",
}
TASK_HEADS = {"classifier": "classifier", "span": "qa_outputs"}
MASKED_LM = {
    "masked_lm": "cls.predictions",
    "masked_lm/transform": "cls.predictions.transform.dense",
    "masked_lm/norm": "cls.predictions.transform.LayerNorm",
}
NAMES = Names(
    body="bert.",
    blocks="encoder.layer",
    in_block={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attention_output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "intermediate": "intermediate.dense",
        "output": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    others={
        **EMBEDDINGS,
        **TASK_HEADS,
        **MASKED_LM,
        "pooler": "{body}pooler.dense",
        "next_sentence": "cls.seq_relationship",
    },
    copies={WORDS: ("cls.predictions.decoder.weight",), "masked_lm/bias": ("cls.predictions.decoder.bias",)},
)


def shapes(config: BertConfig, has_segments: bool = True) -> Shapes:
    """Pretraining draws its first matrices in this order, so a seed's model depends on it."""
    hidden, wide, narrow = config.hidden_size, config.intermediate_size, config.embedding_width
    found: Shapes = {
        WORDS: (config.vocab_size, narrow),
        "embeddings/position/embeddings": (config.position_offset + config.max_position_embeddings, narrow),
        "masked_lm/bias": (config.vocab_size,),
    }
    if has_segments:
        found["embeddings/segment/embeddings"] = (config.type_vocab_size, narrow)
    found |= _dense("pooler", hidden, hidden) | _dense("masked_lm/transform", hidden, narrow)
    if config.embedding_size:
        found |= _dense("embeddings/projection", narrow, hidden)
    found |= _dense("next_sentence", hidden, 2)
    found |= norm_shapes("embeddings/norm", narrow) | norm_shapes("masked_lm/norm", narrow)
    for index in range(config.num_hidden_layers):
        layer = f"layer_{index}"
        for name in ("query", "key", "value", "attention_output"):
            found |= _dense(f"{layer}/{name}", hidden, hidden)
        found |= _dense(f"{layer}/intermediate", hidden, wide) | _dense(f"{layer}/output", wide, hidden)
        found |= norm_shapes(f"{layer}/attention_norm", hidden) | norm_shapes(f"{layer}/output_norm", hidden)
    return found


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


def norm_shapes(name: str, width: int) -> Shapes:
    return {f"{name}/gamma": (width,), f"{name}/beta": (width,)}
