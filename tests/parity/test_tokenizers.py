"""Published tokenizers other than BERT's, against Transformers."""

import functools
import json
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

from bert_tf.checkpoints.tokenizer_files import read_tokenizer
from bert_tf.text.strings import as_tensor
from bert_tf.text.tokenizer import TextTokenizer
from tests.support import (
    PEERS_PYTHON,
    REFERENCE,
    SHARED,
    needs_peers,
    needs_shared,
    read_json,
    read_json_lines,
)

pytestmark = [needs_peers, pytest.mark.slow]

# One process answers all requests, as Transformers takes seconds to import.
PEER = """
import functools, json, sys, transformers
load = functools.lru_cache(1)(transformers.AutoTokenizer.from_pretrained)
for line in sys.stdin:
    folder, texts = json.loads(line)
    found = load(folder)(texts, add_special_tokens=False, return_offsets_mapping=True)
    print(json.dumps(list(zip(found["input_ids"], found["offset_mapping"]))), flush=True)
"""
MODELS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/nli-deberta-v3-small",
    "answerdotai/ModernBERT-base",
)
HARD = [line["text"] for line in read_json_lines(REFERENCE / "tokenization" / "cased.jsonl")]
LONG_WORDS = ["a" * 5000, "ab" * 3001 + "a", " " * 700 + "x", "=" * 999, "thereisnospaceinthisword" * 100]


@pytest.fixture(scope="module")
def ask_peer():
    with subprocess.Popen(
        [PEERS_PYTHON, "-c", PEER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def ask(folder, texts):
            print(json.dumps([folder, texts]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        yield ask


@pytest.fixture(scope="module", params=MODELS)
def published(request, ask_peer):
    wanted = ["config.json", "tokenizer*.json", "special_tokens_map.json"]
    folder = huggingface_hub.snapshot_download(request.param, allow_patterns=wanted)
    vocab, lower, spec, _ = read_tokenizer(folder, read_json(Path(folder, "config.json"))["model_type"])
    return functools.partial(ask_peer, folder), TextTokenizer(vocab, lower, spec)


def assert_same_pieces(published, texts):
    ask, tokenizer = published
    # Here, special tokens are plain text.
    texts = [text for text in texts if not any(token in text for token in tokenizer.special)]
    pieces = (each.to_list() for each in tokenizer.tokenize_with_offsets(as_tensor(texts)))
    wrong = []
    for text, (their_ids, offsets), ids, starts, ends in zip(texts, ask(texts), *pieces, strict=True):
        if ids != their_ids:
            wrong.append(text)
        # Outside ASCII, their offsets leave out the accents that were joined to a letter.
        elif text.isascii() and text.isprintable():
            for id, start, end, theirs in zip(ids, starts, ends, offsets, strict=True):
                assert (
                    tokenizer.vocab[id] == "▁" or text[start:end].strip() == text[slice(*theirs)].strip()
                ), text
    assert wrong == []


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
