"""An export's tokenizer.json in the `tokenizers` library, adjusted to split exactly as the model was trained."""

import json
import re
from collections.abc import Sequence
from typing import Any

import tokenizers

from .folder import Export, InputError, damaged, read_json

WORDPIECE, BPE, UNIGRAM = "WordPiece", "BPE", "Unigram"
SPACE_MARK = "▁"  # SentencePiece's.

# Transformers still needs the library's versions before 1, which take this setting in another way.
_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
_SPECIAL_AS_TEXT = {"encode_special_tokens": True} if _COMPILES else {}

_BERT_TOKENS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_INVISIBLE = r"[\p{Cc}\p{Cf}\x{FFFD}&&[^\t\n\r]]"
# BPE's vocabulary spells each byte as one character. The bytes that cannot be printed follow code point 255.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


class Tokenizer:
    """Turns texts into the ids of their pieces. `[SEP]` and the like in a text are plain characters."""

    def __init__(self, export: Export) -> None:
        path = export.folder / "tokenizer.json"
        content, config = read_json(path), export.optional_json("tokenizer_config.json")
        never_split = config.get("never_split") or []
        try:
            self.special = _special_tokens(content, config)
            self.kind = _kind(content["model"])
            is_original = self.kind == WORDPIECE and not export.tokenizer.get("cleans_as_transformers")
            self._lowers = is_original and bool(content["normalizer"].get("lowercase"))
            if is_original:
                _clean_as_the_original(content)
            _keep_whole(content, never_split)
            self._library = _compile(content, self.kind, list(self.special.values()), export.tokenizer)
            self.cls_id, *separators, self.sep_id = self._library.encode_batch([("", "")])[0].ids
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, repr(error)) from None
        self.normalizer = content["normalizer"]
        self.splits_at_any_space = self.kind == WORDPIECE or "WhitespaceSplit" in str(
            content["pre_tokenizer"]
        )
        self.size = self._library.get_vocab_size()
        self.separators = len(separators)  # Between the texts of a pair.
        self.truncation = "tail" if config.get("truncation_side") == "left" else "head"
        # Whether a pair's odd last place goes to the longer text, and not to the first.
        self.favours_longer: bool = export.tokenizer["favours_longer"]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text's pieces, with no `[CLS]` or `[SEP]`."""
        texts = [text if text.isascii() else self._prepared(text) for text in texts]
        encodings = self._library.encode_batch(texts, add_special_tokens=False, **_SPECIAL_AS_TEXT)
        return [encoding.ids for encoding in encodings]

    def _prepared(self, text: str) -> str:
        if self._lowers and "Σ" in text:  # The library would make it σ even at a word's end, where ς belongs.
            text = text.lower()
        return without_surrogates(text)

    def special_id(self, role: str) -> int | None:
        """That of "unk" or "mask", for example."""
        token = self.special[role]
        return self._library.token_to_id(_hidden(token) if self.kind == UNIGRAM else token)

    def has_piece(self, piece: str) -> bool:
        return self._library.token_to_id(piece) is not None

    def piece(self, token_id: int) -> str:
        """As the vocabulary spells it."""
        return str(self._library.id_to_token(token_id))

    def piece_bytes(self, token_id: int) -> bytes:
        """The text that a piece stands for, with the space that it starts with. It may be part of a character."""
        piece = self.piece(token_id)
        if self.kind == BPE and all(symbol in _BYTE_OF for symbol in piece):
            return bytes(_BYTE_OF[symbol] for symbol in piece)
        return piece.replace(SPACE_MARK, " ").encode() if self.kind == UNIGRAM else piece.encode()


def without_surrogates(text: str) -> str:
    """UTF-8 cannot hold half of a surrogate pair, so that reads as U+FFFD."""
    return _SURROGATE.sub("\ufffd", text)


def _kind(model: dict[str, Any]) -> str:
    """Early versions of tokenizer.json do not name the type."""
    if "merges" in model:
        return BPE
    return UNIGRAM if isinstance(model["vocab"], list) else WORDPIECE


def _special_tokens(content: dict[str, Any], config: dict[str, Any]) -> dict[str, str]:
    has_brackets = any(token["content"] == "[CLS]" for token in content["added_tokens"])
    special = dict(_BERT_TOKENS if has_brackets else _ROBERTA_TOKENS)
    for role in special:
        token = config.get(f"{role}_token") or special[role]
        special[role] = token["content"] if isinstance(token, dict) else token
    return special


def _clean_as_the_original(content: dict[str, Any]) -> None:
    """The library's own cleaning also drops private-use characters, which BERT's original keeps."""
    cleaning = {"type": "Replace", "pattern": {"Regex": _INVISIBLE}, "content": ""}
    steps = [cleaning, content["normalizer"] | {"clean_text": False}]
    content["normalizer"] = {"type": "Sequence", "normalizers": steps}


def _keep_whole(content: dict[str, Any], words: list[str]) -> None:
    """tokenizer.json has no `never_split`, but an added token does the same."""
    for word in set(words) - {token["content"] for token in content["added_tokens"]}:
        if word not in content["model"]["vocab"]:
            raise InputError(
                f"The tokenizer's never_split has {word!r}, which its vocabulary lacks. Remove it."
            )
        flags = {"single_word": True, "normalized": False, "lstrip": False, "rstrip": False}
        content["added_tokens"].append({"id": content["model"]["vocab"][word], "content": word, **flags})


def _compile(content: dict[str, Any], kind: str, special: list[str], stated: dict[str, Any]) -> Any:
    content["truncation"] = content["padding"] = None
    for token in content["added_tokens"]:
        # `encode` reads special tokens as plain text, and must still find all other added ones.
        token["special"] = token["control"] = token["content"] in special
        if token["special"] and kind == UNIGRAM:
            token["content"] = _hidden(token["content"])
    if kind == UNIGRAM:
        for entry in content["model"]["vocab"]:
            if entry[0] in special:
                entry[0] = _hidden(entry[0])
    if kind == WORDPIECE:
        content["model"]["max_input_chars_per_word"] = stated["max_word_characters"]
    return from_json(content)


def from_json(content: dict[str, Any]) -> Any:
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(content))
    if _COMPILES:
        return tokenizer.compile()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _hidden(token: str) -> str:
    """A name that SentencePiece cannot find in a text, because it has replaced all spaces before it looks."""
    return f" {token}"
