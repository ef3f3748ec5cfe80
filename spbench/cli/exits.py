"""How a command ends: a mistake is one line and exit code 2, and only a bug has a traceback."""

import argparse
import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ..errors import Refused

FINE = 0
FOUND_FAULT = 1  # A regression, or a wrong result of ours.
COULD_NOT = 2


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _tell(f"{message}. See '{self.prog} --help'.")
        sys.exit(COULD_NOT)


def exit_code(command: Callable[[], int]) -> int:
    """What the command returns, or the code for what stopped it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            code = command()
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
    except Refused as error:
        _tell(str(error))
    except MemoryError:
        _tell("Out of memory. Close other programs, or give this one less to read.")
    except Exception:
        traceback.print_exc()  # Our bug. Left to Python it would exit 1, which means a regression.
    return COULD_NOT


def path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)  # As a shell does with a name that only looks like somebody's home.


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _tell(message: str) -> None:
    from ..history.text import printable

    print(f"spbench: {printable(message)}", file=sys.stderr)
