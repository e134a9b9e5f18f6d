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


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.lists(st.tuples(WORD, TAG), min_size=2, max_size=5), min_size=1, max_size=4))
def test_every_form_gives_the_same_sentences(tmp_path_factory, sentences):
    sentences = [[("😀", "O"), ("Mira", "B-X"), ("left", "O")], *sentences]
    pairs = (zip(*sentence, strict=True) for sentence in sentences)
    check_every_form(tmp_path_factory.getbasetemp(), [(words, to_iob2(tags)) for words, tags in pairs])


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ["conll2003/eng.testa", "wnut17/emerging.dev.conll"])
def test_real_data_in_every_form(tmp_path, name):
    check_every_form(tmp_path, read(SHARED / "data/ner" / name)[:250])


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


def test_two_columns_of_tags_need_a_choice(tmp_path):
    with pytest.raises(UserError, match=r"column 3 \(LOC, ORG, PER\) and column 4 \(LOC\).*--tag_column"):
        read(INPUTS / "nested_tags.tsv")
    assert entities(read(INPUTS / "nested_tags.tsv", tag_column="3"))[0] == [
        ("ORG", "HarbourBankElsby"),
        ("PER", "Runa"),
    ]
    path = save(tmp_path / "f.csv", "word,tag,inner\nBank,B-ORG,O\nOstby,I-ORG,B-LOC\n")
    with pytest.raises(UserError, match=r"'tag' and 'inner'.*--tag_column"):
        read(path)
    assert read(path, tag_column="inner") == [(("Bank", "Ostby"), ("O", "B-LOC"))]


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": ["a", "b"], "ner_tags": [0, 1], "fine_ner_tags": [0, 7]},
        {"text": "a b", "spans": [[0, 1, "X"]], "checked": [{"start": 2, "end": 3, "label": "X"}]},
    ],
)
def test_a_second_set_of_numbered_tags_or_of_spans_needs_a_choice(tmp_path, row):
    with pytest.raises(UserError, match="Choose one with --tag_column"):
        read(forms.json_lines(tmp_path / "f.jsonl", [row]))


def test_phrases_and_parts_of_speech_are_named_and_not_read(tmp_path, caplog):
    assert read(save(tmp_path / "f", "Mira NNP B-PER B-NP\n")) == [(("Mira",), ("B-PER",))]
    assert "words from column 1, tags from column 3. Not read: column 2, 4." in caplog.text
    row = {"tokens": ["Mira"], "pos_tags": [22], "chunk_tags": ["B-NP"], "ner_tags": ["B-PER"]}
    assert read(forms.json_lines(tmp_path / "f.jsonl", [row])) == [(("Mira",), ("B-PER",))]
    assert "Not read: 'pos_tags', 'chunk_tags'." in caplog.text


def test_a_line_break_in_a_cell_ends_no_sentence(tmp_path):
    path = save(tmp_path / "f.csv", 'word,tag,note\na,B-X,"two\nlines"\nb,B-Y,\n')
    assert read(path) == [(("a", "b"), ("B-X", "B-Y"))]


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


@pytest.mark.parametrize(
    "text",
    [
        "Ann N I-PER\nBo N B-PER\nLee N I-PER\n\n# # O\n#nyc N I-LOC\n",
        "# id = 1\nAnn\tB-PER\nBo\tB-PER\nLee\tI-PER\n\t\n\n# two\n#\tO\n#nyc\tB-LOC",
        "Ann  S-PER \nBo\tB-PER\nLee E-PER\n \n# O\n#nyc U-LOC\n\n",
        "1\tAnn\tB-PER\n2\tBo\tB-PER\n3\tLee\tI-PER\n\n1\t#\tO\n2\t#nyc\tB-LOC\n",
        '"Ann"\t"B-PER"\n"Bo"\t"B-PER"\n"Lee"\t"I-PER"\n\n"#"\t"O"\n"#nyc"\t"B-LOC"\n',
    ],
    ids=["iob1", "iob2 with comments", "bioes", "numbered words", "quoted"],
)
def test_conll(tmp_path, text):
    assert [
        [(s.words, s.tags) for s in document] for document in read_tagged(save(tmp_path / "f", text))
    ] == [
        [(("Ann", "Bo", "Lee"), ("B-PER", "B-PER", "I-PER"))],
        [(("#", "#nyc"), ("O", "B-LOC"))],
    ]


def test_conll_documents_without_tags(tmp_path):
    path = save(tmp_path / "f", "-DOCSTART- -X- O\n\na\n#\n\n# a comment\nb\n-DOCSTART-\nc\n")
    assert [[(s.words, s.tags, s.where[-1]) for s in document] for document in read_tagged(path)] == [
        [(("a", "#"), None, "3"), (("b",), None, "7")],
        [(("c",), None, "9")],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a O\nb\nc O\n", "line 2 has 1 column"),
        ("a O\nb PER\n", "line 2 has 'PER', which is not a tag"),
        ("a B-Per\n\nb B-PER\n", "line 3 has the type 'PER', and .*line 1 has 'Per'"),
        ("\n", "no sentences"),
    ],
)
def test_conll_refusals(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_tagged(save(tmp_path / "f", text))


@given(st.lists(st.sampled_from(["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in "XY")])))
def test_iob2_keeps_the_entities_that_seqeval_finds(tags):
    converted = list(to_iob2(tags))
    assert get_entities(converted) == get_entities(tags)
    assert sum(tag.startswith("B-") for tag in converted) == len(get_entities(tags))


def test_many_nested_spans_need_a_choice(tmp_path):
    path = forms.json_lines(
        tmp_path / "f.jsonl", [{"text": "Ostby Mill", "spans": [[0, 10, "ORG"], [0, 5, "LOC"]]}] * 3
    )
    with pytest.raises(UserError, match=r"3 of 6 spans overlap.*--keep_longest_spans"):
        read(path)
    assert entities(read(path, keep_longest_spans=True)) == [[("ORG", "OstbyMill")]] * 3
