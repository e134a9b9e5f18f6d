"""The content of tokenizer.json, from which a tokenizer library in any language can feed the model.

It is built as plain JSON because the file is the same for every version of those libraries, and their APIs are not.
"""

import base64
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.vocabulary_files import JOINED_BLANKS, JOINED_SPACES
from bert_tf.text.spec import BPE, WORDPIECE, AddedToken, TokenizerSpec
from bert_tf.text.unigram import SPACE_MARK


def describe(checkpoint: Checkpoint, max_length: int, truncation: str) -> dict[str, Any]:
    spec, ids = checkpoint.tokenizer_spec, {token: id for id, token in enumerate(checkpoint.vocab)}
    added = list(spec.added)
    for token in set(spec.special) & set(ids):
        takes_space = token == spec.special.mask and spec.mask_takes_space
        added.append(AddedToken(token, ids[token], normalized=False, special=True, lstrip=takes_space))
    size = spec.count_pieces(checkpoint.vocab)
    pieces = {token: id for token, id in ids.items() if id < size}
    if spec.kind == WORDPIECE:
        steps = _wordpiece(spec, pieces, checkpoint.do_lower_case)
    elif spec.kind == BPE:
        steps = _byte_pairs(spec, pieces)
    else:
        steps = _unigram(spec, checkpoint.vocab)
    side = "Left" if truncation == "tail" else "Right"
    padding = {"pad_id": ids.get(spec.special.pad, 0), "pad_type_id": 0, "pad_token": spec.special.pad}
    return {
        "version": "1.0",
        "truncation": {"direction": side, "max_length": max_length, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None, **padding},
        "added_tokens": [token._asdict() for token in sorted(added, key=lambda token: token.id)],
        "post_processor": _template(spec, ids),
        **steps,
    }


def _wordpiece(spec: TokenizerSpec, pieces: dict[str, int], do_lower_case: bool) -> dict[str, Any]:
    cleaning = {"clean_text": True, "handle_chinese_chars": spec.split_chinese}
    casing = {"strip_accents": spec.strip_accents, "lowercase": do_lower_case}
    model = {"type": WORDPIECE, "unk_token": spec.special.unk, "continuing_subword_prefix": "##"}
    return {
        "normalizer": {"type": "BertNormalizer", **cleaning, **casing},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": WORDPIECE, "prefix": "##", "cleanup": True},
        "model": {**model, "max_input_chars_per_word": spec.max_word_characters, "vocab": pieces},
    }


def _byte_pairs(spec: TokenizerSpec, pieces: dict[str, int]) -> dict[str, Any]:
    step = {"type": "ByteLevel", "add_prefix_space": spec.add_prefix_space, "trim_offsets": True}
    model = {"type": BPE, "continuing_subword_prefix": "", "end_of_word_suffix": "", "unk_token": None}
    return {
        "normalizer": {"type": "NFC"} if spec.composes else None,
        "pre_tokenizer": step,
        "decoder": step,
        "model": {**model, "vocab": pieces, "merges": [" ".join(pair) for pair in spec.merges]},
    }


def _unigram(spec: TokenizerSpec, vocab: list[str]) -> dict[str, Any]:
    marks = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "always"}
    splitters = [marks]
    normalizers: list[dict[str, Any]] = [{"type": "NFC"}] if spec.composes else []
    if spec.character_map:
        normalizers.append(
            {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(spec.character_map).decode()}
        )
    if spec.splits_at_any_space:
        splitters.insert(0, {"type": "WhitespaceSplit"})
    else:
        spaces = JOINED_BLANKS if spec.character_map else JOINED_SPACES
        normalizers.append({"type": "Strip", "strip_left": False, "strip_right": True})
        normalizers.append({"type": "Replace", "pattern": {"Regex": spaces}, "content": " "})
    model = {"type": spec.kind, "unk_id": vocab.index(spec.special.unk), "byte_fallback": spec.byte_fallback}
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers} if normalizers else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "decoder": marks,
        "model": {**model, "vocab": list(zip(vocab, spec.scores, strict=False))},
    }


def _template(spec: TokenizerSpec, ids: dict[str, int]) -> dict[str, Any]:
    cls, sep, second = spec.special.cls, spec.special.sep, int(spec.marks_segments)

    def item(name: str, segment: int = 0) -> dict[str, Any]:
        return {"SpecialToken" if name in (cls, sep) else "Sequence": {"id": name, "type_id": segment}}

    return {
        "type": "TemplateProcessing",
        "single": [item(cls), item("A"), item(sep)],
        "pair": [item(cls), item("A"), *[item(sep)] * spec.separators, item("B", second), item(sep, second)],
        "special_tokens": {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in (cls, sep)},
    }
