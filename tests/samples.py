"""Small files for every task, in words that the small reference vocabulary knows. The labels are model-written."""

import csv
import dataclasses
import json
import random

import keras
import numpy as np

from bert_tf.checkpoints.loading import load_checkpoint
from bert_tf.checkpoints.model_folder import write_model_folder
from bert_tf.data.rows import Row
from bert_tf.data.swag import read_swag
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.weights import named_weights
from bert_tf.pretraining.task import Pretraining
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.pairs import Kind, Pair, Pairs
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.tagging.data import read_tagged
from bert_tf.tasks.tagging.feature_based import FeatureTagging
from bert_tf.tasks.tagging.task import Tagging
from tests.support import SMALL_CLASSIFIER, SMALL_SQUAD, SMALL_VOCAB

WORDS = [
    word
    for word in SMALL_VOCAB.read_text(encoding="utf-8").split("\n")
    if word.isalpha() and word.isascii() and len(word) > 2
]
CUES, FILLER = WORDS[:3], WORDS[3:40]
SQUAD_FILE = SMALL_SQUAD / "input.json"


def phrase(rng, longest=9):
    return " ".join(rng.choices(FILLER, k=rng.randint(1, longest)))


def reviews(count, seed=0):
    """(text, label), where one word of the text gives the label away."""
    rng = random.Random(seed)
    return [(f"{phrase(rng)} {CUES[n % 2]} {phrase(rng)}", ("坏", "=good")[n % 2]) for n in range(count)]


def write_csv(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_reviews(path, count=64, seed=0):
    return write_csv(path, ["text", "label"], reviews(count, seed))


def write_choices(path, count=32):
    """The right choice is the one with a cue. Rows have two or three."""
    rng, lines = random.Random(0), []
    for _ in range(count):
        choices = [phrase(rng, 4) for _ in range(rng.randint(2, 3))]
        label = rng.randrange(len(choices))
        choices[label] += f" {CUES[0]}"
        lines.append(json.dumps({"context": phrase(rng), "choices": choices, "label": label}))
    path.write_text("\n".join(lines))
    return path


def write_conll(path, count=48, longest=9):
    """The first two cues together are a PER, and the third is a LOC."""
    rng, lines = random.Random(0), []
    for number in range(count):
        entity = [f"{CUES[0]} B-PER", f"{CUES[1]} I-PER"] if number % 2 else [f"{CUES[2]} B-LOC"]
        before, after = ([f"{word} O" for word in phrase(rng, longest).split()] for _ in range(2))
        lines += [*["-DOCSTART- O", ""] * (number % 4 == 0), *before, *entity, *after, ""]
    path.write_text("\n".join(lines))
    return path


def write_corpus(path, documents=12):
    rng = random.Random(0)
    path.write_text("\n\n".join("\n".join(f"{phrase(rng)}." for _ in range(12)) for _ in range(documents)))
    return path


def small_model(dropout=0.0, **config):
    """The small reference encoder, with no head."""
    checkpoint = load_checkpoint(str(SMALL_CLASSIFIER))
    config |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    weights = {name: value for name, value in checkpoint.weights.items() if not name.startswith("classifier")}
    return dataclasses.replace(
        checkpoint, config=dataclasses.replace(checkpoint.config, **config), weights=weights, task=None
    )


def write_blank_model(folder):
    """One layer of random weights. It learns a toy task in fewer steps than the overfitted reference models."""
    checkpoint = small_model(num_hidden_layers=1, initializer_range=0.1)
    keras.utils.set_random_seed(0)
    weights = {name: weight.numpy() for name, weight in named_weights(Encoder(checkpoint.config)).items()}
    write_model_folder(dataclasses.replace(checkpoint, weights=weights), str(folder))
    return folder


def masked_records(count=16, length=24, slots=6):
    """In each eight examples, the first four have five masked tokens and the rest one."""
    rng = np.random.default_rng(0)
    mask = (np.arange(length) < rng.integers(8, length + 1, count)[:, None]).astype(np.int32)
    weights = (np.arange(slots) < np.where(np.arange(count) % 8 < 4, 5, 1)[:, None]).astype(np.float32)
    return {
        "input_ids": rng.integers(5, 1000, mask.shape) * mask,
        "input_mask": mask,
        "segment_ids": (np.arange(length) > 4) * mask,
        "masked_lm_positions": (np.arange(1, slots + 1) * weights).astype(np.int32),
        "masked_lm_ids": rng.integers(5, 1000, weights.shape) * weights.astype(np.int32),
        "masked_lm_weights": weights,
        "next_sentence_labels": rng.integers(0, 2, count),
    }


def matches(count, seed=0):
    """(query, document, negative). Only their first words, which differ, tie a query to its document."""
    rng = random.Random(seed)
    rows = [(WORDS[40 + 2 * (n % 16)], WORDS[41 + 2 * (n % 16)]) for n in range(count)]
    return [(f"{a} {phrase(rng, 2)}", f"{b} {phrase(rng, 3)}", phrase(rng, 4)) for a, b in rows]


def write_beir(folder):
    """Sixteen documents, each with four queries to train on and one to test on."""
    rows = matches(80)
    (folder / "qrels").mkdir(parents=True)
    corpus = [{"_id": f"d{n}", "title": "and", "text": row[1]} for n, row in enumerate(rows[:16])]
    queries = [{"_id": f"q{n}", "text": row[0]} for n, row in enumerate(rows)]
    for name, records in (("corpus", corpus), ("queries", queries)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for name, numbers in (("train", range(64)), ("test", range(64, 80))):
        lines = "".join(f"q{n}\td{n % 16}\t1\n" for n in numbers)
        (folder / "qrels" / f"{name}.tsv").write_text(f"query-id\tcorpus-id\tscore\n{lines}")
    return folder


TASK_NAMES = (
    "pretraining", "classification", "squad", "multiple_choice", "tagging", "feature_tagging", "embedding",
)  # fmt: skip


def task_with_examples(name, checkpoint, folder):
    """A task, and at least 16 training examples for it."""
    if name == "pretraining":
        task = Pretraining.for_checkpoint(checkpoint, max_seq_length=24)
        return task, task.examples(masked_records(), left_to_right=False)
    if name == "classification":
        task = Classification.for_checkpoint(checkpoint, labels=("坏", "=good"), max_seq_length=24)
        return task, task.examples([Row(text, None, label, "") for text, label in reviews(16)])
    if name == "squad":
        task = QuestionAnswering.for_checkpoint(
            checkpoint, doc_stride=24, max_query_length=16, version_2_with_negative=True
        )
        return task, task.examples(read_squad(str(SQUAD_FILE)))
    if name == "multiple_choice":
        task = MultipleChoice.for_checkpoint(checkpoint, max_seq_length=24)
        return task, task.examples(read_swag(str(write_choices(folder / "choices.jsonl"))))
    if name == "embedding":
        task = Embedding.for_checkpoint(checkpoint, max_seq_length=24, dimensions="32,8")
        rows = [Pair(a, b, a, "", (wrong,) * (n % 2)) for n, (a, b, wrong) in enumerate(matches(24))]
        return task, task.examples(Pairs(Kind.MATCHED, rows))
    documents = read_tagged(str(write_conll(folder / "train.conll")))
    options = Tagging.options_from_data(documents) | {"max_seq_length": 16}
    if name == "tagging":
        task = Tagging.for_checkpoint(checkpoint, **options)
    else:
        task = FeatureTagging.for_checkpoint(checkpoint, feature_layers="sum_all", **options)
    return task, task.examples(documents)
