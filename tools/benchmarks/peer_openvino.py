"""OpenVINO in int8, with the scales of its activations calibrated by NNCF, behind the Rust tokenizer."""

import os
import sys

import numpy as np

from . import worker
from .peer_tokenizers import classifier_entries, classifying, rust_tokenizer
from .worker import Entry, Job

_TYPES = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), np.int64)


def load(job: Job) -> dict[str, Entry]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Both would otherwise report their use.
    import nncf
    import openvino

    path = f"{job.model}.int8.xml"
    if not os.path.exists(path):
        as_inputs = classifying(rust_tokenizer(job), _TYPES, lambda inputs: inputs)
        texts = [[text] for request in job.texts()["requests"] for text in request]
        model = openvino.Core().read_model(f"{job.model}.plain.onnx")
        model = nncf.quantize(model, nncf.Dataset(texts, as_inputs), model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(model, path)
    compiled = openvino.Core().compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    return classifier_entries(job, _TYPES, lambda inputs: compiled(inputs)[0])


if __name__ == "__main__":
    worker.serve(load)
