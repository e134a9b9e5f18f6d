import gzip
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.options.data import INPUT_FORMATS, CorpusOptions
from bert_tf.pretraining.corpus import Corpus, expand
from bert_tf.pretraining.sentences import break_sentences
from bert_tf.pretraining.wikipedia import running_text
from tests.support import SHARED, needs_shared

DOCUMENTS = [
    ["Owls hunt at night over the fields.", "Dr. Gray counted 3.5 of them a mile.", "Why so many?"],
    ["Rivers run down to the open sea.", "Some of them dry up in summer."],
]
PARAGRAPHS = [" ".join(sentences) for sentences in DOCUMENTS]
ARTICLES = [f"Topic\n\nEarly history.\n{text}<ref name=a>A book</ref>\nSee also\n" for text in PARAGRAPHS]
LAYOUTS = {
    "sentences": "\n\n".join("\n".join(sentences) for sentences in DOCUMENTS),
    "paragraphs": "\n\n\n".join(PARAGRAPHS),
    "documents": "\n".join(PARAGRAPHS),
    "jsonl": "\n".join(json.dumps({"id": 1, "text": text}) for text in PARAGRAPHS),
    "wikiextractor": "".join(f'<doc id="1" url="u" title="Topic">\n{text}</doc>\n' for text in ARTICLES),
    "wikiextractor_json": "\n".join(
        json.dumps({"id": "1", "url": "wiki?curid=1", "title": "Topic", "text": text}) for text in ARTICLES
    ),
    "wikitext": "".join(f" = Topic = \n \n = = History = = \n {text} \n" for text in PARAGRAPHS),
}


def read(*paths, **options):
    text = "\n".join(Corpus(expand(list(map(str, paths))), CorpusOptions(**options)).sentences())
    return [document.strip().split("\n") for document in text.split("\n\n") if document.strip()]


@pytest.mark.parametrize("format", LAYOUTS)
@pytest.mark.parametrize("save", ["utf-8", "utf-16", "gzip"])
def test_every_format_is_detected_and_gives_the_same_sentences(tmp_path, caplog, format, save):
    text = LAYOUTS[format].replace("\n", "\r\n")
    (tmp_path / "a").write_bytes(gzip.compress(text.encode()) if save == "gzip" else text.encode(save))
    assert read(tmp_path, input_format="documents" if format == "documents" else "auto") == DOCUMENTS
    assert f"as {format!r}" in caplog.text


def test_the_flag_offers_exactly_these_formats():
    assert set(INPUT_FORMATS) == {"auto", "prose", "table", *LAYOUTS}


def test_wrapped_prose_is_one_document_for_each_file(tmp_path):
    for name, paragraph in zip("ab", PARAGRAPHS, strict=True):
        (tmp_path / name).write_text("\n\n".join([textwrap.fill(f"{paragraph} " * 8, 72)] * 3))
    assert read(tmp_path) == [sentences * 24 for sentences in DOCUMENTS]


def test_the_flag_overrides_detection(tmp_path):
    (tmp_path / "a").write_text(LAYOUTS["paragraphs"])
    assert read(tmp_path, input_format="sentences") == [[text] for text in PARAGRAPHS]


def test_a_missing_text_field_is_reported_by_line(tmp_path):
    (tmp_path / "a").write_text('{"body": "One.", "text": "One."}\n{"body": "Two."}\n')
    with pytest.raises(UserError, match=r"a, line 2 .*fields are body.*--text_field"):
        read(tmp_path)
    assert read(tmp_path, text_field="body") == [["One."], ["Two."]]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_as_a_table(tmp_path, indent):
    (tmp_path / "a").write_text(json.dumps([{"text": text} for text in PARAGRAPHS], indent=indent))
    (tmp_path / "b").write_text("\n".join(PARAGRAPHS))
    assert read(tmp_path / "a") == read(tmp_path / "b", input_format="documents")


def test_what_a_killed_writer_left_is_not_read(tmp_path):
    (tmp_path / "a").write_text(LAYOUTS["sentences"])
    (tmp_path / ".b.0123abcd.partial").write_text("Half a file")
    (tmp_path / ".DS_Store").write_bytes(b"\0\xff")
    assert read(tmp_path / "*") == read(tmp_path) == DOCUMENTS


def test_two_sets_of_text_shards_are_refused(tmp_path):
    for name in ("wiki-00000-of-00002", "wiki-00000-of-00003"):
        (tmp_path / name).write_text(LAYOUTS["sentences"])
    assert read(tmp_path / name) == DOCUMENTS
    with pytest.raises(UserError, match="come from two runs"):
        read(tmp_path)


@pytest.mark.slow
def test_tfds_wikipedia(tmp_path):
    import tensorflow_datasets as tfds

    tfds.dataset_builders.store_as_tfds_dataset(
        name="wikipedia",
        config="20230601.en",
        version="1.0.0",
        data_dir=tmp_path,
        features=tfds.features.FeaturesDict({"title": tfds.features.Text(), "text": tfds.features.Text()}),
        split_datasets={"train": [(i, {"title": "Topic", "text": text}) for i, text in enumerate(ARTICLES)]},
        disable_shuffling=True,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )
    assert read("tfds:wikipedia/20230601.en:train", tfds_data_dir=str(tmp_path)) == DOCUMENTS


@pytest.mark.parametrize(
    "sentences",
    [
        ["J. R. R. Tolkien met Mr. Lewis in the U.S. Army, e.g. at No. 5.", "They talked."],
        ['"Stop!" she said.', '"Why?"', "He left (for good).", "1984 came."],
        ["See example.com, or pay 3.50 for it.", "Это конец.", "यह घर है।", "वह नहीं।"],
    ],
)
def test_sentence_breaks(sentences):
    assert list(break_sentences(" ".join(sentences))) == sentences


def test_chinese_sentence_breaks():
    sentences = ["他说：“今天下雨。”", "真的吗？！", "圆周率约为3.14。", "没有句号"]
    assert list(break_sentences("".join(sentences))) == sentences


@given(st.text('aA. !?。"”\t'))
def test_breaking_loses_only_white_space(text):
    sentences = list(break_sentences(text))
    assert all(sentences)
    assert "".join("".join(sentences).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("Section::::Early life and work in the north.", ""),
        ("Category:Birds of Europe", ""),
        ("历史.", ""),
        ('&lt;templatestyles src="a.css" /&gt;', ""),
        (
            "A (; b. 1900) saw [[Owl|owls]] at AT&amp;T formula_3in May.",
            "A (b. 1900) saw owls at AT&T in May.",
        ),
        ("It holds if a<b and c>d, as R&D found.", "It holds if a<b and c>d, as R&D found."),
        ("数学（）是-{zh-hans:实时;zh-hant:即時;}-的-{只}-。", "数学是实时的只。"),
    ],
)
def test_wikipedia_markup(line, text):
    assert running_text(line) == text


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("name", "articles"), [("enwiki", 242), ("zhwiki", 64)])
def test_real_wikipedia(name, articles):
    documents = read(SHARED / "data" / "corpus" / name)
    assert len(documents) == articles
    text = "\n".join(sentence for document in documents for sentence in document)
    for markup in ("<doc", "</", "<ref", "-{", "formula_", "&amp;", "（）", "\nAutism\n", "\nReferences\n"):
        assert markup not in text
