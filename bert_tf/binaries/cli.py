"""`bert-tf BINARY --flags`: picks the binary, parses its flags and reports mistakes.

A binary is a module here with a docstring, `define_flags(define)` and `main(flags)`. It may
also have `check_flags(flags)`, which runs before TensorFlow is imported, and `COMMON_FLAGS`, which
are those that --help shows.
"""

import difflib
import importlib.metadata
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags as absl_flags

from bert_tf.binaries import help, memory, process
from bert_tf.binaries.flagset import Define, Flags, given
from bert_tf.errors import Stopped, UserError
from bert_tf.options.fields import closest_names, expand_home, fill
from bert_tf.options.model import ModelOptions

BINARIES = (
    "run_classifier",
    "run_squad",
    "run_swag",
    "run_ner",
    "run_embedding",
    "check_labels",
    "select_rows",
    "predict",
    "serve",
    "search",
    "extract_features",
    "build_vocab",
    "create_pretraining_data",
    "run_pretraining",
    "convert_checkpoint",
    "export_saved_model",
)
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    if "--version" in arguments[:1]:
        print(f"bert-tf {importlib.metadata.version('bert-tf')}")
        return 0
    if not arguments or arguments[0] in _HELP:
        print("Usage: bert-tf BINARY --flags    (bert-tf BINARY --help lists the flags)\n")
        for name in BINARIES:
            print(f"  {name:25}{str(_binary(name).__doc__).splitlines()[0]}")
        return 0 if arguments else 2
    name = arguments[0]
    if name not in BINARIES:
        closest = difflib.get_close_matches(name, BINARIES, n=1, cutoff=0)[0]
        print(f"error: There is no binary {name!r}. Did you mean {closest}?", file=sys.stderr)
        return 2
    binary = _binary(name)
    return run_module(binary, arguments[1:], needs_tensorflow=getattr(binary, "NEEDS_TENSORFLOW", True))


def run_module(binary: ModuleType, arguments: Sequence[str], needs_tensorflow: bool = False) -> int:
    """Runs a binary, or a script in tools/ that has the same three parts."""
    if _HELP & set(arguments):
        print(help.text(binary, full="--helpfull" in arguments))
        return 0
    try:
        flags = _checked_flags(binary, arguments)
        # A run that does not train prefers the model in its output folder, and may never open --init_checkpoint.
        if "init_checkpoint" in flags and getattr(flags, "do_train", True):
            fill(ModelOptions, given(flags)).check_paths()
        process.prepare()
        if needs_tensorflow:
            process.import_tensorflow()
        with memory.explaining_exhaustion():
            binary.main(flags)
    except UserError as error:
        logging.getLogger(__name__).debug("The error arose here:", exc_info=True)
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        return stopped.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def check(arguments: Sequence[str]) -> None:
    """Finds the mistakes in a command line's flags, without running it."""
    if not arguments or arguments[0] not in BINARIES:
        raise UserError(f"A command must start with one of {', '.join(BINARIES)}.")
    _checked_flags(_binary(arguments[0]), arguments[1:])


def _binary(name: str) -> ModuleType:
    return importlib.import_module(f"bert_tf.binaries.{name}")


def _checked_flags(binary: ModuleType, arguments: Sequence[str]) -> Flags:
    flags = Flags()
    binary.define_flags(Define(flags))
    _parse(flags, arguments)
    _expand_home(flags)
    if hasattr(binary, "check_flags"):
        binary.check_flags(flags)
    return flags


def _parse(flags: Flags, arguments: Sequence[str]) -> None:
    flags.set_gnu_getopt()
    try:
        stray = flags(["bert-tf", *arguments])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        closest = closest_names(error.flagname, flags)
        hint = f"Did you mean --{' or --'.join(closest)}?" if closest else "--helpfull lists the flags."
        raise UserError(f"There is no flag --{error.flagname}. {hint}") from None
    except absl_flags.Error as error:
        raise UserError(f"{str(error).rstrip('.?')}. --helpfull lists the flags.") from None
    except UnicodeDecodeError:
        raise UserError("A --flagfile is not UTF-8 text. Save it as UTF-8.") from None
    if stray:
        raise UserError(f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and quote globs.")


def _expand_home(flags: Flags) -> None:
    for name in flags:
        if isinstance(value := flags[name].value, list):
            flags[name].value = [expand_home(name, item) for item in value]
        elif isinstance(value, str):
            flags[name].value = expand_home(name, value)
