"""Paths and small tools that many tests share."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from bert_tf.binaries import cli

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "reference"
INPUTS = ROOT / "tests" / "inputs"
SHARED = ROOT.parent / "shared"
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"

HUB_TINY = "google/bert_uncased_L-2_H-128_A-2"
GOOGLE_TINY = SHARED / "reference" / "uncased_L-2_H-128_A-2"
# Two layers of width 32, 64 positions and 1,000 tokens: the model to use where any will do.
SMALL_CLASSIFIER = REFERENCE / "finetuned_classifier"
SMALL_SQUAD = REFERENCE / "finetuned_squad"
SMALL_VOCAB = SMALL_CLASSIFIER / "vocab.txt"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data in ../shared")
needs_peers = pytest.mark.skipif(not PEERS_PYTHON.exists(), reason="needs Transformers: run `make peers`")


def command(binary, **flags):
    return [binary, *(f"--{name}={value}" for name, value in flags.items())]


def run(binary, **flags):
    """Runs a binary in this process, and expects it to succeed."""
    assert cli.run(command(binary, **flags)) == 0


def refusal(capsys, binary, **flags):
    """Runs a binary in this process, expects exit status 2, and returns the message."""
    assert cli.run(command(binary, **flags)) == 2
    return capsys.readouterr().err.rpartition("error: ")[2]


def spawn(binary, env=None, **flags):
    """Starts a binary in a process of its own."""
    arguments = [sys.executable, "-m", "bert_tf", *command(binary, **flags)]
    return subprocess.Popen(
        arguments, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def cluster(workers=2):
    """The environments of some workers on loopback ports."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(workers)]
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]
    configs = [
        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": n}} for n in range(workers)
    ]
    return [os.environ | {"TF_CONFIG": json.dumps(config)} for config in configs]
