"""Compares published models here with Transformers and sentence-transformers, with no options on either side.

    python tools/compare_models.py

It prints the table of docs/checkpoints.md: the largest difference in any number, from `Predictor` and from the export.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.binaries import cli
from bert_tf.binaries.flagset import Define, Flags
from bert_tf.errors import UserError

MODELS = (
    "google/bert_uncased_L-2_H-128_A-2",
    *(f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "chinese", "multilingual-cased")),
    "google-bert/bert-large-uncased",
    "dslim/bert-base-NER",
    "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/nli-deberta-v3-small",
    "answerdotai/ModernBERT-base",
    "FacebookAI/roberta-base",
    "distilbert/distilroberta-base",
    "deepset/roberta-base-squad2",
    "FacebookAI/xlm-roberta-base",
    *(
        f"distilbert/distilbert-base-{name}"
        for name in ("uncased", "uncased-finetuned-sst-2-english", "cased-distilled-squad")
    ),
)
SHORT = "Ada Lovelace wrote to Babbage from Zürich in 1843, and it cost 4,50 € (北京 is dearer)."
FILLER = "The ferry number {} leaves the old harbour at dawn, and the bees keep their hive warm. "
QUESTION = "Where did Ada write from?"
TOLERANCE = 1e-4
_OUTPUTS = {"embedding": "embedding", "tagging": "scores", "squad": "score"}


def define_flags(define: Define) -> None:
    define.strings("models", ",".join(MODELS), "Hub names or folders.")
    define.string(
        "peers_python", ".venv-peers/bin/python", "A Python with Transformers and sentence-transformers."
    )


def texts_for(task: str) -> list[str]:
    """A short text and a long one. Taggers and question answerers read on in windows, so theirs fits in one."""
    sentences = {"tagging": 18, "squad": 14}.get(task, 40)
    return [
        SHORT,
        "".join(map(FILLER.format, range(sentences // 2)))
        + SHORT
        + "".join(map(FILLER.format, range(sentences // 2))),
    ]


def our_answers(source: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """What the peer must be asked, and the numbers from `Predictor` and from the export."""
    import tensorflow as tf

    import bert_tf

    model = bert_tf.Predictor(source)
    with tempfile.TemporaryDirectory() as folder:
        serve = tf.saved_model.load(model.export(folder)).signatures["serving_default"]
    texts, names = texts_for(model.task), set(serve.structured_input_signature[1])
    first, second = ("question", "context") if "question" in names else ("text", "text_b")
    inputs = {first: [QUESTION] * 2, second: texts} if second in names else {first: texts}
    answers = model.predict(list(zip(*inputs.values(), strict=True)))
    served = serve(**{name: tf.constant(values) for name, values in inputs.items()})
    name = _OUTPUTS.get(model.task) or ("score" if "score" in served else "probabilities")
    request: dict[str, Any] = {"source": source, "task": model.task, "inputs": list(inputs.values())}
    if model.task == "tagging":
        request["spans"] = [
            [(each["start"], each["end"]) for each in answer["entities"]] for answer in answers
        ]
        numbers = [each["score"] for answer in answers for each in answer["entities"]]
        return request, [np.array(numbers), served[name][served["types"] != ""].numpy()]
    numbers = [list(each.values()) if isinstance(each := answer[name], dict) else each for answer in answers]
    return request, [np.ravel(numbers), np.ravel(served[name])]


def main(flags: Flags) -> None:
    script, worst = Path(__file__).parent / "benchmarks" / "peer_answers.py", 0.0
    print("| Model | Compared | `Predictor` | Export |\n| --- | --- | ---: | ---: |")
    with subprocess.Popen(
        [flags.peers_python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdin and peer.stdout
        for source in flags.models:
            # A process keeps the memory of the exports that it has opened, so each model gets its own.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                request, ours = process.submit(our_answers, source).result()
            print(json.dumps(request), file=peer.stdin, flush=True)
            if not (reply := peer.stdout.readline()):
                raise UserError(f"The peer failed on {source}, as shown above.")
            what, theirs = json.loads(reply)
            differences = [np.abs(numbers - np.ravel(theirs)).max() for numbers in ours]
            worst = max(worst, *differences)
            print(f"| `{source}` | {what} | {differences[0]:.0e} | {differences[1]:.0e} |", flush=True)
    if not worst <= TOLERANCE:
        raise UserError(f"A difference of {worst:.1e} is above {TOLERANCE}.")


if __name__ == "__main__":
    sys.exit(cli.run_module(sys.modules[__name__], sys.argv[1:]))
