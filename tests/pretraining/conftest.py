"""A made-up corpus whose tokens say where they come from: `d3 s7 w ##x .` is sentence 7 of document 3."""

import random

import pytest

from bert_tf.text.tokenizer import TextTokenizer
from bert_tf.text.vocabulary import SPECIAL_TOKENS, write_vocabulary

NUMBERS = [f"{kind}{number}" for kind in "ds" for number in range(400)]
TOKENS = [*SPECIAL_TOKENS, ".", "w", "##x", *NUMBERS]


@pytest.fixture(scope="session")
def tokenizer():
    return TextTokenizer(TOKENS)


@pytest.fixture(scope="session")
def vocab_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocab") / "vocab.txt"
    write_vocabulary(str(path), TOKENS)
    return path


@pytest.fixture(scope="session")
def write_corpus(tmp_path_factory):
    def write(sentences_in_each_document):
        rng, path = random.Random(0), tmp_path_factory.mktemp("corpus") / "corpus.txt"
        with path.open("w") as file:
            for document, count in enumerate(sentences_in_each_document):
                for sentence in range(count):
                    words = rng.choices(["w", "wx", "wxx"], [6, 2, 1], k=rng.randint(1, 6))
                    print(f"d{document} s{sentence % 400}", *words, ".", file=file)
                print(file=file)
        return path

    return write


@pytest.fixture(scope="session")
def corpus_file(write_corpus):
    return write_corpus([100] * 60)
