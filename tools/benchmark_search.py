"""Times exact and approximate search on a large index beside faiss's own HNSW, and a small update.

python tools/benchmark_search.py --text_file=questions.txt --output_dir=out/search

To embed a million texts would take hours, so the model embeds --real_texts of them. Each other vector is a real one,
mixed with one of its neighbours and with noise of the real vectors' covariance. The queries are further real texts.
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil

from bert_tf import internals
from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

_QUERIES, _ADDED, _NEIGHBOURS, _BLOCK = 200, 100, 100, 20_000


def define_flags(define: Define) -> None:
    define.string("text_file", None, "Distinct texts, one on each line.", required=True)
    define.string("output_dir", None, "A new folder for the indexes.", required=True)
    define.string("init_checkpoint", "sentence-transformers/all-MiniLM-L6-v2", "The sentence encoder.")
    define.integer("documents", 1_000_000, "The size of the index. The update gets a tenth of it.")
    define.integer("real_texts", 20_000, "How many texts the model embeds.")


def main(flags: Flags) -> None:
    from bert_tf.inference.predictor import Opened
    from bert_tf.search.models import Encoder

    lines = Path(flags.text_file).read_text("utf-8").splitlines()
    queries, added, texts = lines[:_QUERIES], lines[_QUERIES:][:_ADDED], lines[_QUERIES + _ADDED :]
    encoder, texts = Encoder(Opened.of(flags.init_checkpoint), {}), texts[: flags.real_texts]
    vectors = made_up(encoder.queries(texts), flags.documents)
    folder = Path(flags.output_dir)

    index = stored(folder / "small", encoder, texts, vectors[: len(vectors) // 10])
    embedding = seconds(lambda: encoder.documents(added))
    adding = seconds(lambda: index.add([{"id": f"new {n}", "text": text} for n, text in enumerate(added)]))
    print(
        f"Adding {_ADDED} documents to {len(index) - _ADDED:,}: {adding:.2f} s. Embedding: {embedding:.2f} s.\n"
    )

    print("| Search | Build, s | Memory, MB | Disk, MB | Recall@10 | A query, ms | Without embedding it |")
    print("| --- " * 7 + "|")
    asked = encoder.queries(queries)
    tenth_best = np.array([np.partition(vectors @ query, -10)[-10] for query in asked])
    start = time.perf_counter()
    stored(folder / "large", encoder, texts, vectors)
    ours(folder / "large", encoder, queries, tenth_best, time.perf_counter() - start)
    faiss_alone(vectors, asked, tenth_best)


def made_up(real: np.ndarray, count: int) -> np.ndarray:
    import faiss

    random = np.random.default_rng(0)
    _, neighbours = faiss.knn(real, real, min(_NEIGHBOURS, len(real)))
    variances, axes = np.linalg.eigh(np.cov(real.T))
    to_noise = (axes * np.sqrt(variances.clip(0))).T.astype(np.float32)
    vectors = np.empty((count, real.shape[1]), np.float32)
    for first in range(0, count, _BLOCK):
        own = np.arange(first, min(first + _BLOCK, count)) % len(real)
        other = neighbours[own, random.integers(neighbours.shape[1], size=len(own))]
        noise = random.standard_normal((len(own), real.shape[1]), np.float32) @ to_noise
        vectors[first : first + _BLOCK] = real[own] + real[other] + noise / 2
    faiss.normalize_L2(vectors)
    return vectors


def stored(folder: Path, encoder: Any, texts: Sequence[str], vectors: np.ndarray) -> Any:
    """An index whose documents have these vectors."""
    from bert_tf import Index
    from bert_tf.search import store, updates
    from bert_tf.tasks.embedding.documents import Document

    def documents() -> Iterator[Document]:
        return (Document(str(n), f"{texts[n % len(texts)]} {n}", "", {}) for n in range(len(vectors)))

    with store.locked(str(folder)), updates.begin(str(folder)) as update:
        update.add(documents())
        update.keep_vectors(zip((each.text for each in documents()), vectors[:, None], strict=True))
        store.write_header(str(folder), update.commit(store.Description(encoder.description)))
    return Index(folder, encoder)


def ours(folder: Path, encoder: Any, queries: list[str], tenth_best: np.ndarray, storing: float) -> None:
    from bert_tf import Index

    known = dict(zip(queries, encoder.queries(queries)[:, None], strict=True))
    graphing = seconds(lambda: Index(folder, encoder).search(["a"], approximate=True))
    for name, build, file in (("Exact", storing, "index.sqlite"), ("--approximate", graphing, "graph.bin")):
        search = functools.partial(Index(folder, encoder).search, approximate=name != "Exact")
        before = megabytes()
        recall = recall_of([[result["score"] for result in each] for each in search(queries)], tenth_best)
        whole = median_ms(search, [[query] for query in queries])
        with mock.patch.object(encoder, "queries", lambda texts: known[texts[0]]):
            own = median_ms(search, [[query] for query in queries])
        disk = (folder / file).stat().st_size / 1e6
        print_row(name, build, megabytes() - before, disk, recall, f"{whole:.2f}", own)


def faiss_alone(vectors: np.ndarray, queries: np.ndarray, tenth_best: np.ndarray) -> None:
    """Its exact search, and its usual HNSW at the least breadth that gives these very queries a recall of 0.95."""
    import faiss

    each = median_ms(lambda query: faiss.knn(query[None], vectors, 10, faiss.METRIC_INNER_PRODUCT), queries)
    print_row("faiss's exact search", 0, vectors.nbytes / 1e6, vectors.nbytes / 1e6, 1, "", each)
    graph: Any = faiss.IndexHNSWFlat(vectors.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    build = seconds(lambda: graph.add(vectors))
    for graph.hnsw.efSearch in (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024):
        recall = recall_of(graph.search(queries, 10)[0], tenth_best)
        if recall >= 0.95:
            break
    size = (vectors.nbytes + 4 * graph.hnsw.neighbors.size()) / 1e6
    each = median_ms(lambda query: graph.search(query[None], 10), queries)
    print_row(f"faiss's HNSW, efSearch {graph.hnsw.efSearch}", build, size, size, recall, "", each)


def print_row(
    name: str, build: float, memory: float, disk: float, recall: float, whole: str, own: float
) -> None:
    print(
        f"| {name} | {build:.0f} | {memory:,.0f} | {disk:,.0f} | {recall:.3f} | {whole} | {own:.2f} |",
        flush=True,
    )


def recall_of(scores: Any, tenth_best: np.ndarray) -> float:
    return float(np.mean(np.array(scores) >= tenth_best[:, None] - 1e-5))


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_ms(answer: Callable[..., Any], queries: Any) -> float:
    return 1000 * statistics.median(seconds(functools.partial(answer, query)) for query in queries[:50])


def megabytes() -> float:
    """What the process holds, once the allocator has given back what is free."""
    internals.release_memory()
    return psutil.Process().memory_info().rss / 1e6


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
