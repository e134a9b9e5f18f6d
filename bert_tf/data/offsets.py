"""Places in a text, which tools count in characters, in UTF-16 units or in UTF-8 bytes."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

CHARACTERS, UTF_16, UTF_8 = "characters", "UTF-16 units", "UTF-8 bytes"
Converter = Callable[[int], int]
_NEAR = 20  # Characters by which an offset may be off, whatever else the text holds.


def counted(text: str, unit: str) -> Sequence[int]:
    """Each character's offset in `unit`, and then the text's length."""
    if unit == CHARACTERS or text.isascii():
        return range(len(text) + 1)
    codec, size = ("utf-16-le", 2) if unit == UTF_16 else ("utf-8", 1)
    return list(itertools.accumulate((len(c.encode(codec, "replace")) // size for c in text), initial=0))


def converter(text: str, unit: str) -> Converter:
    """From an offset in `unit` to one in characters. One past the end stays past it."""
    offsets = counted(text, unit)
    return lambda offset: bisect.bisect_left(offsets, offset) if offset >= 0 else offset


def best_unit(checks: Iterable[tuple[str, Callable[[Converter], Sequence[bool]]]]) -> str:
    """The unit that explains most offsets. Each text comes with a function that says which of its own are right."""
    scores, total = dict.fromkeys((CHARACTERS, UTF_16, UTF_8), 0), 0
    for text, check in checks:
        if not text.isascii():
            for unit in scores:
                scores[unit] += sum(are_right := check(converter(text, unit)))
            total += len(are_right)
    best = max(scores, key=scores.__getitem__)
    # Where offsets are off for another reason, some fit another unit by chance.
    return best if 2 * scores[best] > total else CHARACTERS


def find(text: str, part: str, near: int | None) -> tuple[int, int] | None:
    """Where `part` stands, whatever its spacing and case: at the occurrence that `near` means, or the first."""
    if not (part := part.strip()):
        return None
    found = [match.span() for match in re.finditer(re.escape(part), text)]
    if not found and len(part) <= len(text) and len(part) <= 2000:
        loose = r"\s++".join(map(re.escape, part.split()))
        found = [match.span() for match in re.finditer(loose, text, re.IGNORECASE)]
    whole = [span for span in found if not (_is_inside_word(text, span[0]) or _is_inside_word(text, span[1]))]
    if near is None or len(found) < 2:
        return next(iter(whole or found), None)
    for spans in (whole, found):
        distances = sorted((abs(span[0] - near), span) for span in spans)
        if distances and distances[0][0] <= _NEAR:
            return distances[0][1]
    return distances[0][1] if 4 * distances[0][0] < distances[1][0] else None


def _is_inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()
