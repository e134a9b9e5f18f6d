"""Words with tags, and texts with spans."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from bert_tf.errors import UserError
from bert_tf.options.task_data import TagOptions
from bert_tf.tasks.tagging.data import read_tagged
from bert_tf.tasks.tagging.tags import to_iob2
from bert_tf.text.strings import as_tensor
from bert_tf.text.wordpiece import normalize, word_spans
from tests.data import forms
from tests.data.saving import save
from tests.support import INPUTS, SHARED, needs_shared


def read(path, **options):
    return [(s.words, s.tags) for document in read_tagged(str(path), TagOptions(**options)) for s in document]


def entities(sentences):
    return [
        [(kind, "".join(words[first : last + 1])) for kind, first, last in get_entities(list(tags))]
        for words, tags in sentences
    ]


def with_spans(sentences):
    for words, tags in sentences:
        starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
        yield (
            " ".join(words),
            [(starts[a], starts[b + 1] - 1, kind) for kind, a, b in get_entities(list(tags))],
        )


def check_every_form(folder, sentences):
    for path, options in forms.tagged_words(folder, sentences):
        assert read(path, **options) == sentences, path
    for path, options in forms.spans(folder, list(with_spans(sentences))):
        assert entities(read(path, **options)) == entities(sentences), path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tag_in_third_column.iob2", [[("PER", "Mira"), ("LOC", "Ostby")]]),
        ("untyped_tags.tsv", [[("ENTITY", "backpain")], [("ENTITY", "Gout")]]),
        ("tokens_and_tags.jsonl", [[("PER", "Mira"), ("LOC", "Ostby")], [("PER", "Tove"), ("PER", "Mira")]]),
        ("spans.jsonl", [[("PER", "MiraVane"), ("LOC", "Ostby")], []]),
    ],
)
def test_sample_files(name, expected):
    assert entities(read(INPUTS / name)) == expected


WORD = st.sampled_from(
    ["a", "Bé", "中", "😀", ",", ";", '"', "'s", "#", "NA", "007", "text", "[", "O", "\\", "U.S."]
)
TAG = st.sampled_from(["O", "O", "B-X", "I-X", "B-long-type"])


@settings(max_examples=25)
@given(st.lists(st.lists(st.tuples(WORD, TAG), min_size=2, max_size=5), min_size=1, max_size=4))
def test_every_form_gives_the_same_sentences(tmp_path_factory, sentences):
    sentences = [[("😀", "O"), ("Mira", "B-X"), ("left", "O")], *sentences]
    pairs = (zip(*sentence, strict=True) for sentence in sentences)
    check_every_form(tmp_path_factory.getbasetemp(), [(words, to_iob2(tags)) for words, tags in pairs])


@needs_shared
@pytest.mark.parametrize("name", ["conll2003/eng.testa", "wnut17/emerging.dev.conll"])
def test_real_data_in_every_form(tmp_path, name):
    check_every_form(tmp_path, read(SHARED / "data/ner" / name))


@given(st.text("aé中😀 .'$\n\u3000\u0301—"))
def test_the_words_of_raw_text_are_the_tokenizers(text):
    expected = normalize(as_tensor([text]), do_lower_case=False).numpy()[0].decode().split(" ")
    assert [text[start:end] for start, end in word_spans(text)] == list(filter(None, expected))


@pytest.mark.parametrize("tag", ["B-corp,B-product", "B-a|I-b", "O;B-a", "B-a/B-b", "B-a B-b", "B-a,b"])
def test_two_tags_in_a_cell(tmp_path, tag):
    with pytest.raises(UserError, match="line 2 has two tags"):
        read(save(tmp_path / "f", f"a\tO\nb\t{tag}\n"))
    with pytest.raises(UserError, match="line 1 has two tags"):
        read(INPUTS / "two_tags_in_a_cell.conll")


def test_a_choice_among_tag_columns_is_said(tmp_path, caplog):
    path = save(tmp_path / "f", "1\tBank\tB-ORG\tO\n2\tOstby\tI-ORG\tB-LOC\n")
    assert read(path) == [(("Bank", "Ostby"), ("O", "B-LOC"))]
    assert "taking the tags of column 4 (LOC), and not of column 3 (ORG)" in caplog.text
    assert read(path, tag_column="3") == [(("Bank", "Ostby"), ("B-ORG", "I-ORG"))]
    path = save(tmp_path / "f.csv", "word,tag,inner\nBank,B-ORG,O\nOstby,I-ORG,B-LOC\n")
    assert read(path, tag_column="inner") == [(("Bank", "Ostby"), ("O", "B-LOC"))]
    assert read(path)[0][1] == ("B-ORG", "I-ORG") and "not the tags of 'inner'" in caplog.text


def test_a_line_break_in_a_cell_ends_no_sentence(tmp_path, caplog):
    path = save(tmp_path / "f.csv", 'word,tag,note\na,B-X,"two\nlines"\nb,B-x,\n')
    assert read(path) == [(("a", "b"), ("B-X", "B-x"))]
    assert "They count as two" in caplog.text


def test_a_comment_may_end_in_a_letter_that_is_a_plain_tag(tmp_path):
    assert read(save(tmp_path / "f", "# part I\nMira NNP B-PER\n")) == [(("Mira",), ("B-PER",))]


def test_documents_in_a_table(tmp_path):
    rows = [{"doc_id": name, "tokens": ["a"], "tags": ["O"]} for name in "xxy"]
    assert list(map(len, read_tagged(forms.json_lines(tmp_path / "f.jsonl", rows)))) == [2, 1]
    path = save(tmp_path / "f.csv", "word,tag\n-DOCSTART-,O\na,O\n\nb,O\n-DOCSTART-,O\n\nc,O\n")
    assert list(map(len, read_tagged(path))) == [2, 1]


def test_spans_that_do_not_fit_their_words_are_counted(tmp_path, caplog):
    spans = [[1, 4, "PER"], [9, 16, "ORG"], [10, 12, "LOC"], [4, 5, "PER"]]
    path = forms.json_lines(tmp_path / "f.jsonl", [{"text": "Mira left Os Co.", "label": spans}])
    assert read(path) == [(("Mira", "left", "Os", "Co", "."), ("B-PER", "O", "B-ORG", "I-ORG", "I-ORG"))]
    for outcome in ("don't meet the boundaries", "hold no word", "overlap"):
        assert f"1 of 4 spans {outcome}" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tokens": ["a"], "ner_tags": [3]}, "line 1 has the tag 3.*--label_names"),
        ({"tokens": ["a", "b"], "ner_tags": ["O"]}, "line 1 has 1 tags for 2 tokens"),
        ({"tokens": "[’a’, ’b’]", "ner_tags": ["O", "O"]}, "looks like a list"),
        ({"tokens": ["a", "b"], "ner_tags": ["B-PER", "I"]}, "a tag without a type"),
        ({"tokens": ["a"], "ner_tags": ["PER"]}, "'PER', which is not a tag"),
        ({"text": "Mira Vane left Ostby", "spans": [[0, 2, "X"], [3, 4, "Y"]]}, "seem to count tokens"),
        ({"text": "a b", "spans": [[0, 9, "X"]]}, "its text has 3 characters"),
        ({"text": "a b", "spans": [{"token_start": 0}]}, "without a start and an end"),
        ({"text": "a b", "label": [{"start": 0, "end": 1, "labels": ["X", "Y"]}]}, "two labels for one span"),
    ],
)
def test_refusals(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        read(forms.json_lines(tmp_path / "f.jsonl", [row]))
