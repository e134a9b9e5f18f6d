import itertools

import numpy as np

from bert_tf.runtime import tagging
from bert_tf.tasks.tagging import viterbi

LABELS = ("B-A", "I-A", "O", "B-C", "I-C")


def by_trying_all(logits):
    def is_valid(tags):
        pairs = itertools.pairwise(LABELS[tag] for tag in tags)
        return all(after[0] != "I" or before[2:] == after[2:] for before, after in pairs)

    valid = filter(is_valid, itertools.product(range(len(LABELS)), repeat=len(logits)))
    return list(max(valid, key=lambda tags: logits[np.arange(len(logits)), tags].sum()))


def test_the_graph_and_the_runtime_find_the_best_valid_tags():
    random = np.random.default_rng(0)
    logits, counts = random.normal(size=(30, 5, len(LABELS))).astype(np.float32), random.integers(1, 6, 30)
    in_graph = viterbi.best_tags(LABELS, logits, (np.arange(5) < counts[:, None]).astype(np.int32)).numpy()
    expected = [by_trying_all(own[:count]) for own, count in zip(logits, counts, strict=True)]
    assert expected != [own[:count].argmax(1).tolist() for own, count in zip(logits, counts, strict=True)]
    for own, count, tags, best in zip(logits, counts, in_graph, expected, strict=True):
        assert tags[:count].tolist() == best
        assert tagging.viterbi(own[:count], tagging.transitions(LABELS)) == best
