"""The files that hold a tokenizer's pieces: tokenizer.json, vocab.txt, BPE's two, and SentencePiece's model."""

import base64
import dataclasses
from typing import Any

from google.protobuf.message import DecodeError

from bert_tf import files, textfiles
from bert_tf.checkpoints.stored import damaged, find, read_object
from bert_tf.errors import UserError
from bert_tf.text import vocabulary
from bert_tf.text.spec import BPE, ROBERTA_TOKENS, UNIGRAM, WORDPIECE

JSON, SENTENCEPIECE = "tokenizer.json", "sentencepiece.bpe.model"
_STEPS = {
    WORDPIECE: {"BertNormalizer", "BertPreTokenizer", "NFD", "Lowercase", "StripAccents"},
    BPE: {"ByteLevel"},
    UNIGRAM: {"Precompiled", "WhitespaceSplit", "Metaspace", "Strip", "Replace"},
}
# The values that these fields of tokenizer.json may have, beside none.
_ONLY = {
    "continuing_subword_prefix": ("", "##"),
    "end_of_word_suffix": ("",),
    "dropout": (0,),
    "byte_fallback": (False,),
    "ignore_merges": (False,),
    "clean_text": (True,),
    "use_regex": (True,),
    "replacement": ("▁",),
    "pattern": ({"Regex": " {2,}"},),  # Of the Replace step that only joins spaces.
}


@dataclasses.dataclass
class Pieces:
    kind: str
    vocab: list[str]
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)  # Of `TokenizerSpec`.
    config: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # As tokenizer_config.json would state it.
    added: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    is_whole: bool = True  # A text file may have been cut short unnoticed.


def read_pieces(folder: str, is_generic: bool) -> Pieces | None:
    """Transformers takes every step from tokenizer.json only if the class `is_generic`, and no family's."""
    listed = vocabulary.read_vocabulary(path, needed=()) if (path := find(folder, "vocab.txt")) else None
    try:
        if path := find(folder, JSON):
            pieces = _read_json(path, is_generic)
            # vocab.txt also has the tokens that stand twice.
            if (
                listed
                and pieces.kind == WORDPIECE
                and all(
                    a in (b, f"[gap{n}]") for n, (a, b) in enumerate(zip(pieces.vocab, listed, strict=False))
                )
            ):
                pieces.vocab[: len(listed)] = listed
            return pieces
        if listed:
            return Pieces(WORDPIECE, listed, is_whole=False)
        if (path := find(folder, "vocab.json")) and (merges := find(folder, "merges.txt")):
            lines = (
                line for line in textfiles.read_lines(merges) if line and not line.startswith("#version")
            )
            return Pieces(BPE, _by_id(read_object(path)), {"merges": _merges(lines)})
        return _read_sentencepiece(path) if (path := find(folder, SENTENCEPIECE)) else None
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, IndexError, DecodeError) as error:
        raise damaged(str(path), repr(error)) from None


def _read_json(path: str, is_generic: bool) -> Pieces:
    values = read_object(path)
    model, added = values["model"], list(values.get("added_tokens") or ())
    kind = model.get("type") or (BPE if "merges" in model else UNIGRAM if "unk_id" in model else WORDPIECE)
    steps = {
        step["type"]: step for name in ("normalizer", "pre_tokenizer") for step in _flat(values.get(name))
    }
    if kind not in _STEPS:
        raise _refused(path, f"a {kind} model")
    if kind != WORDPIECE or is_generic:
        for name in sorted(set(steps) - _STEPS[kind]):
            raise _refused(path, f"the step {name} in a {kind} tokenizer")
        if (needed := {BPE: "ByteLevel", UNIGRAM: "Metaspace"}.get(kind)) and needed not in steps:
            raise _refused(path, f"a {kind} model without {needed}")
    for part in (model, *steps.values()):
        for name in (name for name in _ONLY if part.get(name) not in (None, *_ONLY[name])):
            raise _refused(path, f"{name} set to {part[name]!r}")

    if kind == BPE:
        config = {"add_prefix_space": steps["ByteLevel"].get("add_prefix_space")}
        pieces = Pieces(kind, _by_id(model["vocab"]), {"merges": _merges(model["merges"])}, config, added)
    elif kind == UNIGRAM:
        tokens, scores = zip(*model["vocab"], strict=True)
        character_map = base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or "")
        marks = steps["Metaspace"]
        config = {
            "unk_token": tokens[model["unk_id"]],
            "add_prefix_space": marks.get("add_prefix_space", marks.get("prepend_scheme") != "never"),
        }
        pieces = Pieces(kind, list(tokens), {"scores": scores, "character_map": character_map}, config, added)
    else:
        bert = steps.get("BertNormalizer", {})
        config = {
            "do_lower_case": "Lowercase" in steps or bert.get("lowercase", False if is_generic else None),
            "strip_accents": "StripAccents" in steps
            or bert.get("strip_accents", False if is_generic else None),
            "tokenize_chinese_chars": bert.get("handle_chinese_chars", False if is_generic else None),
            "unk_token": model.get("unk_token"),
        }
        limit = {"max_word_characters": int(model.get("max_input_chars_per_word", 100))} if is_generic else {}
        pieces = Pieces(kind, _by_id(model["vocab"]), limit, config, added)
    pieces.config["truncation_side"] = str((values.get("truncation") or {}).get("direction", "right")).lower()
    if is_generic:
        _read_template(path, values.get("post_processor"), pieces)
    return pieces


def _read_template(path: str, processor: Any, pieces: Pieces) -> None:
    """The special tokens, and how a pair is laid out."""
    processor = next((step for step in _flat(processor) if step["type"] != "ByteLevel"), {"type": "none"})
    if processor["type"] in ("BertProcessing", "RobertaProcessing"):
        cls, sep, is_bert = processor["cls"][0], processor["sep"][0], processor["type"] == "BertProcessing"
        separators, marks_segments = 2 - is_bert, is_bert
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
    """With XLM-RoBERTa's ids: its four special tokens replace SentencePiece's three, and the mask comes last."""
    from sentencepiece import sentencepiece_model_pb2

    with files.open_bytes(path) as file:
        model = sentencepiece_model_pb2.ModelProto.FromString(file.read())  # type: ignore[attr-defined]
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM or model.trainer_spec.byte_fallback:
        raise _refused(path, "a SentencePiece model that is not a plain unigram one")
    pad, unk, cls, sep, mask = ROBERTA_TOKENS
    first, last = [(cls, 0), (pad, 0), (sep, 0), (unk, 0)], [(mask, 0)]
    tokens, scores = zip(*first, *((each.piece, each.score) for each in model.pieces[3:]), *last, strict=True)
    return Pieces(
        UNIGRAM, list(tokens), {"scores": scores, "character_map": model.normalizer_spec.precompiled_charsmap}
    )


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
    return UserError(
        f"{path} has {what}. bert-tf has the tokenizers of BERT, RoBERTa and XLM-RoBERTa, and no other."
    )
