"""KerasHub presets. Reading one takes only h5py, and builds none of the objects that its JSON names."""

import contextlib
import dataclasses
import logging
import os
import re
from typing import Any

import h5py
import numpy as np

from bert_tf import files, local_copy
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.name_table import (
    DENSE,
    NORM,
    NameTable,
    StoredName,
    StoredTensors,
    layer,
    split_heads,
)
from bert_tf.checkpoints.stored import Notes, Stored, damaged, find, read_object
from bert_tf.errors import UserError
from bert_tf.modeling.config import BertConfig
from bert_tf.text import vocabulary

logger = logging.getLogger(__name__)

# Our config's fields, and the arguments of `BertBackbone`.
_ARGUMENTS = {
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "intermediate_dim",
    "hidden_dropout_prob": "dropout",
    "max_position_embeddings": "max_sequence_length",
    "type_vocab_size": "num_segments",
}
_WEIGHTS_FILE = re.compile(r"(model|task)(_\d+)?\.weights\.h5")
_MASKED_LM_CAVEAT = (
    "KerasHub's masked-LM head always uses the erf form of GELU and a LayerNorm epsilon of 1e-5, "
    "so its logits differ a little from BERT's."
)


def _table(config: BertConfig) -> NameTable:
    """Names are a file's stem and then the path inside it."""

    def pair(ours: str, leaves: tuple[str, str], theirs: str) -> NameTable:
        return layer(ours, leaves, f"{theirs}/vars/0", f"{theirs}/vars/1")

    table = {
        "embeddings/word/embeddings": StoredName("model/layers/reversible_embedding/vars/0"),
        "embeddings/position/embeddings": StoredName("model/layers/position_embedding/vars/0"),
        "embeddings/segment/embeddings": StoredName("model/layers/embedding/vars/0"),
        **pair("embeddings/norm", NORM, "model/layers/layer_normalization"),
    }
    for i in range(config.num_hidden_layers):
        ours, theirs = f"layer_{i}", "model/layers/transformer_encoder" + (f"_{i}" if i else "")
        for name in ("query", "key", "value"):
            table |= pair(f"{ours}/{name}", DENSE, f"{theirs}/_self_attention_layer/{name}_dense")
        table |= pair(f"{ours}/attention_output", DENSE, f"{theirs}/_self_attention_layer/output_dense")
        table |= pair(f"{ours}/attention_norm", NORM, f"{theirs}/_self_attention_layer_norm")
        table |= pair(f"{ours}/intermediate", DENSE, f"{theirs}/_feedforward_intermediate_dense")
        table |= pair(f"{ours}/output", DENSE, f"{theirs}/_feedforward_output_dense")
        table |= pair(f"{ours}/output_norm", NORM, f"{theirs}/_feedforward_layer_norm")
    return split_heads(table, config) | {
        **pair("pooler", DENSE, "model/layers/dense"),
        **pair("classifier", DENSE, "task/layers/dense"),
        **pair("masked_lm/transform", DENSE, "task/layers/masked_lm_head/_intermediate_dense"),
        **pair("masked_lm/norm", NORM, "task/layers/masked_lm_head/_intermediate_layer_norm"),
        "masked_lm/bias": StoredName("task/layers/masked_lm_head/vars/0"),
    }


def is_preset(folder: str) -> bool:
    return bool(find(folder, "config.json") and find(folder, "model.weights.h5", "model.weights.json"))


def open_preset(folder: str, stack: contextlib.ExitStack) -> Stored:
    path = os.path.join(folder, "config.json")
    kind, arguments = _serialized(folder, "config.json")
    if kind != "BertBackbone":
        raise config_files.not_bert(path, f"a {kind}")
    metadata = find(folder, "metadata.json")
    notes = Notes.from_json(read_object(metadata), metadata) if metadata else Notes()
    fields = {ours: arguments[theirs] for ours, theirs in _ARGUMENTS.items() if theirs in arguments}
    fields["attention_probs_dropout_prob"] = fields.get("hidden_dropout_prob", 0.1)
    config = config_files.checked_config(fields | notes.config, path)

    task, task_arguments = _serialized(folder, "task.json")
    if task == "BertMaskedLM" and notes.task is None:
        logger.warning(_MASKED_LM_CAVEAT)
    settings = {}
    if task_arguments.get("activation") == "sigmoid":
        settings["problem_type"] = "multi_label_classification"
    lower = _serialized(folder, "tokenizer.json")[1].get("lowercase")
    vocab_file = find(folder, "assets/tokenizer/vocabulary.txt")
    tensors = _open_tensors(folder, stack)
    return Stored(
        tensors,
        _table,
        set_aside={name: "optimizer state" for name in tensors.shapes if "/optimizer/" in name},
        config=config,
        vocab=vocabulary.read_vocabulary(vocab_file) if vocab_file else None,
        notes=dataclasses.replace(notes, do_lower_case=lower, settings=settings | notes.settings),
    )


def _serialized(folder: str, name: str) -> tuple[str | None, dict[str, Any]]:
    """The class and the arguments of the Keras object in a file, if the file is there."""
    if not (path := find(folder, name)):
        return None, {}
    values = read_object(path)
    if not isinstance(values.get("config"), dict):
        raise damaged(path, "it holds no Keras object")
    return values.get("class_name"), values["config"]


def _open_tensors(folder: str, stack: contextlib.ExitStack) -> StoredTensors:
    datasets: dict[str, h5py.Dataset] = {}
    for match in filter(None, map(_WEIGHTS_FILE.fullmatch, files.gfile.listdir(folder))):
        path = os.path.join(folder, match[0])
        try:
            file = stack.enter_context(h5py.File(stack.enter_context(local_copy.to_read(path)), "r"))
            names: list[str] = []
            file.visit(names.append)
            datasets |= {f"{match[1]}/{name}": file[name] for name in names if hasattr(file[name], "shape")}
        except (OSError, RuntimeError, KeyError) as error:
            raise damaged(path, error) from None

    def read(name: str) -> np.ndarray:
        dataset = datasets[name]
        if dataset.external or dataset.is_virtual:
            raise UserError(
                f"{name} in {folder} points to another file, as Keras never does. Do not trust it."
            )
        value = dataset[()]
        return value.view("bfloat16") if dataset.attrs.get("dtype") == "bfloat16" else value

    return StoredTensors(folder, {name: dataset.shape for name, dataset in datasets.items()}, read)


def unheld_layers(checkpoint: Checkpoint) -> set[str]:
    """A preset holds one task, and BERT has only these two in KerasHub."""
    if checkpoint.task == "classification" and checkpoint.has_standard_heads:
        return {"next_sentence", "masked_lm"} | checkpoint.heads - {"classifier"}
    return {"next_sentence"} | checkpoint.heads


def caveats(checkpoint: Checkpoint) -> list[str]:
    """Where KerasHub will not do with the preset what bert-tf does."""
    config = checkpoint.config
    cases = {
        "KerasHub uses the tanh form of GELU, and this model was trained with the erf form.": (
            config.hidden_act == "gelu_erf"
        ),
        f"KerasHub fixes LayerNorm's epsilon at 1e-12, and this model's is {config.layer_norm_eps}.": (
            config.layer_norm_eps != 1e-12
        ),
        "KerasHub expects a pooler, which this model lacks. The preset's is untrained.": (
            not checkpoint.has("pooler")
        ),
        "KerasHub reads no label names. They are in metadata.json.": bool(checkpoint.labels),
        _MASKED_LM_CAVEAT: checkpoint.has("masked_lm"),
    }
    return [case for case, applies in cases.items() if applies]


def write_preset(checkpoint: Checkpoint, folder: str) -> dict[str, str]:
    """Lets KerasHub save a model of this shape, fills in our weights, and returns their names there."""
    config, table = checkpoint.config, _table(checkpoint.config)
    if config.left_to_right or not config.hidden_act.startswith("gelu"):
        trait = "is left-to-right" if config.left_to_right else f"uses {config.hidden_act}"
        raise UserError(
            f"This model {trait}, which KerasHub's BERT cannot be made to do. Choose another format."
        )
    if missing := [token for token in vocabulary.SPECIAL_TOKENS if token not in checkpoint.vocab]:
        raise UserError(f"KerasHub needs {missing[0]}, which the vocabulary lacks. Choose another format.")
    with local_copy.to_write(folder) as local:
        _save_untrained(checkpoint, local)
        for name, weight in checkpoint.weights.items():
            stem, _, path = table[name].name.partition("/")
            with h5py.File(os.path.join(local, f"{stem}.weights.h5"), "r+") as file:
                file[path][...] = table[name].write(weight)
    beyond = {name: value for name, value in config.to_dict().items() if name not in _ARGUMENTS}
    notes = Notes.of(checkpoint, labels=checkpoint.labels, config=beyond)
    metadata = os.path.join(folder, "metadata.json")
    files.write_json(metadata, read_object(metadata) | {"bert_tf": notes.to_json()})
    return {name: table[name].name for name in checkpoint.weights}


def _save_untrained(checkpoint: Checkpoint, folder: str) -> None:
    from keras_hub import models  # It takes seconds to import.

    config, lower = checkpoint.config, checkpoint.do_lower_case
    arguments = {theirs: getattr(config, ours) for ours, theirs in _ARGUMENTS.items()}
    model = backbone = models.BertBackbone(**arguments, dtype="float32")
    tokenizer = models.BertTokenizer(checkpoint.vocab, lowercase=lower, strip_accents=lower)
    length = checkpoint.settings.get("max_seq_length") or config.max_position_embeddings
    if checkpoint.has("classifier"):
        outputs = len(checkpoint.weights["classifier/bias"])
        preprocessor = models.BertTextClassifierPreprocessor(tokenizer, length)
        model = models.BertTextClassifier(backbone, outputs, preprocessor)
    elif checkpoint.has("masked_lm"):
        model = models.BertMaskedLM(backbone, models.BertMaskedLMPreprocessor(tokenizer, length))
    model.save_to_preset(folder, max_shard_size=None)
    tokenizer.save_to_preset(folder)
