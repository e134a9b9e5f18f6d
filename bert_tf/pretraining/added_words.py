"""Adding a domain's words to a model's vocabulary."""

import collections
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from bert_tf import textfiles
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus import Corpus
from bert_tf.text.strings import as_tensor, split_at_spaces
from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.text.vocabulary_learner import MAX_TOKEN_CHARACTERS, count_words
from bert_tf.text.wordpiece import normalize

log = logging.getLogger(__name__)

_ROW_FOR_EACH_PIECE = ("embeddings/word/embeddings", "masked_lm/bias")


def add_words(start: Checkpoint, wanted: str, corpus: Corpus) -> tuple[Checkpoint, dict[str, float]]:
    """`wanted` is a number of words or a file of them. Also returns the corpus's pieces per word."""
    if differences := start.tokenizer_spec.differences:
        raise UserError(
            f"--add_words needs BERT's own tokenizer, and this model's differs in: {', '.join(differences)}. "
            "Leave it out."
        )
    tokenizer = start.tokenizer()
    listed = None if wanted.isdecimal() else read_words(wanted, tokenizer, corpus.options.encoding)
    counts = count_words(corpus.batches(), start.do_lower_case)
    words = most_useful(counts, tokenizer, int(wanted)) if listed is None else listed
    start = with_words(start, words)
    before, after = (pieces_per_word(counts, each) for each in (tokenizer, start.tokenizer()))
    log.info("Added %s words, first: %s", f"{len(words):,}", ", ".join(words[:5]))
    log.info("Pieces per word in the corpus go from %.3f to %.3f.", before, after)
    return start, {"pieces_per_word_before": before, "pieces_per_word": after}


def most_useful(counts: collections.Counter[str], tokenizer: TextTokenizer, limit: int) -> list[str]:
    """The words that save the most pieces in the corpus. One that was `[UNK]` counts as saving one."""
    known = set(tokenizer.vocab)
    words = [
        word
        for word, count in counts.items()
        if count > 1
        and word not in known
        and len(word) <= MAX_TOKEN_CHARACTERS
        and any(map(str.isalpha, word))
    ]
    savings = {
        word: counts[word] * max(len(ids) - 1, 1)
        for word, ids in zip(words, tokenizer.encode(words), strict=True)
    }
    if len(words) < limit:
        log.warning("The corpus has only %s new words that occur more than once.", f"{len(words):,}")
    return sorted(words, key=lambda word: (-savings[word], word))[:limit]


def read_words(path: str, tokenizer: TextTokenizer, encoding: str | None) -> list[str]:
    """The new words of a file with one on each line, as the tokenizer will meet them."""
    lines = [line.strip() for line in textfiles.read_lines(path, encoding)]
    split = split_at_spaces(normalize(as_tensor(lines), tokenizer.do_lower_case)).to_list()
    for number, (line, parts) in enumerate(zip(lines, split, strict=True), 1):
        if line.startswith("##") or any(len(part.decode()) > MAX_TOKEN_CHARACTERS for part in parts):
            raise UserError(
                f"{textfiles.where(path, number)}: {line[:60]!r} is not a whole word of up to "
                f"{MAX_TOKEN_CHARACTERS} characters. Take it out."
            )
    if several := [line for line, parts in zip(lines, split, strict=True) if len(parts) > 1]:
        log.warning(
            "BERT splits text at spaces and punctuation, so the parts of %d lines of %s are added one by one. "
            "The first: %r.", len(several), path, several[0],
        )  # fmt: skip
    words, known = dict.fromkeys(part.decode() for parts in split for part in parts), set(tokenizer.vocab)
    if not words:
        raise UserError(f"{path} has no words. Put one on each line.")
    if old := [word for word in words if word in known]:
        log.info("%d words of %s are in the vocabulary already, such as %r.", len(old), path, old[0])
    return [word for word in words if word not in known]


def with_words(checkpoint: Checkpoint, words: Sequence[str]) -> Checkpoint:
    """The words follow the last token. Each one's row starts as the mean of the pieces that it replaces."""
    pieces = checkpoint.tokenizer().encode(words)
    first, vocab = len(checkpoint.vocab), [*checkpoint.vocab, *words]
    config = dataclasses.replace(checkpoint.config, vocab_size=max(checkpoint.config.vocab_size, len(vocab)))
    weights = dict(checkpoint.weights)
    for name in weights.keys() & _ROW_FOR_EACH_PIECE:
        old = weights[name]  # It may have spare rows after the last token's.
        new = np.array([old[ids].mean(axis=0) for ids in pieces], np.float32).reshape(-1, *old.shape[1:])
        weights[name] = np.concatenate([old[:first], new, old[len(vocab) :]])
    return dataclasses.replace(checkpoint, config=config, weights=weights, vocab=vocab)


def pieces_per_word(counts: collections.Counter[str], tokenizer: TextTokenizer) -> float:
    """A word is what stands between spaces and punctuation, or a punctuation mark."""
    pieces = np.array(list(map(len, tokenizer.encode(counts))))
    return float(pieces @ list(counts.values()) / max(counts.total(), 1))
