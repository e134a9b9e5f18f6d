"""Tokenizing a corpus into a local file: once for all the starts of a run, and a part on each machine."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from bert_tf import files
from bert_tf.data.hosts import Hosts
from bert_tf.errors import UserError
from bert_tf.pretraining import store
from bert_tf.pretraining.corpus import Corpus
from bert_tf.pretraining.fingerprints import digest
from bert_tf.text.tokenizer import TextTokenizer

_ENDING = ".tokens"


def tokenized(
    corpus: Corpus, tokenizer: TextTokenizer, threads: int | None, cache_dir: str | None, hosts: Hosts
) -> IO[bytes]:
    """An open file that holds `store.encode` of the corpus."""
    if not cache_dir or (hosts.count == 1 and not files.is_local(cache_dir)):
        return _temporary(store.encode(corpus, tokenizer, threads))

    def tokenize(subset: Corpus) -> str:
        # The name covers every byte of the text, so that no edit can find the tokens of what it replaced.
        splitting = (tokenizer.vocab, tokenizer.do_lower_case, *tokenizer.spec.stamp)
        name = digest(store.VERSION, subset.content_digest(), *splitting) + _ENDING
        if not files.gfile.exists(os.path.join(cache_dir, name)):
            with files.writing(os.path.join(cache_dir, name)) as file:
                for data in store.encode(subset, tokenizer, threads):
                    file.write(data)
        return name

    names = hosts.map(tokenize, _split(corpus, hosts.count))
    if hosts.index == 0:
        for stale in set(files.gfile.listdir(cache_dir)) - set(names):
            if stale.endswith(_ENDING):
                files.remove(os.path.join(cache_dir, stale))
    paths = [os.path.join(cache_dir, name) for name in names]
    if hosts.count == 1:
        return open(paths[0], "rb")
    for path in paths:
        if not files.gfile.exists(path):
            raise UserError(f"This worker cannot see {path}. All workers must share --output_dir.")
    return _temporary(itertools.chain.from_iterable(map(_contents, paths)))


def _split(corpus: Corpus, count: int) -> list[Corpus]:
    """At most `count` runs of whole files, of about one size. No document spans two, so their tokens can be joined."""
    sizes = np.array([file.size + 1 for file in corpus.files])
    owners = (np.cumsum(sizes) - sizes / 2) * count // sizes.sum()
    return [corpus.only(np.flatnonzero(owners == owner)) for owner in np.unique(owners)]


def _contents(path: str) -> Iterator[bytes]:
    with files.open_bytes(path) as file:
        yield from iter(lambda: file.read(1 << 22), b"")


def _temporary(content: Iterable[bytes]) -> IO[bytes]:
    """A file that even a kill removes."""
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.writelines(content)
        file.flush()
    except OSError as error:
        raise UserError(
            f"Cannot keep the tokenized corpus in {tempfile.gettempdir()} ({error.strerror}). "
            "It takes 4 bytes a token. Free some space, or set TMPDIR to a larger disk."
        ) from None
    return file
