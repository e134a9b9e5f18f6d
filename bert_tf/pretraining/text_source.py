"""Pretraining examples from text, with new pairs and masks in every epoch."""

import copy
import functools
import logging
from collections.abc import Iterator
from typing import Self

import numpy as np

from bert_tf.data.batching import Chunk, Examples
from bert_tf.data.hosts import Hosts
from bert_tf.errors import UserError
from bert_tf.options.data import InstanceOptions
from bert_tf.pretraining import pairs, store
from bert_tf.pretraining.cache import tokenized
from bert_tf.pretraining.corpus import Corpus
from bert_tf.pretraining.examples import Source
from bert_tf.pretraining.masking import Masker
from bert_tf.text.tokenizer import TextTokenizer

logger = logging.getLogger(__name__)

# These decide which example comes when. Changing one moves the place at which a run resumes.
SEQUENCES_PER_BLOCK = 64
BLOCKS_PER_CHUNK = 192
_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS, _FEWEST_BLOCKS_TO_SPLIT = 0.05, 1 << 18, 100


class TextSource(Source):
    """Each chunk is made of blocks of text from all over the corpus."""

    is_text = True

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: TextTokenizer,
        options: InstanceOptions,
        seed: int,
        threads: int | None = None,
        cache_dir: str | None = None,
        hosts: Hosts | None = None,
    ) -> None:
        self.options, self.seed, self._tokenizer = options, seed, tokenizer
        self._markers = tokenizer.marker_ids
        self._name, self.fingerprint = str(corpus), corpus.fingerprint
        self._file = tokenized(corpus, tokenizer, threads, cache_dir, hosts or Hosts())
        self._store = store.TokenStore(self._file, SEQUENCES_PER_BLOCK * options.max_seq_length)
        self._blocks = np.arange(self._store.num_blocks)
        self.checksum = self._store.checksum
        self._report()

    def hold_out(self) -> tuple[Self, Self] | None:
        """The text to train on, and a twentieth or less from all over the corpus. None if there is too little."""
        length, tokens = self.options.max_seq_length, self._store.num_tokens
        size = max(tokens // _FEWEST_BLOCKS_TO_SPLIT, length)
        blocks = self._store if size >= SEQUENCES_PER_BLOCK * length else store.TokenStore(self._file, size)
        count = round(blocks.num_blocks * min(_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS / tokens))
        if not count:
            return None
        rest, held = copy.copy(self), copy.copy(self)
        rest._store = held._store = blocks
        held._blocks = (2 * np.arange(count) + 1) * blocks.num_blocks // (2 * count)
        rest._blocks = np.setdiff1d(np.arange(blocks.num_blocks), held._blocks)
        return rest, held

    @property
    def num_tokens(self) -> int:
        return int(self._store.block_sizes[self._blocks].sum())

    @property
    def num_examples(self) -> int:
        """Counted in one chunk of an epoch, which is all of it up to about 12,000 examples."""
        blocks = split_into_chunks(np.random.default_rng(0).permutation(self._blocks))[0]
        fraction = self._store.block_sizes[blocks].sum() / self.num_tokens
        return round(self.chunk(blocks, np.random.default_rng(0)).size / fraction)

    def lazy_chunks(self, epoch: int, skip: int = 0) -> Iterator[Chunk]:
        chunks = split_into_chunks(self.shuffled_blocks(epoch))
        for index in range(skip, len(chunks)):
            yield self.chunk(chunks[index], np.random.default_rng([self.seed, epoch, index + 1]))

    def shuffled_blocks(self, epoch: int) -> np.ndarray:
        return self._blocks[np.random.default_rng([self.seed, epoch]).permutation(len(self._blocks))]

    def chunk(self, blocks: np.ndarray, rng: np.random.Generator) -> Chunk:
        """The shuffled examples of the given blocks, which may repeat.

        All that is random is drawn now, so an example is the same whichever others are built with it.
        """
        options, loaded = self.options, np.unique(blocks)
        others = self._store.blocks_with_other_documents(loaded)
        # If the blocks hold only one document, a few more are loaded to draw random segments from.
        if len(others):
            own = np.intersect1d(others, self._blocks)
            loaded = np.union1d(loaded, rng.choice(own if len(own) else others, 16))
        text = self._store.read(loaded, longest_sentence=options.max_seq_length - 3)
        repeats = np.bincount(np.searchsorted(loaded, blocks), minlength=len(loaded))[text.blocks]
        chosen = pairs.choose_pairs(text, np.repeat(np.arange(len(repeats)), repeats), options, rng)
        chosen = pairs.truncate(chosen[rng.permutation(len(chosen))], options.max_seq_length, rng)
        padded = np.pad(text.ids, options.max_seq_length)

        def sequences(rows: np.ndarray) -> Examples:
            return pairs.lay_out(padded, chosen[rows], options.max_seq_length, *self._markers)

        masker = Masker(self._tokenizer, options)
        draws = masker.draw(pairs.lengths(chosen), sequences, rng)
        return Chunk(len(chosen), functools.partial(masker.mask, sequences, draws))

    def warn_if_masks_are_capped(self) -> None:
        options = self.options
        needed = round(options.max_seq_length * options.masked_lm_prob)
        if options.masked and needed > options.max_predictions_per_seq:
            logger.warning(
                "Long sequences get fewer masks than --masked_lm_prob asks for. "
                "--max_predictions_per_seq=%d would allow them all.",
                needed,
            )

    def _report(self) -> None:
        tokens, documents = self._store.num_tokens, self._store.num_documents
        if tokens == documents:
            raise UserError(
                f"There is no running text in {self._name}. Check --input_file and --input_format."
            )
        if documents == 1 and self.options.next_sentence:
            raise UserError(
                f"{self._name} is a single document, and a random next sentence must come from another. Put a "
                "blank line between documents, or pass --input_format=documents if each line is one."
            )
        logger.info("The corpus has %s tokens in %s documents.", f"{tokens:,}", f"{documents:,}")
        if self._store.num_lone_tokens:
            logger.warning("%d documents of one token are too short for a pair.", self._store.num_lone_tokens)


def split_into_chunks(blocks: np.ndarray) -> list[np.ndarray]:
    return np.array_split(blocks, -(-len(blocks) // BLOCKS_PER_CHUNK))
