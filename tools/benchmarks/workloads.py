"""The workloads, and the models and examples that all contestants of one are given."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError

from .report import Work
from .worker import BATCH_SIZE, Examples, Job

if TYPE_CHECKING:
    from bert_tf.checkpoints.checkpoint import Checkpoint

MEGA_BATCH = 50  # The batches that Transformers' LengthGroupedSampler sorts together.
_TRAINERS, _SERVERS = ("transformers", "keras_hub", "model_garden"), ("onnx_runtime", "openvino")
_MINILM, _ENCODERS = "sentence-transformers/all-MiniLM-L6-v2", ("sentence_transformers",)

_MODERNBERT = "answerdotai/ModernBERT-base"
_SUCCESSORS = {
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "deberta": "cross-encoder/nli-deberta-v3-small",
    "modernbert": _MODERNBERT,
}


class Workload(NamedTuple):
    kind: str
    size: str  # "base", "tiny" or a Hub name
    data: str  # A path under the data folder.
    steps: int  # In a round: batches, single sentences or questions, or the tokens of a long text.
    peers: tuple[str, ...]
    is_about_memory: bool = False
    precision: str = "float32"


WORKLOADS = {
    "tiny_mrpc": Workload("classification", "tiny", "glue/MRPC", 12, _TRAINERS),
    "tiny_sst2": Workload("classification", "tiny", "glue/SST-2", 12, _TRAINERS),
    "tiny_sst2_auto": Workload("auto", "tiny", "glue/SST-2", 24, ("transformers",)),
    "tiny_pretraining": Workload("pretraining", "tiny", "corpus/enwiki", 4, ("transformers", "model_garden")),
    "tiny_mrpc_xla": Workload("fixed_shapes", "tiny", "glue/MRPC", 24, ()),
    "tokenizing": Workload("tokenizing", "tiny", "corpus/enwiki", 0, ("transformers",)),
    "tokenizing_bpe": Workload(
        "tokenizing", "FacebookAI/roberta-base", "corpus/enwiki", 0, ("transformers",)
    ),
    "tokenizing_unigram": Workload(
        "tokenizing", "FacebookAI/xlm-roberta-base", "corpus/enwiki", 0, ("transformers",)
    ),
    "base_batches": Workload("batches", "base", "glue/SST-2", 4, _SERVERS),
    "base_sentences": Workload("sentences", "base", "glue/SST-2", 60, _SERVERS),
    "base_batches_int8": Workload("batches", "base", "glue/SST-2", 8, _SERVERS, precision="int8"),
    "base_sentences_int8": Workload("sentences", "base", "glue/SST-2", 120, _SERVERS, precision="int8"),
    "students": Workload("students", "base", "glue/SST-2", 120, _SERVERS, precision="int8"),
    "base_mrpc": Workload("classification", "base", "glue/MRPC", 2, _TRAINERS),
    "base_mrpc_auto": Workload("auto", "base", "glue/MRPC", 2, ("transformers",)),
    "base_sst2": Workload("classification", "base", "glue/SST-2", 2, _TRAINERS),
    "base_mrpc_xla": Workload("fixed_shapes", "base", "glue/MRPC", 2, ()),
    "base_memory": Workload("classification", "base", "glue/MRPC", 2, ("transformers",), True),
    "base_pretraining": Workload("pretraining", "base", "corpus/enwiki", 1, ("transformers", "model_garden")),
    "base_squad": Workload("squad", "base", "squad/dev-v1.1.json", 200, ("transformers",)),
    "vectors_long": Workload("vectors", _MINILM, "retrieval/scifact", 4, _ENCODERS),
    "vectors_short": Workload("vectors", _MINILM, "intents/clinc150/test.csv", 32, _ENCODERS),
    "vectors_training": Workload("contrastive", _MINILM, "retrieval/scifact", 2, _ENCODERS),
    "minilm_mrpc_auto": Workload("auto", _MINILM, "glue/MRPC", 4, ("transformers",)),
    "minilm_mrpc_bfloat16": Workload(
        "auto", _MINILM, "glue/MRPC", 4, ("transformers",), precision="bfloat16"
    ),
    "base_mrpc_bfloat16": Workload("auto", "base", "glue/MRPC", 2, ("transformers",), precision="bfloat16"),
}
for _family, _model in _SUCCESSORS.items():
    WORKLOADS[f"{_family}_vectors"] = Workload("vectors", _model, "suite/table/test.csv", 2, _ENCODERS)
    WORKLOADS[f"{_family}_mrpc"] = Workload("auto", _model, "glue/MRPC", 2, ("transformers",))
for _tokens in (512, 2048, 8192):
    WORKLOADS[f"modernbert_{_tokens}"] = Workload(
        "long_text", _MODERNBERT, "retrieval/scifact", _tokens, _ENCODERS, is_about_memory=True
    )


def choose_batches(lengths: np.ndarray, steps: int) -> np.ndarray:
    """Indexes `[steps, BATCH_SIZE]`: evenly spaced batches of a random mega-batch that is sorted by length.

    Grouping these few examples by length then leaves as little padding as it does in a long run.
    """
    available = min(max(MEGA_BATCH, steps), len(lengths) // BATCH_SIZE)
    if steps > available:
        raise UserError(f"The data has {available} batches, and --steps asks for {steps}. Lower it.")
    pool = np.random.default_rng(0).permutation(len(lengths))[: available * BATCH_SIZE]
    return spaced(pool[np.argsort(lengths[pool], kind="stable")].reshape(available, BATCH_SIZE), steps)


def choose_requests(lengths: np.ndarray, steps: int, size: int) -> np.ndarray:
    """Indexes `[steps, size]`: texts of every length, in a random order."""
    if steps * size > len(lengths):
        raise UserError(
            f"The data has {len(lengths) // size} requests, and --steps asks for {steps}. Lower it."
        )
    return (
        np.random.default_rng(0).permutation(spaced(np.argsort(lengths), steps * size)).reshape(steps, size)
    )


def spaced(items: np.ndarray, count: int) -> np.ndarray:
    """The middle item of each of `count` equal stretches."""
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * count)]


def forward_flops(config: dict[str, Any], lengths: np.ndarray, predictions: int = 0) -> float:
    """The operations in the matrix products of a whole forward pass over real tokens."""
    hidden, lengths = config["hidden_size"], lengths.astype(float)
    dense = lengths.sum() * hidden * (4 * hidden + 2 * config["intermediate_size"])
    attention = 2 * np.square(lengths).sum() * hidden
    words = predictions * hidden * (hidden + config["vocab_size"])
    return 2 * float(config["num_hidden_layers"] * (dense + attention) + words)


@dataclasses.dataclass
class Materials:
    """Writes what the contestants read into `folder`. A model is written once for all workloads."""

    data_dir: Path
    sources: dict[str, str]  # The pretrained model of each size.
    folder: Path

    def prepare(self, workload: Workload) -> tuple[Job, Work]:
        from bert_tf.checkpoints.loading import load_checkpoint

        start, data = (
            load_checkpoint(self.sources.get(workload.size, workload.size)),
            self.data_dir / workload.data,
        )
        prepare = {"squad": self._squad, "tokenizing": self._tokenizing, "pretraining": self._pretraining}
        prepare |= dict.fromkeys(("vectors", "contrastive", "long_text"), self._vectors)
        return prepare.get(workload.kind, self._glue)(workload, start, data)

    def _glue(self, workload: Workload, start: "Checkpoint", data: Path) -> tuple[Job, Work]:
        from bert_tf.tasks.classification import glue
        from bert_tf.tasks.classification.task import Classification

        trains = workload.kind in ("classification", "auto", "fixed_shapes")
        read = functools.partial(glue.load_glue, tfds_data_dir=None, xnli_language="", encoding=None)
        splits = read(glue.find_task(data.name), data_dir=str(data), train=trains, eval=True, test=False)
        task = Classification.for_checkpoint(start, **dataclasses.asdict(splits.schema))
        rows = splits.train if trains else splits.eval[""]
        examples = task.examples(rows)
        model, lengths = self._model(workload, task, start, data.name), _lengths(examples)
        if trains:
            return self._training(workload, model, examples, choose_batches(lengths, workload.steps))
        chosen = choose_requests(lengths, workload.steps, BATCH_SIZE if workload.kind == "batches" else 1)
        inputs: dict[str, Any] = {
            "requests": [[rows[at].text for at in request] for request in chosen],
            "scored": [],
        }
        if workload.kind == "students":
            inputs["scored"] = [
                (row.text, int(label)) for row, label in zip(rows, examples["label"], strict=True)
            ]
        job = Job(workload.kind, model, self._json(inputs))
        work = _work(job, lengths[chosen.ravel()])
        return job, work._replace(flops=0)  # Precisions and models differ from row to row.

    def _pretraining(self, workload: Workload, start: "Checkpoint", data: Path) -> tuple[Job, Work]:
        from bert_tf.pretraining import sources
        from bert_tf.pretraining.task import Pretraining

        task = Pretraining.for_checkpoint(start)
        source = sources.open_source([str(min(data.iterdir()))], task.tokenizer, sources.InstanceOptions(), 0)
        examples = task.examples(next(source.chunks(epoch=0)), left_to_right=False)
        model = self._model(workload, task, start, task.name)
        return self._training(workload, model, examples, choose_batches(_lengths(examples), workload.steps))

    def _training(
        self, workload: Workload, model: str, examples: Examples, chosen: np.ndarray
    ) -> tuple[Job, Work]:
        order = np.random.default_rng(0).permutation(chosen.ravel())
        kept: dict[str, Any] = {name: values[order] for name, values in examples.items()}
        job = Job(workload.kind, model, str(self.folder / "examples.npz"))
        np.savez(job.inputs, **kept)
        return job, _work(job, _lengths(kept), int(np.sum(kept.get("masked_lm_weights", 0))), passes=3)

    def _squad(self, workload: Workload, start: "Checkpoint", data: Path) -> tuple[Job, Work]:
        from bert_tf.tasks import answering
        from bert_tf.tasks.question_answering.data import read_squad
        from bert_tf.tasks.question_answering.task import QuestionAnswering

        task, everything = QuestionAnswering.for_checkpoint(start), read_squad(str(data))
        questions = [everything[index] for index in spaced(np.arange(len(everything)), workload.steps)]
        paragraphs = [
            {"context": question.context, "qas": [{"id": str(number), "question": question.question}]}
            for number, question in enumerate(questions)
        ]
        inputs = self._json({"data": [{"title": "", "paragraphs": paragraphs}]})
        job = Job(workload.kind, self._model(workload, task, start, task.name), inputs)
        return job, _work(job, _lengths(task.encode(answering.as_tensors(task, list(map(vars, questions))))))

    def _tokenizing(self, workload: Workload, start: "Checkpoint", data: Path) -> tuple[Job, Work]:
        from bert_tf.pretraining.task import Pretraining

        task = Pretraining.for_checkpoint(start)
        lines = [line for path in sorted(data.iterdir()) for line in path.read_text("utf-8").split("\n")]
        job = Job(workload.kind, self._model(workload, task, start, task.name), self._json(lines))
        return job, Work(len(lines), sum(map(len, task.tokenizer.encode(lines))), flops=0)

    def _vectors(self, workload: Workload, start: "Checkpoint", data: Path) -> tuple[Job, Work]:
        from bert_tf.options.data import TableOptions
        from bert_tf.tasks import answering, catalog
        from bert_tf.tasks.embedding import documents, pairs
        from bert_tf.tasks.embedding.task import Embedding

        trains, task = workload.kind == "contrastive", catalog.text_task(start, Embedding)
        items: list[Any] = (
            [row[:2] for row in pairs.read_pairs(str(data), TableOptions(), "train").rows]
            if trains
            else [document.text for document in documents.read_documents(str(data), TableOptions())]
        )
        if workload.kind == "long_text":
            joined = " ".join(items[:100])
            ends = task.tokenizer.tokenize_with_offsets([joined]).ends.values
            chosen = [joined[: ends[workload.steps - 3]]]  # With [CLS] and [SEP], that is the length.
        else:
            chosen = [items[at] for at in spaced(np.arange(len(items)), workload.steps * BATCH_SIZE)]
        job = Job(workload.kind, self._model(workload, task, start, task.name), self._json(chosen))
        lengths = _lengths(answering.encode_all(task, [{"text": text} for text in np.ravel(chosen)]))
        return job, _work(job, lengths, passes=3 if trains else 1)

    def _model(self, workload: Workload, task: Any, start: "Checkpoint", name: str) -> str:
        """A model folder with the pretrained encoder and, where the task's head is new, a random one."""
        from bert_tf.checkpoints.model_folder import write_model_folder
        from bert_tf.tasks.weights import load_model, snapshot

        path = self.folder / f"{Path(workload.size).name}-{name}"
        if not path.exists():
            model = load_model(task, start, for_training=True)
            write_model_folder(snapshot(task, model, global_step=0), str(path))
        return str(path)

    def _json(self, value: Any) -> str:
        path = self.folder / "texts.json"
        path.write_text(json.dumps(value))
        return str(path)


def _lengths(examples: Mapping[str, Any]) -> np.ndarray:
    return np.asarray(examples["input_mask"]).sum(axis=1, dtype=int)


def _work(job: Job, lengths: np.ndarray, predictions: int = 0, passes: int = 1) -> Work:
    return Work(len(lengths), int(lengths.sum()), passes * forward_flops(job.config(), lengths, predictions))
