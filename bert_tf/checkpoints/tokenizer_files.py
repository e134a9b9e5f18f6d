"""The tokenizer that lies beside the weights, with all that Transformers would read of it."""

import os
from typing import Any, NamedTuple

from bert_tf import files
from bert_tf.checkpoints import tokenizer_json, vocabulary_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.config_files import unsupported
from bert_tf.checkpoints.stored import FoundTokenizer, damaged, read_optional
from bert_tf.errors import UserError
from bert_tf.modeling.registry import ARCHITECTURES, architecture_of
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

CONFIG, _SPECIAL_MAP, _ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
FILES = (CONFIG, _SPECIAL_MAP, _ADDED, *vocabulary_files.FILES, "merges.txt")
_NO_LIMIT = 10**6  # Transformers writes 1e30 for none.
_SWITCHES = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space")
_EXTRA = ("additional_special_tokens", "extra_special_tokens")
# They name the places or the versions that the file came from.
_STALE = (
    "name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file", "backend", "is_local",
    "local_files_only",
)  # fmt: skip


class _Class(NamedTuple):
    """What one of Transformers' tokenizer classes does, whatever its files say. See `TokenizerSpec`."""

    kind: str
    special: SpecialTokens = SpecialTokens()
    separators: int = 1
    marks_segments: bool = True
    splits_at_any_space: bool = True
    cleans_as_transformers: bool = False


_CLASSES = {
    **{f"{name}Tokenizer": _Class(WORDPIECE) for name in ("Bert", "DistilBert", "Electra", "MobileBert")},
    "MPNetTokenizer": _Class(
        WORDPIECE, ROBERTA_TOKENS._replace(unk="[UNK]"), 2, marks_segments=False, cleans_as_transformers=True
    ),
    "RobertaTokenizer": _Class(BPE, ROBERTA_TOKENS, 2, marks_segments=False),
    "XLMRobertaTokenizer": _Class(UNIGRAM, ROBERTA_TOKENS, 2, marks_segments=False),
    "DebertaV2Tokenizer": _Class(UNIGRAM, splits_at_any_space=False),
}
_USUAL_CLASS = {WORDPIECE: "BertTokenizer", BPE: "RobertaTokenizer", UNIGRAM: "XLMRobertaTokenizer"}
_GENERIC = ("PreTrainedTokenizer", "TokenizersBackend")  # These do what tokenizer.json says.


def read_tokenizer(folder: str, family: str = "bert", is_cross_encoder: bool = False) -> FoundTokenizer:
    stated, path = read_optional(folder, CONFIG), os.path.join(folder, CONFIG)
    name = str(stated.get("tokenizer_class") or ARCHITECTURES[family].tokenizer_class).removesuffix("Fast")
    is_generic = name in _GENERIC
    if not is_generic and name not in _CLASSES:
        raise unsupported(path, f"a model that needs {name}")
    for switch in _SWITCHES:
        if not isinstance(stated.get(switch), bool | None):
            raise UserError(
                f"{switch} is {stated[switch]!r} in {folder}. Make it true or false, without quotes."
            )
    pieces = vocabulary_files.read_pieces(folder, is_generic)
    if pieces is None:
        return FoundTokenizer(None, stated.get("do_lower_case"))

    # Where the files disagree, the later one in this list wins.
    mapped = read_optional(folder, _SPECIAL_MAP)
    sources = (stated, mapped, pieces.config) if is_generic else (pieces.config, mapped, stated)
    config = {key: value for source in sources for key, value in source.items() if value is not None}
    config["truncation_side"] = stated.get("truncation_side") or config.get("truncation_side")
    if name == "DebertaV2Tokenizer" and (config.get("do_lower_case") or config.get("split_by_punct")):
        raise unsupported(path, "a SentencePiece tokenizer with do_lower_case or split_by_punct")
    if pieces.kind == UNIGRAM and config.get("add_prefix_space") is False:
        raise unsupported(path, "a SentencePiece tokenizer whose add_prefix_space is false")
    fields = _CLASSES[_fitting_class(name, pieces.kind)]._asdict()
    fields["config"] = {key: value for key, value in stated.items() if key not in _STALE}
    # A plain BERT follows Google's code in the two small things that Transformers does otherwise.
    if family != "bert" or is_cross_encoder or is_generic or pieces.kind != WORDPIECE:
        fields["favours_longer"] = True
        if pieces.kind == WORDPIECE:
            fields["max_word_characters"] = 100
    try:
        spec = _spec(folder, pieces, config, fields | pieces.fields)
    except UserError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise damaged(path, repr(error)) from None
    do_lower_case = config.get("do_lower_case") if pieces.kind == WORDPIECE else False
    return FoundTokenizer(pieces.vocab, do_lower_case, spec, pieces.is_whole)


def _fitting_class(name: str, kind: str) -> str:
    """Any model may come with any kind of tokenizer, and then its family's class says nothing about it."""
    return name if name in _CLASSES and _CLASSES[name].kind == kind else _USUAL_CLASS[kind]


def _spec(
    folder: str, pieces: vocabulary_files.Pieces, config: dict[str, Any], fields: dict[str, Any]
) -> TokenizerSpec:
    """Adds what `config` states to the `fields` that the class and the vocabulary's file have given."""
    usual = fields["special"]._asdict()
    special = SpecialTokens(**{role: _content(config.get(f"{role}_token", usual[role])) for role in usual})
    added = _added_tokens(folder, pieces, config, special)
    length = config.get("model_max_length", config.get("max_len"))
    fields |= {
        "special": special,
        "added": tuple(token for token in added if token.content not in special),
        "mask_takes_space": next(
            (token.lstrip for token in added if token.content == special.mask), special.mask == "<mask>"
        ),
        "max_length": int(length) if length and length < _NO_LIMIT else None,
        "truncation": "tail" if config["truncation_side"] == "left" else "head",
    }
    if "token_type_ids" not in config.get("model_input_names", ["token_type_ids"]):
        fields["marks_segments"] = False
    if pieces.kind != WORDPIECE:
        return TokenizerSpec(**fields, add_prefix_space=bool(config.get("add_prefix_space")))
    strips = config.get("strip_accents")
    return TokenizerSpec(
        **fields,
        strip_accents=None if strips == config.get("do_lower_case") else strips,
        split_chinese=config.get("tokenize_chinese_chars", True),
        never_split=tuple(map(str, config.get("never_split", ()))),
    )


def _added_tokens(
    folder: str, pieces: vocabulary_files.Pieces, config: dict[str, Any], special: SpecialTokens
) -> list[AddedToken]:
    """Also puts those that the vocabulary lacks into it."""
    extra = [_content(token) for key in _EXTRA for token in _listed(config.get(key, ()))]
    old = read_optional(folder, _ADDED)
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
    for content in extra:
        entries.setdefault(content, {"special": True})
        if ids.setdefault(content, len(vocab)) == len(vocab):
            vocab.append(content)
    needed = (special.cls, special.sep) if pieces.kind == BPE else (special.cls, special.sep, special.unk)
    missing = [token for token in needed if token not in ids]
    if missing:
        raise UserError(
            f"The vocabulary in {folder} lacks {', '.join(missing)}. Use the files that came with the model."
        )
    added = []
    for content, entry in entries.items():
        flags = {"normalized": not entry.get("special")}
        flags |= {name: bool(entry[name]) for name in AddedToken._fields[2:] if name in entry}
        if content:
            added.append(AddedToken(content, ids[content], **flags))
    return sorted(added, key=lambda token: token.id)


def write_tokenizer(checkpoint: Checkpoint, folder: str, max_length: int | None = None) -> None:
    """Writes tokenizer.json and tokenizer_config.json, and vocab.txt for WordPiece.

    Both state the length at which a text is cut. That is `max_length`, or else the limit of the model's makers.
    """
    spec, architecture = checkpoint.tokenizer_spec, architecture_of(checkpoint.config)
    truncation = checkpoint.settings.get("truncation", spec.truncation) if max_length else spec.truncation
    max_length = max_length or spec.max_length or checkpoint.config.max_position_embeddings
    content = tokenizer_json.describe(checkpoint, max_length, truncation)

    name = spec.config.get("tokenizer_class") or architecture.tokenizer_class
    if spec.byte_fallback:  # Transformers' own class for DeBERTa would turn it off.
        name = "PreTrainedTokenizerFast"
    elif not name.startswith(_GENERIC):
        name = _fitting_class(name.removesuffix("Fast"), spec.kind)
    config = spec.config | {f"{role}_token": token for role, token in spec.special._asdict().items()}
    config |= {
        "tokenizer_class": name,
        "model_max_length": max_length,
        "truncation_side": "left" if truncation == "tail" else "right",
        "model_input_names": ["input_ids", "attention_mask"],
        "added_tokens_decoder": {
            token["id"]: {key: token[key] for key in token if key != "id"}
            for token in content["added_tokens"]
        },
    }
    if spec.marks_segments and architecture.has_segments:
        config["model_input_names"].insert(1, "token_type_ids")
    if spec.kind == BPE:
        config["add_prefix_space"] = spec.add_prefix_space
    if spec.kind == WORDPIECE:
        config |= {"do_lower_case": checkpoint.do_lower_case, "strip_accents": spec.strip_accents}
        config["tokenize_chinese_chars"] = spec.split_chinese
        pieces = checkpoint.vocab[: spec.count_pieces(checkpoint.vocab)]
        vocabulary.write_vocabulary(os.path.join(folder, "vocab.txt"), pieces)
    files.write(os.path.join(folder, vocabulary_files.JSON), files.to_json(content))
    files.write_json(os.path.join(folder, CONFIG), config)


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _listed(tokens: Any) -> Any:
    return tokens.values() if isinstance(tokens, dict) else tokens
