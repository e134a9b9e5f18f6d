"""tokenizer.json, from which a tokenizer library in any language can feed an exported model.

It is written as plain JSON because the file is the same for every version of those libraries, and their APIs are not.
"""

import base64
import os
from typing import Any

from bert_tf import files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.vocabulary_files import JSON
from bert_tf.text.spec import BPE, WORDPIECE, AddedToken
from bert_tf.text.unigram import SPACE_MARK


def write_tokenizer_json(checkpoint: Checkpoint, folder: str, max_length: int) -> None:
    spec, ids = checkpoint.tokenizer_spec, {token: id for id, token in enumerate(checkpoint.vocab)}
    special = [
        AddedToken(token, ids[token], normalized=False, special=True, lstrip=token == "<mask>")
        for token in dict.fromkeys(spec.special)
        if token in ids
    ]
    side = "Left" if checkpoint.settings.get("truncation", spec.truncation) == "tail" else "Right"
    padding = {"pad_id": ids.get(spec.special.pad, 0), "pad_type_id": 0, "pad_token": spec.special.pad}
    content = {
        "version": "1.0",
        "truncation": {"direction": side, "max_length": max_length, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None, **padding},
        "added_tokens": [
            token._asdict() for token in sorted([*special, *spec.added], key=lambda each: each.id)
        ],
        "post_processor": _template(checkpoint, ids),
        **_steps(checkpoint, ids),
    }
    files.write(os.path.join(folder, JSON), files.to_json(content))


def _steps(checkpoint: Checkpoint, ids: dict[str, int]) -> dict[str, Any]:
    spec, size = checkpoint.tokenizer_spec, len(checkpoint.vocab)
    added = {token.id for token in spec.added}
    while size - 1 in added:
        size -= 1
    pieces = {token: id for token, id in ids.items() if id < size}
    if spec.kind == WORDPIECE:
        cleaning = {"clean_text": True, "handle_chinese_chars": spec.split_chinese}
        casing = {"strip_accents": spec.strip_accents, "lowercase": checkpoint.do_lower_case}
        model: dict[str, Any] = {
            "type": WORDPIECE,
            "unk_token": spec.special.unk,
            "continuing_subword_prefix": "##",
        }
        return {
            "normalizer": {"type": "BertNormalizer", **cleaning, **casing},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "decoder": {"type": WORDPIECE, "prefix": "##", "cleanup": True},
            "model": {**model, "max_input_chars_per_word": spec.max_word_characters, "vocab": pieces},
        }
    if spec.kind == BPE:
        step = {"type": "ByteLevel", "add_prefix_space": spec.add_prefix_space, "trim_offsets": True}
        model = {"type": BPE, "continuing_subword_prefix": "", "end_of_word_suffix": "", "unk_token": None}
        return {
            "normalizer": None,
            "pre_tokenizer": step,
            "decoder": step,
            "model": {**model, "vocab": pieces, "merges": [" ".join(pair) for pair in spec.merges]},
        }
    marks = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "always"}
    mapping = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(spec.character_map).decode()}
    scored = list(zip(checkpoint.vocab, spec.scores, strict=False))
    return {
        "normalizer": mapping if spec.character_map else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marks]},
        "decoder": marks,
        "model": {"type": spec.kind, "unk_id": ids[spec.special.unk], "vocab": scored},
    }


def _template(checkpoint: Checkpoint, ids: dict[str, int]) -> dict[str, Any]:
    spec = checkpoint.tokenizer_spec
    cls, sep, second = spec.special.cls, spec.special.sep, int(spec.marks_segments)

    def item(name: str, segment: int = 0) -> dict[str, Any]:
        return {"SpecialToken" if name in (cls, sep) else "Sequence": {"id": name, "type_id": segment}}

    return {
        "type": "TemplateProcessing",
        "single": [item(cls), item("A"), item(sep)],
        "pair": [item(cls), item("A"), *[item(sep)] * spec.separators, item("B", second), item(sep, second)],
        "special_tokens": {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in (cls, sep)},
    }
