"""Wikipedia's running text. The paper leaves out headings, lists and tables, and extractors leave some in."""

import html
import re
from collections.abc import Callable

from bert_tf.pretraining.sentences import ends_sentence, has_several_sentences


def _first_variant(markup: re.Match[str]) -> str:
    """`-{zh-hans:实时;zh-hant:即時}-` names a spelling for each script, and `-{只}-` fixes one."""
    variant = re.search(r"zh[\w-]*\s*:\s*([^;]*)", markup[1])
    return variant[1] if variant else markup[1]


# (What a line must hold for the pattern to be worth trying, the pattern, its replacement), in order.
_MARKUP: list[tuple[str, str, str | Callable[[re.Match[str]], str]]] = [
    ("&", r"&(?:amp;)*(#?\w{1,10};)", lambda entity: html.unescape(f"&{entity[1]}")),
    # Elements whose content is no prose.
    ("</", r"<(ref|math|chem|ce|score|gallery|timeline)\b[^<>]*(?<!/)>[^<]*</\1>", ""),
    ("<", r"<br\s*/?>", " "),
    # Any other tag, whose content stays, and comments.
    ("<", r"</?[A-Za-z]\w*(?:\s+[\w-]+\s*=[^<>]*)?\s*/?>|<!--[^<>]*-->", ""),
    ("-{", r"-\{([^{}]*)\}-", _first_variant),
    ("{{", r"\{\{[^{}]*\}\}", ""),
    ("[[", r"\[\[(?:File|Image|Category):[^\[\]]*\]\]", ""),
    ("[[", r"\[\[(?:[^\[\]|]*\|)?([^\[\]]*)\]\]", r"\1"),
    ("''", r"'{2,}", ""),
    ("_", r"(?:formula|codice)_\d+|__[A-Z]+__", ""),
    # What is left of brackets that held a template, such as a pronunciation.
    ("(", r"\([\s,;]*\)", ""),
    ("(", r"\(\s*[,;][\s,;]*", "("),
    ("（", r"（[\s，；、,;]*）", ""),
    ("（", r"（\s*[，；、][\s，；、]*", "（"),
]
_RULES = [(clue, re.compile(pattern), replacement) for clue, pattern, replacement in _MARKUP]
_NOT_TEXT = ("Section::::", "BULLET::::", "Category:", "==", "*", "#", "|", "{|", "!")


def running_text(line: str) -> str:
    """A line of an article without its markup, or nothing if it is a heading, list item or table row."""
    for clue, pattern, replacement in _RULES:
        if clue in line:
            line = pattern.sub(replacement, line)
    line = line.strip()
    return "" if line.startswith(_NOT_TEXT) or _is_heading(line) else line


def _is_heading(line: str) -> bool:
    if len(line) > 100 or has_several_sentences(line):
        return False
    if line.endswith((".", ":")):  # WikiExtractor 3 puts a full stop after each heading.
        return len(line.split()) <= 5
    return not ends_sentence(line) and not line.endswith("：")
