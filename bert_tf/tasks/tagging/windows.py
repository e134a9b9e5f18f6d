"""A tagger's windows on a text, and where each word stands in them.

A long text is read in windows that overlap by half. A word is tagged once, at its first piece, in the window
that gives it most context. Features named `word_*` have a column for each of a window's own words.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.data.batching import Examples
from bert_tf.modeling.model import Tensors
from bert_tf.tasks.tagging.tags import Sentence
from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer


def on_text(tokenizer: TextTokenizer, texts: tf.Tensor, length: int) -> Tensors:
    """Windows on raw texts, in which a word is what the tokenizer finds between spaces and punctuation."""
    pieces = tokenizer.tokenize_with_offsets(texts)
    begins_word, word_ends = tokenizer.words(texts, pieces)
    offsets = {"word_starts": pieces.starts.values, "word_ends": word_ends}
    return _windows(tokenizer, pieces.ids, begins_word, length, offsets)


def on_words(
    tokenizer: TextTokenizer, texts: Sequence[Sequence[Sentence]], length: int, per_word: Examples
) -> Tensors:
    """Windows on texts that a file has split into words. `per_word` has values, such as labels, to go with them."""
    words = (word for text in texts for sentence in text for word in tokenizer.spaced(sentence.words))
    pieces = tokenizer.tokenize(as_tensor(words))
    # A word of invisible characters has no pieces, but must get a tag. It is read as [UNK].
    sizes = pieces.row_lengths().numpy()
    ids = np.insert(pieces.values, pieces.row_starts()[sizes == 0], tokenizer.id_of(tokenizer.special.unk))
    sizes = np.maximum(sizes, 1)

    word_splits = np.cumsum([0, *sizes])
    words_in_text = [sum(len(sentence.words) for sentence in text) for text in texts]
    text_splits = word_splits[np.cumsum([0, *words_in_text])]
    begins_word = np.isin(np.arange(len(ids)), word_splits)
    per_piece = {name: np.repeat(values, sizes) for name, values in per_word.items()}
    return _windows(
        tokenizer, tf.RaggedTensor.from_row_splits(ids, text_splits), begins_word, length, per_piece
    )


def _windows(
    tokenizer: TextTokenizer, ids: tf.RaggedTensor, begins_word: tf.Tensor, length: int, per_piece: Tensors
) -> Tensors:
    """Each word gets the values in `per_piece` of its first piece."""
    windows = sequences.slide(tokenizer, ids, length, stride=max((length - 2) // 2, 1))
    is_own_word = sequences.take(tf.cast(begins_word, tf.int32), windows.piece, windows.max_context)
    positions = tf.math.top_k(is_own_word, length).indices  # A stable sort: own words first, in their order.
    mask = tf.gather(is_own_word, positions, batch_dims=1)
    piece = tf.gather(windows.piece, positions, batch_dims=1)
    words = {name: sequences.take(values, piece, mask > 0) for name, values in per_piece.items()}
    return windows.inputs | words | {"text": windows.text, "word_positions": positions, "word_mask": mask}
