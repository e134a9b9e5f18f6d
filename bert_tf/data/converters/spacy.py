"""The JSON training format of spaCy 2: documents of paragraphs of sentences of tokens."""

from collections.abc import Iterator
from typing import Any

from bert_tf.data.converters.annotations import Row
from bert_tf.data.table import Format, Table
from bert_tf.errors import UserError


def is_training_file(table: Table) -> bool:
    """SQuAD has `paragraphs` too, but they hold no `sentences`."""
    if "paragraphs" not in table.columns:
        return False
    match next(table.objects(), None):
        case _, {"paragraphs": [{"sentences": _}, *_]}:
            return True
    return False


def flatten(table: Table) -> Table:
    """A row of `tokens` and `ner` for each sentence. A paragraph with `cats` is one row, with its `text` too."""
    rows: list[Row] = []
    for number, (where, document) in enumerate(table.objects()):
        try:
            for index, paragraph in enumerate(document["paragraphs"]):
                place = f"{where}, paragraph {index + 1}"
                rows += [(place, {"document_id": f"{number}-{index}"} | row) for row in _rows(paragraph)]
        except (AttributeError, KeyError, TypeError):
            raise UserError(
                f"{where} is not in spaCy's format: each paragraph needs `sentences`, of `tokens` with `orth`."
            ) from None
    return Table.of_objects(table.path, lambda: rows, Format.CONVERTED)


def _rows(paragraph: dict[str, Any]) -> Iterator[dict[str, Any]]:
    sentences = [sentence["tokens"] for sentence in paragraph["sentences"]]
    if paragraph.get("cats"):
        row = _tagged([token for tokens in sentences for token in tokens])
        cats = {cat["label"]: cat["value"] for cat in paragraph["cats"]}
        yield row | {"text": paragraph.get("raw") or " ".join(row["tokens"]), "cats": cats}
    else:
        yield from map(_tagged, sentences)


def _tagged(tokens: list[dict[str, Any]]) -> dict[str, Any]:
    row = {"tokens": [token["orth"] for token in tokens]}
    if any("ner" in token for token in tokens):
        row["ner"] = [token.get("ner", "-") for token in tokens]  # "-" is spaCy's mark for an unknown tag.
    return row
