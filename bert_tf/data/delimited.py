"""CSV and TSV files as tables.

Python's `csv` module parses them, since it gives each row's line and refuses a broken row. The sniffers of
DuckDB and others pick whichever dialect parses a damaged file, and so misread it in silence.
"""

import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator

from bert_tf import textfiles
from bert_tf.data import formats, headers
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, count_known
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_FILLER = ' \t,;|"'  # A line of only these is blank.
_NO_DELIMITER = "\ud800"  # For a table of one column. Decoded text never holds a lone surrogate.
# What a CSV writer makes of a text with a quote or a comma. It has no reason to quote other texts.
_QUOTED_FOR_A_REASON = re.compile(r'"[^",]*+(?:""|,)(?:[^"]++|"")*+"')

csv.field_size_limit(textfiles.MAX_LINE_LENGTH)


def read_delimited(path: str, options: FormatOptions, names: Collection[str]) -> Table:
    """`names` are the keys by which the header is recognised."""
    top = list(itertools.islice(textfiles.read_lines(path, options.encoding), HEADER_SEARCH_ROWS))
    if not any(line.strip(_FILLER) for line in top):
        raise UserError(f"{path} is empty, or begins with {HEADER_SEARCH_ROWS} blank lines. Check the file.")
    is_tsv = formats.extension(path) in (".tsv", ".tab", ".txt")
    marks = DELIMITERS[options.delimiter] if options.delimiter else "\t,;|" if is_tsv else ",;\t|"
    delimiter, quote, (start, header) = _best_dialect(top, marks, names)
    if len(header) == 1 and not options.delimiter:
        delimiter = _NO_DELIMITER
    file = _File(path, options.encoding, start, delimiter)
    is_quoted = options.quoting != "none"
    if not options.quoting and (delimiter == "\t" or (is_tsv and len(header) == 1)):
        is_quoted = top[start - 1].startswith(('"', quote)) or file.uses_quoting(len(header))
    read = functools.partial(file.rows, quote if is_quoted else None)
    has_title = any(line.strip(_FILLER) for line in top[: start - 1])
    table = headers.table_of_rows(path, Format.TEXT, read, names, options.header, has_title)
    return dataclasses.replace(table, delimiter=delimiter)


def _best_dialect(top: list[str], marks: str, names: Collection[str]) -> tuple[str, str, NumberedRow]:
    """The delimiter and quote that give the most familiar header and the most rows as wide, and that header."""
    # Spreadsheets can also quote with apostrophes. Where double quotes enclose a cell, they have not.
    quotes = '"' if any(re.search(f'(^|[{marks}]) *"', line) for line in top) else "\"'"
    candidates = []
    for quote, mark in itertools.product(quotes, marks):
        split = (
            next(csv.reader([line], delimiter=mark, quotechar=quote, skipinitialspace=True)) for line in top
        )
        rows = [(number, cells) for number, cells in enumerate(split, 1) if "".join(cells).strip()]
        if rows:
            header = headers.find_header(rows, names) if names else rows[0]
            as_wide = sum(len(cells) == len(header[1]) > 1 for _, cells in rows)
            candidates.append(((count_known(header[1], names), as_wide), (mark, quote, header)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


@dataclasses.dataclass(frozen=True)
class _File:
    path: str
    encoding: str | None
    start: int  # The line of the header.
    delimiter: str

    def lines(self) -> Iterator[str]:
        return itertools.islice(textfiles.read_lines(self.path, self.encoding), self.start - 1, None)

    def rows(self, quote: str | None) -> Iterator[NumberedRow]:
        """The header and the rows below it that are not blank."""
        has_one_column = self.delimiter == _NO_DELIMITER
        reader = csv.reader(
            (line + "\n" for line in self.lines()),
            delimiter=self.delimiter,
            quotechar=quote,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=not has_one_column,
            strict=True,
        )
        line = self.start
        try:
            for cells in reader:
                stripped = list(map(str.strip, cells))
                # In a table of one column, "" is how an empty text differs from a blank line.
                if any(stripped) or (has_one_column and cells == [""]):
                    yield line, stripped
                line = self.start + reader.line_num
        except csv.Error:
            raise UserError(
                f"{textfiles.where(self.path, line)}: a cell opens with a quote and doesn't end with one. "
                'Put the whole cell in quotes and double those inside it (""), or give --quoting=none '
                "if quotes are ordinary characters in this file."
            ) from None

    def uses_quoting(self, width: int) -> bool:
        """Spreadsheets and pandas quote the cells of a TSV as in CSV. Scripts, and GLUE, leave them bare."""
        has_bare_quotes, unclosed_at = False, None
        for number, line in enumerate(self.lines(), self.start):
            if '"' not in line:
                continue
            cells = [cell.strip() for cell in line.split(self.delimiter)]
            if len(cells) != width:  # Either a quoted tab or line break, or a broken row.
                return bool(self._widths_if_quoted())
            for cell in cells:
                if '"' in cell and not _QUOTED_FOR_A_REASON.fullmatch(cell):
                    has_bare_quotes = True
                    if cell.startswith('"') and cell.count('"') % 2:
                        unclosed_at = unclosed_at or number
        if unclosed_at and self._widths_if_quoted() == {width}:
            raise UserError(
                f"{textfiles.where(self.path, unclosed_at)} opens a quote that a later line closes. Give "
                "--quoting=csv if these lines are one row, or --quoting=none if each is its own."
            )
        return not has_bare_quotes

    def _widths_if_quoted(self) -> set[int]:
        try:
            return {len(cells) for _, cells in self.rows('"')}
        except UserError:
            return set()
