"""The text of `--help`, which shows a binary's common flags in groups, and of `--helpfull`, which shows all."""

import collections
import textwrap
from types import ModuleType

from absl import flags as absl_flags

from bert_tf.binaries.flagset import Define

_WIDTH = 100


def text(binary: ModuleType, full: bool) -> str:
    define = Define(absl_flags.FlagValues())
    binary.define_flags(define)
    names = list(define.flags)
    common = [name for name in getattr(binary, "COMMON_FLAGS", names) if name in names]
    shown = list(dict.fromkeys([*common, *names])) if full else common
    groups = collections.defaultdict(list)
    for name in shown:
        groups[define.titles.get(name, "Flags")].append(name)

    lines = [str(binary.__doc__).strip()]
    for title, members in groups.items():
        lines += ["", f"{title}:"]
        for name in members:
            lines.append(f"  {_with_default(define, name)}")
            lines += textwrap.wrap(
                define.flags[name].help, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    lines.append("")
    if len(shown) < len(names):
        lines.append(f"--helpfull shows {len(names) - len(shown)} more flags.")
    lines.append("--flagfile=FILE reads flags from a file, one on each line.")
    return "\n".join(lines)


def _with_default(define: Define, name: str) -> str:
    default = define.flags[name].default_unparsed
    if name in define.chosen_from_data:
        return f"--{name}  (default: chosen from the data)"
    if name in define.chosen_by_recipe and "recipe" in define.flags:
        original = "" if default is None else f"; {default} with --recipe=original"
        return f"--{name}  (default: chosen from the data{original})"
    return f"--{name}" if default is None else f"--{name}={default}"
