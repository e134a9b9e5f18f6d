"""What the readers of classification and regression data return."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"

Label = str | float | tuple[Any, ...]  # A tuple has several names, or several amounts.


class Row(NamedTuple):
    text: str
    text_b: str | None
    label: Label | None
    where: str  # "FILE, line N"
    id: Any = None
    others: dict[str, Any] | None = None  # Its other columns. Those of a labelled row are texts.
    number: int = 0  # Its place among the table's rows, from 1.


@dataclasses.dataclass(frozen=True)
class Schema:
    problem_type: str  # One of the three above, which are Transformers' names.
    labels: tuple[str, ...]  # For regression, the outputs' names if there are several.
    pair: bool


class LabelledRows(NamedTuple):
    schema: Schema
    rows: list[Row]
    columns: dict[str, str]  # The columns that were read, by the options that name them.


class StreamedRows:
    """Rows that each iteration reads from disk again. A first pass counts them and finds any mistake."""

    def __init__(self, read: Callable[[], Iterator[Row]]) -> None:
        self._read = read
        self._count = sum(1 for _ in read())

    def __iter__(self) -> Iterator[Row]:
        return self._read()

    def __len__(self) -> int:
        return self._count
