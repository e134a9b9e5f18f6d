"""ONNX Runtime with every graph optimisation, behind the Rust tokenizer."""

import numpy as np
import onnxruntime

from . import worker
from .peer_tokenizers import classifying, rust_tokenizer
from .worker import Entry, Job

_GROUP = 8  # Texts of similar length in one call. Groups of 2 or 4 do no better.


def load(job: Job) -> dict[str, Entry]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(job.engine_file, options, ["CPUExecutionProvider"])
    types = {spec.name: np.int32 if "int32" in spec.type else np.int64 for spec in session.get_inputs()}
    tokenizer = rust_tokenizer(job)
    answer = classifying(tokenizer, types, lambda inputs: session.run(None, inputs)[0])

    def in_groups(texts: list[str]) -> np.ndarray:
        order = np.argsort([sum(each.attention_mask) for each in tokenizer.encode_batch_fast(texts)])
        groups = np.split(order, range(_GROUP, len(order), _GROUP))
        return np.concatenate([answer([texts[at] for at in group]) for group in groups])[np.argsort(order)]

    entries = {job.row: worker.answering(answer, job)}
    if job.kind == "batches":
        entries[f"{job.row}, sorted into groups of {_GROUP}"] = worker.answering(in_groups, job)
    return entries


if __name__ == "__main__":
    worker.serve(load)
