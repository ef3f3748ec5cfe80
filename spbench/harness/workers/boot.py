"""Imports this checkout's harness by its path. Run as a script, it is a worker process."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

_HOME = Path(__file__).resolve().parents[2]
_ALIAS = "harness_of_this_checkout"


def load(module: str, package: str) -> ModuleType:
    """Imports a module such as `harness.run`, in a process that measures `package`.

    If that is the package which holds the harness, its name is left to the commit being measured.
    """
    if package != _HOME.name:
        sys.path.append(str(_HOME.parent))
        return import_module(f"{_HOME.name}.{module}")
    if _ALIAS not in sys.modules:
        sys.modules[_ALIAS] = ModuleType(_ALIAS)
        sys.modules[_ALIAS].__path__ = [str(_HOME)]
    return import_module(f"{_ALIAS}.{module}")


if __name__ == "__main__":
    project = json.loads(sys.argv[1])
    load("harness.workers.server", project["package"]).serve(**project)
