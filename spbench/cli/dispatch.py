"""Choosing a command, and turning its faults into one line and an exit code."""

import argparse
import io
import os
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from .common import COULD_NOT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _tell(f"{message}. See '{self.prog} --help'.")
        sys.exit(COULD_NOT)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            code = _commands()[args.command].run(args)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _tell(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ValueError as error:
        _tell(str(error))
    except Exception:
        traceback.print_exc()  # Our bug. Left to Python it would exit 1, which means a regression.
    return COULD_NOT


def _commands() -> dict[str, ModuleType]:
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = {name: import_module(f".{name}", __package__) for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "add_arguments")}


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="spbench",
        description="Benchmarks and regression tracking for sparse work in JAX.",
        epilog="Exit codes: 0 fine; 1 a regression or a wrong result of spbench's own; "
        "2 could not do the job.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _commands().items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser


def _tell(message: str) -> None:
    from ..report import printable

    print(f"spbench: {printable(message)}", file=sys.stderr)
