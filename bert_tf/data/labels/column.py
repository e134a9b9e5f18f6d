"""From the cells of a label column to classes, sets of classes or amounts."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from bert_tf.data.cells import Unusable, as_text, as_whole_number, is_missing, is_nan, key
from bert_tf.data.labels import lists
from bert_tf.data.labels.problem_type import infer_problem_type
from bert_tf.data.labels.spelling import canonical, parse_numbers, plain, to_number
from bert_tf.data.rows import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Label, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

MAX_LABEL_LENGTH = 10_000
_IF_MISSING = "Fill it in, delete the row, or leave all such rows out with --missing_labels=NaN."
# What people write where they have no label. Each could also name a real class.
_MARKS = {
    "na", "n/a", "n.a.", "null", "nil", "undefined", "-", "--", "–", "—", "?", "??", "???",
    "unlabeled", "unlabelled", "unsup", "tbd",
}  # fmt: skip
_NUMBER_MARKS = (-1, -9, -99, -100, -999, -9999)


@dataclasses.dataclass
class LabelColumn:
    """`add` takes each row's cell. `parse` then reads the distinct cells in the light of each other."""

    name: str
    options: TableOptions
    known: Schema | None  # The schema of a trained model, which the labels must fit.
    has_semicolons: bool = False  # In a file with semicolons between cells, a comma is a decimal mark.
    cells: list[Label | None] = dataclasses.field(default_factory=list)
    places: dict[Label | None, str] = dataclasses.field(default_factory=dict)  # Of each cell's first row.

    def add(self, cell: Any, where: str) -> None:
        if isinstance(cell, list | dict):
            cell = lists.of_value(cell, self.name, where)
        elif is_nan(cell):
            cell = "NaN"
        elif isinstance(cell, Unusable) and self.options.missing_labels and is_missing(cell.shown):
            cell = None
        elif not isinstance(cell, str | float | None):
            cell = as_text(cell, self.name, where)
        self.cells.append(cell)
        self.places.setdefault(cell, where)

    def parse(self, problem_type: str | None, pair: bool) -> tuple[Schema, list[Label | None]]:
        """The schema, and each row's label in its terms, or None where --missing_labels leaves the row out."""
        problem_type = self.known.problem_type if self.known else problem_type
        classes = self.known.labels if self.known else None
        meanings = {cell: self._unmarked(cell, where) for cell, where in self.places.items()}
        listed, width = lists.unpack(self._located(meanings), self.name, problem_type, classes)
        meanings = {
            cell: self._named(listed.get(label, label), self.places[cell])
            for cell, label in meanings.items()
            if label is not None
        }
        filled = {cell: label for cell, label in meanings.items() if label not in ("", ())}
        drops_empty = self.options.missing_labels is not None
        located = self._located(filled if drops_empty else meanings)
        if not self.known and not self._has_no_marks:
            _refuse_marks(located, self.options.label_names or ())
        kind = problem_type or infer_problem_type(located, len(self.cells), self.has_semicolons)
        if drops_empty and kind != MULTI_LABEL:  # With several labels, an empty cell says that none applies.
            meanings = filled
        located = self._located(meanings)
        if kind == REGRESSION:
            schema = self.known or Schema(REGRESSION, (), pair)
            amounts = [(_single(label, where), where) for label, where in located.items()]
            values: list[Any] = parse_numbers(amounts, self.options.decimal_mark, self.has_semicolons)
        else:
            unused = [canonical(self._named(str(at), self.name)) for at in range(width)]
            schema = self.known or Schema(kind, _classes(located, kind, unused, not problem_type), pair)
            off_topic = self.options.off_topic_labels if self.known and kind == SINGLE_LABEL else None
            values = _as_classes(located, schema, off_topic or ())
        value_of: dict[Any, Label] = dict(zip(located, values, strict=True))
        return schema, [value_of[meanings[cell]] if cell in meanings else None for cell in self.cells]

    @property
    def _has_no_marks(self) -> bool:
        """`--missing_labels=`, with nothing after it, says that every label is real."""
        return self.options.missing_labels is not None and not self.options.missing_labels

    def _located(self, meanings: Mapping[Any, Label | None]) -> dict[Label, str]:
        """Each distinct meaning, with the first place that has it."""
        located: dict[Label, str] = {}
        for cell, label in meanings.items():
            if label is not None:
                located.setdefault(label, self.places[cell])
        if not located:
            first = next(iter(self.places.values()))
            raise UserError(
                f"From {first} on, no row has a label. Check --label_column and --missing_labels."
            )
        return located

    def _unmarked(self, cell: Label | None, where: str) -> Label | None:
        """The cell, or "" for a mark such as NaN, or None if --missing_labels leaves its row out."""
        marks = self.options.missing_labels
        if cell is None:
            if marks is None:
                raise UserError(f"{where} has no {self.name!r}. {_IF_MISSING}")
            return None
        text = str(cell[0] if isinstance(cell, tuple) and len(cell) == 1 else cell)
        if len(text) > MAX_LABEL_LENGTH and not isinstance(cell, tuple):
            raise UserError(
                f"{where} has a label of over {MAX_LABEL_LENGTH:,} characters. Check --label_column."
            )
        if marks and canonical(text) in map(canonical, marks):
            return None
        if is_missing(text) and not self._has_no_marks:
            real = (*(self.options.label_names or ()), *(self.known.labels if self.known else ()))
            if text not in real:  # "nan" is also a language's code.
                return None if marks else ""
        return cell if text.strip() or isinstance(cell, tuple) else ""

    def _named(self, label: Any, where: str) -> Any:
        """The label, with the names that --label_names gives to numbers."""
        if isinstance(label, tuple):
            marks = set(map(canonical, self.options.missing_labels or ()))
            return tuple(self._named(item, where) for item in label if canonical(item) not in marks)
        names = self.options.label_names
        number = as_whole_number(label) if names else None
        # A mark is listed only to make it a class, and names no number.
        if number is None or all(map(_is_mark, names)) or (number < 0 and str(number) in names):
            return label
        if not 0 <= number < len(names):
            raise UserError(
                f"{where} has the label {number}, but --label_names names only 0 to {len(names) - 1}. "
                f"Add names, or if it marks a missing label, --missing_labels={number}."
            )
        return names[number]


def _is_mark(name: str) -> bool:
    # "none" is a usual class, but "None" is also how Python prints no value.
    return name.casefold() in _MARKS or name == "None" or is_missing(name) or to_number(name) in _NUMBER_MARKS


def _refuse_marks(labels: Mapping[Label, str], real: Collection[str]) -> None:
    """Stops at a label such as N/A, which may be a class but more often stands where one is missing."""
    names = _names(labels, MULTI_LABEL)
    negative = [name for name in names if name.startswith("-") and to_number(name) is not None]
    is_a_scale = len(negative) > 1 or set(names) <= {"-1", "0", "1"} or {"-", "+"} <= set(names)
    for name, where in names.items():
        if _is_mark(name) and name not in real and not (is_a_scale and name.startswith("-")):
            raise UserError(
                f"{where} has the label {name!r}, which usually stands for no label. Give "
                f"--missing_labels={name!r} to leave such rows out, or --label_names={name!r} to keep them."
            )


def _single(label: Label, where: str) -> str | float:
    if isinstance(label, tuple) and len(label) > 1:
        raise UserError(f"{where} has {len(label)} labels where one is needed. Check --problem_type.")
    one = "".join(label) if isinstance(label, tuple) else label
    if isinstance(one, str) and not canonical(one):
        raise UserError(f"{where} has an empty label, or a mark for one such as NaN. {_IF_MISSING}")
    return one


def _names_in(label: Label, where: str, problem_type: str) -> list[str]:
    if problem_type != MULTI_LABEL:
        return [canonical(str(_single(label, where)))]
    return list(filter(None, map(canonical, label if isinstance(label, tuple) else [str(label)])))


def _names(labels: Mapping[Label, str], problem_type: str) -> dict[str, str]:
    """Each class, with the first place that has it."""
    names: dict[str, str] = {}
    for label, where in labels.items():
        for name in _names_in(label, where, problem_type):
            names.setdefault(name, where)
    return names


def _classes(
    labels: Mapping[Label, str], problem_type: str, unused: list[str], strict: bool
) -> tuple[str, ...]:
    """The sorted classes of training data, and those that are `unused`. `strict` refuses two spellings of one."""
    names = _names(labels, problem_type)
    if len(names) < (1 if problem_type == MULTI_LABEL else 2):
        first = next(iter(labels.values()))
        raise UserError(
            f"From {first} on, the labels are only {list(names)}. A classifier needs at least two."
        )
    spellings: dict[str, str] = {}
    for name, where in names.items():
        spelling = plain(name).casefold().rstrip(".。,")
        other = spellings.setdefault({"true": "1", "false": "0"}.get(spelling, spelling), name)
        if strict and other != name:
            raise UserError(
                f"{where} has the label {name!r}, and {names[other]} has {other!r}. "
                "Spell them alike, or give --problem_type to keep both."
            )
    return tuple(
        sorted({*names, *unused}, key=lambda name: (to_number(name) is None, to_number(name) or 0, name))
    )


def _as_classes(labels: Mapping[Label, str], schema: Schema, off_topic: Collection[str]) -> list[Label]:
    """Each label as the schema spells it, whatever its letter case. The marks in `off_topic` may stand too."""
    # Transformers calls the classes of a model without names LABEL_0, LABEL_1 and so on.
    classes = {label.removeprefix("LABEL_"): label for label in schema.labels}
    classes |= {canonical(label): label for label in schema.labels}
    for name, where in _names(labels, schema.problem_type).items():
        if name not in classes:
            alike = {label for spelling, label in classes.items() if spelling.casefold() == name.casefold()}
            alike = alike or {mark for mark in off_topic if key(mark) == key(name)}
            if len(alike) != 1:
                shown = ", ".join(map(repr, schema.labels[:20])) + (", ..." if schema.labels[20:] else "")
                raise UserError(
                    f"{where} has the unknown label {name[:60]!r}. Change it to one of {shown}, or leave "
                    f"such rows out with --missing_labels{', or name it in --off_topic_labels' if off_topic else ''}."
                )
            classes[name] = alike.pop()
    position = {label: number for number, label in enumerate(schema.labels)}
    found = ({classes[name] for name in _names_in(*each, schema.problem_type)} for each in labels.items())
    if schema.problem_type == MULTI_LABEL:
        return [tuple(sorted(names, key=position.__getitem__)) for names in found]
    return [names.pop() for names in found]
