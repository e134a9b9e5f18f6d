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
            are_right = {unit: check(converter(text, unit)) for unit in scores}
            scores = {unit: score + sum(are_right[unit]) for unit, score in scores.items()}
            total += len(are_right[CHARACTERS])
    best = max(scores, key=lambda unit: scores[unit])
    # Where offsets are off for another reason, some fit another unit by chance.
    return best if 2 * scores[best] > total else CHARACTERS


def find(text: str, part: str, near: int | None) -> tuple[int, int] | None:
    """Where `part` stands, whatever its spacing and case: at the occurrence that `near` means, or the first."""
    part = part.strip()
    if not part:
        return None
    found = [match.span() for match in re.finditer(re.escape(part), text)]
    if not found and len(part) <= min(len(text), 2000):
        loose = r"\s++".join(map(re.escape, part.split()))
        found = [match.span() for match in re.finditer(loose, text, re.IGNORECASE)]
    whole = [span for span in found if not (_is_inside_word(text, span[0]) or _is_inside_word(text, span[1]))]
    if near is None or len(found) < 2:
        return next(iter(whole or found), None)

    def distance(span: tuple[int, int]) -> int:
        return abs(span[0] - near)

    for span in sorted(whole, key=distance) + sorted(found, key=distance):
        if distance(span) <= _NEAR:
            return span
    # Further off, an occurrence counts only if it is much nearer than any other.
    nearest, second = sorted(found, key=distance)[:2]
    return nearest if 4 * distance(nearest) < distance(second) else None


def _is_inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()
