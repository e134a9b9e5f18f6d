"""What Prodigy's `db-out` writes: a row for each decision, whose `answer` is accept, reject or ignore."""

import collections
import itertools
from typing import Any

from bert_tf.data import literals
from bert_tf.data.converters.annotations import Row, agreed, report_left_out, with_rows
from bert_tf.data.table import Table
from bert_tf.errors import UserError

_VERDICTS = ("accept", "reject", "ignore")
# These columns, and those that begin with an underscore, may differ between two decisions on one text.
_OF_THE_DECISION = {"answer", "accept", "label", "spans", "tokens", "options", "meta", "score", "config"}


def is_export(table: Table) -> bool:
    if "answer" not in table.columns:
        return False
    answers = [row["answer"] for _, row in itertools.islice(table.objects(), 200)]
    return bool(answers) and ("_task_hash" in table.columns or all(answer in _VERDICTS for answer in answers))


def accepted(table: Table) -> Table:
    """A row for each text that has an accepted annotation."""
    texts, left_out = collections.defaultdict(list), []
    for where, row in table.objects():
        if row.get("_view_id") in ("ner", "spans"):
            raise UserError(
                f"{where} is Prodigy's yes or no to one span, as ner.teach asks for. The text's other entities are "
                "unknown, and would be learnt as none. Complete the texts with ner.silver-to-gold or ner.correct."
            )
        if row["answer"] == "accept" or (row["answer"] == "reject" and _is_yes_or_no(row)):
            texts[_text_of(row) if "_input_hash" in row else where].append((where, _with_option_names(row)))
        else:
            left_out.append(where)
    report_left_out(left_out, len(texts))
    items = list(texts.values())
    if all(_is_yes_or_no(row) for decisions in items for _, row in decisions):
        return with_rows(table, _merged_labels(items))
    return with_rows(table, agreed(items, _annotation, "Settle them with `prodigy review`."))


def _is_yes_or_no(row: dict[str, Any]) -> bool:
    return row.get("_view_id") == "classification" and row.get("label") is not None


def _text_of(row: dict[str, Any]) -> str:
    """`_input_hash` has only 32 bits, so in a large file it is equal for some texts that differ."""
    return repr([cell for name, cell in row.items() if name not in _OF_THE_DECISION and name[:1] != "_"])


def _objects(cell: Any) -> list[dict[str, Any]]:
    value = literals.parse(cell)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _annotation(row: dict[str, Any]) -> Any:
    spans = {
        str([span.get(part) for part in ("start", "end", "label")]) for span in _objects(row.get("spans"))
    }
    return row["answer"], row.get("label"), row.get("accept"), spans


def _with_option_names(row: dict[str, Any]) -> dict[str, Any]:
    """`accept` lists the ids of the chosen options. An id that is a number is replaced by its option's text."""
    chosen = literals.parse(row.get("accept"))
    if not isinstance(chosen, list):
        return row
    names = {str(option.get("id")): option.get("text") for option in _objects(row.get("options"))}
    labels = [names.get(str(id)) or id if str(id).isdecimal() else id for id in chosen]
    return row | {"accept": sorted(labels, key=str)}


def _merged_labels(items: list[list[Row]]) -> list[Row]:
    """Each text with the list of its accepted labels, from a yes or no to each label."""
    asked = {str(row.get("label")) for decisions in items for _, row in decisions}
    has_no = any(row["answer"] == "reject" for decisions in items for _, row in decisions)
    merged = []
    for decisions in items:
        where, first = decisions[0]
        answers = {(str(row.get("label")), row["answer"]) for _, row in decisions}
        answered = {label for label, _ in answers}
        if len(answered) < len(answers):
            raise UserError(f"{where} has annotations that differ. Settle them with `prodigy review`.")
        if has_no and (len(asked) == 1 or answered != asked):
            raise UserError(
                f"{where} is Prodigy's yes or no to one label. If all rows ask about the same label, give "
                "--label_column=answer --missing_labels=ignore. Otherwise answer every label for each text."
            )
        labels = sorted(label for label, answer in answers if answer == "accept")
        merged.append((where, first | {"label": labels}))
    return merged
