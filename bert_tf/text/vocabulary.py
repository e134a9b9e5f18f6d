"""WordPiece vocabularies: one token a line, numbered from 0."""

import hashlib
from collections.abc import Sequence

from bert_tf import files, textfiles
from bert_tf.errors import UserError

PAD, UNK, CLS, SEP, MASK = SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def read_vocabulary(path: str, needed: Sequence[str] = (UNK, CLS, SEP)) -> list[str]:
    # Only ASCII space is stripped: two entries of Google's Chinese vocabulary hold U+2028.
    tokens = [line.strip(" \t") for line in textfiles.read_lines(path)]
    while tokens and not tokens[-1]:
        tokens.pop()
    missing = [token for token in needed if token not in tokens]
    if missing:
        raise UserError(f"{path} lacks {', '.join(missing)}. A BERT vocabulary has one token on each line.")
    return tokens


def write_vocabulary(path: str, tokens: Sequence[str]) -> None:
    files.write(path, "".join(f"{token}\n" for token in tokens))


def is_uncased(tokens: Sequence[str]) -> bool:
    """Whether the vocabulary was learnt from lower-cased text, allowing for a few markers such as `<S>`."""
    capitalized = sum(token != token.lower() for token in tokens if not token.startswith(("[", "<")))
    return capitalized <= len(tokens) // 200


def fingerprint(tokens: Sequence[str]) -> str:
    """Records and resume checkpoints store this, so it must never change."""
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()[:16]
