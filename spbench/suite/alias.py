"""Loads this checkout under another name, which leaves `spbench` to the commit being measured.

Run as a script, it is a worker process.
"""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

ALIAS = "spbench_harness"


def load(module: str) -> ModuleType:
    """Imports a module of this checkout, such as `suite.registry`."""
    if ALIAS not in sys.modules:
        package = sys.modules[ALIAS] = ModuleType(ALIAS)
        package.__path__ = [str(Path(__file__).resolve().parents[1])]
    return import_module(f"{ALIAS}.{module}")


if __name__ == "__main__":
    load("suite.server").serve()
