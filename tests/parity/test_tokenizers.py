"""RoBERTa's and XLM-RoBERTa's published tokenizers, against the Rust library that Transformers uses."""

import json
import os
import subprocess

import huggingface_hub
import pytest

from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer
from tests.support import PEERS_PYTHON, REFERENCE, SHARED, needs_peers, needs_shared, read_json_lines

pytestmark = needs_peers

PEER = """
import json, sys, tokenizers
encodings = tokenizers.Tokenizer.from_file(sys.argv[1]).encode_batch(json.load(sys.stdin), add_special_tokens=False)
print(json.dumps([[each.ids, each.offsets] for each in encodings]))
"""
HARD = [line["text"] for line in read_json_lines(REFERENCE / "tokenization" / "cased.jsonl")]
LONG_WORDS = ["a" * 5000, "ab" * 3001 + "a", " " * 700 + "x", "=" * 999, "thereisnospaceinthisword" * 100]


@pytest.fixture(scope="module", params=["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def published(request):
    path = huggingface_hub.hf_hub_download(request.param, "tokenizer.json")
    vocab, lower, spec, _ = read_tokenizer(os.path.dirname(path))
    return path, TextTokenizer(vocab, lower, spec)


def assert_same_pieces(published, texts):
    path, tokenizer = published
    texts = [
        text for text in texts if not any(token in text for token in tokenizer.special)
    ]  # Plain text here.
    answer = subprocess.run(
        [PEERS_PYTHON, "-c", PEER, path], input=json.dumps(texts), capture_output=True, text=True, check=True
    )
    pieces = (each.to_list() for each in tokenizer.tokenize_with_offsets(as_tensor(texts)))
    for text, (their_ids, offsets), ids, starts, ends in zip(
        texts, json.loads(answer.stdout), *pieces, strict=True
    ):
        assert ids == their_ids, text
        if (
            text.isascii() and text.isprintable()
        ):  # Elsewhere, its offsets leave out the accents that were joined to a letter.
            for id, start, end, theirs in zip(ids, starts, ends, offsets, strict=True):
                assert (
                    tokenizer.vocab[id] == "▁" or text[start:end].strip() == text[slice(*theirs)].strip()
                ), text


def test_the_hard_lines(published):
    assert_same_pieces(published, HARD + LONG_WORDS)
    assert (
        published[1].encode(["", " ", "a"])[0]
        == published[1].encode([""])[0]
        == published[1].encode([])
        == []
    )


@needs_shared
def test_ten_thousand_real_lines(published):
    def lines(*patterns):
        paths = (path for pattern in patterns for path in sorted((SHARED / "data").glob(pattern)))
        return [line for path in paths for line in path.read_text("utf-8").split("\n")]

    words = [line.partition("\t")[0] or "\n" for line in lines("ner/wnut17/wnut17train.conll")]
    english = list(filter(None, lines("corpus/enwiki/*")))[:4000]
    chinese = list(filter(None, lines("corpus/zhwiki/*")))[:1500] + lines("zh/ChnSentiCorp/train.tsv")[:1500]
    texts = english + chinese + " ".join(words).split(" \n ")[:3000]
    assert len(texts) == 10_000
    assert_same_pieces(published, texts)
