"""The two steps that BERT's successors add to a tokenizer: NFC, and SentencePiece's byte fallback."""

import io
import unicodedata

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.text import composition
from bert_tf.text.bpe import SYMBOLS
from bert_tf.text.spec import BPE, TokenizerSpec
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer

BYTES = TextTokenizer(SYMBOLS, False, TokenizerSpec(BPE, composes=True))


@given(
    st.lists(
        st.text("ae \n\u0301\u0323\u0958\u212b\u1100\u1161\u11a8\uac00\u09c7\u09be北", max_size=8), max_size=3
    )
)
def test_composition_is_nfc(texts):
    composed = [text.decode() for text in composition.compose(as_tensor(texts)).numpy()]
    assert composed == [unicodedata.normalize("NFC", text) for text in texts]


def test_offsets_point_into_the_text_as_it_was_given():
    texts = ["e\u0301a", "", "\u0958b"]  # NFC joins the first two characters, and splits U+0958 in two.
    pieces = BYTES.tokenize_with_offsets(as_tensor(texts))
    assert pieces.starts.to_list() == [[0, 0, 2], [], [0] * 6 + [1]]
    assert pieces.ends.to_list() == [[2, 2, 3], [], [1] * 6 + [2]]


def test_a_word_ends_with_its_text():
    texts = as_tensor(["北", "\u200babcdefgh"])
    _, ends = BYTES.words(texts, BYTES.tokenize_with_offsets(texts))
    assert ends[:3].numpy().tolist() == [1, 1, 1]


@pytest.mark.slow
def test_byte_fallback_gives_sentencepieces_ids(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the ferry leaves at dawn", "bees keep a hive warm all winter"] * 20),
        model_writer=model,
        vocab_size=290,
        hard_vocab_limit=False,
        byte_fallback=True,
        **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "minloglevel": 2},
        **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"},
    )
    (tmp_path / "spm.model").write_bytes(model.getvalue())
    vocab, lower, spec, _ = read_tokenizer(str(tmp_path), "deberta-v2")
    texts = ["the 北京 ferry", "", "Zürich 🐝 bees  ", "ﬁne"]
    pieces = TextTokenizer(vocab, lower, spec).tokenize_with_offsets(as_tensor(texts))
    assert pieces.ids.to_list() == sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(
        texts
    )
    spans = zip(pieces.ids[0].numpy(), pieces.starts[0].numpy(), pieces.ends[0].numpy(), strict=True)
    assert (
        "".join(texts[0][start:end] for id, start, end in spans if vocab[id].startswith("<0x"))
        == "北北北京京京"
    )
