import codecs
import gzip
import os
import sys

import pytest

from bert_tf import textfiles
from bert_tf.errors import UserError

LINES = ["café", "", " 中文 😀", "a\u2028b\x85c\x0cd\x1ce", "last"]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "f")

    return save


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_unicode_needs_no_flag(saved, codec, mark, end):
    content = (mark + end.join(LINES)).encode(codec)
    assert list(textfiles.read_lines(saved(content))) == LINES
    assert list(textfiles.read_lines(saved(gzip.compress(content)))) == LINES


@pytest.mark.parametrize(("codec", "text"), [("cp1252", "café €"), ("gb18030", "中文评论")])
def test_other_encodings_need_the_flag(saved, codec, text):
    path = saved(("plain\r\n" * 50_000 + text).encode(codec))
    with pytest.raises(UserError, match=r"line 50001 is not valid UTF-8.*as UTF-8.*--encoding"):
        list(textfiles.read_lines(path))
    assert list(textfiles.read_lines(path, codec))[-1] == text


def test_the_flag_is_obeyed_whatever_the_content(saved):
    assert list(textfiles.read_lines(saved("café"), "cp1252")) == ["cafÃ©"]
    assert list(textfiles.read_lines(saved("茅".encode("gb18030")), "gb18030")) == ["茅"]  # Also valid UTF-8.


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"a", "klingon", "--encoding=klingon .unknown"),
        (b"a", "base64", "--encoding=base64 .*not a text encoding"),
        (b"a\0", "utf-16", "--encoding=utf-16 .*utf-16-le"),
        (gzip.compress(b"abc\n" * 100, mtime=0)[:-6], None, "cut-off gzip"),
        ("a\né".encode()[:-1], None, "line 2 is not valid UTF-8"),
        (codecs.BOM_UTF16_LE + b"a\0\n\0b", None, "line 2 is not valid UTF-16"),
    ],
)
def test_refusals(saved, content, encoding, message):
    with pytest.raises(UserError, match=message):
        list(textfiles.read_lines(saved(content), encoding))


def test_the_line_limit(saved, monkeypatch):
    monkeypatch.setattr(textfiles, "MAX_LINE_LENGTH", 600_000)
    lines = textfiles.read_lines(saved("a" * 600_000 + "\n" + "b" * 600_001))
    assert len(next(lines)) == 600_000
    with pytest.raises(UserError, match="line 2 has over 600,000 characters"):
        next(lines)


def test_standard_input_is_delivered_before_it_ends(monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # A reader that asked for more would see the end instead of hanging.
    with open(reading) as stdin, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        lines = textfiles.read_lines("-")
        for text in ("a", "é"):
            pipe.write(f"{text}\n".encode())
            assert next(lines) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('{\n"a": 1,\n}', "line 3, column 1 is not valid JSON"),
        ('{"a": 1, "a": 2}', "'a' two different values"),
        ("[" * 100_000, "recursion"),
        ("1" * 5000, "5000 digits"),
    ],
    ids=range(5),
)
def test_json_refusals(saved, text, message):
    with pytest.raises(UserError, match=f"/f.*{message}"):
        textfiles.read_json(saved(text))


def test_json_lines(saved):
    values = textfiles.read_json_lines(saved('"\\ud83d\\ude00 \\ud83d"\n \n\ufeff[1]\n{'))
    assert [next(values), next(values)] == [(1, "😀 \ufffd"), (3, [1])]
    with pytest.raises(UserError, match="line 4, column 2"):
        next(values)
