"""The runtime's pieces, offsets and words are those of the tokenizer that trains, for each kind of tokenizer."""

import dataclasses
import random

import numpy as np
import pytest

from bert_tf.checkpoints import export_folder
from bert_tf.checkpoints.checkpoint import Export
from bert_tf.checkpoints.loading import load_without_weights
from bert_tf.runtime.folder import read_export
from bert_tf.runtime.offsets import Offsets
from bert_tf.runtime.tokenizer import Tokenizer
from bert_tf.text.strings import as_tensor
from tests.export.models import SENTENCES
from tests.support import SMALL_CLASSIFIER

PARTS = [
    *["the", "keeper's", "unaffable", "Zürich", "cafe\u0301", "İstanbul", "ΟΔΟΣ", "straße", "ﬁne", "½", "™"],
    *["北京", "ｶﾞｷﾞ", "한국어", "हिन्दी", "น้ำ", "🙂", "👩‍👩‍👧", "☃☃", "ꙮ"],
    *["[SEP]", "[MASK]", "<s>", "</s>", "<mask>", "##", "▁", ".", ",", "-", "…", "“", "≠", "3.5%"],
    *[
        "\u200b",
        "\u00ad",
        "\ue000",
        "\x00",
        "\x0c",
        "\x85",
        "\ufffd",
        "\ud800",
        "\u0301",
        "x" * 150,
        "y" * 210,
    ],
    *[" "] * 25,
    *["  ", "\n", "\t", "\u00a0", "\u3000"],
]
HUB = [
    "google-bert/bert-base-cased",
    "distilbert/distilroberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "cross-encoder/nli-deberta-v3-small",
]


@pytest.mark.parametrize(
    "source", [SMALL_CLASSIFIER, *(pytest.param(name, marks=pytest.mark.slow) for name in HUB)]
)
def test_pieces_offsets_and_words_are_those_of_training(tmp_path, source):
    checkpoint = dataclasses.replace(
        load_without_weights(str(source)), task="tagging", settings={"max_seq_length": 16}
    )
    export_folder.write_description(checkpoint, Export(str(tmp_path), "litert", "float32", ""))
    (tmp_path / "model.tflite").touch()
    tokenizer, rng = Tokenizer(read_export(tmp_path)), random.Random(0)
    texts = [*SENTENCES, *("".join(rng.choices(PARTS, k=rng.randrange(12))) for _ in range(400))]

    trained, offsets = checkpoint.tokenizer(), Offsets(tokenizer)
    pieces = trained.tokenize_with_offsets(as_tensor(texts))
    begins, word_ends = (
        pieces.ids.with_values(each).to_list() for each in trained.words(as_tensor(texts), pieces)
    )
    rows = zip(
        texts,
        pieces.ids.to_list(),
        pieces.starts.to_list(),
        pieces.ends.to_list(),
        begins,
        word_ends,
        strict=True,
    )
    wrong = []
    for text, ids, starts, ends, is_first, word_end in rows:
        words = [(at, starts[at], word_end[at]) for at in np.flatnonzero(is_first)]
        if tokenizer.encode([text]) != [ids]:
            wrong.append(("ids", text))
        elif offsets.pieces(text, ids) != list(zip(starts, ends, strict=True)):
            wrong.append(("offsets", text, offsets.pieces(text, ids), list(zip(starts, ends, strict=True))))
        elif offsets.words(text, ids) != words:
            wrong.append(("words", text, offsets.words(text, ids), words))
    assert not wrong, (len(wrong), sorted(wrong, key=lambda each: len(each[1]))[:10])
