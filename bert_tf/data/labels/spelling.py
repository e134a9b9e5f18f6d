"""One label as people write it: its spelling, and the number that it may stand for."""

import contextlib
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Sequence

from bert_tf.errors import UserError

# A leading zero marks a code such as 007, which is a name and not a number.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,30})([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@functools.lru_cache(maxsize=4096)
def canonical(label: str) -> str:
    """One spelling for what a person would call the same label: `1`, `1.0` and ` 1 ` are all `1`."""
    label = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", label)).split())
    text = plain(label)
    may_be_a_code = "e" in text.lower()  # Such as 1E5.
    if not _NUMBER.fullmatch(text) or may_be_a_code or ("," in text and _MAYBE_THOUSANDS.fullmatch(text)):
        return label
    number = decimal.Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else label


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def to_number(text: str) -> float | None:
    text = plain(text)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def parse_numbers(
    written: Sequence[tuple[str | float, str]], decimal_mark: str | None, semicolons: bool
) -> list[float]:
    texts = [(plain(str(label)), where) for label, where in written]
    # The numbers of JSON and workbooks are not in doubt. Only those written as text are.
    typed = [text for text, (label, _) in zip(texts, written, strict=True) if not isinstance(label, float)]
    point = {"point": ".", "comma": ","}[decimal_mark] if decimal_mark else _find_point(typed, semicolons)
    group = "," if point == "." else "."
    form = re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([ {group}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d+)?")
    numbers = []
    for (text, where), (label, _) in zip(texts, written, strict=True):
        number = label if isinstance(label, float) else math.nan
        if not isinstance(label, float) and form.fullmatch(text):
            with contextlib.suppress(ValueError):
                number = float(text.replace(group, "").replace(" ", "").replace(",", "."))
        if not abs(number) < 1e38:  # The range of float32.
            raise UserError(
                f"{where} has the label {text[:60]!r}, but regression needs a number such as 3{point}5. "
                "Correct it or delete the row."
            )
        numbers.append(number)
    return numbers


def _find_point(texts: Sequence[tuple[str, str]], semicolons: bool) -> str:
    """The decimal mark, from the first number that shows it. `1,234` doesn't, nor `1.234` after a `;`."""
    marked = [(text, where) for text, where in texts if "," in text or "." in text]
    for text, _ in marked:
        if not _MAYBE_THOUSANDS.fullmatch(text):
            last = max(",.", key=text.rfind)
            return last if text.count(last) == 1 else ",.".replace(last, "")
    for text, where in marked:
        if semicolons or "," in text:
            raise UserError(
                f"{where} has the label {text!r}, which may mark decimals or thousands. "
                "Give --decimal_mark=point or --decimal_mark=comma."
            )
    return "."
