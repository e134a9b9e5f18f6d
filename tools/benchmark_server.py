"""Loads `bert-tf serve` with many clients, beside sentence-transformers behind FastAPI. See docs/performance.md.

python tools/benchmark_server.py --text_file=texts.txt --exports=quick/float32,quick/int8 --peer_model=MODEL
python tools/benchmark_server.py --text_file=texts.txt --exports=quick/int8 --seconds=600 --rough

The exports are of a sentence encoder. Each answer is compared with the one that its text got alone.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from benchmarks.processes import KEEP_FREED_MEMORY, module

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags

_SECONDS_BETWEEN_VERSIONS = 15


def define_flags(define: Define) -> None:
    define.string("text_file", None, "The texts, one on each line. A request holds one.", required=True)
    define.strings("exports", None, "Export folders, each with a version 1.", required=True)
    define.string("peer_model", None, "The same model for sentence-transformers, if that is to run.")
    define.string("peers_python", ".venv-peers/bin/python", "A Python with it, FastAPI and uvicorn.")
    define.integer("clients", 32, "Each sends its next request when the last is answered.")
    define.real("seconds", 20, "For each server.")
    define.boolean("rough", False, "Also send bad requests, hang up, and add versions, some of them broken.")


def main(flags: Flags) -> None:
    texts = Path(flags.text_file).read_text("utf-8").splitlines()
    print("| Server | Requests/s | Median, ms | 99th percentile, ms | Events | MB, by quarters of the time |")
    print("| --- " * 6 + "|")
    for export in flags.exports:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(Path(export, "1"), Path(folder, "1"))
            command = [sys.executable, "-m", "bert_tf", "serve", f"--init_checkpoint={folder}", "--port"]
            with running(command) as (port, process):
                load = Load(port, process, texts, flags.seconds)
                print(asyncio.run(load.run(export, flags.clients, Path(folder) if flags.rough else None)))
    if flags.peer_model:
        with running([*module(flags.peers_python, "peer_fastapi"), flags.peer_model]) as (port, process):
            load = Load(port, process, texts, flags.seconds)
            print(asyncio.run(load.run("sentence-transformers", flags.clients, None)))


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    """Starts a server whose last argument is its port, and waits until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    environment |= {} if command[0] == sys.executable else KEEP_FREED_MEMORY
    with subprocess.Popen([*command, str(port)], env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while not any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()):
                if server.poll() is not None:
                    sys.exit(f"{' '.join(command)} failed.")
                time.sleep(0.5)
            yield port, psutil.Process(server.pid)
        finally:
            server.terminate()


class Load:
    """The clients speak bare HTTP, because a client library would take much of the server's two cores."""

    def __init__(self, port: int, server: psutil.Process, texts: list[str], seconds: float) -> None:
        self._port, self._server, self._texts, self._seconds = port, server, texts, seconds
        self._expected: dict[str, list[float]] = {}
        self._latencies: list[float] = []
        self._events: collections.Counter[str] = collections.Counter({"wrong or lost": 0})

    async def run(self, name: str, clients: int, versions: Path | None) -> str:
        """Returns a row of the table."""
        connection = await asyncio.open_connection("127.0.0.1", self._port)
        for text in self._texts:
            _, self._expected[text] = await self._ask(connection, json.dumps({"input": text}))
        self._end = time.monotonic() + self._seconds
        jobs = [self._client(random.Random(number)) for number in range(clients)]
        jobs += [self._misbehave(), self._add_versions(versions)] if versions else []
        memory, *_ = await asyncio.gather(self._watch_memory(), *jobs)
        median, slow = 1000 * np.quantile(self._latencies, [0.5, 0.99])
        events = ", ".join(f"{event} {count:,}" for event, count in self._events.items())
        rate = len(self._latencies) / self._seconds
        return f"| {name} | {rate:.0f} | {median:.0f} | {slow:.0f} | {events} | {memory} |"

    async def _ask(
        self, connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], body: str
    ) -> tuple[int, list[float]]:
        """The status, and the start of the vector."""
        reader, writer = connection
        writer.write(_request(body))
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        content = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        numbers = content.rpartition(b"[")[2].split(b",", 8)[:8] if b"embedding" in content else []
        return int(head.split()[1]), list(map(float, numbers)) if len(numbers) == 8 else []

    async def _client(self, chance: random.Random) -> None:
        connection = await asyncio.open_connection("127.0.0.1", self._port)
        while (start := time.monotonic()) < self._end:
            text = chance.choice(self._texts)
            status, vector = await self._ask(connection, json.dumps({"input": text}))
            self._latencies.append(time.monotonic() - start)
            is_right = status == 200 and np.abs(np.subtract(vector, self._expected[text])).max() < 0.01
            self._events["right" if is_right else "wrong or lost"] += 1

    async def _misbehave(self) -> None:
        bodies = itertools.cycle(['{"input": ', '{"input": 5}', "[]", json.dumps({"input": ["a"] * 2000})])
        good = _request(json.dumps({"input": self._texts[0]}))
        while time.monotonic() < self._end:
            connection = await asyncio.open_connection("127.0.0.1", self._port)
            status, _ = await self._ask(connection, next(bodies))
            self._events["refused" if status in (400, 413) else "wrong or lost"] += 1
            connection[1].write(good[: -5 if self._events["hung up"] % 2 else None])
            connection[1].close()
            self._events["hung up"] += 1
            await asyncio.sleep(0.1)

    async def _add_versions(self, folder: Path) -> None:
        for number in range(2, int(self._seconds / _SECONDS_BETWEEN_VERSIONS) + 1):
            await asyncio.sleep(_SECONDS_BETWEEN_VERSIONS)
            await asyncio.to_thread(shutil.copytree, folder / "1", folder / "next")
            if number % 3 == 0:
                (folder / "next" / "tokenizer.json").write_text("{")
            (folder / "next").rename(folder / str(number))
            self._events["versions"] += 1

    async def _watch_memory(self) -> str:
        """The median in each quarter of the time."""
        sizes = []
        while time.monotonic() < self._end:
            sizes.append(self._server.memory_info().rss / 1e6)
            await asyncio.sleep(0.5)
        return ", ".join(f"{np.median(part):.0f}" for part in np.array_split(sizes, 4))


def _request(body: str) -> bytes:
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: application/json\r\n\r\n{body}".encode()


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
