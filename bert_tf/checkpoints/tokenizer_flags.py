"""A checkpoint's vocabulary and casing, checked against its weights and against the user's flags."""

import dataclasses
import logging

from bert_tf.checkpoints.stored import Stored
from bert_tf.errors import UserError
from bert_tf.text import vocabulary

logger = logging.getLogger(__name__)

# A model's own vocab.txt that leaves more of the embedding table unused is taken to be cut short.
MAX_SPARE_ROWS = 0.05
_PADDING_MULTIPLES = (8, 16, 32, 64, 128, 256, 512, 1024)


def without_stray_tokens(stored: Stored, source: str) -> Stored:
    """Leaves out the added tokens that the model has no embedding for, as when it was never resized."""
    found, rows = stored.tokenizer, stored.config.vocab_size if stored.config else None
    stray = [token for token in found.spec.added if rows and token.id >= rows]
    if not (stray and found.vocab):
        return stored
    message = "%s adds %d tokens that have no embedding, such as %s. They are read as plain text."
    logger.warning(message, source, len(stray), stray[0].content)
    spec = dataclasses.replace(found.spec, added=found.spec.added[: -len(stray)])
    return dataclasses.replace(stored, tokenizer=found._replace(vocab=found.vocab[: stray[0].id], spec=spec))


def settle_vocabulary(stored: Stored, vocab_file: str | None, rows: int, source: str) -> list[str]:
    """The vocabulary for an embedding table of so many rows."""
    vocab = stored.tokenizer.vocab
    if vocab_file is not None:
        given = vocabulary.read_vocabulary(vocab_file)
        added = {token.id for token in stored.tokenizer.spec.added}
        if vocab is not None and given == vocab[: len(given)] and added >= set(range(len(given), len(vocab))):
            given = vocab  # A vocab.txt lacks the added tokens.
        if vocab is not None and given != vocab:
            raise UserError(
                f"--vocab_file={vocab_file} is not the vocabulary of {source}: {_difference(given, vocab)}. "
                "Leave the flag out: the checkpoint brings its own."
            )
        vocab = given
    if vocab is None:
        raise UserError(f"There is no vocab.txt with {source}. Name it with --vocab_file.")
    spare = rows - len(vocab)
    padded = any(spare == -len(vocab) % multiple for multiple in _PADDING_MULTIPLES)
    most_spare = rows if stored.tokenizer.is_whole else MAX_SPARE_ROWS * rows
    nearly_full = stored.tokenizer.vocab is not None and 0 <= spare <= most_spare
    if not (spare == 0 or padded or nearly_full or len(vocab) == stored.notes.vocab_tokens):
        raise UserError(
            f"{vocab_file or f'The vocabulary of {source}'} has {len(vocab):,} tokens, but the model has "
            f"embeddings for {rows:,}. Use the whole vocabulary that the model was trained with."
        )
    if spare:
        logger.info("The last %d of the %d embeddings have no token.", spare, rows)
    return vocab


def _difference(given: list[str], own: list[str]) -> str:
    if len(given) != len(own):
        return f"it has {len(given):,} tokens, not {len(own):,}"
    line = next(index for index, token in enumerate(given) if token != own[index])
    return f"line {line + 1} is {given[line]!r}, not {own[line]!r}"


def settle_casing(stated: bool | None, flag: bool | None, vocab: list[str], source: str) -> bool:
    lower = vocabulary.is_uncased(vocab) if stated is None else stated
    if flag not in (None, lower):
        remedy = "Leave the flag out"
        if stated is None:
            remedy += ', or state "do_lower_case" in a tokenizer_config.json beside the weights'
        raise UserError(
            f"--do_lower_case={flag} contradicts {source}, which is {'uncased' if lower else 'cased'}"
            f"{' by its vocabulary' if stated is None else ''}. {remedy}."
        )
    return lower
