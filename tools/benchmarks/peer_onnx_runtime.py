"""ONNX Runtime with every graph optimisation, behind the Rust tokenizer."""

import numpy as np
import onnxruntime

from . import worker
from .peer_tokenizers import classifier_entries
from .worker import Entry, Job


def load(job: Job) -> dict[str, Entry]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(
        f"{job.model}.{job.precision}.onnx", options, ["CPUExecutionProvider"]
    )
    types = {spec.name: np.int32 if "int32" in spec.type else np.int64 for spec in session.get_inputs()}
    return classifier_entries(job, types, lambda inputs: session.run(None, inputs)[0])


if __name__ == "__main__":
    worker.serve(load)
