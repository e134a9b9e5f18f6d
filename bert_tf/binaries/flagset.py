"""Defining one binary's absl flags."""

import math
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from absl import flags as absl_flags

from bert_tf.options.fields import options_of

Flags: TypeAlias = absl_flags.FlagValues


class Define:
    """absl's `DEFINE_*` functions, bound to one binary's flags. It also keeps what --help shows beside them."""

    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self.titles: dict[str, str] = {}  # Of each flag's group.
        self.chosen_by_recipe: set[str] = set()
        self.chosen_from_data: set[str] = set()  # Under any recipe.
        self._into: dict[str, Any] = {"flag_values": flags}

    def string(self, name: str, default: str | None, help: str, required: bool = False) -> None:
        absl_flags.DEFINE_string(name, default, help, required=required, **self._into)

    def strings(self, name: str, default: str | None, help: str, required: bool = False) -> None:
        """A comma-separated list."""
        absl_flags.DEFINE_list(name, default, help, required=required, **self._into)

    def repeated(self, name: str, help: str) -> None:
        flag = absl_flags.DEFINE_multi_string(name, None, help, **self._into)
        self.flags[flag.name].help = help  # Without absl's own sentence about repeating.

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

    def options(self, *groups: type, only: Collection[str] = (), required: Collection[str] = ()) -> None:
        """A flag for each option of these dataclasses, or for `only` some. A later group's declaration wins."""
        for name, option in options_of(*groups).items():
            if only and name not in only:
                continue
            if option.choices:
                self.choice(name, option.default, option.choices, option.help)
            elif option.kind is bool:
                self.boolean(name, option.default, option.help)
            elif option.kind in (int, float):
                number: Any = self.integer if option.kind is int else self.real
                number(name, option.default, option.help, option.minimum, option.maximum)
            elif option.kind is tuple:
                self.strings(name, option.default, option.help, name in required)
            else:
                self.string(name, option.default, option.help, name in required)
            self.titles[name] = option.title
            if option.auto:
                self.chosen_by_recipe.add(name)


def given(flags: Flags, *names: str) -> dict[str, Any]:
    """The flags that the user set, among `names` or among all."""
    return {name: flags[name].value for name in names or flags if flags[name].present}
