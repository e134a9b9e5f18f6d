"""The tokenizer that lies beside the weights, with all that Transformers would read of it."""

import logging
import os
from typing import Any, NamedTuple

from bert_tf import files
from bert_tf.checkpoints import vocabulary_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.config_files import not_bert
from bert_tf.checkpoints.stored import damaged, find, read_object
from bert_tf.errors import UserError
from bert_tf.text import vocabulary
from bert_tf.text.spec import (
    BPE,
    ROBERTA_TOKENS,
    UNIGRAM,
    WORDPIECE,
    AddedToken,
    SpecialTokens,
    TokenizerSpec,
)

logger = logging.getLogger(__name__)

CONFIG, _SPECIAL_MAP, _ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
FILES = (
    CONFIG,
    _SPECIAL_MAP,
    _ADDED,
    vocabulary_files.JSON,
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    vocabulary_files.SENTENCEPIECE,
)
_CLASSES = {WORDPIECE: "BertTokenizer", BPE: "RobertaTokenizer", UNIGRAM: "XLMRobertaTokenizer"}
_GENERIC = ("PreTrainedTokenizer", "TokenizersBackend")
_KNOWN = (*_CLASSES.values(), "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer", *_GENERIC)
_NO_LIMIT = 10**6  # Transformers writes 1e30 for none.
_SWITCHES = (
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "add_prefix_space",
    "do_basic_tokenize",
)
_EXTRA = ("additional_special_tokens", "extra_special_tokens")
# They name the places or the versions that the file came from.
_STALE = (
    "name_or_path",
    "tokenizer_file",
    "special_tokens_map_file",
    "vocab_file",
    "backend",
    "is_local",
    "local_files_only",
)


class FoundTokenizer(NamedTuple):
    """The first two are None if no file in the folder gives them."""

    vocab: list[str] | None
    do_lower_case: bool | None
    spec: TokenizerSpec
    is_whole: bool = False  # Whether the vocabulary is known not to be cut short.


def read_tokenizer(folder: str, family: str = "bert", is_cross_encoder: bool = False) -> FoundTokenizer:
    stated = read_object(path) if (path := find(folder, CONFIG)) else {}
    name = str(stated.get("tokenizer_class") or "").removesuffix("Fast")
    if name and name not in _KNOWN:
        raise not_bert(str(path), f"a model that needs {name}")
    for switch in (switch for switch in _SWITCHES if not isinstance(stated.get(switch), bool | None)):
        raise UserError(f"{switch} is {stated[switch]!r} in {folder}. Make it true or false, without quotes.")
    pieces = vocabulary_files.read_pieces(folder, is_generic=name in _GENERIC)
    if pieces is None:
        return FoundTokenizer(None, stated.get("do_lower_case"), TokenizerSpec())
    mapped = read_object(path) if (path := find(folder, _SPECIAL_MAP)) else {}
    # A generic tokenizer does what tokenizer.json says, whatever the config has.
    layers = (stated, mapped, pieces.config) if name in _GENERIC else (pieces.config, mapped, stated)
    config = {key: value for layer in layers for key, value in layer.items() if value is not None}
    config["truncation_side"] = stated.get("truncation_side") or config.get("truncation_side")
    try:
        spec = _spec(
            folder,
            pieces,
            config,
            stated,
            as_transformers=family != "bert" or is_cross_encoder or name in _GENERIC,
        )
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise damaged(os.path.join(folder, CONFIG), repr(error)) from None
    return FoundTokenizer(
        pieces.vocab,
        config.get("do_lower_case") if pieces.kind == WORDPIECE else False,
        spec,
        pieces.is_whole,
    )


def _spec(
    folder: str,
    pieces: vocabulary_files.Pieces,
    config: dict[str, Any],
    stated: dict[str, Any],
    as_transformers: bool,
) -> TokenizerSpec:
    is_wordpiece, length = pieces.kind == WORDPIECE, config.get("model_max_length", config.get("max_len"))
    usual = SpecialTokens() if is_wordpiece else ROBERTA_TOKENS
    special = SpecialTokens(
        *(_content(config.get(f"{role}_token", token)) for role, token in usual._asdict().items())
    )
    fields: dict[str, Any] = {
        "kind": pieces.kind,
        "special": special,
        "added": _added_tokens(folder, pieces, config, special),
        "max_length": int(length) if length and length < _NO_LIMIT else None,
        "truncation": "tail" if config["truncation_side"] == "left" else "head",
        "separators": 1 if is_wordpiece else 2,
        "marks_segments": is_wordpiece,
        "favours_longer": as_transformers or not is_wordpiece,
        "config": {key: value for key, value in stated.items() if key not in _STALE},
    } | pieces.fields
    if "token_type_ids" not in config.get("model_input_names", ["token_type_ids"]):
        fields["marks_segments"] = False
    if not is_wordpiece:
        if pieces.kind == UNIGRAM and config.get("add_prefix_space") is False:
            raise UserError(
                f"{folder} has a SentencePiece tokenizer whose add_prefix_space is false, which bert-tf lacks."
            )
        fields["add_prefix_space"] = bool(config.get("add_prefix_space"))
        return TokenizerSpec(
            **fields, files={name: _bytes(path) for name in FILES[1:] if (path := find(folder, name))}
        )
    if config.get("do_basic_tokenize") is False:
        logger.warning(
            "%s sets do_basic_tokenize to false. As in Transformers 5, that has no effect.", folder
        )
    if as_transformers:
        fields.setdefault("max_word_characters", 100)
    strips = config.get("strip_accents")
    return TokenizerSpec(
        **fields,
        strip_accents=None if strips == config.get("do_lower_case") else strips,
        split_chinese=config.get("tokenize_chinese_chars", True),
        never_split=tuple(map(str, config.get("never_split", ()))),
    )


def _added_tokens(
    folder: str, pieces: vocabulary_files.Pieces, config: dict[str, Any], special: SpecialTokens
) -> tuple[AddedToken, ...]:
    """Also puts those that the vocabulary lacks into it."""
    extra = [_content(token) for key in _EXTRA for token in _listed(config.get(key, ()))]
    old = read_object(path) if (path := find(folder, _ADDED)) else {}
    entries = {content: {"id": id, "special": content in extra} for content, id in old.items()}
    entries |= {entry["content"]: entry for entry in pieces.added}
    entries |= {
        entry["content"]: entry | {"id": int(id)}
        for id, entry in config.get("added_tokens_decoder", {}).items()
    }
    vocab, ids = pieces.vocab, {token: index for index, token in enumerate(pieces.vocab)}
    for content, entry in sorted(entries.items(), key=lambda item: item[1]["id"]):
        if content not in ids and entry["id"] != len(vocab):
            raise UserError(
                f"{folder} adds the token {content!r} as id {entry['id']}, but the next free id is {len(vocab)}. "
                "Use the tokenizer files that came with the model."
            )
        if ids.setdefault(content, len(vocab)) == len(vocab):
            vocab.append(content)
    for content in (content for content in extra if content not in entries):
        entries[content] = {"special": True}
        if ids.setdefault(content, len(vocab)) == len(vocab):
            vocab.append(content)
    if missing := [
        token
        for token in (special.cls, special.sep, *[special.unk] * (pieces.kind != BPE))
        if token not in ids
    ]:
        raise UserError(
            f"The vocabulary in {folder} lacks {', '.join(missing)}. Use the files that came with the model."
        )
    added = []
    for content, entry in entries.items():
        flags = {name: bool(entry[name]) for name in AddedToken._fields[2:] if name in entry}
        if content and content not in special:
            added.append(
                AddedToken(content, ids[content], **{"normalized": not entry.get("special")} | flags)
            )
    return tuple(sorted(added, key=lambda token: token.id))


def write_tokenizer(checkpoint: Checkpoint, folder: str) -> None:
    """WordPiece's files are made anew, since words may have been added. The other kinds' are copied."""
    spec = checkpoint.tokenizer_spec
    config = {"tokenizer_class": _CLASSES[spec.kind]} | spec.config
    config["model_max_length"] = spec.max_length or checkpoint.config.max_position_embeddings
    if spec.kind == WORDPIECE:
        config |= _wordpiece_config(spec, checkpoint.do_lower_case, config["tokenizer_class"])
        if checkpoint.config.family == "distilbert":
            config["tokenizer_class"] = "DistilBertTokenizer"  # It gives no segment ids.
        size, added = len(checkpoint.vocab), {token.id for token in spec.added}
        while size - 1 in added:
            size -= 1
        vocabulary.write_vocabulary(os.path.join(folder, "vocab.txt"), checkpoint.vocab[:size])
    for name in FILES[1:]:
        if name in spec.files:
            files.write(os.path.join(folder, name), spec.files[name])
        elif (name, spec.kind) != ("vocab.txt", WORDPIECE):
            files.remove(os.path.join(folder, name))  # An earlier model's.
    files.write_json(os.path.join(folder, CONFIG), config)


def _wordpiece_config(spec: TokenizerSpec, do_lower_case: bool, stated_class: str) -> dict[str, Any]:
    config: dict[str, Any] = {"do_lower_case": do_lower_case}
    if stated_class.startswith(_GENERIC):
        config["tokenizer_class"] = _CLASSES[WORDPIECE]
    if spec.differences or spec.config.keys() & {
        "strip_accents",
        "tokenize_chinese_chars",
        "added_tokens_decoder",
    }:
        config |= {f"{role}_token": token for role, token in spec.special._asdict().items()}
        config |= {"strip_accents": spec.strip_accents, "tokenize_chinese_chars": spec.split_chinese}
        decoder = {token.id: token._asdict() for token in spec.added}
        config["added_tokens_decoder"] = {
            id: {k: v for k, v in entry.items() if k != "id"} for id, entry in decoder.items()
        }
    return config | ({"truncation_side": "left"} if spec.truncation == "tail" else {})


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _listed(tokens: Any) -> Any:
    return tokens.values() if isinstance(tokens, dict) else tokens


def _bytes(path: str) -> bytes:
    with files.open_bytes(path) as file:
        return file.read()
