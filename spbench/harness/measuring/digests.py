"""Everything that an implementation's figures depend on, to tell what a commit cannot change."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import jax
import jaxlib
import numpy as np

from ..version import fingerprint
from .loading import Ready, custom_calls


def digests(loaded: Ready, package: str) -> dict[str, str]:
    """Of the running `program`, of the whole `package`, and of what `prepare` works on."""
    # Tracing and `prepare` are Python, so any change to the package can reach them.
    found = {"package": _package(package, "*"), "program": _program(loaded, package)}
    if loaded.impl.prepare:
        worked_on = [x for x in loaded.unprepared if not any(x is y for y in loaded.args)]
        leaves, structure = jax.tree.flatten(worked_on)
        found["unprepared"] = fingerprint((leaves, str(structure), repr(loaded.impl.prepare)))
    return found


def _program(loaded: Ready, package: str) -> str:
    calls = custom_calls(loaded.program)
    if not loaded.program or any("callback" in call for call in calls):
        return _package(package, "*")  # Host code, which may use anything.
    libraries = _package(package, "*.so") if calls else (jax.__version__, jaxlib.__version__)
    arguments = list(map(np.asarray, jax.tree.leaves(loaded.args)))
    return fingerprint((loaded.program, libraries, arguments))


@cache
def _package(package: str, pattern: str) -> str:
    spec = find_spec(package)
    parts: list[object] = [jax.__version__, jaxlib.__version__]
    if spec and spec.has_location and spec.origin and not spec.submodule_search_locations:
        parts.append(Path(spec.origin))  # A single module.
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        files = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
        parts += [(str(path.relative_to(folder)), path) for path in files if path.suffix != ".pyc"]
    return fingerprint(parts)
