"""The original's TFRecord files: writing them, telling them from text, and reading them with checks."""

import contextlib
import dataclasses
import gzip
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf import files
from bert_tf.data.batching import Examples
from bert_tf.data.tfds import is_tfds
from bert_tf.errors import UserError
from bert_tf.options.data import InstanceOptions
from bert_tf.pretraining.fingerprints import sample_file
from bert_tf.text import vocabulary
from bert_tf.text.tokenizer import TextTokenizer

FORMAT_VERSION = 1
STAMP = "bert_tf"  # One more feature, in a file's first record. Other readers pass over it.
_GZIP = b"\x1f\x8b\x08"
_FRAME_BYTES = 16  # Around each record: its length, the length's checksum and its own checksum.
_RECORDS_TO_CHECK, _LARGEST_RECORD = 64, 1 << 26
_REMAKE = "Copy it again, or make it again with create_pretraining_data."


def make_stamp(tokenizer: TextTokenizer, options: InstanceOptions, **settings: Any) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "vocab_size": len(tokenizer.vocab),
        "vocab_fingerprint": vocabulary.fingerprint(tokenizer.vocab),
        "do_lower_case": tokenizer.do_lower_case,
        "settings": dataclasses.asdict(options) | settings,
    }


def write_records(path: str, chunks: Iterable[list[bytes]], stamp: dict[str, Any]) -> int:
    """Writes serialized examples, and returns their number."""
    count = 0
    with files.replacing(path) as temporary, tf.io.TFRecordWriter(temporary) as writer:
        for records in chunks:
            if records and not count:
                first = tf.train.Example.FromString(records[0])
                first.features.feature[STAMP].bytes_list.value.append(json.dumps(stamp).encode())
                records = [first.SerializeToString(deterministic=True), *records[1:]]
            for record in records:
                writer.write(record)
            count += len(records)
    return count


class FileFacts(NamedTuple):
    """What the start of an input file shows."""

    name: str
    is_empty: bool = False
    holds_records: bool = False
    is_compressed: bool = False
    settings: Mapping[str, Any] = {}  # Those that it was made with, if it has our stamp.
    fingerprint: str = ""


def starts_as_records(head: bytes) -> bool:
    """A TFRecord file opens with a small 64-bit length, and no text has four zero bytes there."""
    if head.startswith(_GZIP):
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head[:4096], 8)
    return head[4:8] == bytes(4) and any(head[:4]) and not head.startswith(_GZIP)


def is_ours(path: str) -> bool:
    """Whether `write_records` made the file. One without records is empty, and has no stamp."""
    with files.open_bytes(path) as file:
        head = file.peek()
    return not head or (starts_as_records(head) and b'{"format_version":' in head)


def read(file: FileFacts, size: int) -> Iterator[tf.Tensor]:
    """A file's records, `size` at a time, not yet parsed."""
    try:
        yield from tf.data.TFRecordDataset(file.name, "GZIP" if file.is_compressed else "").batch(size)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("}} ")[2].partition(" [Op:")[0].partition(" (")[0]
        raise UserError(f"{file.name} is cut short or damaged ({cause}). {_REMAKE}") from None


def _check_end(path: str, file: IO[bytes], head: bytes) -> None:
    """Some place near the end of an uncompressed file must hold a length that reaches exactly to the end."""
    reach = 4 * int.from_bytes(head[:8], "little") + (1 << 14)
    file.seek(max(file.seek(0, os.SEEK_END) - reach, 0))
    tail = file.read()
    lengths = np.ndarray(len(tail) - _FRAME_BYTES, "<i8", tail, strides=(1,))
    if not (lengths == np.arange(len(lengths), 0, -1)).any():
        raise _cut_short(path)


def _first_records(path: str, stream: Any) -> list[bytes]:
    """Reads them from the open file, as TensorFlow's reader would fetch its start again from a bucket."""
    records: list[bytes] = []
    try:
        for header in itertools.islice(iter(lambda: stream.read(12), b""), _RECORDS_TO_CHECK):
            size = int.from_bytes(header[:8], "little")
            record = stream.read(min(size, _LARGEST_RECORD) + 4)  # With its checksum, which `read` verifies.
            if len(record) < size + 4:
                raise _cut_short(path)
            records.append(record[:size])
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise _cut_short(path) from None
    return records


def _cut_short(path: str) -> UserError:
    return UserError(f"{path} is cut short or damaged: a record is not whole. {_REMAKE}")


@dataclasses.dataclass(frozen=True)
class RecordReader:
    """Reads records for one model, and refuses those that don't fit it."""

    options: InstanceOptions
    tokenizer: TextTokenizer

    @property
    def vocab_size(self) -> int:
        return len(self.tokenizer.vocab)

    def inspect(self, path: str) -> FileFacts:
        """Checks the first records and the end of a file, if it holds records.

        It opens the file once and reads towards its end, since on gs:// each jump back fetches 64 MiB.
        """
        if is_tfds(path):
            return FileFacts(path)
        with files.open_bytes(path) as file:
            head = file.peek()
            if not starts_as_records(head):
                return FileFacts(path, is_empty=not head)
            is_compressed = head.startswith(_GZIP)
            first = _first_records(path, gzip.GzipFile(fileobj=file) if is_compressed else file)
            settings = self._stamped_settings(path, self._features(path, first[0]))
            self.parse(path, tf.constant(first))
            fingerprint = sample_file(file)
            if not is_compressed:
                _check_end(path, file, head)
        return FileFacts(path, False, True, is_compressed, settings, fingerprint)

    def parse(self, path: str, records: tf.Tensor) -> Examples:
        spec = {
            name: tf.io.FixedLenFeature([size], tf.float32 if name == "masked_lm_weights" else tf.int64)
            for name, (size, _) in self._sizes().items()
        }
        try:
            examples = {name: value.numpy() for name, value in tf.io.parse_example(records, spec).items()}
        except tf.errors.InvalidArgumentError:
            for record in records.numpy():
                self._check_sizes(path, self._features(path, record))
            raise UserError(f"{path} holds features of the wrong type for pretraining. {_REMAKE}") from None
        self._check_values(path, examples)
        examples["next_sentence_labels"] = examples["next_sentence_labels"][:, 0]
        return {
            name: values if name == "masked_lm_weights" else values.astype(np.int32)
            for name, values in examples.items()
        }

    def _sizes(self) -> dict[str, tuple[int, str]]:
        """Each feature's size, and the flag that sets it."""
        tokens = self.options.max_seq_length, "max_seq_length"
        predictions = self.options.max_predictions_per_seq, "max_predictions_per_seq"
        return (
            dict.fromkeys(("input_ids", "input_mask", "segment_ids"), tokens)
            | dict.fromkeys(("masked_lm_positions", "masked_lm_ids", "masked_lm_weights"), predictions)
            | {"next_sentence_labels": (1, "")}
        )

    def _features(self, path: str, record: bytes) -> Any:
        try:
            return tf.train.Example.FromString(record).features.feature
        except DecodeError:
            raise UserError(f"{path} holds records that are not tf.train.Examples. {_REMAKE}") from None

    def _check_sizes(self, path: str, features: Any) -> None:
        for name, (size, flag) in self._sizes().items():
            if name not in features:
                raise UserError(
                    f"{path} is not pretraining data: it has {', '.join(sorted(features))}, but no {name}. "
                    "Give text, or the output of create_pretraining_data."
                )
            found = len(features[name].int64_list.value) + len(features[name].float_list.value)
            if found != size and flag:
                raise UserError(
                    f"{path} was made with --{flag}={found}, and this run has --{flag}={size}. "
                    f"Pass --{flag}={found}, or make the records again."
                )

    def _stamped_settings(self, path: str, features: Any) -> dict[str, Any]:
        """The settings in a first record's stamp, once that shows the file to fit this model."""
        if STAMP not in features:
            return {}
        try:
            stamp = json.loads(features[STAMP].bytes_list.value[0])
            version = stamp["format_version"]
            if version > FORMAT_VERSION:
                raise UserError(f"{path} has record format {version}, from a newer bert-tf. Upgrade bert-tf.")
            size, fingerprint = int(stamp["vocab_size"]), stamp["vocab_fingerprint"]
            lower_case = stamp["do_lower_case"]
        except (json.JSONDecodeError, LookupError, TypeError):
            raise UserError(f"{path} has a {STAMP} feature that cannot be read. {_REMAKE}") from None
        # Tokens that were added at the end of a vocabulary change no id.
        if size > self.vocab_size or vocabulary.fingerprint(self.tokenizer.vocab[:size]) != fingerprint:
            raise self._other_vocabulary(path, f"its {size:,} tokens are not this run's {self.vocab_size:,}")
        if self.tokenizer.do_lower_case != lower_case:
            raise UserError(
                f"{path} was made with --do_lower_case={lower_case}, and this run's model has the opposite. "
                f"Pass --do_lower_case={lower_case}, or make the records again."
            )
        return stamp.get("settings", {})

    def _check_values(self, path: str, examples: Examples) -> None:
        for name in ("input_ids", "masked_lm_ids"):
            largest = examples[name].max()
            if largest >= self.vocab_size:
                raise self._other_vocabulary(
                    path, f"it has the id {largest}, and this run has {self.vocab_size:,} tokens"
                )
        if (examples["input_ids"][:, 0] != self.tokenizer.marker_ids[0]).any():
            raise self._other_vocabulary(
                path, f"its sequences don't start with this run's {self.tokenizer.special.cls}"
            )
        last_position = examples["input_mask"].sum(axis=1, keepdims=True) - 1
        limits = dict.fromkeys(("input_mask", "segment_ids", "next_sentence_labels"), 1)
        for name, values in examples.items():
            limit = last_position if name == "masked_lm_positions" else limits.get(name, self.vocab_size)
            if not ((values >= 0) & (values <= limit)).all():
                raise UserError(f"{path} has a record whose {name} are out of range. {_REMAKE}")

    def _other_vocabulary(self, path: str, evidence: str) -> UserError:
        return UserError(
            f"{path} was made with another vocabulary: {evidence}. "
            "Use the --vocab_file and model that it was made for, or make the records again."
        )
