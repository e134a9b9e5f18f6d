"""Transformers' names for the weights and the classes of BERT and its relatives: one table for each family."""

import dataclasses
from collections.abc import Collection, Mapping

from bert_tf.checkpoints.name_table import DENSE, NORM, NameTable, StoredName, layer, top_layer
from bert_tf.modeling.config import BertConfig

OURS = "bert_tf."  # Before the name of a weight that Transformers must not use.


@dataclasses.dataclass(frozen=True)
class Names:
    """Their name for each of our layers. `{body}` is the encoder's prefix, which a bare encoder's folder lacks."""

    title: str  # As in RobertaModel.
    body: str
    block: str
    in_block: Mapping[str, str]
    others: Mapping[str, str]
    output_bias: tuple[str, ...]  # The masked LM's, with the names of its copies.
    decoder: str  # The masked LM's matrix, which is the word embeddings again.
    by_task: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)  # Changes to `others`.


_BERT = Names(
    "Bert",
    "bert.",
    "encoder.layer",
    {
        **{name: f"attention.self.{name}" for name in ("query", "key", "value")},
        "attention_output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "intermediate": "intermediate.dense",
        "output": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    {
        "pooler": "{body}pooler.dense",
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "next_sentence": "cls.seq_relationship",
    },
    ("cls.predictions.bias", "cls.predictions.decoder.bias"),
    "cls.predictions.decoder.weight",
)
_TWO_LAYER_CLASSIFIER = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}
_ROBERTA = dataclasses.replace(
    _BERT,
    title="Roberta",
    body="roberta.",
    others={
        "pooler": "{body}pooler.dense",
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
    },
    output_bias=("lm_head.bias", "lm_head.decoder.bias"),
    decoder="lm_head.decoder.weight",
    by_task={"classification": _TWO_LAYER_CLASSIFIER},
)
NAMES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, title="XLMRoberta"),
    "distilbert": Names(
        "DistilBert",
        "distilbert.",
        "transformer.layer",
        {
            **{name: f"attention.{name[0]}_lin" for name in ("query", "key", "value")},
            "attention_output": "attention.out_lin",
            "attention_norm": "sa_layer_norm",
            "intermediate": "ffn.lin1",
            "output": "ffn.lin2",
            "output_norm": "output_layer_norm",
        },
        {"masked_lm/transform": "vocab_transform", "masked_lm/norm": "vocab_layer_norm"},
        ("vocab_projector.bias",),
        "vocab_projector.weight",
        dict.fromkeys(("classification", "multiple_choice"), {"pooler": "pre_classifier"}),  # noqa: RUF024
    ),
    "electra": dataclasses.replace(
        _BERT,
        title="Electra",
        body="electra.",
        others={
            "masked_lm/transform": "generator_predictions.dense",
            "masked_lm/norm": "generator_predictions.LayerNorm",
        },
        output_bias=("generator_lm_head.bias",),
        decoder="generator_lm_head.weight",
        by_task={
            "classification": _TWO_LAYER_CLASSIFIER,
            "multiple_choice": {"pooler": "sequence_summary.summary"},
        },
    ),
}
CLASSES = {
    "classification": "ForSequenceClassification",
    "squad": "ForQuestionAnswering",
    "multiple_choice": "ForMultipleChoice",
    "tagging": "ForTokenClassification",
}


def name_table(config: BertConfig, body: str, task: str | None, private: Collection[str]) -> NameTable:
    """`private` names those of our weights that are stored under our own names."""
    names, embeddings = NAMES[config.family], f"{body}embeddings"
    layers = {"embeddings/norm": f"{embeddings}.LayerNorm", "classifier": "classifier", "span": "qa_outputs"}
    if config.embedding_size:
        layers["embeddings/projection"] = f"{body}embeddings_project"
    for i in range(config.num_hidden_layers):
        layers |= {
            f"layer_{i}/{ours}": f"{body}{names.block}.{i}.{theirs}"
            for ours, theirs in names.in_block.items()
        }
    others = {**names.others, **names.by_task.get(task or "", {})}
    layers |= {ours: theirs.format(body=body) for ours, theirs in others.items()}

    table = {
        "embeddings/word/embeddings": StoredName(
            f"{embeddings}.word_embeddings.weight", aliases=(names.decoder,)
        ),
        "embeddings/position/embeddings": StoredName(f"{embeddings}.position_embeddings.weight"),
        "masked_lm/bias": StoredName(names.output_bias[0], aliases=names.output_bias[1:]),
    }
    if config.traits.has_segments:
        table["embeddings/segment/embeddings"] = StoredName(f"{embeddings}.token_type_embeddings.weight")
    for ours, theirs in layers.items():
        if ours.endswith("norm"):
            gamma = StoredName(f"{theirs}.weight", aliases=(f"{theirs}.gamma",))
            table |= layer(ours, NORM, gamma, StoredName(f"{theirs}.bias", aliases=(f"{theirs}.beta",)))
        else:
            table |= layer(ours, DENSE, StoredName(f"{theirs}.weight", transposed=True), f"{theirs}.bias")
    replaced = set(map(top_layer, private))
    return {name: entry for name, entry in table.items() if top_layer(name) not in replaced} | {
        name: StoredName(OURS + name.replace("/", "."), any_shape=True) for name in private
    }


def unused(config: BertConfig, table: NameTable, stored: Collection[str]) -> dict[str, str]:
    """The variables that Transformers' own class for the task does not read either, each with what it is."""
    read = {entry.name for entry in table.values()}
    found = {name: "index buffer" for name in stored if name.endswith((".position_ids", ".token_type_ids"))}
    if config.family != "bert":
        found |= {name: "unused pooler" for name in stored if "pooler.dense." in name and name not in read}
        found |= {
            name: "discriminator's head" for name in stored if name.startswith("discriminator_predictions.")
        }
    return found
