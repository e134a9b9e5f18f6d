"""Declaring an option, from which both its flag and its keyword come, and checking a value against it."""

import dataclasses
import difflib
import math
import numbers
import os
import shlex
import typing
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from bert_tf.errors import UserError

Given = Mapping[str, Any]  # The flags or keywords that the user set, by name.
Group = TypeVar("Group")


class Option(NamedTuple):
    kind: type  # bool, int, float, str, or tuple for several texts.
    default: Any
    help: str
    minimum: float | None
    maximum: float | None
    choices: Sequence[str]
    auto: bool
    title: str  # Of its group in --help.


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    choices: Sequence[str] = (),
    auto: bool = False,
) -> Any:
    """A dataclass field that users may set.

    With no `minimum`, an int starts at 1 and a float at 0. `auto` marks an option that `--recipe=auto` may
    choose in training, so that `default` is only that of `--recipe=original`.
    """
    declared = {"help": help, "minimum": minimum, "maximum": maximum, "choices": choices, "auto": auto}
    return dataclasses.field(default=default, metadata=declared)


def options_of(*groups: type) -> dict[str, Option]:
    """The options that some dataclasses declare. A later group's declaration wins."""
    found = {}
    for group in groups:
        for field in dataclasses.fields(group):
            if "help" not in field.metadata:
                continue
            kind, declared = _kind(field.type), dict(field.metadata)
            if declared["minimum"] is None:
                declared["minimum"] = {int: 1, float: 0}.get(kind)
            owner = next(base for base in group.__mro__ if field.name in vars(base))
            title = getattr(owner, "title", "Other flags")
            found[field.name] = Option(kind, field.default, title=title, **declared)
    return found


def _kind(annotation: Any) -> type:
    """The type in an annotation such as `int | None` or `tuple[str, ...]`."""
    types = [typing.get_origin(each) or each for each in (annotation, *typing.get_args(annotation))]
    return next((kind for kind in (bool, int, float, tuple) if kind in types), str)


def checked(given: Given, *groups: type) -> dict[str, Any]:
    """`given`, with the values of the groups' options as their flags would give them."""
    options = options_of(*groups)
    values = dict(given)
    for name, value in given.items():
        is_unset = value is None and name in options and options[name].default is None
        if name in options and not is_unset:
            values[name] = _checked(name, value, options[name])
    return values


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
            noun = "whole number" if option.kind is int else "number"
            limits = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
            raise wrong(f"a {noun} {limits}")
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
    is_path = name.endswith(("_file", "_dir", "_checkpoint")) or name in ("teacher", "candidates")
    return os.path.expanduser(value) if is_path else value


def pick(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are fields of the dataclass `group`."""
    return {field.name: values[field.name] for field in dataclasses.fields(group) if field.name in values}


def fill(group: type[Group], values: Mapping[str, Any], **others: Any) -> Group:
    """The dataclass `group`, with each field from `others`, or else from `values`, or else its default."""
    return group(**pick(group, values) | others)


def refuse(given: Container[str], names: Iterable[str], reason: str) -> None:
    """Stops if the user set one of `names`, which would have no effect."""
    useless = [name for name in names if name in given]
    if useless:
        raise UserError(f"--{useless[0]} has no effect {reason}. Leave it out.")


def require(given: Given, name: str, when: Any, purpose: str) -> None:
    if when and not given.get(name):
        raise UserError(f"{purpose} needs --{name}.")


def refuse_unknown(given: Iterable[str], known: Sequence[str]) -> None:
    unknown = [name for name in given if name not in known]
    if unknown:
        closest = closest_names(unknown[0], known)
        hint = f"Did you mean {' or '.join(closest)}?" if closest else "The binary's --helpfull lists them."
        raise UserError(f"There is no option {unknown[0]} here. {hint}")


def closest_names(name: str, known: Iterable[str]) -> list[str]:
    known = list(known)
    return [other for other in known if name in other][:3] or difflib.get_close_matches(name, known, 1)


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The settings as they could be pasted into a shell."""
    flags = []
    for name, value in settings.items():
        if value is not None:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            flags.append(f"--{name}={shlex.quote(text)}")
    return flags
