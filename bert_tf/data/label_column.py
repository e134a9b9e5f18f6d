"""From the cells of a table's label column to each row's label."""

import logging
from collections.abc import Sequence
from typing import Any

from bert_tf.data import label_lists, labels, missing_labels
from bert_tf.data.cells import Unusable, as_text, as_whole_number, is_nan
from bert_tf.data.label_spelling import canonical
from bert_tf.data.labels import Written
from bert_tf.data.rows import MULTI_LABEL, SINGLE_LABEL, Label, Schema
from bert_tf.errors import UserError
from bert_tf.options.data import TableOptions

log = logging.getLogger(__name__)

MAX_LABEL_LENGTH = 10_000  # Characters in a cell.
_IF_UNLABELLED = (
    " If they were never labelled, --missing_labels=NaN leaves them out and trains on single labels."
)


class LabelColumn:
    """`add` takes each row's cell, and `parse` then reads them all in the light of each other.

    `known` is a trained model's schema. `semicolons` is a sign that commas are decimal marks.
    """

    def __init__(self, name: str, options: TableOptions, known: Schema | None, semicolons: bool) -> None:
        self._name, self._options, self._known, self._semicolons = name, options, known, semicolons
        self._classes = None if known is None else frozenset(known.labels)
        self._marks = None if options.missing_labels is None else set(map(canonical, options.missing_labels))
        self._cells: list[Label | None] = []  # None for a row that is left out.
        self._places: list[str] = []
        self._blanked: list[str] = []  # Where a sure mark is read as an empty label.

    def add(self, cell: Any, where: str) -> None:
        self._cells.append(self._written(cell, where))
        self._places.append(where)

    def parse(self, pair: bool, problem_type: str | None) -> tuple[Schema, list[Label | None]]:
        """The schema, and each row's label in its terms, or None if --missing_labels leaves the row out."""
        rows = zip(self._cells, self._places, strict=True)
        first_seen = labels.first_places((cell, where) for cell, where in rows if cell is not None)
        if not first_seen:
            raise UserError(f"From {self._places[0]} on, no row has a label. Check --label_column.")
        problem_type = self._known.problem_type if self._known else problem_type
        meaning, positions = self._unpack(first_seen, problem_type)
        cells = [None if cell is None else meaning[cell] for cell in self._cells]
        kind = problem_type or self._infer_problem_type(self._located(cells))
        if kind != MULTI_LABEL and self._marks is not None:
            cells = [None if cell == () or not canonical(str(cell)) else cell for cell in cells]
        written = self._located(cells)
        schema = self._known or labels.make_schema(written, kind, pair, positions, strict=not problem_type)
        parsed = labels.parse_labels(written, schema, self._options.decimal_mark, self._semicolons)
        self._report(cells, parsed, [where for _, where in written], kind)
        remaining = iter(parsed)
        return schema, [None if cell is None else next(remaining) for cell in cells]

    def _infer_problem_type(self, written: list[Written]) -> str:
        if (
            self._marks is not None
        ):  # Empty lists are then missing labels, and don't make the others into sets.
            written = [row for row in written if row[0] != ()] or written
        return labels.infer_problem_type(written, self._semicolons)

    def _located(self, cells: Sequence[Label | None]) -> list[Written]:
        return [(cell, where) for cell, where in zip(cells, self._places, strict=True) if cell is not None]

    def _written(self, cell: Any, where: str) -> Label | None:
        if isinstance(cell, list | dict):
            cell = label_lists.of_value(cell, self._name, where)
        if isinstance(cell, Unusable) and self._marks is not None and missing_labels.is_sure(cell.shown):
            cell = None
        if cell is None and self._marks is None:
            raise UserError(f"{where} has no {self._name!r}. {missing_labels.REMEDY}")
        if cell is None or is_nan(cell):
            return self._missing(where)
        label = cell if isinstance(cell, float | tuple) else as_text(cell, self._name, where)
        if any(
            len(str(item)) > MAX_LABEL_LENGTH for item in (label if isinstance(label, tuple) else [label])
        ):
            raise UserError(
                f"{where} has a label of over {MAX_LABEL_LENGTH:,} characters. Check --label_column."
            )
        name = str(label[0] if isinstance(label, tuple) and len(label) == 1 else label)
        if self._marks is None:
            is_mark = missing_labels.is_sure(name) and name not in (self._classes or ())
        else:
            # "nan" is also a language's code. With the flag, it is a mark only if a NaN is listed.
            is_listed_kind = missing_labels.is_sure(name) and any(map(missing_labels.is_sure, self._marks))
            is_mark = canonical(name) in self._marks or is_listed_kind
        return self._missing(where) if is_mark else label

    def _missing(self, where: str) -> Label | None:
        if self._marks is not None:
            return None
        self._blanked.append(where)
        return ""

    def _unpack(self, first_seen: dict[Label, str], kind: str | None) -> tuple[dict[Label, Label], list[str]]:
        """Each distinct cell by its names, as a tuple if it lists labels. Also all the labels of multi-hot lists."""
        meaning = self._as_lists(first_seen, kind)
        lists = [items for items in meaning.values() if isinstance(items, tuple)]
        width = label_lists.multi_hot_width(lists, self._classes)
        if width and self._classes and width != len(self._classes):
            raise UserError(
                f"From {self._places[0]} on, the labels are {width} zeros and ones, "
                f"but the model has {len(self._classes)} labels. Check the file."
            )
        for cell, label in meaning.items():
            where = first_seen[cell]
            if not isinstance(label, tuple):
                meaning[cell] = self._named(label, where)
                continue
            if width:
                label = tuple(
                    str(i) for i, item in enumerate(label) if label_lists.FLAGS[canonical(item).lower()]
                )
            if kind == SINGLE_LABEL and isinstance(cell, str) and len(label) != 1:
                meaning[cell] = cell  # The flag says that the whole text is one label.
                continue
            label_lists.check_numbers(label, where)
            real = (item for item in label if canonical(item) not in (self._marks or ()))
            meaning[cell] = tuple(self._named(item, where) for item in real)
        return meaning, [self._named(str(position), self._places[0]) for position in range(width)]

    def _as_lists(self, first_seen: dict[Label, str], kind: str | None) -> dict[Label, Label]:
        """Each distinct cell, with printed lists and joined labels as tuples."""
        meaning = {cell: cell for cell in first_seen}
        texts = [cell for cell in first_seen if isinstance(cell, str) and cell not in (self._classes or ())]
        bare = label_lists.in_bare_brackets(texts)
        for text in texts:
            try:
                items = label_lists.of_text(text, self._name, first_seen[text])
            except UserError:
                if kind != SINGLE_LABEL:
                    raise
                continue
            meaning[text] = bare.get(text, text) if items is None else items
        lists = [items for items in meaning.values() if isinstance(items, tuple)]
        if kind == MULTI_LABEL or (not kind and any(len(items) != 1 for items in lists)):
            plain = [text for text in texts if meaning[text] == text and text.strip()]
            # Beside real lists, a plain cell is one label, unless a usual separator divides it.
            meaning.update(
                label_lists.split(plain, self._classes if self._known or not lists else ()).items()
            )
        return meaning

    def _named(self, label: Any, where: str) -> Any:
        names, number = self._options.label_names, as_whole_number(label)
        if not names or number is None:
            return label
        if not 0 <= number < len(names):
            raise UserError(
                f"{where} has the label {number}, but --label_names names only 0 to {len(names) - 1}. "
                f"Add names, or if it marks a missing label, --missing_labels={number}."
            )
        return names[number]

    def _report(
        self, cells: Sequence[Label | None], parsed: Sequence[Label], places: Sequence[str], kind: str
    ) -> None:
        if left_out := [where for cell, where in zip(cells, self._places, strict=True) if cell is None]:
            log.warning(
                "Leaving out %d of %d rows for want of a label, first %s.",
                len(left_out),
                len(cells),
                left_out[0],
            )
        if self._blanked:
            log.warning(
                "%d row(s) with a mark such as NaN are read as having none of the labels, first %s. "
                "--missing_labels=NaN leaves them out.",
                len(self._blanked), self._blanked[0],
            )  # fmt: skip
        if self._known:
            return
        missing_labels.warn_of_likely(parsed, places)
        if kind != MULTI_LABEL:
            return
        empty = [where for label, where in zip(parsed, places, strict=True) if not label]
        has_several = any(isinstance(label, tuple) and label[1:] for label in parsed)
        if empty:
            log.log(
                logging.INFO if has_several else logging.WARNING,
                "%d row(s) are read as having none of the labels, first %s.%s",
                len(empty), empty[0], "" if has_several else _IF_UNLABELLED,
            )  # fmt: skip
        elif not has_several:
            log.warning("No row has two labels. If a cell joins several, put | between them.")
