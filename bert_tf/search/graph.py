"""Approximate search, by faiss's HNSW graph over the vectors in half precision.

The graph's file is only a cache: a line of JSON, and then faiss's own format. It may lag behind the database,
because newer documents are added when it is loaded, and removed ones are masked.
"""

# faiss's type stubs describe its C++ classes, and not the Python wrappers that are used here.
# mypy: disable-error-code="call-arg, arg-type, assignment, attr-defined"

import dataclasses
import json
import logging
import os
from collections.abc import Iterator

import faiss
import numpy as np

from bert_tf import files
from bert_tf.errors import UserError
from bert_tf.search import store
from bert_tf.search.exact import Scored, Vectors
from bert_tf.search.models import Encoder
from bert_tf.search.store import Snapshot

log = logging.getLogger(__name__)

_LINKS, _BUILD_BREADTH = 32, 64  # HNSW's M and efConstruction.
_BREADTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)  # The values of efSearch to try.
_TARGET_RECALL = 0.99  # Real questions are harder than the trial queries, and should still reach 0.95.
_TRIAL_QUERIES, _TRIAL_CHARACTERS = 200, 60
_BLOCK = 50_000


@dataclasses.dataclass
class _Notes:
    build: str  # That of the index to which the graph belongs.
    last_number: int = 0  # The newest document in the file.
    documents: int = 0  # The size of the index when the recall was measured.
    breadth: int = 0
    recall: float = 0
    queries: int = 0


class Graph:
    """Loads or builds the graph for one state of an index, and logs its recall."""

    def __init__(self, snapshot: Snapshot, encoder: Encoder) -> None:
        numbers = np.sort(snapshot.column("SELECT number FROM documents"))
        if not self._load(snapshot, numbers):
            self._create(snapshot)
        new = numbers[numbers > self._notes.last_number]
        for first in range(0, len(new), _BLOCK):
            vectors = Vectors.read(snapshot, new[first : first + _BLOCK])
            self._graph.add_with_ids(vectors.rows, np.repeat(vectors.numbers, np.diff(vectors.starts)))
            log.info("Added %d of %d documents to the graph.", first + len(vectors.numbers), len(new))
        is_present = np.zeros(numbers[-1] + 1, bool)
        is_present[numbers] = True
        self._present = faiss.IDSelectorBitmap(np.packbits(is_present, bitorder="little"))

        # The recall is measured again, and the file rewritten, once a hundredth of the documents have changed.
        removed = abs(self._notes.documents + len(new) - len(numbers))
        if len(new) + removed > len(numbers) / 100:
            self._notes.last_number = max(int(numbers[-1]), self._notes.last_number)
            self._notes.documents = len(numbers)
            self._choose_breadth(snapshot, encoder)
            self._save(snapshot)
        log.info(
            "--approximate has a recall@10 of %.3f on this index, measured against exact search with %d queries.",
            self._notes.recall,
            self._notes.queries,
        )

    def _create(self, snapshot: Snapshot) -> None:
        log.info("Building the graph for --approximate. It is kept for later searches.")
        description = snapshot.description
        is_distance = description.model["similarity"] in ("euclidean", "manhattan")
        metric = faiss.METRIC_L2 if is_distance else faiss.METRIC_INNER_PRODUCT
        graph = faiss.IndexHNSWSQ(description.width, faiss.ScalarQuantizer.QT_fp16, _LINKS, metric)
        graph.hnsw.efConstruction = _BUILD_BREADTH
        self._graph, self._notes = faiss.IndexIDMap(graph), _Notes(description.build)

    def nearest(self, snapshot: Snapshot, queries: np.ndarray, count: int) -> Iterator[Scored]:
        """As `Vectors.nearest`. The graph only proposes the documents, so their scores are exact."""
        documents = snapshot.description.documents
        rows_per_document = round(self._graph.ntotal / documents)
        breadth = max(self._notes.breadth, 2 * min(count, documents) * rows_per_document)
        parameters = faiss.SearchParametersHNSW(efSearch=breadth, sel=self._present)
        _, proposed = self._graph.search(queries, breadth, params=parameters)
        for query, labels in zip(queries, proposed, strict=True):
            numbers = np.array(list(dict.fromkeys(labels[labels > 0].tolist()))[: 2 * count])
            # Many copies of one text can trap the walk. All documents are scored then, to fill the results.
            is_enough = len(numbers) >= min(count, documents)
            yield from Vectors.read(snapshot, numbers if is_enough else None).nearest(query[None], count)

    def _choose_breadth(self, snapshot: Snapshot, encoder: Encoder) -> None:
        """Finds the least breadth that reaches the target. The first words of random documents are the queries.

        A document's own vector would make too easy a query, since it is a node of the graph.
        """
        sample = "SELECT substr(text, 1, ?) FROM documents GROUP BY digest ORDER BY digest LIMIT ?"
        queries = encoder.queries(snapshot.column(sample, _TRIAL_CHARACTERS, _TRIAL_QUERIES))
        count = min(10, snapshot.description.documents)
        tenth_best = [np.sort(scores)[-count] for _, scores in Vectors.read(snapshot).nearest(queries, count)]
        for breadth in _BREADTHS:
            self._notes.breadth = breadth
            found = zip(self.nearest(snapshot, queries, count), tenth_best, strict=True)
            recall = np.mean([min(np.sum(scores >= least), count) / count for (_, scores), least in found])
            if recall >= _TARGET_RECALL:
                break
        self._notes.recall, self._notes.queries = float(recall), len(queries)

    def _load(self, snapshot: Snapshot, numbers: np.ndarray) -> bool:
        """Whether there is a graph of this very index, of which at least half is still in use."""
        try:
            with open(os.path.join(snapshot.folder, store.GRAPH), "rb") as file:
                self._notes = _Notes(**json.loads(file.readline()))
                if self._notes.build != snapshot.description.build:
                    return False
                self._graph = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except (OSError, TypeError, ValueError, RuntimeError):  # The file is missing or damaged.
            return False
        return bool(np.isin(faiss.vector_to_array(self._graph.id_map), numbers).mean() >= 0.5)

    def _save(self, snapshot: Snapshot) -> None:
        now = store.read_description(snapshot.folder)
        if not now or now.build != self._notes.build:  # The index was overwritten meanwhile.
            return
        try:
            with (
                files.replacing(os.path.join(snapshot.folder, store.GRAPH)) as path,
                open(path, "wb") as file,
            ):
                file.write(json.dumps(vars(self._notes)).encode() + b"\n")
                faiss.write_index(self._graph, faiss.PyCallbackIOWriter(file.write))
        except UserError as error:  # A read-only folder can still be searched.
            log.warning("%s The graph will be built again next time.", error)
