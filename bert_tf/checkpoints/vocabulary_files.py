"""The files that hold a tokenizer's pieces: tokenizer.json, vocab.txt, BPE's two, and SentencePiece's model."""

import base64
import dataclasses
from typing import Any

from google.protobuf.message import DecodeError

from bert_tf import textfiles
from bert_tf.checkpoints.stored import damaged, find, read_bytes, read_object
from bert_tf.errors import UserError
from bert_tf.text import vocabulary
from bert_tf.text.spec import BPE, ROBERTA_TOKENS, UNIGRAM, WORDPIECE

JSON = "tokenizer.json"
XLM_ROBERTA_MODEL, DEBERTA_MODEL = "sentencepiece.bpe.model", "spm.model"
# The first that a folder has is read.
FILES = (JSON, "vocab.txt", "vocab.json", XLM_ROBERTA_MODEL, DEBERTA_MODEL)
_STEPS = {
    WORDPIECE: {"BertNormalizer", "BertPreTokenizer", "NFD", "Lowercase", "StripAccents"},
    BPE: {"ByteLevel", "NFC"},
    UNIGRAM: {"Precompiled", "WhitespaceSplit", "Metaspace", "Strip", "Replace", "NFC"},
}
JOINED_BLANKS, JOINED_SPACES = " {2,}", r"\s{2,}|[\n\r\t]"  # What a Replace step may turn into one blank.
# The values that these fields of tokenizer.json may have, beside none.
_ONLY = {
    "continuing_subword_prefix": ("", "##"),
    "end_of_word_suffix": ("",),
    "dropout": (0,),
    "ignore_merges": (False,),
    "clean_text": (True,),
    "use_regex": (True,),
    "replacement": ("▁",),
    "pattern": ({"Regex": JOINED_BLANKS}, {"Regex": JOINED_SPACES}),
}


@dataclasses.dataclass
class Pieces:
    kind: str
    vocab: list[str]
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of `TokenizerSpec`.
    config: dict[str, Any] = dataclasses.field(default_factory=dict)  # As in tokenizer_config.json.
    added: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    is_whole: bool = True  # A text file may have been cut short unnoticed.


def read_pieces(folder: str, is_generic: bool) -> Pieces | None:
    """Transformers takes every step from tokenizer.json only if the class `is_generic`, and no family's."""
    path = find(folder, *FILES)
    if not path:
        return None
    list_file, merges = find(folder, "vocab.txt"), find(folder, "merges.txt")
    listed = vocabulary.read_vocabulary(list_file, needed=()) if list_file else []
    try:
        if path.endswith(JSON):
            return _read_json(path, is_generic, listed)
        if path.endswith(".txt"):
            return Pieces(WORDPIECE, listed, is_whole=False)
        if path.endswith(".model"):
            return _read_sentencepiece(path)
        if not merges:
            return None
        lines = (line for line in textfiles.read_lines(merges) if line and not line.startswith("#version"))
        return Pieces(BPE, _by_id(read_object(path)), {"merges": _merges(lines)})
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, IndexError, DecodeError) as error:
        raise damaged(path, repr(error)) from None


def _read_json(path: str, is_generic: bool, listed: list[str]) -> Pieces:
    """`listed` is the vocab.txt beside it, which alone has both places of a token that stands twice."""
    values = read_object(path)
    model = values["model"]
    kind = model.get("type") or (BPE if "merges" in model else UNIGRAM if "unk_id" in model else WORDPIECE)
    steps = {
        step["type"]: step for name in ("normalizer", "pre_tokenizer") for step in _flat(values.get(name))
    }
    _check_steps(path, kind, model, steps, is_generic)
    if kind == BPE:
        fields = {"merges": _merges(model["merges"]), "composes": is_generic and "NFC" in steps}
        config = {"add_prefix_space": steps["ByteLevel"].get("add_prefix_space")}
        pieces = Pieces(kind, _by_id(model["vocab"]), fields, config)
    elif kind == UNIGRAM:
        pieces = _unigram(model, steps, is_generic)
    else:
        pieces = _wordpiece(model, steps, is_generic)
        pairs = enumerate(zip(pieces.vocab, listed, strict=False))
        if all(token in (line, f"[gap{id}]") for id, (token, line) in pairs):
            pieces.vocab[: len(listed)] = listed
    pieces.added = list(values.get("added_tokens") or ())
    pieces.config["truncation_side"] = str((values.get("truncation") or {}).get("direction", "right")).lower()
    if is_generic:
        _read_template(path, values.get("post_processor"), pieces)
    return pieces


def _check_steps(
    path: str, kind: str, model: dict[str, Any], steps: dict[str, Any], is_generic: bool
) -> None:
    if kind not in _STEPS:
        raise _refused(path, f"a {kind} model")
    unknown = sorted(set(steps) - _STEPS[kind])
    if unknown and (kind != WORDPIECE or is_generic):
        raise _refused(path, f"the step {unknown[0]} in a {kind} tokenizer")
    needed = {BPE: "ByteLevel", UNIGRAM: "Metaspace"}.get(kind)
    if needed and needed not in steps:
        raise _refused(path, f"a {kind} model without {needed}")
    for part in (model, *steps.values()):
        for name, allowed in _ONLY.items():
            if part.get(name) not in (None, *allowed):
                raise _refused(path, f"{name} set to {part[name]!r}")


def _unigram(model: dict[str, Any], steps: dict[str, Any], is_generic: bool) -> Pieces:
    tokens, scores = zip(*model["vocab"], strict=True)
    fields = {
        "scores": scores,
        "character_map": base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or ""),
        "composes": "NFC" in steps,
        "byte_fallback": bool(model.get("byte_fallback")) and "<0xFF>" in tokens,
    }
    if is_generic:
        fields["splits_at_any_space"] = "WhitespaceSplit" in steps
    marks = steps["Metaspace"]
    has_prefix = marks.get("add_prefix_space", marks.get("prepend_scheme") != "never")
    return Pieces(
        UNIGRAM, list(tokens), fields, {"unk_token": tokens[model["unk_id"]], "add_prefix_space": has_prefix}
    )


def _wordpiece(model: dict[str, Any], steps: dict[str, Any], is_generic: bool) -> Pieces:
    bert = steps.get("BertNormalizer", {})
    absent = False if is_generic else None  # With None, the tokenizer's class decides.
    config = {
        "do_lower_case": "Lowercase" in steps or bert.get("lowercase", absent),
        "strip_accents": "StripAccents" in steps or bert.get("strip_accents", absent),
        "tokenize_chinese_chars": bert.get("handle_chinese_chars", absent),
        "unk_token": model.get("unk_token"),
    }
    fields = {"max_word_characters": int(model.get("max_input_chars_per_word", 100))} if is_generic else {}
    return Pieces(WORDPIECE, _by_id(model["vocab"]), fields, config)


def _read_template(path: str, processor: Any, pieces: Pieces) -> None:
    """The special tokens, and how a pair is laid out."""
    processor = next((step for step in _flat(processor) if step["type"] != "ByteLevel"), {"type": "none"})
    if processor["type"] in ("BertProcessing", "RobertaProcessing"):
        cls, sep, is_bert = processor["cls"][0], processor["sep"][0], processor["type"] == "BertProcessing"
        separators, marks_segments = 1 if is_bert else 2, is_bert
    else:
        pair = [next(iter(item.values())) for item in processor.get("pair", ())]
        names = [item["id"] for item in pair]
        cls, sep, separators = (names or [""])[0], (names or [""])[-1], len(names) - 4
        if separators not in (1, 2) or names != [cls, "A", *[sep] * separators, "B", sep]:
            raise _refused(path, f"the post_processor {processor['type']}, which lays a pair out as {names}")
        marks_segments = pair[-1]["type_id"] == 1
    pieces.config |= {"cls_token": cls, "sep_token": sep}
    pieces.fields |= {"separators": separators, "marks_segments": marks_segments}


def _read_sentencepiece(path: str) -> Pieces:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(read_bytes(path))  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise _refused(path, "a SentencePiece model that is not a unigram one")
    scored = {each.piece: each.score for each in model.pieces}
    if path.endswith(XLM_ROBERTA_MODEL):  # Its own four special tokens replace SentencePiece's three.
        pad, unk, cls, sep, mask = ROBERTA_TOKENS
        scored = dict.fromkeys((cls, pad, sep, unk), 0.0) | dict(list(scored.items())[3:]) | {mask: 0.0}
    else:
        scored.setdefault(vocabulary.MASK, 0.0)
    fields = {
        "scores": tuple(scored.values()),
        "character_map": model.normalizer_spec.precompiled_charsmap,
        "byte_fallback": model.trainer_spec.byte_fallback,
    }
    return Pieces(UNIGRAM, list(scored), fields)


def _by_id(ids: dict[str, int]) -> list[str]:
    """A token that stood twice in vocab.txt leaves a gap."""
    tokens = {index: token for token, index in ids.items()}
    return [tokens.get(index, f"[gap{index}]") for index in range(min(max(tokens) + 1, 2 * len(tokens)))]


def _merges(merges: Any) -> tuple[tuple[str, str], ...]:
    return tuple(
        (a, b) for a, b in (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
    )


def _flat(step: Any) -> list[dict[str, Any]]:
    if not step or step["type"] != "Sequence":
        return [step] if step else []
    inner = step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or ()
    return [each for part in inner for each in _flat(part)]


def _refused(path: str, what: str) -> UserError:
    return UserError(f"{path} has {what}. bert-tf has only WordPiece, byte-level BPE and unigram tokenizers.")
