import collections
import random

from bert_tf.text import vocabulary_learner
from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.text.vocabulary import SPECIAL_TOKENS, read_vocabulary
from tests.support import refusal, run

SYLLABLES = ["ka", "to", "mi", "ren", "sul", "da", "pho", "wy"]


def made_up_text():
    rng = random.Random(0)
    words = ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 4))) for _ in range(3000)]
    return " ".join(words) + "\n" + "The Café, 数学!\n" * 200


def build(tmp_path, **flags):
    (tmp_path / "text").write_text(made_up_text(), encoding="utf-8")
    run("build_vocab", input_file=tmp_path / "text", output_file=tmp_path / "vocab.txt", **flags)
    return read_vocabulary(str(tmp_path / "vocab.txt"))


def test_words_are_counted_as_the_tokenizer_sees_them():
    counts = vocabulary_learner.count_words([["Café, café"], ["", "数学 CAFE"]], do_lower_case=True)
    assert counts == {"cafe": 3, ",": 1, "数": 1, "学": 1}


def test_the_vocabulary_has_the_exact_size_and_covers_its_corpus(tmp_path):
    tokens = build(tmp_path, vocab_size=150)
    assert len(set(tokens)) == len(tokens) == 150 and tuple(tokens[:5]) == SPECIAL_TOKENS
    assert {"the", "cafe", "数", "##ren"} <= set(tokens) and not {"##数", "##,"} & set(tokens)
    (ids,) = TextTokenizer(tokens).encode([made_up_text()])
    assert tokens.index("[UNK]") not in ids and len(ids) < len(made_up_text()) / 3


def test_a_cased_vocabulary(tmp_path):
    assert {"The", "Café"} <= set(build(tmp_path, vocab_size=150, do_lower_case=False))


def test_a_small_corpus_gives_fewer_tokens_and_says_so(tmp_path, capsys):
    assert f"more than {len(build(tmp_path))} tokens." in capsys.readouterr().err


def test_the_rarest_characters_give_way(caplog):
    counts = collections.Counter({chr(0x4E00 + index): 100 - index for index in range(100)})
    tokens = vocabulary_learner.learn_vocabulary(counts, 45)
    assert len(tokens) <= 45 and chr(0x4E00) in tokens and chr(0x4E00 + 99) not in tokens
    assert "will be [UNK]" in caplog.text


def test_an_empty_corpus_is_refused(tmp_path, capsys):
    (tmp_path / "text").write_text("\n\n")
    message = refusal(capsys, "build_vocab", input_file=tmp_path / "text", output_file=tmp_path / "vocab.txt")
    assert "no running text" in message
