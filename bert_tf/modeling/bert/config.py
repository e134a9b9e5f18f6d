"""BERT's `config.json`. Only this family may read left to right, which Transformers calls being a decoder."""

from bert_tf.modeling.architecture import ConfigFormat

FORMAT = ConfigFormat(
    supported={"is_decoder": (False, True)},
    read=lambda values: {"left_to_right": bool(values.get("is_decoder"))},
    write=lambda config: {"is_decoder": config.left_to_right},
)
