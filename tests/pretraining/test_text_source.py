import itertools
import shutil

import numpy as np
import pytest

from bert_tf.data.batching import concatenate, select
from bert_tf.errors import UserError
from bert_tf.options.data import InstanceOptions
from bert_tf.pretraining import sources, store, text_source
from bert_tf.pretraining.masking import unmask
from bert_tf.text.tokenizer import TextTokenizer
from tests.support import GOOGLE_TINY, SHARED, needs_shared


def open_text(path, tokenizer, seed=1, cache_dir=None, **options):
    options = InstanceOptions(**{"max_seq_length": 64} | options)
    return sources.open_source([str(path)], tokenizer, options, seed, cache_dir=cache_dir)


def epoch_of(path, tokenizer, **options):
    return concatenate(list(open_text(path, tokenizer, **options).chunks(0)))


def segments(examples, tokenizer):
    """(tokens of A, tokens of B, label) for each example, checking its layout on the way."""
    for row, ids in enumerate(unmask(examples)["input_ids"]):
        size = examples["input_mask"][row].sum()
        tokens = [tokenizer.vocab[id] for id in ids[:size]]
        middle = tokens.index("[SEP]")
        assert (tokens[0], tokens[-1]) == ("[CLS]", "[SEP]") and 1 < middle < size - 2
        assert not ids[size:].any()
        assert np.flatnonzero(examples["segment_ids"][row]).tolist() == list(range(middle + 1, size))
        yield tokens[1:middle], tokens[middle + 1 : -1], examples["next_sentence_labels"][row]


def numbers(tokens, kind):
    return [int(token[1:]) for token in tokens if token[0] == kind]


def rates(examples, tokenizer):
    """The shares of tokens chosen; of those, masked, kept and replaced; and of random pairs."""
    used = examples["masked_lm_weights"] > 0
    shown = np.take_along_axis(examples["input_ids"], examples["masked_lm_positions"], axis=1)[used]
    masked, same = (
        np.mean(shown == tokenizer.id_of("[MASK]")),
        np.mean(shown == examples["masked_lm_ids"][used]),
    )
    chosen = used.sum() / examples["input_mask"].sum()
    return chosen, masked, same, 1 - masked - same, examples["next_sentence_labels"].mean()


def test_next_segments_follow_and_random_ones_come_from_other_documents(corpus_file, tokenizer):
    seen = set()
    for a, b, is_random in segments(epoch_of(corpus_file, tokenizer), tokenizer):
        assert len(set(numbers(a, "d"))) <= 1 and len(set(numbers(b, "d"))) <= 1
        if numbers(a, "d") and numbers(b, "d"):
            assert (numbers(a, "d")[0] != numbers(b, "d")[0]) == is_random
        own = a if is_random else a + b
        steps = np.diff(numbers(own, "s"))
        may_be_truncated = len(a + b) == 64 - 3
        assert (steps > 0).all() if may_be_truncated else (steps == 1).all()
        seen |= {(numbers(own, "d") or [-1])[0] * 400 + sentence for sentence in numbers(own, "s")}
    assert len(seen) > 0.9 * 6000


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (1, 0, 0), (0, 0.2, 0.8)])
@pytest.mark.parametrize("whole", [False, True])
def test_rates(corpus_file, tokenizer, shares, whole):
    flags = dict(zip(("mask_token_prob", "same_token_prob", "random_token_prob"), shares, strict=True))
    source = open_text(corpus_file, tokenizer, do_whole_word_mask=whole, **flags)
    examples = concatenate([chunk for epoch in range(10) for chunk in source.chunks(epoch)])
    assert rates(examples, tokenizer) == pytest.approx((0.15, *shares, 0.5), abs=0.012)
    assert not np.isin(examples["masked_lm_ids"], [tokenizer.id_of("[CLS]"), tokenizer.id_of("[SEP]")]).any()


@pytest.mark.slow
@needs_shared
def test_rates_on_wikipedia_are_the_papers():
    tokenizer = TextTokenizer(GOOGLE_TINY / "vocab.txt")
    examples = epoch_of(SHARED / "data" / "corpus" / "enwiki", tokenizer, max_seq_length=128)
    *masks, pairs = rates(examples, tokenizer)
    assert masks == pytest.approx([0.15, 0.8, 0.1, 0.1], abs=0.003)
    assert pairs == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("whole", [False, True])
def test_whole_word_masking_never_parts_a_word(corpus_file, tokenizer, whole):
    examples = epoch_of(corpus_file, tokenizer, do_whole_word_mask=whole, max_predictions_per_seq=7)
    ids = unmask(examples)["input_ids"]
    chosen = np.zeros(ids.shape, bool)
    np.put_along_axis(chosen, examples["masked_lm_positions"], examples["masked_lm_weights"] > 0, axis=1)
    continues = (ids[:, 1:] == tokenizer.id_of("##x")) & (ids[:, :-1] > tokenizer.id_of("."))
    assert chosen[:, 1:][continues].any() and chosen.sum(axis=1).max() == 7
    assert (chosen[:, 1:] == chosen[:, :-1])[continues].all() == whole


def test_short_sequences(corpus_file, tokenizer):
    usual, short = (epoch_of(corpus_file, tokenizer, short_seq_prob=p)["input_mask"].mean() for p in (0, 1))
    assert usual > 0.9 and 0.5 < short < 0.7


def test_one_sentence_documents_give_both_labels_at_the_same_lengths(write_corpus, tokenizer):
    source = open_text(write_corpus([1] * 400), tokenizer)
    examples = concatenate([chunk for epoch in range(5) for chunk in source.chunks(epoch)])
    is_random, sizes = examples["next_sentence_labels"] > 0, examples["input_mask"].sum(axis=1)
    assert len(sizes) == 2000 and is_random.mean() == pytest.approx(0.5, abs=0.04)
    assert sizes[is_random].mean() == pytest.approx(sizes[~is_random].mean(), abs=0.5)


def test_ablations(write_corpus, tokenizer):
    examples = epoch_of(write_corpus([300]), tokenizer, next_sentence=False, masked=False)
    assert not examples["next_sentence_labels"].any() and not examples["masked_lm_weights"].any()
    assert tokenizer.id_of("[MASK]") not in examples["input_ids"]


def test_an_endless_sentence_is_not_cut_down_to_one_example(tmp_path, tokenizer):
    (tmp_path / "a").write_text("d0 " * 30_000 + "\n\n" + "d1 " * 30_000)
    assert epoch_of(tmp_path, tokenizer, next_sentence=False)["input_mask"].sum() > 58_000


def test_chunks_depend_on_the_seed_and_epoch_alone(corpus_file, tokenizer, monkeypatch):
    monkeypatch.setattr(text_source, "BLOCKS_PER_CHUNK", 4)

    def chunks(seed, epoch, skip=0):
        source = open_text(corpus_file, tokenizer, seed)
        return [chunk["input_ids"].tobytes() for chunk in source.chunks(epoch, skip)]

    first = chunks(1, 0)
    assert len(first) > 2 and chunks(1, 0, skip=2) == first[2:] and chunks(1, 0, skip=99) == []
    assert not set(first) & set(chunks(1, 1) + chunks(2, 0))


def test_chunks_mix_the_whole_corpus(corpus_file, tokenizer, monkeypatch):
    monkeypatch.setattr(text_source, "SEQUENCES_PER_BLOCK", 4)
    monkeypatch.setattr(text_source, "BLOCKS_PER_CHUNK", 20)
    for chunk in open_text(corpus_file, tokenizer).chunks(0):
        documents = {number for a, _, _ in segments(chunk, tokenizer) for number in numbers(a, "d")}
        assert len(documents) > 10 and max(documents) - min(documents) > 30


def test_an_enormous_document_comes_in_bounded_chunks_and_is_paired_with_others(
    write_corpus, tokenizer, monkeypatch
):
    monkeypatch.setattr(text_source, "BLOCKS_PER_CHUNK", 2)
    for chunk in open_text(write_corpus([5000, 20]), tokenizer).chunks(0):
        assert len(chunk["input_ids"]) < 300 and 0.3 < chunk["next_sentence_labels"].mean() < 0.7
        for a, b, is_random in segments(chunk, tokenizer):
            assert not (is_random and set(numbers(a, "d")) & set(numbers(b, "d")))


def test_documents_are_counted_across_batches(write_corpus, tokenizer, caplog, monkeypatch):
    monkeypatch.setattr(sources.Corpus.batches, "__defaults__", (40,))
    open_text(write_corpus([1, 2, 7, 1, 1, 3] * 5), tokenizer)
    assert "in 30 documents" in caplog.text


def test_the_fingerprint_follows_the_content_and_not_the_folder(corpus_file, tokenizer, tmp_path):
    copy = shutil.copy(corpus_file, tmp_path / "other.txt")
    fingerprint = open_text(corpus_file, tokenizer).fingerprint
    assert open_text(copy, tokenizer).fingerprint == fingerprint
    copy.write_text(copy.read_text().replace("d31 s50", "d31 s51"))
    assert open_text(copy, tokenizer).fingerprint != fingerprint


def test_a_cache_spares_tokenizing_again(corpus_file, tokenizer, tmp_path, monkeypatch):
    first = epoch_of(corpus_file, tokenizer, cache_dir=str(tmp_path))
    monkeypatch.setattr(store, "as_tensor", None)
    np.testing.assert_equal(epoch_of(corpus_file, tokenizer, cache_dir=str(tmp_path)), first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no running text"),
        ("w\n\n\u200b\n\nw", "no running text"),
        ("w w\nw w\n\n\u200b", "single document"),
    ],
)
def test_corpora_that_give_no_pairs_are_refused(tmp_path, tokenizer, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(UserError, match=message):
        open_text(tmp_path, tokenizer)


def test_an_edit_in_place_never_meets_the_old_tokens(tokenizer, tmp_path):
    """The file is larger than the samples that its fingerprint takes, and the edit lies between them."""
    path, cache = tmp_path / "corpus.txt", str(tmp_path / "cache")
    text = ("d1 s1 w .\nd1 s2 w .".ljust(1998) + "\n\n") * 1000
    path.write_text(text)
    before = open_text(path, tokenizer, cache_dir=cache)
    middle = text.index("d1", 200_000)
    path.write_text(text[:middle] + "d2" + text[middle + 2 :])
    after = open_text(path, tokenizer, cache_dir=cache)
    assert before.fingerprint == after.fingerprint and before.checksum != after.checksum
    assert any(tokenizer.id_of("d2") in unmask(chunk)["input_ids"] for chunk in after.chunks(0))
    assert len(list((tmp_path / "cache").iterdir())) == 1


@pytest.mark.parametrize("input_format", ["sentences", "paragraphs"])
def test_a_long_line_is_tokenized_in_pieces_that_change_no_token(
    tokenizer, tmp_path, monkeypatch, input_format
):
    (tmp_path / "a").write_text("d1 wxx s2 " * 3000 + "\n\nd2 w")
    text = sources.Corpus([str(tmp_path / "a")], sources.CorpusOptions(input_format=input_format))
    whole = b"".join(store.encode(text, tokenizer, 1))
    monkeypatch.setattr("bert_tf.pretraining.corpus.BATCH_CHARACTERS", 2000)
    assert max(map(len, text.sentences())) <= 2000
    assert b"".join(store.encode(text, tokenizer, 1)) == whole


@pytest.mark.parametrize("whole", [False, True])
def test_a_worker_builds_the_same_examples_from_its_rows_alone(corpus_file, tokenizer, whole):
    chunk = next(open_text(corpus_file, tokenizer, do_whole_word_mask=whole).lazy_chunks(0))
    rows = np.arange(1, chunk.size, 3)
    np.testing.assert_equal(chunk.take(rows), select(chunk.first(chunk.size), rows))


def test_held_out_text_is_in_no_training_example(corpus_file, tokenizer):
    def sentences(source):
        examples = concatenate([chunk for epoch in range(3) for chunk in source.chunks(epoch)])
        return {
            (first, second)
            for a, b, _ in segments(examples, tokenizer)
            for first, second in [*itertools.pairwise(a), *itertools.pairwise(b)]
            if first[0] + second[0] == "ds"
        }

    source = open_text(corpus_file, tokenizer)
    rest, held = source.hold_out()
    assert rest.num_tokens + held.num_tokens == source.num_tokens
    assert 0.03 < held.num_tokens / source.num_tokens < 0.07
    assert sentences(held) and not sentences(held) & sentences(rest)
