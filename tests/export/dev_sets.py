"""Real inputs for each task, and a comparison of an export's answers to them with the `predict` binary's."""

import json

import numpy as np

from bert_tf.data.swag import read_swag
from bert_tf.tasks.question_answering.data import read_squad
from bert_tf.tasks.tagging.data import read_tagged
from tests.support import SHARED, read_json_lines, run

DATA = SHARED / "data"


def sentences():
    lines = (DATA / "glue/SST-2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return [{"text": line.split("\t")[0]} for line in lines]


def masked_sentences():
    """With none, one or two masks."""
    texts = (row["text"].replace(" ", " [MASK] ", number % 3) for number, row in enumerate(sentences()))
    return [{"text": text} for text in texts]


def pairs():
    lines = (DATA / "glue/MRPC/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return [dict(zip(("text", "text_b"), line.split("\t")[3:], strict=True)) for line in lines]


def questions():
    spread = read_squad(str(DATA / "squad/dev-v2.0.json"))[::20]
    return [{"question": question.question, "context": question.context} for question in spread]


def news():
    documents = read_tagged(str(DATA / "ner/conll2003/eng.testa"))
    return [{"text": " ".join(sentence.words)} for document in documents for sentence in document][::10]


def situations():
    """Two choices that begin alike could be cut to the same tokens, and then rounding would pick the answer."""
    rows = read_swag(str(DATA / "swag/val.csv"))
    rows = [row for row in rows if len({choice[:40] for choice in row.choices}) == len(row.choices)]
    return [{"context": row.context, "choices": list(row.choices)} for row in rows]


def binary_answers(inputs, folder, **flags):
    source, target = folder / "inputs.jsonl", folder / "answers.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in inputs))
    run("predict", input_file=source, output_file=target, **flags)
    return read_json_lines(target)


def served_answers(served, inputs, signature="serving_default"):
    """One request's answers in the binary's form, but for the names of the probabilities."""
    columns = {name: [row[name] for row in inputs] for name in inputs[0]}
    encode = np.vectorize(str.encode, otypes=[object])
    outputs = served(signature, **{name: encode(np.array(texts, object)) for name, texts in columns.items()})
    decode = np.vectorize(bytes.decode, otypes=[object])
    lists = {
        name: (decode(array) if array.dtype == object else array).tolist() for name, array in outputs.items()
    }
    return [_unpadded(dict(zip(lists, row, strict=True))) for row in zip(*lists.values(), strict=True)]


def _unpadded(row):
    if "entities" in row:
        names = {"text": "entities", "type": "types", "start": "starts", "end": "ends", "score": "scores"}
        return {"entities": [{key: row[name][n] for key, name in names.items()} for n in range(row["count"])]}
    if "tokens" in row:
        guesses = [zip(row["tokens"][n], row["probabilities"][n], strict=True) for n in range(row["count"])]
        return {"masks": [[{"token": token, "probability": p} for token, p in mask] for mask in guesses]}
    if isinstance(row.get("label"), list):
        return row | {"label": [label for label in row["label"] if label]}
    return row


def largest_difference(ours, theirs):
    """Between the floats of two JSON values, in which all else must be equal."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        return largest_difference(list(ours.values()), [theirs[key] for key in ours])
    if isinstance(ours, list):
        theirs = list(theirs.values()) if isinstance(theirs, dict) else theirs
        return max((largest_difference(*pair) for pair in zip(ours, theirs, strict=True)), default=0)
    if isinstance(ours, float):
        assert np.isfinite([ours, theirs]).all()
        return abs(ours - theirs)
    assert ours == theirs
    return 0
