"""ONNX Runtime with every graph optimisation, behind the Rust tokenizer."""

import numpy as np
import onnxruntime

from . import worker
from .peer_tokenizers import rust_tokenizer
from .worker import Entry, Job

_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def load(job: Job) -> dict[str, Entry]:
    tokenizer, options = rust_tokenizer(job), onnxruntime.SessionOptions()
    tokenizer.enable_truncation(128)
    tokenizer.enable_padding()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(f"{job.model}.onnx", options, ["CPUExecutionProvider"])
    types = {spec.name: np.int32 if "int32" in spec.type else np.int64 for spec in session.get_inputs()}

    def answer(texts: list[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch_fast(texts)
        inputs = {
            name: np.array([getattr(encoding, field) for encoding in encodings], types[name])
            for name, field in _FIELDS.items()
        }
        return session.run(None, inputs)[0]

    return {"ONNX Runtime": worker.answering(answer, job.texts())}


if __name__ == "__main__":
    worker.serve(load)
