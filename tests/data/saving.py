"""Writing the files that the readers' tests read."""

import csv
import dataclasses
import io
import types

import openpyxl

from bert_tf.options.data import TableOptions
from bert_tf.tasks.classification.data import read_labelled_rows, read_unlabelled_rows


def save(path, content):
    """Writes text, bytes, or the rows of a workbook."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        book = openpyxl.Workbook()
        for row in content:
            book.active.append(row)
        book.save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def load(train_file, eval_file=None, predict_file=None, known=None, **options):
    """Reads the files as a classifier's run does."""
    options, train = TableOptions(**options), []
    if train_file:
        known, train, chosen = read_labelled_rows(train_file, options)
        options = dataclasses.replace(options, trained_columns=chosen)
    return types.SimpleNamespace(
        schema=known,
        train=train,
        eval={"": read_labelled_rows(eval_file, options, known).rows} if eval_file else {},
        test={"": read_unlabelled_rows(predict_file, options, known)} if predict_file else {},
    )


def content(rows):
    return [row[:3] for row in rows]
