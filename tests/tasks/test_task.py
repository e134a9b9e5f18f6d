"""What all tasks share: a small interface, and a hold-out that keeps copies of a text together."""

import inspect
import json
import random

import pytest

import bert_tf
from bert_tf.data.hold_out import text_key
from bert_tf.options.fine_tuning import FineTuningOptions
from bert_tf.tasks import answering, catalog
from tests import samples
from tools.star_rating_task import StarRating


def test_a_task_has_at_most_20_public_methods_and_properties():
    members = {name: inspect.getattr_static(bert_tf.Task, name) for name in dir(bert_tf.Task)}
    public = [
        name
        for name, member in members.items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    ]
    assert "forward" in public and len(public) <= 20


ROWS = {
    "classification": lambda text, n: {"text": text, "label": "ab"[n % 2]},
    "embedding": lambda text, n: {"query": text, "positive": f"document {n}"},
    "multiple_choice": lambda text, n: {"context": text, "choices": ["yes", "no"], "label": n % 2},
    "question_answering": lambda text, n: {"question": "Which?", "context": text, "answer": text.split()[0]},
    "tagging": lambda text, n: {"tokens": text.split(), "tags": ["B-X", *["O"] * (len(text.split()) - 1)]},
    StarRating: lambda text, n: {"text": text, "stars": 1 + n % 5},
}


@pytest.mark.parametrize("task", ROWS, ids=lambda task: getattr(task, "name", task))
def test_no_copy_of_a_training_text_is_held_out(task, tmp_path):
    rng = random.Random(0)
    texts = [f"{samples.phrase(rng)} number {n}" for n in range(40)]
    rows = [
        ROWS[task](copy, n)
        for n, text in enumerate(texts)
        for copy in (text, text.upper(), text.replace(" ", "  "))
    ]
    path = tmp_path / "train.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    task_type, start = catalog.task_class(task), samples.small_model()
    given = {"train_file": str(path), "do_train": True, "do_eval": True, "output_dir": "unused"}
    data = task_type.read(FineTuningOptions.parse(given, task_type.file_options, ()), start)
    made = task_type.for_checkpoint(start, **data.fields)
    name = "context" if "context" in made.input_specs else "text"
    train, held = (
        {text_key(each[name]) for each in answering.inputs_of(made, part)} for part in (data.train, data.eval)
    )
    assert (len(train), len(held)) == (36, 4) and not train & held
