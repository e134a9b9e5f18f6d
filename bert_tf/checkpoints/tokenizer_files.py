"""The vocabulary and casing that lie beside the weights, and the user's flags for them."""

import logging
import os
from typing import Any

from bert_tf.checkpoints.config_files import not_bert
from bert_tf.checkpoints.stored import Stored, damaged, find, read_object
from bert_tf.errors import UserError
from bert_tf.text import vocabulary

logger = logging.getLogger(__name__)

# The share of the embedding table that a model's own vocabulary may leave unused, as added tokens do.
MAX_SPARE_ROWS = 0.02
_PADDING_MULTIPLES = (8, 16, 32, 64, 128, 256, 512, 1024)
_WORDPIECE_CLASSES = ("Bert", "DistilBert", "Electra", "MobileBert", "PreTrained", "TokenizersBackend")


def read_tokenizer(folder: str) -> tuple[list[str] | None, bool | None]:
    """The vocabulary and `do_lower_case`, each None if no file in the folder gives it."""
    options: dict[str, Any] = {}
    vocab = None
    if path := find(folder, "vocab.txt"):
        vocab = vocabulary.read_vocabulary(path)
    elif path := find(folder, "tokenizer.json"):
        vocab, options = _read_tokenizer_json(path)
    if path := find(folder, "tokenizer_config.json"):
        options |= read_object(path)
    kind = str(options.get("tokenizer_class") or "Bert")
    if not kind.startswith(_WORDPIECE_CLASSES) or "Japanese" in kind:
        raise not_bert(os.path.join(folder, "tokenizer_config.json"), f"a model that needs {kind}")
    lower = options.get("do_lower_case")
    if not isinstance(lower, bool | None):
        raise UserError(f"do_lower_case is {lower!r} in {folder}. Make it true or false, without quotes.")
    if path := find(folder, "added_tokens.json"):
        options["added_tokens"] = list(read_object(path))
    _warn_of_other_options(folder, options, vocab or [])
    return vocab, lower


def _read_tokenizer_json(path: str) -> tuple[list[str], dict[str, Any]]:
    values = read_object(path)
    try:
        model, normalizer = values["model"], values.get("normalizer") or {}
        if model.get("type", "WordPiece") != "WordPiece":
            raise not_bert(path, f"a {model['type']} tokenizer")
        tokens = {index: token for token, index in model["vocab"].items()}
        # A token that stood twice in vocab.txt leaves a gap here.
        vocab = [tokens.get(index, f"[gap{index}]") for index in range(min(max(tokens) + 1, 2 * len(tokens)))]
        return vocab, {
            "do_lower_case": normalizer.get("lowercase"),
            "strip_accents": normalizer.get("strip_accents"),
            "tokenize_chinese_chars": normalizer.get("handle_chinese_chars"),
            "added_tokens": [token["content"] for token in values.get("added_tokens", ())],
        }
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise damaged(path, repr(error)) from None


def _warn_of_other_options(folder: str, options: dict[str, Any], vocab: list[str]) -> None:
    ours = {"strip_accents": options.get("do_lower_case"), "tokenize_chinese_chars": True}
    for name, value in (ours | {"do_basic_tokenize": True}).items():
        if options.get(name) not in (None, value):
            logger.warning(
                "%s sets %s to %s. BERT's tokenizer has no such option, so some words split differently.",
                *(folder, name, options[name]),
            )
    if added := sorted(set(options.get("added_tokens", ())) - set(vocab)):
        logger.warning(
            "%s adds %d tokens, such as %s, which are read as plain text.", folder, len(added), added[0]
        )


def settle_vocabulary(stored: Stored, vocab_file: str | None, rows: int, source: str) -> list[str]:
    """The vocabulary for an embedding table of so many rows."""
    vocab = stored.vocab
    if vocab_file is not None:
        given = vocabulary.read_vocabulary(vocab_file)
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
    nearly_full = stored.vocab is not None and 0 <= spare <= MAX_SPARE_ROWS * rows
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
