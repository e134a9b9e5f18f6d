"""Questions in flat rows, and finding their answers."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.options.data import FormatOptions
from bert_tf.tasks.question_answering.answer_spans import locate
from bert_tf.tasks.question_answering.data import Answer, Question, read_squad
from tests.data import forms
from tests.data.saving import save
from tests.support import INPUTS, SHARED, needs_shared

CONTEXT = '😀 The mill, "Ostby Mill" [1], stands in Ostby.\nLong after, the mill burned.'
ROWS = [
    (f"q{n}", "What?", CONTEXT, text, CONTEXT.rindex(text)) for n, text in enumerate(["mill", "[1]", "Ostby"])
]


def spans(path):
    return [span for _, span in locate(read_squad(str(path)))]


def squad():
    questions = read_squad(str(SHARED / "data/squad/dev-v1.1.json"))[::30]
    return [(q.id, q.question, q.context, q.answers[0].text, q.answers[0].start) for q in questions]


def test_sample_files():
    assert spans(INPUTS / "flat_questions.jsonl") == [(15, 20), (0, 4)]
    assert spans(INPUTS / "utf16_offsets.json") == [(6, 10), (21, 26)]


@pytest.mark.parametrize("read", [ROWS.copy, pytest.param(squad, marks=[needs_shared, pytest.mark.slow])])
def test_every_form_gives_the_same_answers(tmp_path, read):
    rows = read()
    expected = [
        (id, question.strip(), context[:start].lstrip(), text) for id, question, context, text, start in rows
    ]
    for path, _ in forms.questions(tmp_path, rows):
        found = [
            (q.id, q.question.strip(), q.context[:a].lstrip(), q.context[a:b].strip())
            for q, (a, b) in locate(read_squad(path))
        ]
        assert found == expected, path


def test_squads_json_may_come_through_a_pipe(monkeypatch):
    with open(INPUTS / "utf16_offsets.json", encoding="utf-8") as piped:
        monkeypatch.setattr("sys.stdin", piped)
        assert spans("-") == [(6, 10), (21, 26)]


def test_answers_without_offsets(tmp_path, caplog):
    rows = ["millers of the mill,mill", "The  Mill,the mill", "a mill or a mill,mill", "no such word,mill"]
    path = save(tmp_path / "f.csv", "question,context,answer\n" + "".join(f"q,{row}\n" for row in rows))
    assert spans(path) == [(15, 19), (0, 9), (2, 6)]
    assert "1 of 4 training answers don't match" in caplog.text and "stand several times" in caplog.text


def test_an_empty_answer_means_none_only_beside_others(tmp_path):
    for rows, expected in (("q,a,\nq,a,a\n", [True, False]), ("q,a,\n", [False])):
        path = save(tmp_path / "f.csv", "question,context,answer\n" + rows)
        assert [question.is_impossible for question in read_squad(path)] == expected


@given(
    st.lists(st.sampled_from(["mill", "😀😀", "été", "中"]), min_size=1, max_size=30),
    st.data(),
    st.sampled_from(["utf-8", "utf-16-le", "utf-32-le"]),
)
def test_offsets_in_any_unit_find_the_word_that_was_meant(words, data, codec):
    def question(words, n):
        before = " ".join([*words[:n], ""])
        offset = len(before.encode(codec)) // len("a".encode(codec))
        return Question("", "", " ".join(words), (Answer(words[n], offset),), False, ""), (
            len(before),
            len(before + words[n]),
        )

    # The first shows the unit, as some question in a real file would.
    expected = [question(["😀", "mill"], 1), question(words, data.draw(st.integers(0, len(words) - 1)))]
    assert locate([question for question, _ in expected]) == expected


def squad_json(*questions):
    return json.dumps({"data": [{"paragraphs": [{"context": "Un café.", "qas": questions}]}]}, indent=1)


QUESTION = {"id": 7, "question": "What?", "answers": [{"text": "café", "answer_start": "3"}]}


def test_squad(tmp_path):
    impossible = {"id": "b", "question": "Who?", "is_impossible": True, "answers": []}
    path = save(tmp_path / "f.json", squad_json(QUESTION, impossible, {"id": "c", "question": "Why?"}))
    assert [(q.id, q.question, q.context, q.answers, q.is_impossible) for q in read_squad(path)] == [
        ("7", "What?", "Un café.", (Answer("café", 3),), False),
        ("b", "Who?", "Un café.", (), True),
        ("c", "Why?", "Un café.", (), False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rows": 1}', "has no column 'question'"),
        (squad_json(), "has no questions"),
        (squad_json(QUESTION, QUESTION), "two questions with the id '7'"),
        (squad_json({"question": "a"}), "data[0].paragraphs[0].qas[0] has no 'id'"),
        (squad_json(QUESTION | {"is_impossible": "false"}), "It should be true or false"),
        (squad_json(QUESTION).replace('"3"', "3.5"), "answers[0]: 'answer_start' is '3.5'"),
    ],
    ids=range(6),
)
def test_squad_refusals(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read_squad(save(tmp_path / "f.json", text))


@pytest.mark.parametrize(("name", "cells"), [("answerable", "10"), ("answer_2", "bb"), ("ok", ["yes", "no"])])
def test_a_column_that_may_change_the_answers_stops_the_run(tmp_path, name, cells):
    rows = "".join(f"q,a b,a,{cell}\n" for cell in cells)
    path = save(tmp_path / "f.csv", f"question,context,answer,{name}\n{rows}")
    with pytest.raises(UserError, match=f"--ignore_columns={name}"):
        read_squad(path, labelled=True)
    assert len(read_squad(path, FormatOptions(ignore_columns=(name,)), labelled=True)) == 2


def test_other_columns_are_named(tmp_path, caplog):
    path = save(
        tmp_path / "f.csv", "title,question,context,answer,answer_end\nMills,q,a b,a,1\nMills,r,a b,b,3\n"
    )
    assert len(read_squad(path, labelled=True)) == 2
    assert "answers from 'answer'. Not read: 'title', 'answer_end'" in caplog.text


def test_many_answers_that_are_not_in_their_context_stop_the_run(tmp_path):
    path = save(
        tmp_path / "f.csv", "question,context,answer\nq,a mill,mill\n" + "q,a mill,It is a factory.\n" * 3
    )
    with pytest.raises(UserError, match=r"3 of 4 training answers don't match.*line 3"):
        spans(path)
