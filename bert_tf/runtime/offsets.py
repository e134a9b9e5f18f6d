"""Where in a text each piece and each word stands. The `tokenizers` library gives only ids.

The text is normalized one character at a time, so that each normalized character knows where it came from.
The pieces, in order, then spell out that normalized text.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from .tokenizer import BPE, SPACE_MARK, UNIGRAM, WORDPIECE, Tokenizer, from_json, without_surrogates

_CJK = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_ASCII_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Hangul's vowels and finals, and half-width voicing signs. Like accents, they join the character before them.
_JOINING = re.compile("[\u1160-\u11ff\uff9e\uff9f]")
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_WHITE_SPACE = "".join(
    chr(code) for code in range(0x3001) if chr(code).isspace() and not 0x1C <= code <= 0x1F
)

Span = tuple[int, int]  # The characters `start:end` of a text.


class Word(NamedTuple):
    piece: int  # The index of its first piece.
    start: int
    end: int


class Offsets:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._unknown = tokenizer, tokenizer.special_id("unk")
        # The library does not show its normalizer's output, but a tokenizer with an id for each byte spells it.
        vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
        model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
        content = {"version": "1.0", "added_tokens": [], "normalizer": tokenizer.normalizer, "model": model}
        speller = from_json(content)

        @functools.lru_cache(maxsize=1 << 14)
        def normalize(characters: str) -> str:
            # The digits keep a normalizer that strips the ends of a text from dropping a space.
            return bytes(speller.encode(f"0{characters}0").ids).decode()[1:-1]

        self._normalize = normalize

    def pieces(self, text: str, ids: list[int]) -> list[Span]:
        """Each piece's span, without the spaces that it starts with. A piece of only spaces gets an empty span."""
        # Only BPE has pieces for the white space at a text's end.
        covered = text if self._tokenizer.kind == BPE else text.rstrip(_WHITE_SPACE)
        characters = list(self._normalized(without_surrogates(covered)))
        clean = "".join(character for character, _ in characters)
        origins = [*(span for _, span in characters), (len(text), len(text))]
        data = clean.encode()
        first_byte = [0, *itertools.accumulate(len(character.encode()) for character in clean)]
        character_at = [at for at, character in enumerate(f"{clean} ") for _ in character.encode()]

        spans, position = [], 0
        spellings = [*map(self._spelling, ids), (b"", 0)]
        for token_id, ((spelling, spaces), (following, _)) in zip(
            ids, itertools.pairwise(spellings), strict=True
        ):
            is_unknown = token_id == self._unknown and self._tokenizer.kind != BPE
            # BPE's pieces hold every space of the text. The other kinds drop them.
            for _ in range(spaces if self._tokenizer.kind == BPE else len(data)):
                if not data.startswith(b" ", position):
                    break
                position += 1
            # An added token may have taken the white space beside it along.
            first = character_at[position]
            while clean[first : first + 1].isspace() and not (
                is_unknown or data.startswith(spelling, position)
            ):
                first += 1
                position = first_byte[first]
            if is_unknown:
                end = first_byte[self._end_of_unknown(clean, first, following.decode(errors="replace"))]
            else:
                end = min(position + len(spelling), len(data))
            start = origins[first][0]
            spans.append((start, origins[character_at[end - 1]][1] if end > position else start))
            position = end
        return spans

    def words(self, text: str, ids: list[int]) -> list[Word]:
        """A word stands between spaces and punctuation, or is one punctuation mark or one Chinese character."""
        words: list[Word] = []
        is_wordpiece = self._tokenizer.kind == WORDPIECE
        for index, (start, end) in enumerate(self.pieces(text, ids)):
            if is_wordpiece:
                begins = not self._tokenizer.piece(ids[index]).startswith("##")
            elif start == len(text) or _is_space(text[start]):
                continue
            else:
                begins = _begins_word(text, start) and not (words and words[-1].start == start)
            if begins:
                words.append(Word(index, start, end))
            elif words:
                words[-1] = words[-1]._replace(end=max(words[-1].end, end))
        return words

    def _normalized(self, text: str) -> Iterator[tuple[str, Span]]:
        """Each character of the normalized text, and where it came from."""
        starts = [at for at, character in enumerate(text) if at == 0 or not _joins(character)]
        for start, end in itertools.pairwise([*starts, len(text)]):
            parts = [(self._normalize(text[at]), at) for at in range(start, end)]
            if end - start > 1 and "".join(part for part, _ in parts) != self._normalize(text[start:end]):
                parts = [(self._normalize(text[start:end]), start)]  # They were composed into one.
            # An accent that was stripped still belongs to the letter before it.
            kept = [(part, at) for part, at in parts if part]
            for (part, at), (_, following) in itertools.pairwise([*kept, ("", end)]):
                for character in part:
                    yield " " if self._is_blank(character) else character, (at, following)

    def _is_blank(self, character: str) -> bool:
        """Whether the tokenizer takes this normalized character for a space."""
        if character == SPACE_MARK:
            return self._tokenizer.kind == UNIGRAM
        return self._tokenizer.splits_at_any_space and character in _WHITE_SPACE

    def _spelling(self, token_id: int) -> tuple[bytes, int]:
        """The bytes of the normalized text that a piece covers, and the number of spaces that come first."""
        tokenizer = self._tokenizer
        piece = tokenizer.piece(token_id)
        if tokenizer.kind == WORDPIECE:
            # An added word is spelled as its maker typed it, and not as it is found.
            return "".join(map(self._normalize, piece.removeprefix("##"))).strip().encode(), 0
        if tokenizer.kind == BPE and " " in piece:  # Only an added token has real spaces, and it keeps them.
            return piece.encode(), 0
        byte = _BYTE_PIECE.fullmatch(piece)
        spelling = bytes.fromhex(byte[1]) if byte else tokenizer.piece_bytes(token_id)
        return spelling.lstrip(b" "), len(spelling) - len(spelling.lstrip(b" "))

    def _end_of_unknown(self, clean: str, start: int, next_piece: str) -> int:
        """WordPiece gives up on a whole word, and SentencePiece on a run of characters that it lacks."""
        is_wordpiece = self._tokenizer.kind == WORDPIECE
        for end in range(start + 1, len(clean)):
            if is_wordpiece:
                stops = _is_punctuation(clean[end - 1]) or _is_punctuation(clean[end])
            else:
                stops = self._tokenizer.has_piece(clean[end]) or clean.startswith(next_piece or " ", end)
            if stops or clean[end] == " ":
                return end
        return len(clean)


def _joins(character: str) -> bool:
    return not character.isascii() and (
        unicodedata.category(character)[0] == "M" or bool(_JOINING.match(character))
    )


def _is_space(character: str) -> bool:
    return character in "\t\n\r" or unicodedata.category(character)[0] == "Z"


def _is_punctuation(character: str) -> bool:
    return bool(_ASCII_PUNCTUATION.match(character)) or unicodedata.category(character)[0] == "P"


def _begins_word(text: str, at: int) -> bool:
    if at == 0 or _is_space(text[at - 1]):
        return True
    return any(_is_punctuation(character) or _CJK.match(character) for character in text[at - 1 : at + 1])
