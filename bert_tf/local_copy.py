"""Earlier names: `files.replacing` and `files.new_folder` now yield local paths themselves."""

import contextlib

from bert_tf import files

to_read = files.downloaded
to_write = contextlib.nullcontext
