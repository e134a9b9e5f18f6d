"""Writing a tagger's predictions in the form in which their input came."""

import collections
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bert_tf import files
from bert_tf.data import label_studio, literals, offsets
from bert_tf.data.cells import as_whole_number
from bert_tf.data.formats import Format
from bert_tf.errors import UserError
from bert_tf.tasks.tagging import spans
from bert_tf.tasks.tagging.added_column import write_with_column
from bert_tf.tasks.tagging.data import TaggedFile
from bert_tf.tasks.tagging.spans import Span
from bert_tf.tasks.tagging.tag_tables import SentenceRows, SpanRows, TagTable, items_in
from bert_tf.tasks.tagging.tags import UNTYPED, Sentence, to_iob2

log = logging.getLogger(__name__)

TagWords = Callable[[Iterable[Sentence]], Iterator[tuple[Sentence, list[str]]]]
# In raw text, as `predict` does.
FindEntities = Callable[[Iterable[dict[str, str]]], Iterator[dict[str, Any]]]


def check(sources: Sequence[TaggedFile]) -> None:
    """Finds a bad row before the work, without holding any."""
    for source in sources:
        rows = source.texts(labelled=False) if isinstance(source, SpanRows) else source.sentences()
        if not sum(1 for _ in rows):
            raise UserError("--predict_file has no sentences. Check the file.")


def write(
    sources: Sequence[TaggedFile], tag_words: TagWords, find_entities: FindEntities, folder: str | None
) -> None:
    """One file for each source. With no folder, the model runs and nothing is written, as on a worker."""
    for number, source in enumerate(sources, 1):
        stem = os.path.join(folder or "", f"predictions_{number}" if sources[1:] else "predictions")
        answers: Any
        if isinstance(source, SpanRows):
            answers = find_entities({"text": row.text} for row in source.texts(labelled=False))
        else:
            answers = tag_words(source.sentences())
        if folder is None:
            collections.deque(answers, maxlen=0)
        elif isinstance(source, SpanRows):
            log.info("Wrote %s.", _write_spans(source, answers, stem))
        elif isinstance(source, TagTable):
            log.info("Wrote %s.", _write_tags(source, answers, stem))
        else:
            log.info(
                "Wrote %s.", _write_conll(answers, f"{stem}.conll", getattr(source, "is_untyped", False))
            )


def _write_conll(answers: Iterator[tuple[Sentence, list[str]]], path: str, is_untyped: bool) -> str:
    """A word on each line, then its true tag if known, then its predicted tag, as CoNLL's scorer reads them."""
    with files.writing(path) as file:
        for sentence, predicted in answers:
            tags = (
                map(_untyped, column) if is_untyped else column
                for column in (sentence.tags, predicted)
                if column
            )
            file.write(
                "".join("\t".join(line) + "\n" for line in zip(sentence.words, *tags, strict=True)) + "\n"
            )
    return path


def _write_tags(source: TagTable, answers: Iterator[tuple[Sentence, list[str]]], stem: str) -> str:
    table, at = source.table, source.tags_at
    sample = [cells for _, cells in itertools.islice(table.rows(), 1000)]
    known = [] if at is None else [tag for cells in sample for tag in items_in(cells[at])]
    names = list(source.options.label_names or ())
    if not (known and as_whole_number(known[0]) is not None):
        names = []
    if table.format in (Format.PARQUET, Format.ARROW) and at is not None and not names:
        from bert_tf.data import arrow  # Slow to import.

        with arrow.open_batches(table.path) as (schema, _):
            names = arrow.class_names(schema).get(table.columns[at], [])
    is_untyped = any(tag != "O" for tag in known) and all(len(str(tag)) == 1 for tag in names or known)

    def spelled(tag: str) -> str | int:
        tag = _untyped(tag) if is_untyped else tag
        if names and tag not in names:
            raise UserError(
                f"The model predicts {tag}, which has no number in {table}. Leave out its column of tags."
            )
        return names.index(tag) if names else tag

    predicted = ([spelled(tag) for tag in to_iob2(tags)] for _, tags in answers)
    values: Iterable[Any]
    example: Any = 0 if names else "O"
    if not isinstance(source, SentenceRows):
        no_tag: list[Any] = [None]  # For a row without a word.
        values = (tag for tags in predicted for tag in tags or no_tag)
    elif any(isinstance(literals.parse(cells[source.words_at]), list) for cells in sample):
        values, example = predicted, [example]
    else:
        values, example = (" ".join(map(str, tags)) for tags in predicted), ""
    usual = "tags" if isinstance(source, SentenceRows) else "tag"
    name = f"predicted_{usual if at is None else table.columns[at]}"
    return write_with_column(table, source.options.encoding, stem, name, values, example)


def _write_spans(source: SpanRows, answers: Iterator[dict[str, Any]], stem: str) -> str:
    table, at = source.table, source.tags_at
    listed = () if at is None else (spans.items_in(cells[at], where) for where, cells in table.rows())
    shape = next(itertools.chain.from_iterable(listed), dict.fromkeys(("start", "end", "label", "text")))
    is_label_studio = table.find("annotation_status") is not None
    if is_label_studio:
        shape = dict.fromkeys(("start", "end", "text", "labels"))
    elif isinstance(shape, list) and table.format in (Format.PARQUET, Format.ARROW):
        shape = dict.fromkeys(("start", "end", "label"))  # A list there cannot mix numbers and texts.
    unit = spans.unit_of(source.texts(labelled=False))

    def values() -> Iterator[list[Any]]:
        for row, answer in zip(source.texts(labelled=False), answers, strict=True):
            offset = offsets.counted(row.text, unit)
            found = (
                Span(offset[e["start"]], offset[e["end"]], e["type"], e["text"]) for e in answer["entities"]
            )
            yield [spans.written_like(shape, span) for span in found]

    name = f"predicted_{'spans' if at is None else table.columns[at]}"
    example = [spans.written_like(shape, Span(0, 0, "", ""))]
    merge = label_studio.with_prediction if is_label_studio else None
    return write_with_column(table, source.options.encoding, stem, name, values(), example, merge)


def _untyped(tag: str) -> str:
    return tag.removesuffix(f"-{UNTYPED}")
