"""SentencePiece's unigram model, as XLM-RoBERTa has it, through tensorflow-text's op."""

from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from bert_tf.text.spec import TokenizerSpec
from bert_tf.text.strings import (
    CUT,
    WHITESPACE,
    Pieces,
    in_characters,
    split_at_cuts,
    spread,
    starts_within,
    valid_utf8,
)

SPACE_MARK = "▁"


class Unigram:
    """The op gets a model whose pieces stand at their ids in `vocab`, so that no id needs shifting."""

    def __init__(self, vocab: Sequence[str], spec: TokenizerSpec) -> None:
        model = sentencepiece_model_pb2.ModelProto()
        kinds = model.SentencePiece
        for token, score in zip(vocab, spec.scores, strict=False):
            kind = (
                kinds.UNKNOWN
                if token == spec.special.unk
                else kinds.CONTROL
                if token in spec.special
                else kinds.NORMAL
            )
            model.pieces.add(piece=token, score=score, type=kind)
        model.normalizer_spec.precompiled_charsmap = spec.character_map
        self.resource = tf_text.SentencepieceTokenizer(model.SerializeToString())  # An export must track it.

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        chunks, distinct, index = self._chunks(valid_utf8(texts))
        ids = self.resource.tokenize(tf.strings.regex_replace(distinct, f"[{WHITESPACE}]", ""))
        pieces = spread(ids.row_splits, index, chunks)
        return pieces.with_values(tf.gather(ids.values, pieces.values))

    def tokenize_with_offsets(self, texts: tf.Tensor) -> Pieces:
        texts = valid_utf8(texts)
        chunks, distinct, index = self._chunks(texts)
        words = tf.strings.regex_replace(distinct, f"[{WHITESPACE}]", "")
        ids, starts, ends = self.resource.tokenize_with_offsets(words)
        pieces = spread(ids.row_splits, index, chunks)
        chunk_starts = starts_within(chunks.with_values(tf.strings.length(chunks.values)))
        origin = tf.repeat(chunk_starts, tf.gather(ids.row_lengths(), index))
        starts, ends = (
            pieces.with_values(origin + tf.cast(tf.gather(each.values, pieces.values), tf.int32))
            for each in (starts, ends)
        )
        return in_characters(
            texts, Pieces(pieces.with_values(tf.gather(ids.values, pieces.values)), starts, ends)
        )

    def _chunks(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
        """Each word with the spaces after it, the distinct ones of those, and which of them each is."""
        chunks = split_at_cuts(tf.strings.regex_replace(texts, f"[{WHITESPACE}]+", rb"\0" + CUT))
        return chunks, *tf.unique(chunks.values)
