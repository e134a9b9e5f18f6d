"""TensorFlow Datasets as a source of examples, named `tfds:NAME:SPLIT`."""

import importlib.util
import logging
from collections.abc import Iterator
from typing import Any

from bert_tf import internals
from bert_tf.errors import UserError

PREFIX = "tfds:"
_log = logging.getLogger(__name__)


def is_tfds(source: str) -> bool:
    return source.startswith(PREFIX)


def read_tfds(source: str, data_dir: str | None = None) -> tuple[Iterator[dict[str, Any]], Any]:
    """The examples of a split as dicts of NumPy values, in a fixed order, and the set's features."""
    name, _, split = source.removeprefix(PREFIX).partition(":")
    if not name or not split:
        raise UserError(f"{source} is not tfds:NAME:SPLIT, as in tfds:squad/v1.1:train.")
    builder = _prepared(name, data_dir)
    try:
        dataset = builder.as_dataset(split=split, shuffle_files=False)
    except (ValueError, KeyError, AssertionError) as error:
        splits = ", ".join(map(str, builder.info.splits))
        raise UserError(f"Cannot read {source} ({_cause(error)}). Its splits are {splits}.") from error
    return _examples(dataset, source, builder.data_dir), builder.info.features


def _prepared(name: str, data_dir: str | None) -> Any:
    import tensorflow_datasets as tfds  # It takes seconds, which users of plain files shouldn't pay.
    from tensorflow_datasets.core import read_only_builder

    internals.keep_tfds_off_its_bucket()
    try:  # Builders raise whatever their download or parser does.
        try:
            return read_only_builder.builder_from_files(name, data_dir=data_dir)
        except tfds.core.DatasetNotFoundError:
            builder = tfds.builder(name, data_dir=data_dir)
        if _needs_beam(builder) and not importlib.util.find_spec("apache_beam"):
            raise UserError(
                f"TFDS prepares {name} with Apache Beam, which is not installed. Run `pip install '.[wikipedia]'` "
                "in the clone, or point --tfds_data_dir at a prepared copy."
            )
        _log.info("Downloading %s to %s.", name, builder.data_dir)
        builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"TFDS cannot prepare {name} ({_cause(error)}). Check the name and the network, "
            "or point --tfds_data_dir at a prepared copy."
        ) from error
    return builder


def _needs_beam(builder: Any) -> bool:
    """TFDS would find out only after the download, which for Wikipedia is over 20 GB."""
    import tensorflow_datasets as tfds

    return isinstance(builder, tfds.core.BeamBasedBuilder)


def _examples(dataset: Any, source: str, folder: str) -> Iterator[dict[str, Any]]:
    import tensorflow as tf

    try:
        yield from dataset.as_numpy_iterator()
    except tf.errors.OpError as error:
        raise UserError(f"The files of {source} are damaged. Delete {folder} and run again.") from error


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
