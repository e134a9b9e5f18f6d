"""Declaring an option, from which both its flag and its keyword come, and checking a value against it."""

import dataclasses
import difflib
import math
import numbers
import os
import shlex
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from bert_tf.errors import UserError

Given = Mapping[str, Any]  # The options that the user set, by name.
Group = TypeVar("Group")


class Option(NamedTuple):
    kind: type  # bool, int, float, str, or tuple for several texts.
    default: Any
    help: str
    minimum: float | None
    maximum: float | None
    choices: Sequence[str]


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Sequence[str] = (),
) -> Any:
    """A dataclass field that users may set. With no `minimum`, an int starts at 1 and a float at 0."""
    return dataclasses.field(default=default, metadata={"option": (help, minimum, maximum, choices)})


def options_of(*groups: type) -> dict[str, Option]:
    """The options that some dataclasses declare."""
    found = {}
    for field in (field for group in groups for field in dataclasses.fields(group)):
        if "option" in field.metadata:
            help, minimum, maximum, choices = field.metadata["option"]
            types = [typing.get_origin(each) or each for each in (field.type, *typing.get_args(field.type))]
            kind = next((kind for kind in (bool, int, float, tuple) if kind in types), str)
            least = {int: 1, float: 0}.get(kind) if minimum is None else minimum
            found[field.name] = Option(kind, field.default, help, least, maximum, choices)
    return found


def checked(given: Given, *groups: type) -> dict[str, Any]:
    """`given`, with the values of the groups' options as their flags would give them."""
    options = options_of(*groups)
    return {
        name: _checked(name, value, options[name]) if name in options else value
        for name, value in given.items()
    }


def _checked(name: str, value: Any, option: Option) -> Any:
    def wrong(expected: str) -> UserError:
        return UserError(f"{name} is {value!r}; it must be {expected}.")

    if option.kind is bool:
        if value not in (True, False):
            raise wrong("True or False")
        return bool(value)
    if option.kind in (int, float):
        low, high = option.minimum, math.inf if option.maximum is None else option.maximum
        is_number = isinstance(value, numbers.Integral if option.kind is int else numbers.Real)
        if isinstance(value, bool) or not (is_number and math.isfinite(value) and low <= value <= high):
            limits = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
            raise wrong(f"a {'whole ' * (option.kind is int)}number {limits}")
        return option.kind(value)
    if option.choices:
        if str(value).lower() not in option.choices:
            raise wrong(f"one of {', '.join(option.choices)}")
        return value.lower()
    if option.kind is tuple and isinstance(value, str):  # As a flag's value is written.
        value = [part.strip() for part in value.split(",") if part.strip()]
    texts = value if option.kind is tuple and isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str | os.PathLike | int) for text in texts):
        raise wrong("a text" if option.kind is str else "a list of texts")
    texts = [expand_home(name, str(text)) for text in texts]
    return tuple(texts) if option.kind is tuple else texts[0]


def expand_home(name: str, value: str) -> str:
    """A shell leaves the `~` in `--output_dir=~/out` as it is."""
    return os.path.expanduser(value) if name.endswith(("_file", "_dir", "_checkpoint")) else value


def pick(group: type, given: Given) -> dict[str, Any]:
    """The values that are fields of the dataclass `group`."""
    return {field.name: given[field.name] for field in dataclasses.fields(group) if field.name in given}


def fill(group: type[Group], given: Given, **others: Any) -> Group:
    """The dataclass `group`, with each field from `others`, or else from `given`, or else its default."""
    return group(**pick(group, given) | others)


def refuse(given: Given, names: Iterable[str], reason: str) -> None:
    """Stops if the user set an option that would have no effect."""
    for name in filter(given.__contains__, names):
        raise UserError(f"--{name} has no effect {reason}. Leave it out.")


def require(given: Given, name: str, when: Any, purpose: str) -> None:
    if when and not given.get(name):
        raise UserError(f"{purpose} needs --{name}.")


def refuse_unknown(given: Given, known: Sequence[str]) -> None:
    for name in (name for name in given if name not in known):
        closest = closest_names(name, known)
        hint = f"Did you mean {' or '.join(closest)}?" if closest else "The binary's --help lists them."
        raise UserError(f"There is no option {name} here. {hint}")


def closest_names(name: str, known: Iterable[str]) -> list[str]:
    known = list(known)
    return [other for other in known if name in other][:3] or difflib.get_close_matches(name, known, 1)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """As they could be pasted into a shell."""
    shown = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in settings.items()
    }
    return [f"--{name}={shlex.quote(text)}" for name, text in shown.items() if settings[name] is not None]
