"""CSV and TSV: finding the delimiter, the header and whether quotes mean anything."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from bert_tf import textfiles
from bert_tf.data.cells import HEADER_SEARCH_ROWS, NumberedRow, count_known, find_header
from bert_tf.errors import UserError

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_FILLER = ' \t,;|"'
_NO_DELIMITER = "\ud800"  # For a table of one column. Decoded text never holds a lone surrogate.
# What a CSV writer makes of a text with a quote or a comma. It has no reason to quote other texts.
_QUOTED_FOR_A_REASON = re.compile(r'"[^",]*+(?:""|,)(?:[^"]++|"")*+"')

csv.field_size_limit(textfiles.MAX_LINE_LENGTH)


class DelimitedFile:
    """`delimiter` and `quoting` are the flags' values. Where they are None, the content decides.

    The header is recognised by `names`. In a file without one, the first row stands in its place.
    """

    def __init__(
        self,
        path: str,
        names: Collection[str],
        *,
        encoding: str | None,
        delimiter: str | None,
        quoting: str | None,
        is_tsv: bool,
    ) -> None:
        self._path, self._encoding = path, encoding
        sample = list(itertools.islice(self._lines(), HEADER_SEARCH_ROWS))
        if not any(line.strip(_FILLER) for line in sample):
            raise UserError(
                f"{path} is empty, or begins with {HEADER_SEARCH_ROWS} blank lines. Check the file."
            )
        marks = [DELIMITERS[delimiter]] if delimiter else list("\t,;|" if is_tsv else ",;\t|")
        self.delimiter, (self._start, header) = _sniff(sample, marks, names)
        if len(header) == 1 and not delimiter:
            self.delimiter = _NO_DELIMITER
        if quoting:
            self._quoted = quoting == "csv"
        elif self.delimiter == "\t" or (is_tsv and len(header) == 1):
            self._quoted = sample[self._start - 1].startswith('"') or self._uses_quoting(len(header))
        else:
            self._quoted = True
        self.header = next(self.records(), (self._start, header))
        self.has_title = any(line.strip(_FILLER) for line in sample[: self._start - 1])

    def records(self) -> Iterator[NumberedRow]:
        """The header and the rows below it that are not blank."""
        return self._records(self._quoted)

    def _lines(self, start: int = 1) -> Iterable[str]:
        return itertools.islice(textfiles.read_lines(self._path, self._encoding), start - 1, None)

    def _records(self, quoted: bool) -> Iterator[NumberedRow]:
        text = ""
        reader = csv.reader(
            ((text := line) + "\n" for line in self._lines(self._start)),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = self._start
        try:
            for cells in reader:
                stripped = [cell.strip() for cell in cells]
                # In a table of one column, "" is how an empty text differs from a blank line.
                if any(stripped) or (text == '""' and self.delimiter == _NO_DELIMITER):
                    yield line, stripped
                line = self._start + reader.line_num
        except csv.Error:
            raise UserError(
                f"{textfiles.where(self._path, line)}: a cell opens with a quote and doesn't end with one. "
                'Put the whole cell in quotes and double those inside it (""), or give --quoting=none '
                "if quotes are ordinary characters in this file."
            ) from None

    def _uses_quoting(self, width: int) -> bool:
        """Spreadsheets and pandas quote the cells of a TSV as in CSV. Scripts, and GLUE, leave them bare."""
        has_bare_quotes, unclosed_at = False, None
        for number, line in enumerate(self._lines(self._start), self._start):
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
                f"{textfiles.where(self._path, unclosed_at)} opens a quote that a later line closes. Give "
                "--quoting=csv if these lines are one row, or --quoting=none if each is its own."
            )
        return not has_bare_quotes

    def _widths_if_quoted(self) -> set[int]:
        try:
            return {len(cells) for _, cells in self._records(quoted=True)}
        except UserError:
            return set()


def _sniff(sample: list[str], marks: list[str], names: Collection[str]) -> tuple[str, NumberedRow]:
    """The delimiter that gives the most convincing header, and that header."""
    candidates = []
    for mark in marks:
        rows = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in sample]
        records = [(number, cells) for number, cells in enumerate(rows, 1) if "".join(cells).strip()]
        if not records:
            return mark, (1, [""])
        line, header = find_header(records, names) if names else records[0]
        # A delimiter that isn't the table's splits a stray line or two, and leaves the rest whole.
        agreement = sum(len(cells) == len(header) > 1 for _, cells in records)
        candidates.append(((count_known(header, names), agreement), mark, (line, header)))
    return max(candidates, key=lambda candidate: candidate[0])[1:]
