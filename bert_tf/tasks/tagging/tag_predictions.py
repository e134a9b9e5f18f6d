"""Writing a tagger's predictions in the form in which their input came."""

import collections
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bert_tf import files
from bert_tf.data import literals, offsets
from bert_tf.data.cells import as_whole_number
from bert_tf.data.converters import label_studio
from bert_tf.data.table import Format
from bert_tf.errors import UserError
from bert_tf.tasks.tagging import spans
from bert_tf.tasks.tagging.added_column import original_objects, write_with_column
from bert_tf.tasks.tagging.conll import ConllFile
from bert_tf.tasks.tagging.data import TaggedFile
from bert_tf.tasks.tagging.spans import Span
from bert_tf.tasks.tagging.tag_tables import SpanRows, TagTable, WordRows, items_in
from bert_tf.tasks.tagging.tags import UNTYPED, Sentence, to_iob2

log = logging.getLogger(__name__)

_Tagged = Iterator[tuple[Sentence, list[str]]]
TagWords = Callable[[Iterable[Sentence]], _Tagged]
# It finds them in raw text, as `predict` does.
FindEntities = Callable[[Iterable[dict[str, str]]], Iterator[dict[str, Any]]]


def check(sources: Sequence[TaggedFile]) -> None:
    """Finds a bad row before the work, without holding any."""
    for source in sources:
        rows = source.texts() if isinstance(source, SpanRows) else source.sentences()
        if sum(1 for _ in rows) == 0:
            raise UserError("--predict_file has no sentences. Check the file.")


def write(
    sources: Sequence[TaggedFile], tag_words: TagWords, find_entities: FindEntities, folder: str | None
) -> None:
    """One file for each source. With no folder, the model runs and nothing is written, as on a worker."""
    for number, source in enumerate(sources, 1):
        answers: Any
        if isinstance(source, SpanRows):
            answers = find_entities({"text": row.text} for row in source.texts())
        else:
            answers = tag_words(source.sentences())
        if folder is None:
            collections.deque(answers, maxlen=0)
            continue
        stem = os.path.join(folder, "predictions" if len(sources) == 1 else f"predictions_{number}")
        if isinstance(source, SpanRows):
            path = _write_spans(source, answers, stem)
        elif isinstance(source, TagTable):
            path = _write_tags(source, answers, stem)
        else:
            path = _write_conll(answers, stem, isinstance(source, ConllFile) and source.is_untyped)
        log.info("Wrote %s.", path)


def _write_conll(answers: _Tagged, stem: str, is_untyped: bool) -> str:
    """A word on each line, then its true tag if known, then its predicted tag, as CoNLL's scorer reads them."""
    with files.writing(f"{stem}.conll") as file:
        for sentence, predicted in answers:
            columns = [sentence.tags, predicted] if sentence.tags else [predicted]
            for word, *tags in zip(sentence.words, *columns, strict=True):
                file.write("\t".join([word, *(map(_untyped, tags) if is_untyped else tags)]) + "\n")
            file.write("\n")
    return f"{stem}.conll"


def _write_tags(source: TagTable, answers: _Tagged, stem: str) -> str:
    sample = [cells for _, cells in itertools.islice(source.table.rows(), 1000)]
    spelled = _spelling(source, sample)
    predicted = ([spelled(tag) for tag in to_iob2(tags)] for _, tags in answers)
    values: Iterable[Any]
    example: Any
    if isinstance(source, WordRows):
        no_tag: list[Any] = [None]  # For a row without a word.
        values, example = (tag for tags in predicted for tag in tags or no_tag), spelled("O")
    elif any(isinstance(literals.parse(cells[source.words_at]), list) for cells in sample):
        values, example = predicted, [spelled("O")]
    else:
        values, example = (" ".join(map(str, tags)) for tags in predicted), ""
    name = _column_name(source, "tag" if isinstance(source, WordRows) else "tags")
    return write_with_column(source.table, source.options.encoding, stem, name, values, example)


def _spelling(source: TagTable, sample: list[list[Any]]) -> Callable[[str], str | int]:
    """A function that spells a tag as the table spells its own: as a number, without a type, or in full."""
    table, at = source.table, source.tags_at
    known = [] if at is None else [tag for cells in sample for tag in items_in(cells[at])]
    names: list[str] = []
    if known and as_whole_number(known[0]) is not None:
        names = list(source.options.label_names or ())
    elif at is not None and table.format in (Format.PARQUET, Format.ARROW):
        from bert_tf.data import arrow  # Slow to import.

        with arrow.open_batches(table.path) as (schema, _):
            names = arrow.class_names(schema).get(table.columns[at], [])
    is_untyped = any(tag != "O" for tag in known) and all(len(str(tag)) == 1 for tag in names or known)

    def spelled(tag: str) -> str | int:
        tag = _untyped(tag) if is_untyped else tag
        if names and tag not in names:
            raise UserError(f"The model predicts {tag}, which has no number in {table}. Leave out its tags.")
        return names.index(tag) if names else tag

    return spelled


def _write_spans(source: SpanRows, answers: Iterator[dict[str, Any]], stem: str) -> str:
    shape, unit = _span_shape(source), spans.unit_of(source.texts())

    def values() -> Iterator[list[Any]]:
        for row, answer in zip(source.texts(), answers, strict=True):
            offset = offsets.counted(row.text, unit)
            yield [
                spans.written_like(
                    shape, Span(offset[each["start"]], offset[each["end"]], each["type"], each["text"])
                )
                for each in answer["entities"]
            ]

    name, example = _column_name(source, "spans"), [spans.written_like(shape, Span(0, 0, "", ""))]
    return write_with_column(source.table, source.options.encoding, stem, name, values(), example)


def _span_shape(source: SpanRows) -> Any:
    """A span that shows how to write the predicted ones: the file's first, if it has any."""
    table, at = source.table, source.tags_at
    if label_studio.is_task(next(original_objects(table, source.options.encoding))):
        return dict.fromkeys(("start", "end", "text", "labels"))
    known = () if at is None else (item for _, cells in table.rows() for item in spans.items_in(cells[at]))
    shape = next(iter(known), dict.fromkeys(("start", "end", "label", "text")))
    if isinstance(shape, list) and table.format in (Format.PARQUET, Format.ARROW):
        return dict.fromkeys(("start", "end", "label"))  # A list there cannot mix numbers and texts.
    return shape


def _column_name(source: TagTable, usual: str) -> str:
    return f"predicted_{usual if source.tags_at is None else source.table.columns[source.tags_at]}"


def _untyped(tag: str) -> str:
    return tag.removesuffix(f"-{UNTYPED}")
