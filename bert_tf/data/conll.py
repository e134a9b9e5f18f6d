"""Tagged words in CoNLL's format: a word on each line, its tag last, a blank line after each sentence."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence

from bert_tf import textfiles
from bert_tf.data.tables import Table
from bert_tf.data.tfds import is_tfds, read_tfds
from bert_tf.errors import UserError

_DOCUMENT_START = "-DOCSTART-"
_TAG_COLUMNS = ("ner", "ner_tags", "tags")
_TAG = re.compile(r"O|[BIESLUM]-\S.*")  # L, U and M are BILOU's and BMES's names for E, S and I.

_Line = tuple[int, list[str]]  # Its number and its columns.


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: tuple[str, ...]
    tags: tuple[str, ...] | None  # IOB2. None if the file has only words.
    where: str


def read_conll(
    path: str | Table, encoding: str | None = None, tfds_data_dir: str | None = None
) -> list[list[Sentence]]:
    """The documents of a file or of `tfds:NAME:SPLIT`. Without -DOCSTART-, each sentence is its own."""
    if isinstance(path, Table):
        return [[sentence] for sentence in _from_table(path)]
    items = list(_from_tfds(path, tfds_data_dir) if is_tfds(path) else _from_file(path, encoding))
    has_documents = any(item is None for item in items)
    documents: list[list[Sentence]] = [[]]
    for item in items:
        if item is None or not has_documents:
            documents.append([])
        if item is not None:
            documents[-1].append(item)
    if not any(documents):
        raise UserError(f"{path} has no sentences. Check the file.")
    return [document for document in documents if document]


def to_iob2(tags: Sequence[str]) -> tuple[str, ...]:
    """IOB1, IOB2 or BIOES tags, rewritten so that B- begins every entity."""
    result, open_type = [], None
    for tag in tags:
        prefix, _, kind = tag.partition("-")
        continues = prefix in "IMEL" and kind == open_type
        result.append("O" if tag == "O" else f"{'I' if continues else 'B'}-{kind}")
        open_type = kind if prefix in "BIM" else None
    return tuple(result)


def _from_file(path: str, encoding: str | None) -> Iterator[Sentence | None]:
    """The sentences, and None where a document starts."""
    lines = [(number, _split(line)) for number, line in enumerate(textfiles.read_lines(path, encoding), 1)]
    widths = collections.Counter(
        len(cells) for _, cells in lines if cells and not cells[0].startswith(("#", _DOCUMENT_START))
    )
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    blocks = list(_blocks([line for line in lines if not _is_comment(line[1], width)]))
    # Some corpora, such as GermEval, number the words in a first column.
    numbered = width > 2 and all(
        cells[0] == str(n) for block in blocks for n, (_, cells) in enumerate(block or [], 1)
    )
    for block in blocks:
        if block is None:
            yield None
            continue
        for number, cells in block:
            _check(cells, width, textfiles.where(path, number))
        words = tuple(cells[1 if numbered else 0] for _, cells in block)
        tags = to_iob2([cells[-1] for _, cells in block]) if width > 1 else None
        yield Sentence(words, tags, textfiles.where(path, block[0][0]))


def _split(line: str) -> list[str]:
    """Where tabs divide the columns, a word may hold a space. Other white space can be a word itself."""
    line = line.strip(" \t")
    if not line.strip():
        return []
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line.removeprefix("\ufeff") or line)


def _is_comment(cells: list[str], width: int) -> bool:
    """`#` and hashtags are words too, so a comment is a line that begins with # and has no tag."""
    if not cells or not cells[0].startswith("#"):
        return False
    if width == 1:
        return len(cells) > 1
    return len(cells) != width or not _TAG.fullmatch(cells[-1])


def _blocks(lines: list[_Line]) -> Iterator[list[_Line] | None]:
    block: list[_Line] = []
    for number, cells in [*lines, (0, [])]:
        if cells and not cells[0].startswith(_DOCUMENT_START):
            block.append((number, cells))
            continue
        if block:
            yield block
        if cells:
            yield None
        block = []


def _check(cells: list[str], width: int, where: str) -> None:
    if len(cells) != width:
        raise UserError(
            f"{where} has {len(cells)} column(s), but most lines have {width}. "
            "Write one word on each line, with its tag last."
        )
    if width > 1 and not _TAG.fullmatch(cells[-1]):
        raise UserError(
            f"{where} ends in {cells[-1][:40]!r}, which is not a tag such as O, B-PER or I-PER. "
            "Write one word on each line, with its tag last or with nothing else."
        )


def _from_table(table: Table) -> Iterator[Sentence]:
    """A row for each sentence, with a list of words and one of tags."""
    remedy = "Give each sentence a list of tokens, and as many tags, by name: O, or a type after B- or I-."
    words_at, tags_at = (
        next((position for position in map(table.find, names) if position is not None), None)
        for names in (("tokens", "words"), (*_TAG_COLUMNS, "labels"))
    )
    if words_at is None:
        raise table.error("has no column 'tokens'", remedy)
    for where, cells in table.rows():
        words, tags = cells[words_at], None if tags_at is None else cells[tags_at]
        if not (words and isinstance(words, list) and all(isinstance(word, str) for word in words)):
            raise UserError(f"{where} has the tokens {str(words)[:40]!r}. {remedy}")
        if tags_at is not None and not (
            isinstance(tags, list) and len(tags) == len(words) and all(map(_TAG.fullmatch, map(str, tags)))
        ):
            raise UserError(f"{where} has the tags {str(tags)[:40]} for {len(words)} tokens. {remedy}")
        yield Sentence(tuple(words), to_iob2(tags) if tags else None, where)


def _from_tfds(source: str, data_dir: str | None) -> Iterator[Sentence | None]:
    examples, features = read_tfds(source, data_dir)
    column = next((name for name in _TAG_COLUMNS if name in features), None)
    if column is None or "tokens" not in features:
        raise UserError(f"{source} has no tokens and entity tags. Use a set such as tfds:conll2003:train.")
    names = features[column].feature.names
    # TFDS shuffles the sentences as it prepares them, so there are no documents.
    for number, example in enumerate(examples, 1):
        words = tuple(token.decode() for token in example["tokens"])
        if words and words != (_DOCUMENT_START,):
            yield Sentence(words, to_iob2([names[i] for i in example[column]]), f"{source}, example {number}")
