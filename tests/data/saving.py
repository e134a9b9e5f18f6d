"""Writing the files that the readers' tests read."""

import csv
import io

import openpyxl

from bert_tf.options.data import TableOptions
from bert_tf.tasks.classification.data import load_own_files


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


def load(train_file, eval_file=None, predict_file=None, known=None, hold_out=False, seed=0, **options):
    return load_own_files(
        train_file=train_file,
        eval_file=eval_file,
        predict_file=predict_file,
        options=TableOptions(**options),
        known=known,
        hold_out=hold_out,
        seed=seed,
    )


def content(rows):
    return [row[:3] for row in rows]
