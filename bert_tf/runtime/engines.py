"""Running a LiteRT or ONNX model on tokens, with as little padding as is worth the extra calls."""

import abc
import itertools
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from .folder import Export, InputError, damaged

Arrays = dict[str, np.ndarray]

ROUNDS_EACH_TOKEN = "bert_tf.rounds_each_token"  # A key in an ONNX model's metadata.
_CALL_TOKENS = 12  # Reading all the weights once more takes about as long as this many tokens.
_MOST_TOKENS = 1024  # In one call. With more, the activations leave the cache, and nothing is gained.
_MOST_THREADS = 16


class Engine(abc.ABC):
    """A model whose inputs have Transformers' names: `input_ids`, `attention_mask` and `token_type_ids`."""

    inputs: list[str]
    outputs: dict[str, list[int | None]]  # Their shapes.
    most_rows: int | None = None  # In one call.
    fixed_length: int | None = None  # The only length that the model takes, if it has one.

    @abc.abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """One call of the model. It takes what it needs of `inputs`."""

    def calls(self, lengths: list[int], batch_size: int) -> list[list[int]]:
        """Divides sequences of these lengths into calls. It gives each call's rows, the longest last."""
        most_rows = min(batch_size, self.most_rows or batch_size)
        if len(lengths) == 1 or most_rows == 1:
            return [[row] for row in range(len(lengths))]
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        return [order[start:stop] for start, stop in itertools.pairwise(cuts(sorted(lengths), most_rows))]


class LiteRtEngine(Engine):
    """XNNPACK packs the weights once, as they load. A new shape only moves the buffers."""

    def __init__(self, export: Export) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(str(export.model_file), num_threads=threads())
        self._interpreter.allocate_tensors()
        self._runner, self._lock = self._interpreter.get_signature_runner(), threading.Lock()
        inputs, outputs = self._runner.get_input_details(), self._runner.get_output_details()
        self.inputs = list(inputs)
        self.outputs = {name: _shape(outputs[name]["shape_signature"].tolist()) for name in outputs}
        shape = _shape(inputs["input_ids"]["shape_signature"].tolist())
        self.most_rows, self.fixed_length = shape[0], shape[-1]

    def run(self, inputs: Arrays) -> Arrays:
        feeds = {name: inputs[name].astype(np.int32, copy=False) for name in self.inputs}
        with self._lock:  # An interpreter has one set of buffers.
            return self._runner(**feeds)


class OnnxEngine(Engine):
    """ONNX Runtime packs the weights once, as they load."""

    def __init__(self, export: Export) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        self._session = onnxruntime.InferenceSession(export.model_file, options, ["CPUExecutionProvider"])
        self.inputs = [each.name for each in self._session.get_inputs()]
        self.outputs = {each.name: _shape(each.shape) for each in self._session.get_outputs()}
        # In the int8 of version 0.1 a call's tokens share one scale, so an answer would depend on its neighbours.
        if (
            export.precision == "int8"
            and ROUNDS_EACH_TOKEN not in self._session.get_modelmeta().custom_metadata_map
        ):
            self.most_rows = 1

    def run(self, inputs: Arrays) -> Arrays:
        feeds = {name: inputs[name].astype(np.int64) for name in self.inputs}
        return dict(zip(self.outputs, self._session.run(None, feeds), strict=True))


def open_engine(export: Export) -> Engine:
    try:
        return LiteRtEngine(export) if export.format == "litert" else OnnxEngine(export)
    except ImportError as error:
        raise InputError(
            f"The format {export.format} needs {error.name}. Run: pip install 'bert-tf[{export.format}]', "
            "or install the export's requirements.txt."
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # The engines' errors have no common base.
        raise damaged(export.model_file, error) from None


def cuts(lengths: list[int], most_rows: int) -> list[int]:
    """Where to divide sequences of these rising lengths into calls, for the fewest padded tokens and calls."""
    # `costs[n]` is the least for the first n sequences, and `starts[n]` is where its last call begins.
    costs, starts = np.zeros(len(lengths) + 1), [0]
    for stop, length in enumerate(lengths, 1):
        first = max(stop - min(most_rows, max(_MOST_TOKENS // length, 1)), 0)
        totals = costs[first:stop] + length * np.arange(stop - first, 0, -1) + _CALL_TOKENS
        costs[stop] = totals.min()
        starts.append(first + int(totals.argmin()))
    found = [len(lengths)]
    while found[-1]:
        found.append(starts[found[-1]])
    return found[::-1]


def threads() -> int:
    """`OMP_NUM_THREADS`, or one for each real core that this process may use."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdecimal():
        return max(int(stated), 1)
    try:
        cpus = [Path(f"/sys/devices/system/cpu/cpu{number}") for number in os.sched_getaffinity(0)]
        cores = len({(cpu / "topology/thread_siblings_list").read_text() for cpu in cpus})
    except (AttributeError, OSError):  # Only Linux tells which threads share a core.
        cores = os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def _shape(dimensions: list[Any]) -> list[int | None]:
    return [size if isinstance(size, int) and size > 0 else None for size in dimensions]
