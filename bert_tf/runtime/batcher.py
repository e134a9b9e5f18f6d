"""Requests that arrive while the model is busy share its next batch. A lone request does not wait."""

import asyncio
import collections
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .task import Answer, Record
from .versions import Version

_MOST_INPUTS = 256  # A batch takes no further request once it has this many.


class _Job(NamedTuple):
    version: Version
    records: Sequence[Record]
    answers: asyncio.Future[list[Answer]]


class Batcher:
    """`on_batch` is told the size of each batch. All methods belong to the event loop's thread."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        self._on_batch = on_batch
        self.waiting: collections.deque[_Job] = collections.deque()
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, version: Version, records: Sequence[Record]) -> list[Answer]:
        job = _Job(version, records, asyncio.get_running_loop().create_future())
        self.waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(job.answers)

    async def _work(self) -> None:
        while self.waiting:
            jobs = [self.waiting.popleft()]
            records = list(jobs[0].records)
            while self.waiting and self.waiting[0].version is jobs[0].version and len(records) < _MOST_INPUTS:
                jobs.append(self.waiting.popleft())
                records += jobs[-1].records
            self._on_batch(len(records))
            try:
                # The engines release the GIL, so the event loop goes on taking requests meanwhile.
                answers = iter(await asyncio.to_thread(jobs[0].version.answer, records))
            except Exception as error:
                for job in jobs:
                    job.answers.set_exception(error)
            else:
                for job in jobs:
                    job.answers.set_result(list(itertools.islice(answers, len(job.records))))
