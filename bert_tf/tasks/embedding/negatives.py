"""Hard negatives: documents that a search finds for a query, but that are not known to answer it."""

import dataclasses
import logging

import numpy as np

from bert_tf.data.rows import Row
from bert_tf.tasks.embedding import ranking
from bert_tf.tasks.embedding.metrics import Embed
from bert_tf.tasks.embedding.pairs import Pairs

log = logging.getLogger(__name__)

RELEVANT = "relevant"  # A reranker's one label.
_FOR_RERANKER = 3


def mined(pairs: Pairs, count: int, embed: Embed, roles: tuple[str | None, str | None]) -> Pairs:
    """Adds to each pair the nearest texts that score below its positive. One that scores above is often right too."""
    log.info("Mining %d hard negative(s) for each pair with the starting model.", count)
    corpus = pairs.corpus()
    anchors, vectors = map(ranking.unit, map(embed, ([row.anchor for row in pairs.rows], corpus), roles))
    row_of = {text: at for at, text in enumerate(corpus)}
    own = np.sum(anchors * vectors[[row_of[row.positive] for row in pairs.rows]], axis=1)
    hits = ranking.nearest(anchors, vectors, ranking.DEPTH + count, "cosine")
    return _with_negatives(pairs, corpus, list(map(_below_first, hits, own)), count)


def _below_first(hits: ranking.Hits, limit: float) -> ranking.Hits:
    return sorted(hits, key=lambda hit: max(hit[1], limit))


def _with_negatives(pairs: Pairs, corpus: list[str], ranked: list[ranking.Hits], count: int) -> Pairs:
    right = {name: {text for row in rows for text in row[:2]} for name, rows in pairs.groups().items()}
    rows = []
    for row, hits in zip(pairs.rows, ranked, strict=True):
        wrong = [
            corpus[at]
            for at, _ in hits
            if corpus[at] not in right[row.group] and corpus[at] not in row.negatives
        ]
        rows.append(row._replace(negatives=(*row.negatives, *wrong[:count])))
    return dataclasses.replace(pairs, rows=rows)


def for_reranker(pairs: Pairs) -> list[Row]:
    """A cross-encoder's labelled rows. Without negatives in the file, BM25's best wrong answers stand in."""
    if not any(row.negatives for row in pairs.rows):
        log.info(
            "For a reranker, each of %d pairs gets %d negatives from BM25.", len(pairs.rows), _FOR_RERANKER
        )
        corpus, generator = pairs.corpus(), np.random.default_rng(0)
        hits = ranking.Bm25(corpus).search([row.anchor for row in pairs.rows], ranking.DEPTH)
        # Some at random follow, for a query that shares a word with too few.
        spare = (
            generator.choice(len(corpus), min(2 * _FOR_RERANKER, len(corpus)), replace=False) for _ in hits
        )
        ranked = [each + [(at, 0.0) for at in more] for each, more in zip(hits, spare, strict=True)]
        pairs = _with_negatives(pairs, corpus, ranked, _FOR_RERANKER)
    rows = {
        (row.anchor, text): Row(row.anchor, text, (), row.where)
        for row in pairs.rows
        for text in row.negatives
    }
    rows |= {row[:2]: Row(row.anchor, row.positive, (RELEVANT,), row.where) for row in pairs.rows}
    return list(rows.values())
