"""The command line of an export's run.py, which answers as `bert-tf predict` and `bert-tf serve` do."""

import argparse
import itertools
import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .folder import InputError
from .model import Model, as_records
from .versions import Versions, default_name

SEPARATOR = " ||| "
_DESCRIPTION = (
    "Answers each line of standard input with a line of JSON. A line is a JSON object, or a text with "
    f"'{SEPARATOR}' between the parts of a pair, a question and its context, or a context and its choices."
)


def main(folder: Path, arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    options = vars(_parser().parse_args(arguments))
    serves, host, port, name = (options.pop(name) for name in ("serve", "host", "port", "model_name"))
    try:
        if serves:
            from . import server  # Its libraries take longer to import than a first answer does.

            logging.basicConfig(format="%(message)s", level=logging.INFO)
            versions = Versions(str(folder), lambda path: Model(path, **options))
            server.serve(versions, name or default_name(str(folder)), host, port)
        else:
            _answer_lines(Model(folder, **options), options["batch_size"])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=_DESCRIPTION, argument_default=argparse.SUPPRESS)
    add, count = parser.add_argument, _number(int, 1, math.inf)
    add("--batch_size", type=count, default=32, help="With 1, each line is answered as it arrives.")
    add("--max_seq_length", type=_number(int, 5, math.inf), help="Tokens in a sequence.")
    add(
        "--truncation",
        choices=("head", "tail", "head_and_tail", "windows"),
        help="What to read of a long text.",
    )
    add("--top_k", type=count, help="Give only the likeliest labels, or this many guesses for each [MASK].")
    add("--min_confidence", type=_number(float, 0, 1), help="Give no label below this probability.")
    add("--prompt", help="A text that a sentence encoder puts before each one.")
    add("--prompt_name", help="One of a sentence encoder's own prompts.")
    add("--serve", action="store_true", default=False, help="Answer over HTTP, and not from standard input.")
    add(
        "--host",
        default="127.0.0.1",
        help="The address to listen on. With 0.0.0.0, other machines can ask too.",
    )
    add("--port", type=int, default=8501, help="The port to listen on.")
    add("--model_name", default=None, help="The name in the URLs. The default is the folder's.")
    return parser


def _number(kind: type, least: float, most: float) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= kind(text) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {most}")
        return kind(text)

    return number


def _answer_lines(model: Model, batch_size: int) -> None:
    inputs, again = itertools.tee(_read_lines(model))
    answers = model.answer((record for record, _ in inputs), 1 if sys.stdin.isatty() else batch_size)
    for answer, (_, others) in zip(answers, again, strict=True):
        for name, value in others.items():
            while name in answer:
                name = f"input_{name}"
            answer[name] = value
        sys.stdout.buffer.write(
            json.dumps(answer, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        )
        sys.stdout.buffer.flush()


def _read_lines(model: Model) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each line's input, and the other keys of its JSON object, which are passed on."""
    names = model.input_names
    for number, data in enumerate(sys.stdin.buffer, 1):
        try:
            item = _parse(data.decode("utf-8-sig").rstrip("\r\n"), names)
            [record] = as_records([item], model)
        except ValueError as error:
            if str(error).startswith("The column"):
                raise InputError(f"Line {number}: {error}") from None
            form = SEPARATOR.join(names).replace("choices", f"choice{SEPARATOR}choice")
            raise InputError(
                f"Line {number} is no input for this model. Write each line in UTF-8, as `{form}` or as a JSON "
                f"object with {' and '.join(names)}."
            ) from None
        yield record, {name: value for name, value in item.items() if name not in names}


def _parse(line: str, names: Sequence[str]) -> dict[str, Any]:
    if line.lstrip().startswith("{") and line.lstrip("{ \t").startswith('"'):
        return json.loads(line)
    if not line.strip():
        return {name: ["", ""] if name == "choices" else "" for name in names}
    if len(names) == 1:
        return {names[0]: line}
    parts = [part.strip() for part in f" {line} ".split(SEPARATOR)]
    if "choices" in names and len(parts) > 2:
        return {"context": parts[0], "choices": parts[1:]}
    return dict(zip(names, parts, strict=True))
