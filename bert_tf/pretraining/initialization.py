"""Starting weights that spare pretraining its long plateau.

From random weights, the loss stays at that of guessing by word frequency until attention happens to find
the neighbouring tokens. Here some heads start by looking at them, and words that have like neighbours in
the corpus start with like embeddings. These are only the first values of an ordinary BERT's weights.
"""

import math
from collections.abc import Collection, Iterable

import numpy as np
import scipy.sparse

from bert_tf.checkpoints.name_table import is_head, top_layer, weight_shapes
from bert_tf.data.batching import Examples
from bert_tf.modeling.config import BertConfig
from bert_tf.pretraining.masking import unmask

SAMPLE_TOKENS = 1 << 23  # Enough for the statistics of all but rare words.
_POSITION_AMPLITUDE = 3  # Of the waves, in deviations of the word embeddings.
_PEAK_SCORE = 38  # Of a local head's attention. The tokens beside its target score about 7 less.


def suits(config: BertConfig) -> bool:
    """Whether the model has the table of positions that the local heads read."""
    return "embeddings/position/embeddings" in weight_shapes(config, outputs=0)


def initial_weights(
    config: BertConfig, sample: Iterable[Examples], markers: Collection[int], seed: int
) -> dict[str, np.ndarray]:
    """The encoder and both pretraining heads. `markers` are the ids of `[CLS]` and `[SEP]`."""
    rng, hidden = np.random.default_rng(seed), config.hidden_size
    weights = {
        name: _plain(name, shape, config, rng)
        for name, shape in weight_shapes(config, outputs=0).items()
        if not is_head(name)
    }
    # The first columns of the hidden states hold the position, and the others the word.
    waves = min(32, hidden // 4, hidden // config.num_attention_heads) // 2
    angles = np.geomspace(math.pi / 2, math.pi / 64, waves)  # By which each wave turns from token to token.
    counts, pairs = _count(sample, config.vocab_size, markers)

    deviation = 1.8 / math.sqrt(hidden)
    words, positions = (weights[f"embeddings/{name}/embeddings"] for name in ("word", "position"))
    vectors = _word_vectors(pairs, hidden - 2 * waves, seed)
    words[vectors.any(axis=1)] *= 0.1
    words[:, 2 * waves : 2 * waves + vectors.shape[1]] += vectors
    phases = np.arange(len(positions))[:, None] * angles
    positions[:] = 0
    positions[:, : 2 * waves] = _POSITION_AMPLITUDE * np.hstack([np.sin(phases), np.cos(phases)])
    words *= deviation
    positions *= deviation
    if "embeddings/segment/embeddings" in weights:
        weights["embeddings/segment/embeddings"] *= deviation / 4
    _make_heads_local(weights, config, angles)

    # The first guesses are by frequency, and the large embeddings must not drown them.
    weights["masked_lm/bias"][:] = np.log((counts + 0.5) / (counts + 0.5).sum())
    weights["masked_lm/norm/gamma"] *= 0.4
    return weights


def _plain(name: str, shape: tuple[int, ...], config: BertConfig, rng: np.random.Generator) -> np.ndarray:
    if len(shape) == 1:
        return np.full(shape, name.endswith("gamma"), np.float32)
    deviation = 1.0 if top_layer(name) == "embeddings" else 0.45 / math.sqrt(config.hidden_size)
    if name.endswith("output/kernel"):  # All the layers together disturb the embeddings as much as two would.
        deviation *= math.sqrt(2 / max(config.num_hidden_layers, 2))
    return rng.standard_normal(shape, np.float32) * deviation


def _make_heads_local(weights: dict[str, np.ndarray], config: BertConfig, angles: np.ndarray) -> None:
    """Up to two heads a layer look at a neighbour: a key is its token's waves, and a query those turned a step."""
    hidden, heads, columns = config.hidden_size, config.num_attention_heads, 2 * len(angles)
    if not columns:
        return
    head_size, offsets = hidden // heads, (-1, -2) if config.left_to_right else (-1, 1)
    # The waves' squared length after LayerNorm, which decides the score where query and key agree.
    raw = len(angles) * _POSITION_AMPLITUDE**2
    energy = raw * (hidden / (raw + hidden - columns))
    gain = math.sqrt(_PEAK_SCORE * math.sqrt(head_size) / energy)
    for layer in range(config.num_hidden_layers):
        query, key = (weights[f"layer_{layer}/{name}/kernel"] for name in ("query", "key"))
        # Above the first layer, half the heads or more stay free, or the next sentence is never learnt.
        for head in range(min(heads // 2 if layer else heads, 2)):
            turn = angles * offsets[(head + layer) % 2]
            cos, sin = np.diag(np.cos(turn)), np.diag(np.sin(turn))
            place = np.s_[:, head * head_size : head * head_size + columns]
            key[place] = gain * np.eye(hidden, columns)
            query[place] = gain * np.eye(hidden, columns) @ np.block([[cos, -sin], [sin, cos]])


def _count(
    sample: Iterable[Examples], vocab_size: int, markers: Collection[int]
) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """How often each piece occurs, `[vocab]`, and how often each is followed by each, `[vocab, vocab]`."""
    counts, pairs = np.zeros(vocab_size), scipy.sparse.csr_array((vocab_size, vocab_size), dtype=np.float32)
    for examples in map(unmask, sample):
        ids = examples["input_ids"]
        is_text = (examples["input_mask"] > 0) & ~np.isin(ids, list(markers))
        counts += np.bincount(ids[is_text], minlength=vocab_size)
        both = is_text[:, :-1] & is_text[:, 1:]
        cells = ids[:, :-1][both], ids[:, 1:][both]
        pairs += scipy.sparse.csr_array((np.ones(both.sum(), np.float32), cells), shape=pairs.shape)
    return counts, pairs


def _word_vectors(pairs: scipy.sparse.csr_array, size: int, seed: int) -> np.ndarray:
    """`[vocab, size or less]`, with zeros for unseen pieces: the SVD of their mutual information with each neighbour.

    Levy, Goldberg and Dagan (2015) found such vectors as good as word2vec's.
    """
    from sklearn.utils.extmath import randomized_svd

    table = scipy.sparse.hstack([pairs, pairs.T]).tocoo()  # [vocab, right neighbours and then left ones]
    words, neighbours = table.sum(axis=1), table.sum(axis=0) ** 0.75  # The power damps rare neighbours.
    if np.count_nonzero(words) < 2:
        return np.zeros((len(words), 0))
    table.data = np.log1p(table.data * neighbours.sum() / (words[table.row] * neighbours[table.col]))
    left, values, _ = randomized_svd(table.tocsr()[words > 0], size, n_iter=3, random_state=seed)
    seen = left * np.sqrt(values)
    seen -= seen.mean(axis=0)
    vectors = np.zeros((len(words), seen.shape[1]), np.float32)
    vectors[words > 0] = seen / np.sqrt(np.mean(seen**2, axis=1, keepdims=True) + 1e-12)
    return vectors
