"""Everything that an implementation's figures depend on, to tell what a commit cannot change."""

import hashlib
from collections.abc import Iterable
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
    parts: list[str | bytes] = [loaded.program, jax.__version__, jaxlib.__version__]
    if calls:
        parts.append(_package(package, "*.so"))
    for leaf in map(np.asarray, jax.tree.leaves(loaded.args)):
        parts += [f"{leaf.dtype}{leaf.shape}", leaf.tobytes()]
    return _digest(parts)


@cache
def _package(package: str, pattern: str) -> str:
    spec = find_spec(package)
    parts: list[str | bytes] = [jax.__version__, jaxlib.__version__]
    if spec and spec.has_location and spec.origin and not spec.submodule_search_locations:
        parts.append(Path(spec.origin).read_bytes())  # A single module.
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        for path in sorted(folder.rglob(pattern)):
            if path.is_file() and path.suffix != ".pyc":
                parts += [str(path.relative_to(folder)), path.read_bytes()]
    return _digest(parts)


def _digest(parts: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()
