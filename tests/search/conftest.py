import zlib

import numpy as np
import pytest

from bert_tf.search import models
from tests import samples


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return samples.write_blank_model(tmp_path_factory.mktemp("model"))


class WordEncoder(models.Encoder):
    """Sums a random vector for each word, so tests of the store need no TensorFlow. A | starts a new window."""

    similarity = "cosine"

    def __init__(self):
        self.embedded = []
        self.description = {"source": "words", "options": {}, "similarity": "cosine", "probe": [1.0] * 64}

    def queries(self, texts):
        sums = [sum(map(self._word, text.split() or [""])) for text in texts]
        return np.array([each / np.linalg.norm(each) for each in sums], np.float32)

    def documents(self, texts):
        self.embedded += texts
        return [self.queries(text.split("|")) for text in texts], 0

    def _word(self, word):
        return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(32)


@pytest.fixture
def encoder(monkeypatch):
    """Makes every index use one `WordEncoder`."""
    encoder = WordEncoder()
    for name in ("new_encoder", "own_encoder"):
        monkeypatch.setattr(models, name, lambda *_, **__: encoder)
    return encoder
