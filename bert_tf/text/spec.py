"""How a model's tokenizer differs from the original's. The defaults are the original's."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from bert_tf.text import vocabulary

WORDPIECE, BPE, UNIGRAM = "WordPiece", "BPE", "Unigram"  # As tokenizer.json has them.


class AddedToken(NamedTuple):
    """A text that is one token wherever it stands. The fields but `id` are those of tokenizer.json."""

    content: str
    id: int
    normalized: bool = True  # It is looked for after the case is lowered and accents are stripped.
    special: bool = False
    single_word: bool = False  # Not inside a word.
    lstrip: bool = False  # It takes the spaces before it along.
    rstrip: bool = False


class SpecialTokens(NamedTuple):
    """In a user's text, these are plain characters."""

    pad: str = vocabulary.PAD
    unk: str = vocabulary.UNK
    cls: str = vocabulary.CLS
    sep: str = vocabulary.SEP
    mask: str = vocabulary.MASK


ROBERTA_TOKENS = SpecialTokens("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_DECISIVE = (
    "kind", "special", "added", "strip_accents", "split_chinese", "never_split", "add_prefix_space", "composes",
    "splits_at_any_space", "byte_fallback", "cleans_as_transformers",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class TokenizerSpec:
    kind: str = WORDPIECE
    special: SpecialTokens = SpecialTokens()  # noqa: RUF009
    added: tuple[AddedToken, ...] = ()
    max_length: int | None = dataclasses.field(default=None, compare=False)  # As far as its makers say.
    truncation: str = "head"  # The part of a long text that stays.
    composes: bool = False  # Whether letters and their accents are first joined, as Unicode's NFC does.
    # Transformers finds the mask token in a text, and lets it take the spaces before it if this is true.
    mask_takes_space: bool = dataclasses.field(default=False, compare=False)
    # A pair.
    separators: int = 1  # Between its texts.
    marks_segments: bool = True  # Whether the second text has the segment id 1.
    favours_longer: bool = False  # Whether an odd last place goes to the longer text, and not to the first.
    # WordPiece.
    strip_accents: bool | None = None  # None: if the case is lowered.
    split_chinese: bool = True
    never_split: tuple[str, ...] = ()
    max_word_characters: int = 200
    cleans_as_transformers: bool = False  # It treats some rare characters otherwise than the original does.
    # BPE and Unigram.
    add_prefix_space: bool = False
    merges: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    scores: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    character_map: bytes = dataclasses.field(default=b"", repr=False)  # SentencePiece's normalisation.
    splits_at_any_space: bool = True  # Otherwise only blanks part the words of a normalised text.
    byte_fallback: bool = False  # An unknown character becomes the pieces of its bytes, such as <0xE2>.
    # The rest of tokenizer_config.json, which a model folder keeps as it came.
    config: dict = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def count_pieces(self, vocab: Sequence[str]) -> int:
        """The length of `vocab` without the added tokens at its end, which are no parts of words."""
        size, added = len(vocab), {token.id for token in self.added}
        while size - 1 in added:
            size -= 1
        return size

    @property
    def stamp(self) -> list[str]:
        """For a cache's key. It is empty for the original's tokenizer."""
        return [repr(getattr(self, name)) for name in self.differences]

    @property
    def differences(self) -> list[str]:
        """The fields that make it split a text otherwise than the original does."""
        return [name for name in _DECISIVE if getattr(self, name) != getattr(TokenizerSpec, name)]
