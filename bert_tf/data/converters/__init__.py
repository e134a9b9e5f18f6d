"""From the layouts of labelling tools and other programs to plain rows, with a module for each.

`open_table` calls `read` on each path and `convert` on each table. A layout that only one task can use, such as
SQuAD's or BEIR's, is converted by that task's reader.
"""

import dataclasses
import functools

from bert_tf import files, textfiles
from bert_tf.data import formats
from bert_tf.data.cells import key
from bert_tf.data.converters import (
    brat,
    class_folders,
    doccano,
    fasttext,
    label_studio,
    prodigy,
    rasa,
    spacy,
    token_lists,
)
from bert_tf.data.table import Format, Table
from bert_tf.options.data import FormatOptions


def read(path: str, options: FormatOptions) -> Table | None:
    """The table in a file or folder that is no table by itself, or None for any other."""
    encoding, extension = options.encoding, formats.extension(path)
    if files.gfile.isdir(path) and not brat.is_folder(path):
        return class_folders.read(path, encoding)
    if files.gfile.isdir(path) or extension == ".ann":
        rows = brat.read(path, encoding)
    elif extension in (".yml", ".yaml"):
        rows = list(rasa.rows(path, encoding))
    elif extension == ".zip":
        rows = doccano.read_zip(path)
    elif formats.format_of(path, encoding) is Format.TEXT and fasttext.is_file(path, encoding):
        lines = functools.partial(textfiles.read_lines, path, encoding)
        return Table(path, ["text", "label"], path, lambda: fasttext.rows(lines, path), Format.CONVERTED)
    else:
        return None
    return Table.of_objects(path, lambda: rows, Format.CONVERTED)


def convert(table: Table, options: FormatOptions, labelled: bool) -> Table:
    """The table with plain rows. `labelled` says that they are to be learnt or scored, and not just answered."""
    if spacy.is_training_file(table):
        table = spacy.flatten(table)
    if labelled:
        table = _annotated(table, options)
    elif label_studio.is_full_export(table):
        table = label_studio.all_tasks(table)
    elif not hasattr(options, "tag_column"):  # A tagger's own reader takes tokens as they are.
        table = token_lists.with_text(table)
    return _without(table, options.ignore_columns) if options.ignore_columns else table


def _annotated(table: Table, options: FormatOptions) -> Table:
    """One row for each text that annotators have labelled."""
    # Each task has its own options, and only those of a task that learns labels have `label_column`.
    needs_label = hasattr(options, "label_column")
    chosen = getattr(options, "label_column" if needs_label else "tag_column", None)
    trained = getattr(options, "trained_columns", {}).get("label_column", "label")
    if not chosen and trained != "label":  # A column called `label` may as well have come with the data.
        chosen = trained
    if label_studio.is_full_export(table):
        return label_studio.annotated_tasks(table, chosen, needs_label)
    if label_studio.is_flat_export(table):
        return label_studio.annotated_rows(table, chosen, needs_label)
    if chosen != "answer" and prodigy.is_export(table):
        return prodigy.accepted(table)
    if hasattr(options, "unopened_rows") and getattr(options, "missing_labels", None) is None:
        return doccano.without_unopened(table, options.unopened_rows)
    return table


def _without(table: Table, names: tuple[str, ...]) -> Table:
    kept = [at for at, name in enumerate(table.columns) if key(name) not in map(key, names)]
    return dataclasses.replace(
        table,
        columns=[table.columns[at] for at in kept],
        rows=lambda: ((where, [cells[at] for at in kept]) for where, cells in table.rows()),
        roles=None
        if table.roles is None
        else {role: kept.index(at) for role, at in table.roles.items() if at in kept},
    )
