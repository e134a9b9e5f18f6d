"""A LiteRT export as it is served without TensorFlow: behind the Rust tokenizer, as the peer is."""

import os

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from . import worker
from .peer_tokenizers import classifying, rust_tokenizer
from .worker import Entry, Job


def load(job: Job) -> dict[str, Entry]:
    interpreter = Interpreter(f"{job.model}/model.tflite", num_threads=len(os.sched_getaffinity(0)))
    model = interpreter.get_signature_runner()

    def probabilities(inputs: worker.Examples) -> np.ndarray:
        logits = model(**inputs)["logits"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    types = dict.fromkeys(model.get_input_details(), np.int32)
    return {job.row: worker.answering(classifying(rust_tokenizer(job), types, probabilities), job)}


if __name__ == "__main__":
    worker.serve(load)
