"""fastText's format: a text on each line, and its labels as words that begin with `__label__`."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bert_tf import textfiles

# People put a comma after a label, and fastText's own examples have " , " between the label and the text.
_LABEL = re.compile(r"(?<![^\s,])__label__(\S+?),?(?=\s|$|__label__)\s*(?:, )?")
_SIGN = re.compile(r'(^"?|\s)__label__[^\s,]+,?(\s|$|__label__)')
_START = re.compile(r'"?__label__|" ')  # In Doccano's export, a line without a label begins with a space.
_TOP_LINES = 200


def is_file(path: str, encoding: str | None) -> bool:
    lines = filter(str.strip, textfiles.read_lines(path, encoding))
    top = [line[:10_000] for line in itertools.islice(lines, _TOP_LINES)]
    if top and _SIGN.search(top[0]):
        return True
    # The first line may be a text without a label. With a tab, it is the header of a table.
    return 5 * sum(bool(_SIGN.search(line)) for line in top) > len(top) and "\t" not in top[0]


def rows(lines: Callable[[], Iterable[str]], name: str) -> Iterator[tuple[str, list[Any]]]:
    """The text and the list of labels of each line of the file `name`."""
    starts = {match[0] for match in map(_START.match, lines()) if match}
    is_quoted = '"__label__' in starts or starts == {'" ', "__label__"}
    for number, line in _unquoted(lines()) if is_quoted else enumerate(lines(), 1):
        text = line.lstrip("\ufeff").partition(" __comment__")[0]  # Doccano adds the annotators' comments.
        if text.strip():
            yield textfiles.where(name, number), [_LABEL.sub("", text).strip(), _LABEL.findall(text)]


def _unquoted(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Doccano writes this format as a CSV of one column, so a line with a comma, quote or break is quoted."""
    reader, number = csv.reader(line + "\n" for line in lines), 1
    for cells in reader:
        yield number, ",".join(cells)
        number = reader.line_num + 1
