"""The `spbench` command: arguments and exit codes.

A command is a module with a docstring, `add_arguments(parser)` and `run(args) -> int`. It imports
what it needs inside `run`, so that `--help` is quick.
"""

from .dispatch import main

__all__ = ["main"]
