"""Defining one binary's absl flags, and turning them into dataclasses."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from absl import flags as absl_flags

from bert_tf.errors import UserError

Flags: TypeAlias = absl_flags.FlagValues
Options = TypeVar("Options")


class Define:
    """absl's `DEFINE_*` functions, bound to one binary's flags."""

    def __init__(self, flags: Flags) -> None:
        self._into: dict[str, Any] = {"flag_values": flags}

    def string(self, name: str, default: str | None, help: str, required: bool = False) -> None:
        absl_flags.DEFINE_string(name, default, help, required=required, **self._into)

    def strings(self, name: str, default: str | None, help: str, required: bool = False) -> None:
        """A comma-separated list."""
        absl_flags.DEFINE_list(name, default, help, required=required, **self._into)

    def repeated(self, name: str, help: str) -> None:
        flag = absl_flags.DEFINE_multi_string(name, None, help, **self._into)
        self._into["flag_values"][flag.name].help = help  # Without absl's own sentence about repeating.

    def boolean(self, name: str, default: bool | None, help: str) -> None:
        absl_flags.DEFINE_boolean(name, default, help, **self._into)

    def integer(
        self, name: str, default: int | None, help: str, minimum: int = 1, maximum: int | None = None
    ) -> None:
        absl_flags.DEFINE_integer(name, default, help, lower_bound=minimum, upper_bound=maximum, **self._into)

    def real(
        self,
        name: str,
        default: float | None,
        help: str,
        minimum: float | None = 0,
        maximum: float | None = None,
    ) -> None:
        absl_flags.DEFINE_float(name, default, help, lower_bound=minimum, upper_bound=maximum, **self._into)
        absl_flags.register_validator(
            name, lambda value: value is None or math.isfinite(value), "must be a finite number", **self._into
        )

    def choice(self, name: str, default: str | None, values: Sequence[str], help: str) -> None:
        """One of `values`, in any letter case."""
        parser = absl_flags.EnumParser(list(values), case_sensitive=False)
        help = f"<{'|'.join(values)}>: {help}"
        absl_flags.DEFINE(parser, name, default, help, **self._into)

    def encoding(self) -> None:
        self.string(
            "encoding", None, "Encoding of the data files, such as cp1252 or gb18030, if not Unicode."
        )


def fill(cls: type[Options], flags: Flags, **others: Any) -> Options:
    """The dataclass `cls`, with each field taken from the flag of the same name or from `others`."""
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: flags[name].value for name in names if name in flags} | others)


def given(flags: Flags, *names: str) -> dict[str, Any]:
    """Those of the named flags that the user set."""
    return {name: flags[name].value for name in names if flags[name].present}


def refuse(flags: Flags, names: Sequence[str], reason: str) -> None:
    """Stops if the user set a flag that would have no effect."""
    for name in given(flags, *names):
        raise UserError(f"--{name} has no effect {reason}. Leave it out.")
