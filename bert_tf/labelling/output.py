"""The file that a labelling tool writes."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from bert_tf import outputs
from bert_tf.data import output_tables
from bert_tf.options.fields import Given

log = logging.getLogger(__name__)


@contextlib.contextmanager
def rows_for(given: Given) -> Iterator[list[dict[str, Any]]]:
    """Checks any `output_file`, and yields a list. The rows that it has in the end are written there."""
    path, rows = given.get("output_file"), list[dict[str, Any]]()
    if path:
        inputs = [
            given.get(name) for name in ("train_file", "unlabelled_file", "vocab_file", "bert_config_file")
        ]
        outputs.check_file(path, inputs, models=[given.get("init_checkpoint"), given.get("candidates")])
    yield rows
    if path:
        write = (
            output_tables.write_records if output_tables.is_table(path) else output_tables.write_json_lines
        )
        write(path, rows)
        log.info(f"Wrote {len(rows):,} rows to {path}.")
