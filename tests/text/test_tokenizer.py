import itertools
import unicodedata

import pytest
import tensorflow as tf
import tensorflow_text as tf_text
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.text import sequences
from bert_tf.text.strings import as_tensor, cut
from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.text.wordpiece import normalize

VOCAB = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[",
    "]",
    "sep",
    "山",
    "cafe",
    "a",
    "b",
    "e",
    "##a",
    "##b",
    "##e",
]
UNCASED, CASED = TextTokenizer(VOCAB), TextTokenizer(VOCAB, do_lower_case=False)
TEXTS = st.lists(st.text("abeABÉéİΣ한山[] \t\n\u0301\u200b\u00a0\x00\x0c😀") | st.text(), max_size=4)


def spans(tokenizer, text):
    pieces = tokenizer.tokenize_with_offsets(as_tensor([text]))
    return [text[start:end] for start, end in zip(pieces.starts.values, pieces.ends.values, strict=True)]


def test_a_literal_separator_stays_text():
    assert UNCASED.encode(["a [SEP]"]) == [[9, 4, 6, 5]]


def test_offsets_point_into_the_text_as_given():
    text = "\u200b CAFE\u0301山ab\u200be " + "a" * 300 + " \ud800😀"
    assert spans(UNCASED, text) == ["CAFE\u0301", "山", "a", "b", "e", "a" * 300, "😀"]


@given(TEXTS, st.sampled_from([UNCASED, CASED]))
def test_each_span_normalises_to_its_piece(texts, tokenizer):
    pieces = tokenizer.tokenize_with_offsets(as_tensor(texts))
    assert pieces.ids.to_list() == tokenizer.encode(texts)
    for text, ids, starts, ends in zip(texts, *(field.to_list() for field in pieces), strict=True):
        assert starts == sorted(starts)
        assert all(0 <= start < end <= len(text) for start, end in zip(starts, ends, strict=True))
        shown = as_tensor(text[start:end] for start, end in zip(starts, ends, strict=True))
        for id, normal in zip(ids, normalize(shown, tokenizer.do_lower_case).numpy(), strict=True):
            assert VOCAB[id] in ("[UNK]", normal.decode().strip(), "##" + normal.decode().strip())


def test_invalid_bytes_count_as_one_character_and_give_no_piece():
    pieces = UNCASED.tokenize_with_offsets(tf.constant([b"\xff a"]))
    assert [field.to_list() for field in pieces] == [[[9]], [[2]], [[3]]]
    assert cut(tf.constant([b"\xff a"]), tf.constant([[2]]), tf.constant([[3]])).numpy().tolist() == [[b"a"]]


def test_the_last_of_repeated_entries_counts():
    assert TextTokenizer([*VOCAB, "", "a"]).encode(["a"]) == [[16]]


def test_one_string_is_not_a_list():
    with pytest.raises(TypeError, match="list of texts"):
        UNCASED.encode("a")


@given(st.integers(0, 20), st.integers(0, 20), st.integers(5, 24))
def test_a_pair_loses_pieces_from_its_longer_side(first, second, length):
    a, b = list(range(100, 100 + first)), list(range(200, 200 + second))
    segments = [tf.ragged.constant([ids], tf.int32, ragged_rank=1) for ids in (a, b)]
    features = sequences.truncate_and_assemble(UNCASED, segments, length)
    while len(a) + len(b) > length - 3:
        (a if len(a) > len(b) else b).pop()
    padding = [0] * (length - len(a) - len(b) - 3)
    assert features["input_ids"][0].numpy().tolist() == [2, *a, 3, *b, 3, *padding]
    assert features["segment_ids"][0].numpy().tolist() == [0] * (len(a) + 2) + [1] * (len(b) + 1) + padding
    assert bool(features["truncated"][0]) == (first + second > length - 3)


@pytest.mark.parametrize(
    ("truncation", "kept"), [("head", [10, 11, 12]), ("tail", [14, 15, 16]), ("head_and_tail", [10, 11, 16])]
)
def test_truncation(truncation, kept):
    pieces = tf.ragged.constant([[20], list(range(10, 17))])
    features = sequences.truncate_and_assemble(UNCASED, [pieces], 5, truncation)
    assert features["input_ids"].numpy().tolist() == [[2, 20, 3, 0, 0], [2, *kept, 3]]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=4), st.integers(5, 16), st.integers(1, 20))
def test_windows_give_each_piece_one_owner_in_order(sizes, length, stride):
    pieces = tf.RaggedTensor.from_row_lengths(tf.range(sum(sizes)) + 100, sizes)
    windows = sequences.slide(UNCASED, pieces, length, stride)
    assert windows.inputs["input_ids"][windows.max_context].numpy().tolist() == list(
        range(100, 100 + sum(sizes))
    )
    assert set(windows.text.numpy()) == set(range(len(sizes)))


def test_a_long_run_of_marks_is_cut_before_it_is_sorted(monkeypatch):
    seen, sort = [], tf_text.normalize_utf8
    monkeypatch.setattr(
        tf_text, "normalize_utf8", lambda texts, form: seen.append(texts) or sort(texts, form)
    )
    texts = ["a" + "\u0301\u0316" * 500 + "b", "a" + "\U0001d16d\U0001d165" * 500]
    assert normalize(as_tensor(texts), do_lower_case=True).numpy()[0] == b"ab"
    for text in seen[0].numpy():
        runs = itertools.groupby(text.decode(), lambda character: unicodedata.combining(character) > 0)
        assert max(len(list(run)) for _, run in runs) <= 100
