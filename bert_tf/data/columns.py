"""Which of a table's columns hold the texts and the label."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from bert_tf.data.cells import key
from bert_tf.data.table import Format, Table
from bert_tf.options.data import TableOptions


def _tiers(*tiers: str) -> list[list[str]]:
    """A name of an earlier tier wins. Two names of one tier are ambiguous."""
    return [tier.split() for tier in tiers]


_TEXTS = _tiers(
    "text text_a",
    """sentence review review_text review_body comment comment_text content document message body tweet
    utterance sms texte texto testo tekst текст 文本 内容 评论 句子 テキスト 本文 텍스트""",
    "question query input description abstract headline title",
)
_LABELS = _tiers(
    "label labels gold_label",
    """class category categories target sentiment intent topic tag tags emotion polarity is_duplicate
    etiqueta étiquette classe klasse kategorie метка класс 标签 类别 情感 ラベル 레이블""",
    "score rating stars similarity y",
    "cats accept",  # spaCy's and Prodigy's.
)
_PAIRS = (
    ("text", "text_b"),
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "answer"),
    ("question", "passage"),
    ("question", "context"),
    ("query", "passage"),
    ("query", "document"),
    ("#1 String", "#2 String"),
)
_ID_NAMES = ("id", "idx", "index", "qid", "guid", "uid", "row", "__index_level_0__")
TEXT_NAMES = [name for tier in _TEXTS for name in tier]
FAMILIAR_NAMES = [name for names in (*_TEXTS, *_LABELS, *_PAIRS, _ID_NAMES, ["tokens"]) for name in names]


def expected_names(options: TableOptions) -> list[str]:
    """The names by which a header is recognised."""
    given = [
        options.text_column,
        options.text_b_column,
        options.label_column,
        *options.trained_columns.values(),
    ]
    listed = [name for names in filter(None, given) for name in (names, *names.split(","))]
    return [*filter(None, listed), *FAMILIAR_NAMES]


def find_named(table: Table, names: str, flag: str) -> list[int]:
    """The position of the column that a flag names, or of several that it lists as a,b,c."""
    listed = [names] if table.find(names) is not None else names.split(",")
    return [table.require(name, f"Correct {flag}.{_header_hint(table)}") for name in listed]


def as_in_training(table: Table, options: TableOptions) -> TableOptions:
    """`options`, naming the columns that training read, where the user names none and the table has them."""
    named: dict[str, Any] = {
        option: names
        for option, names in options.trained_columns.items()
        if not getattr(options, option)
        and any(all(table.find(name) is not None for name in each) for each in ([names], names.split(",")))
    }
    return dataclasses.replace(options, **named)


def find_texts(table: Table, options: TableOptions, pair: bool | None) -> list[int]:
    """The positions of the text and of a second one. `pair` says whether there is one, if that is known."""
    first = _flagged(table, options.text_column, "--text_column")
    second = _flagged(table, options.text_b_column, "--text_b_column")
    if second is not None and pair is False:
        raise table.error("is read for a model of single texts", "Leave out --text_b_column.")
    if first is not None and second is not None:
        return [first, second]
    if first is not None and not pair:
        return [first]
    other_roles = (*(options.label_column or "").split(","), *(options.feature_columns or ()))
    taken = [table.find(name) for name in other_roles if name]
    pairs = [
        [a, b]
        for a, b in ((table.find(a), table.find(b)) for a, b in _PAIRS)
        if a is not None and b is not None and first in (None, a) and second in (None, b) and b not in taken
    ]
    if pairs and pair is False:
        raise table.error("has pairs of texts, but the model takes one", "Choose one with --text_column.")
    if len(pairs) == 1:
        return pairs[0]
    if pairs or (pair and second is None):
        raise table.error(
            "doesn't show which two texts are a pair", "Give --text_column and --text_b_column."
        )
    first = _guess(table, _TEXTS, [*taken, second], _LABELS, "text")
    return [first] if second is None else [first, second]


def find_labels(table: Table, options: TableOptions, texts: Sequence[int]) -> list[int]:
    """The position of the label or, where each label has a column of zeros and ones, of all those."""
    if not options.label_column:
        features = map(table.find, options.feature_columns or ())
        return [_guess(table, _LABELS, [*texts, *features], (), "label")]
    positions = find_named(table, options.label_column, "--label_column")
    if len({*positions, *texts}) < len(positions) + len(texts):
        raise table.error("has a column that would be used twice", "Check --text_column and --label_column.")
    return positions


def find_features(table: Table, names: Sequence[str] | None, taken: Sequence[int]) -> dict[str, int]:
    """The position of each feature column. "all" means every named column but the id and those that are `taken`."""
    if [name.lower() for name in names or ()] == ["all"]:
        rest = [at for at in range(len(table.columns)) if at not in (*taken, find_id(table))]
        names = [table.columns[at] for at in rest if table.columns[at].strip()]
        names = [name for name in names if not name.startswith(("suggested_label", "Unnamed: "))]
        if not names:
            raise table.error("has no other column to read", "Leave out --feature_columns.")
    remedy = "Every row needs the model's --feature_columns, though a cell may be empty."
    found = {name: table.require(name, remedy) for name in names or ()}
    if set(found.values()) & set(taken):
        raise table.error(
            "has a column that would be used twice", "Leave texts and labels out of --feature_columns."
        )
    return found


def may_have_labels(table: Table, options: TableOptions) -> bool:
    return (
        bool(options.label_column) or table.find_any(name for names in _LABELS for name in names) is not None
    )


def looks_like_label(name: str) -> bool:
    """Whether a column's name is usual for classes, as `category` or `label_2` is."""
    # Such columns hold a model's labels, or those that annotators replaced.
    if name.lower().startswith(("suggested", "pred", "data.")):
        return False
    return key(name) in map(key, _LABELS[0] + _LABELS[1]) or bool({"label", "labels"} & set(_words(name)))


def looks_like_score(name: str) -> bool:
    """Whether a column's name is usual for a score, as `rating` or `is_relevant` is."""
    words = {*_LABELS[2], "scores", "relevance", "relevant", "rel", "grade", "match", "duplicate", "similar"}
    return key(name) == "y" or bool((words - {"y"}) & set(_words(name)))


def looks_like_second_text(name: str) -> bool:
    return bool(re.fullmatch("hypothesis|(text|sentence|question)(2|b|pair)", key(name)))


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def find_id(table: Table) -> int | None:
    """The position of the column that names each row, such as `id` or `Ticket ID`."""
    usual = [at for name in _ID_NAMES for at, column in enumerate(table.columns) if key(column) == key(name)]
    like = [
        at
        for at, column in enumerate(table.columns)
        if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", column.strip())
    ]
    return next(iter(usual + like), None)


def _flagged(table: Table, name: str | None, flag: str) -> int | None:
    return table.require(name, f"Correct {flag}.{_header_hint(table)}") if name else None


def _guess(
    table: Table,
    tiers: Sequence[Sequence[str]],
    taken: Sequence[int | None],
    others: Sequence[Sequence[str]],
    role: str,
) -> int:
    for tier in tiers:
        found = [i for i in map(table.find, tier) if i is not None and i not in taken]
        if len(found) == 1:
            return found[0]
        if found:
            names = " or ".join(repr(table.columns[i]) for i in found)
            raise table.error(f"could have its {role} in {names}", f"Choose with --{role}_column.")
    # Beside columns whose purpose is plain, a single other one is what is missing.
    spoken_for = {
        key(name) for names in (*others, *_PAIRS, _ID_NAMES, ["", "suggested_label"]) for name in names
    }
    rest = [i for i, name in enumerate(table.columns) if i not in taken and key(name) not in spoken_for]
    if len(rest) == 1 < len(table.columns) and _could_be_a_name(table.columns[rest[0]]):
        return rest[0]
    several = ", or several columns of 0 and 1, or of amounts, as a,b,c" if role == "label" else ""
    raise table.error(
        f"has no column with a usual name for the {role}",
        f"Name it with --{role}_column{several}.{_header_hint(table)}",
    )


def _could_be_a_name(cell: str) -> bool:
    """Tells a header from the first row of a table that has none."""
    return bool(re.fullmatch(r"[^\W\d]\w{0,30}( \w+)?", cell)) and not key(cell).endswith(("date", "id"))


def _header_hint(table: Table) -> str:
    if table.format in (Format.TEXT, Format.WORKBOOK) and table.roles is None:
        return " If the first row is not a header, add --header=false and give columns by number, from 1."
    return ""
