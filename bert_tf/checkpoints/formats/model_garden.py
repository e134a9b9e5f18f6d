"""Model Garden's TF2 checkpoints, whose names are paths through Python objects. Read only."""

import os
import re
from collections.abc import Mapping
from typing import Any

import yaml

from bert_tf import textfiles
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.name_table import (
    NameTable,
    Shape,
    StoredName,
    StoredTensors,
    make_table,
    split_heads,
)
from bert_tf.checkpoints.stored import Notes, Stored, damaged, find
from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_QUERY = "/_attention_layer/_query_dense/kernel"
_SET_ASIDE = {
    r"(^|/)optimizer/|\.OPTIMIZER_SLOT": "optimizer state",
    r"^(global_)?step$": "step count",
    rf"^{OBJECT_GRAPH}$|^save_counter$|keras_api/metrics/|/OBJECT_CONFIG_JSON$": "bookkeeping",
}
_LEAVES = {leaf: f"/{leaf}" for leaf in ("kernel", "bias", "gamma", "beta", "embeddings")}
_IN_BLOCK = {
    **{name: f"/_attention_layer/_{name}_dense" for name in ("query", "key", "value")},
    "attention_output": "/_attention_layer/_output_dense",
    "attention_norm": "/_attention_layer_norm",
    "intermediate": "/_intermediate_dense",
    "output": "/_output_dense",
    "output_norm": "/_output_layer_norm",
}


class _Scopes:
    """Where one checkpoint keeps each layer. That depends on the classes used and on how they were saved."""

    def __init__(self, tensors: StoredTensors) -> None:
        self._names = tensors.shapes
        self.depth = sum(name.endswith(_QUERY) for name in self._names)
        embeddings = ["_embedding_layer", "_position_embedding_layer", "_type_embedding_layer"]
        if first := self._find(r"(.*/)?_transformer_layers/0", _QUERY):  # BertEncoderV2
            root = first.removesuffix("_transformer_layers/0")
            blocks = [f"_transformer_layers/{i}" for i in range(self.depth)]
            scopes = [*embeddings, "_embedding_norm_layer", *blocks, "_pooler_layer"]
        elif first := self._find(r"(.*/)?layer_with_weights-4", _QUERY):  # BertEncoder
            root = first.removesuffix("layer_with_weights-4")
            scopes = [f"layer_with_weights-{i}" for i in range(self.depth + 5)]
        else:
            raise UserError(
                f"{tensors.path} is a TF2 checkpoint, but holds no BertEncoder of Model Garden's. "
                "If it is the resume state of a bert-tf run, name that run's --output_dir instead."
            )
        self.word, self.position, self.segment, self.norm, *self.blocks, self.pooler = (
            root + scope for scope in scopes
        )
        self.masked_lm = self._find(r"(.*/)?masked_lm", "/dense/kernel") or "masked_lm"
        head = r"(.*/)?layer_with_weights-1"
        self.next_sentence = self._find(r".*classification_heads/0/out_proj")
        self.classifier = self._find(rf"{head}/out_proj")
        self.tagger = self._find(head)
        self.span = self._find(rf"{head}/layer_with_weights-0")
        # A head may bring a pooler of its own, and then the encoder's was never trained with it.
        own_pooler = self._find(rf"{head}/dense|.*classification_heads/0/dense|.*\.pooler_dense")
        self.spare_pooler = own_pooler
        if own_pooler and (self.classifier or self.next_sentence):
            self.pooler, self.spare_pooler = own_pooler, self.pooler

    def _find(self, pattern: str, leaf: str = "/kernel") -> str | None:
        scopes = (name.removesuffix(leaf) for name in sorted(self._names) if name.endswith(leaf))
        return next((scope for scope in scopes if re.fullmatch(pattern, scope)), None)

    def table(self, config: BertConfig) -> NameTable:
        def block(index: int) -> str:
            return self.blocks[index] if index < self.depth else f"(layer {index})"

        others = {
            "embeddings/position": self.position,
            "embeddings/segment": self.segment,
            "embeddings/norm": self.norm,
            "pooler": self.pooler,
            "masked_lm/transform": f"{self.masked_lm}/dense",
            "masked_lm/norm": f"{self.masked_lm}/layer_norm",
            "next_sentence": self.next_sentence,
            "classifier": self.classifier or self.tagger,
            "span": self.span,
        }
        tied = (f"{self.masked_lm}/embedding_table",)
        return split_heads(make_table(config, _LEAVES, block, _IN_BLOCK, others), config) | {
            "embeddings/word/embeddings": StoredName(f"{self.word}/embeddings", aliases=tied),
            "masked_lm/bias": StoredName(f"{self.masked_lm}/output_bias.Sbias"),
        }

    def dimensions(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Those of the config that the shapes give away, which in a whole checkpoint is all."""
        sources = {
            "vocab_size": (f"{self.word}/embeddings", f"{self.masked_lm}/embedding_table"),
            "max_position_embeddings": (f"{self.position}/embeddings",),
            "type_vocab_size": (f"{self.segment}/embeddings",),
            "hidden_size": (self.blocks[0] + _QUERY,),
            "num_attention_heads": (f"{self.blocks[0]}/_attention_layer/_query_dense/bias",),
            "intermediate_size": (f"{self.blocks[0]}/_intermediate_dense/bias",),
        }
        found = {field: shapes[name][0] for field in sources for name in sources[field] if shapes.get(name)}
        return found | {"num_hidden_layers": self.depth}


def open_model_garden(bundle: StoredTensors) -> Stored:
    full_names = {name.removesuffix(_SUFFIX): name for name in bundle.shapes}
    shapes = {name: bundle.shapes[full] for name, full in full_names.items()}
    tensors = StoredTensors(bundle.path, shapes, lambda name: bundle.read(full_names[name]))
    scopes, folder = _Scopes(tensors), os.path.dirname(bundle.path)

    set_aside = {
        name: why for pattern, why in _SET_ASIDE.items() for name in shapes if re.search(pattern, name)
    }
    if scopes.spare_pooler:
        set_aside |= {f"{scopes.spare_pooler}/{leaf}": "unused second pooler" for leaf in ("kernel", "bias")}
    step = int(tensors.read("global_step")) if shapes.get("global_step") == () else 0
    notes = Notes("tagging" if scopes.tagger else None, step)
    path = find(folder, "bert_config.json")
    if path:
        config = config_files.read_config(path)
    else:
        config = config_files.checked_config(scopes.dimensions(shapes) | _read_params(folder), bundle.path)
    return Stored(
        tensors, scopes.table, set_aside, config, read_tokenizer(folder), notes, config_is_inferred=not path
    )


def _read_params(folder: str) -> dict[str, Any]:
    """What no shape shows, from the `params.yaml` that Model Garden's trainer leaves."""
    path = find(folder, "params.yaml")
    if not path:
        return {}
    try:
        # BaseLoader yields only strings, lists and dicts, whatever Python tags the file holds.
        params = yaml.load("\n".join(textfiles.read_lines(path)), yaml.BaseLoader)
        encoder = params["task"]["model"]["encoder"]
        kind = encoder.get("type", "bert")
        options = encoder.get(kind, {})
        fields = {
            "hidden_act": options.get("hidden_activation", "gelu"),
            "hidden_dropout_prob": float(options.get("dropout_rate", 0.1)),
            "attention_probs_dropout_prob": float(options.get("attention_dropout_rate", 0.1)),
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise damaged(path, f"no task.model.encoder: {error}") from None
    if kind not in ("bert", "bert_v2"):
        raise config_files.unsupported(path, f"an encoder of the type {kind!r}")
    if options.get("norm_first") in ("true", "True"):
        raise config_files.unsupported(path, "an encoder with norm_first")
    return fields
