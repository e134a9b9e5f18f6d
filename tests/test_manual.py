"""The manual's links lead somewhere, and the flags and files that it names exist."""

import contextlib
import io
import re
import shlex
from functools import cache
from pathlib import Path

import pytest

from bert_tf.binaries import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--([a-z][a-z0-9_-]*)")
EVERY_BINARY_TAKES = {"flagfile", "help", "helpfull", "version"}
OTHER_PROGRAMS_TAKE = {
    "rm",  # Docker
    "model_config_file",  # TF Serving, as are the next two
    "enable_batching",
    "batching_parameters_file",
    "logdir",  # TensorBoard
    "json",  # WikiExtractor
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def code_blocks(page, language):
    return [code for kind, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")) if kind == language]


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    """GitHub makes an anchor of a heading by dropping its punctuation and joining its words with hyphens."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    """The words after `bert-tf` in each shell command of the page."""
    script = "".join(code_blocks(page, "sh") + code_blocks(page, "bash")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"\bbert-tf (\w.*)", script)]


@cache
def flags_of(binary):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        assert cli.run([binary, "--helpfull"]) == 0
    return set(re.findall(r"^\s{1,4}--(\w+)", printed.getvalue(), re.MULTILINE)) | EVERY_BINARY_TAKES


@cache
def flags_of_tools():
    """The flags of tools/ and of an export's run.py. Some import heavy libraries, so their source is read."""
    paths = [*(ROOT / "tools").glob("*.py"), ROOT / "bert_tf" / "runtime" / "command.py"]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    return set(re.findall(r'(?:define\.\w+|add\w*)\(\s*"(?:--)?(\w+)"', source))


@each_page
def test_links_and_anchors_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


@each_page
def test_every_flag_exists(page):
    known = flags_of_tools().union(OTHER_PROGRAMS_TAKE, *map(flags_of, cli.BINARIES))
    assert set(FLAG.findall(page.read_text(encoding="utf-8"))) - known == set()


@each_page
def test_each_command_has_only_the_flags_of_its_own_binary(page):
    for binary, *arguments in commands(page):
        named = {match[1] for match in map(FLAG.match, arguments) if match}
        assert named - flags_of(binary) == set(), binary


@each_page
def test_named_files_of_the_repository_exist(page):
    paths = re.findall(r"(?<![\w/])(?:bert_tf|configs|tests|tools)/[\w/.*-]*[\w*]", page.read_text("utf-8"))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


@pytest.mark.slow
def test_the_custom_task_on_its_page_trains_and_answers(monkeypatch, tmp_path):
    [example] = code_blocks(ROOT / "docs" / "custom-tasks.md", "python")
    small_model = (ROOT / "tests" / "reference" / "finetuned_classifier").as_posix()
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec(example.replace("google/bert_uncased_L-2_H-128_A-2", small_model), names)
    cup, piano = names["model"].predict(["A paper cup.", "A grand piano."])
    assert 0 < cup["price"] < piano["price"]
