"""The corpus as token ids on the local disk.

Text is tokenized once. After that any block of it can be read at once, whatever its format or
compression was, which gives a shuffle over the whole corpus in flat memory.
"""

import os
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from tqdm import tqdm

from bert_tf.pretraining.corpus import END, Continuation, Corpus
from bert_tf.pretraining.parallel import ordered_map
from bert_tf.text.spec import BPE
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer

VERSION = 1  # Part of the name of a kept store. Raise it when the same text would give other bytes.
# A token is stored as one int32: its id, and two bits for what it is the first token of.
_OPENS_SENTENCE, _OPENS_DOCUMENT = 1 << 29, 1 << 30
_TOKEN = np.dtype("<i4")


class Passages(NamedTuple):
    """Blocks of the corpus. A passage is what one block holds of one document."""

    ids: np.ndarray  # [tokens]
    bounds: np.ndarray  # [sentences + 1] Sentence i is ids[bounds[i] : bounds[i + 1]].
    splits: np.ndarray  # [passages + 1] Passage i is the sentences splits[i] : splits[i + 1].
    documents: np.ndarray  # [passages] The number of each one's document, in rising order.
    blocks: np.ndarray  # [passages] Which of the requested blocks it lies in.


def encode(corpus: Corpus, tokenizer: TextTokenizer, threads: int | None) -> Iterator[bytes]:
    """The bytes of a corpus's store."""
    compiled = tokenizer.compiled_tokenize.get_concrete_function()

    def tokenize(lines: list[str]) -> tuple[np.ndarray, ...]:
        # A sentence follows a space, which BPE makes a part of its first piece.
        spaced = (line and f" {line.lstrip()}" for line in lines) if tokenizer.spec.kind == BPE else lines
        ids, ends = compiled(as_tensor(spaced)), np.cumsum([line == END for line in lines])
        continues = np.array([isinstance(line, Continuation) for line in lines])
        return ids.values.numpy(), ids.row_splits.numpy(), ends, continues

    ends_before, last_document = 0, -1
    with tqdm(desc="Tokenizing", unit=" tokens", unit_scale=True, disable=None, leave=False) as progress:
        for ids, splits, ends, continues in ordered_map(tokenize, corpus.batches(), threads):
            has_tokens = np.diff(splits) > 0
            starts, documents = splits[:-1][has_tokens], ends_before + ends[has_tokens]
            ids[splits[:-1][has_tokens & ~continues]] |= _OPENS_SENTENCE
            ids[starts[np.diff(documents, prepend=last_document) > 0]] |= _OPENS_DOCUMENT
            ends_before, last_document = ends_before + ends[-1], documents.max(initial=last_document)
            progress.update(len(ids))
            yield ids.astype(_TOKEN).tobytes()


class TokenStore:
    """Reads the bytes of `encode` in blocks of about `block_tokens` tokens."""

    def __init__(self, file: IO[bytes], block_tokens: int) -> None:
        self._file, self._block_tokens = file, block_tokens
        self.num_tokens = os.fstat(file.fileno()).st_size // _TOKEN.itemsize
        starts, first_documents, last_documents = [0], [], []
        self.num_documents = self.num_lone_tokens = self.checksum = 0
        while starts[-1] < self.num_tokens:
            block = self._next_block(starts[-1])
            self.checksum, opens = zlib.crc32(block.data, self.checksum), block & _OPENS_DOCUMENT > 0
            first_documents.append(self.num_documents + int(opens[0]) - 1)
            self.num_documents += int(opens.sum())
            self.num_lone_tokens += int((opens[:-1] & opens[1:]).sum())
            last_documents.append(self.num_documents - 1)
            starts.append(starts[-1] + len(opens))
        self.num_blocks = len(starts) - 1
        self._starts, self.block_sizes = np.array(starts), np.diff(starts)
        self._first_documents, self._last_documents = np.array(first_documents), np.array(last_documents)

    def blocks_with_other_documents(self, blocks: np.ndarray) -> np.ndarray:
        """If `blocks` hold a single document, the blocks that hold any other. Otherwise none."""
        first, last = self._first_documents[blocks].min(), self._last_documents[blocks].max()
        if first != last:
            return blocks[:0]
        return np.flatnonzero((self._first_documents != first) | (self._last_documents != first))

    def read(self, blocks: np.ndarray, longest_sentence: int) -> Passages:
        """The given blocks, which are in rising order. Sentences that are too long come in several parts."""
        parts = [self._tokens(self._starts[block], self._starts[block + 1]) for block in blocks]
        block_starts = np.cumsum([0, *map(len, parts[:-1])])
        tokens = np.concatenate(parts)
        tokens[block_starts] |= _OPENS_SENTENCE
        bounds = _subdivide(
            np.append(np.flatnonzero(tokens >= _OPENS_SENTENCE), len(tokens)), longest_sentence
        )

        starts = np.union1d(np.flatnonzero(tokens >= _OPENS_DOCUMENT), block_starts)
        block = np.searchsorted(block_starts, starts, side="right") - 1
        place_in_block = np.arange(len(starts)) - np.searchsorted(starts, block_starts)[block]
        return Passages(
            ids=tokens & (_OPENS_SENTENCE - 1),
            bounds=bounds,
            splits=np.searchsorted(bounds, np.append(starts, len(tokens))),
            documents=self._first_documents[blocks][block] + place_in_block,
            blocks=block,
        )

    def _next_block(self, start: int) -> np.ndarray:
        """Runs on to the end of the document if that is near, or else to the end of the sentence."""
        size, longest = self._block_tokens, self._block_tokens * 5 // 4
        tokens = self._tokens(start, start + longest)
        if len(tokens) < longest:
            return tokens
        return tokens[: size + np.argmax(tokens[size:] & (_OPENS_DOCUMENT | _OPENS_SENTENCE))]

    def _tokens(self, start: int, stop: int) -> np.ndarray:
        size = _TOKEN.itemsize
        return np.frombuffer(os.pread(self._file.fileno(), (stop - start) * size, start * size), _TOKEN)


def _subdivide(bounds: np.ndarray, longest: int) -> np.ndarray:
    """Cuts sentences that fit in no example into parts that fit in pairs, so that their text is not lost."""
    too_long = np.flatnonzero(np.diff(bounds) > longest)
    cuts = [np.arange(bounds[index], bounds[index + 1], (longest + 1) // 2)[1:] for index in too_long]
    return np.sort(np.concatenate([bounds, *cuts]))
