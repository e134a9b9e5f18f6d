"""The shapes of ModernBERT's weights, and Transformers' names for them."""

from bert_tf.modeling.architecture import Names, Shapes
from bert_tf.modeling.bert.weights import WORDS
from bert_tf.modeling.config import BertConfig

NAMES = Names(
    body="model.",
    blocks="layers",
    in_block={
        **dict.fromkeys(("query", "key", "value"), "attn.Wqkv"),
        **dict.fromkeys(("intermediate", "gate"), "mlp.Wi"),
        "attention_output": "attn.Wo",
        "attention_norm": "attn_norm",
        "feed_forward_norm": "mlp_norm",
        "output": "mlp.Wo",
    },
    others={
        "embeddings/word": "{body}embeddings.tok_embeddings",
        "embeddings/norm": "{body}embeddings.norm",
        "final_norm": "{body}final_norm",
        "pooler/dense": "head.dense",
        "pooler/norm": "head.norm",
        "masked_lm": "decoder",
        "classifier": "classifier",
    },
    by_task={"squad": {"span": "classifier", "classifier": ""}},
    copies={WORDS: ("decoder.weight",)},
)


def shapes(config: BertConfig) -> Shapes:
    """Layers that Transformers stores in one matrix stand here in their order there."""
    hidden, wide = config.hidden_size, config.intermediate_size
    found: Shapes = {
        WORDS: (config.vocab_size, hidden),
        "embeddings/norm/gamma": (hidden,),
        "final_norm/gamma": (hidden,),
        "pooler/dense/kernel": (hidden, hidden),
        "pooler/norm/gamma": (hidden,),
        "masked_lm/bias": (config.vocab_size,),
    }
    for index in range(config.num_hidden_layers):
        layer = f"layer_{index}"
        if index:
            found[f"{layer}/attention_norm/gamma"] = (hidden,)
        for name in ("query", "key", "value", "attention_output"):
            found[f"{layer}/{name}/kernel"] = (hidden, hidden)
        found[f"{layer}/feed_forward_norm/gamma"] = (hidden,)
        for name in ("intermediate", "gate"):
            found[f"{layer}/{name}/kernel"] = (hidden, wide)
        found[f"{layer}/output/kernel"] = (wide, hidden)
    return found
