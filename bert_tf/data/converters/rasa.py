"""Rasa's training data in YAML: examples under their intents, with entities marked inside the texts."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from bert_tf import textfiles
from bert_tf.errors import UserError

# [Oslo](city), [Oslo](city:synonym), [Oslo]{"entity": "city"} or [Oslo][{"entity": "city"}, ...].
_ENTITY = re.compile(
    r"\[(?P<text>[^\]]+)\](?:\((?P<type>[^:)]+)[^)]*\)|\[?(?P<json>\{[^}]+\})(?:[^\[\]]*\}\]|\])?)"
)


def rows(path: str, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each example's `text`, `intent` and `entities`. Synonyms, patterns and lookup tables are no examples."""
    try:
        # This loader makes only texts, lists and dicts, so an intent called `yes` stays a text.
        document = yaml.load("\n".join(textfiles.read_lines(path, encoding)), yaml.BaseLoader)
        for entry in document["nlu"]:
            if "intent" in entry:
                for number, example in enumerate(_examples(entry), 1):
                    text, entities = _without_marks(example.strip())
                    row = {"text": text, "intent": entry["intent"], "entities": entities}
                    yield f"{path}, intent {entry['intent']}, example {number}", row
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise UserError(
            f"{path} is YAML, which is read only as Rasa's training data: a list under `nlu` whose entries have "
            "an `intent` and `examples`, each on a line that begins with a hyphen."
        ) from None


def _examples(entry: dict[str, Any]) -> list[str]:
    """They are the lines of one text or, where they have metadata, a list of objects."""
    if isinstance(entry["examples"], list):
        return [example if isinstance(example, str) else example["text"] for example in entry["examples"]]
    lines = [line.strip() for line in entry["examples"].split("\n") if line.strip()]
    if not all(line.startswith("-") for line in lines):
        raise ValueError(entry["intent"])
    return [line[1:] for line in lines]


def _without_marks(example: str) -> tuple[str, list[list[Any]]]:
    text, entities, done = "", [], 0
    for match in _ENTITY.finditer(example):
        text += example[done : match.start()]
        kind = match["type"] or json.loads(match["json"])["entity"]
        entities.append([len(text), len(text) + len(match["text"]), kind])
        text, done = text + match["text"], match.end()
    return text + example[done:], entities
