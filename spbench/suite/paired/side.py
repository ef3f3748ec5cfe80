"""What a worker does as one side of a comparison."""

import gc
import hashlib
import json
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import jaxlib
import numpy as np
import psutil
from scipy.sparse import issparse

from .. import registry
from ..case import Case, Unsupported
from ..measure import Problem, Ready, outcome, peak_of, ready, time_block
from ..profiles import current_profile

# It has every case of the other profiles.
PROFILE = current_profile("full")


class Side:
    """Holds one loaded implementation at a time. A fault comes back as a status and a reason."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._loaded: Ready
        self._core: int | None = None

    def inspect(self, case: str, impl: str, save_to: str | None) -> dict[str, Any]:
        """Checks the result, and names everything that its speed depends on."""
        try:
            problem = _built(case, save_to)
            with ready(problem, _cases()[case].impls[impl], PROFILE) as loaded:
                return {
                    "status": "ok",
                    "temp_bytes": loaded.temp_bytes,
                    "program": _program_digest(loaded),
                    "unprepared": _sparse_inputs_digest(problem) if loaded.program else case,
                    "package": _package_digest("*"),
                }
        except Exception as error:
            return _fault(error)

    def load(
        self, case: str, impl: str, saved: str, check: bool, peak: bool, core: int | None
    ) -> dict[str, Any]:
        """Compiles an implementation for `block`, on the problem that `inspect` saved."""
        self._move_to(core)
        self._stack.close()
        try:
            if Path(saved).exists():
                with Path(saved).open("rb") as file:
                    problem = Problem(pickle.load(file), pickle.load(file) if check else None)
            else:
                problem = _built(case, None)
            implementation = _cases()[case].impls[impl]
            loaded = self._loaded = self._stack.enter_context(
                ready(problem, implementation, PROFILE)
            )
            loaded.call()
            reply = {"status": "ok", "compile": loaded.compile_seconds}
            if peak:
                with suppress(Unsupported):
                    reply["peak_bytes"] = peak_of(loaded.call)
            return reply
        except Exception as error:
            return _fault(error)

    def block(
        self, metric: str, number: int, warm: bool, core: int | None, planted: float
    ) -> dict[str, Any]:
        """The mean seconds of `number` calls, slowed by the share `planted` for calibration."""
        self._move_to(core)
        call = self._loaded.prepare if metric == "prepare" else self._loaded.call
        assert call is not None
        try:
            if warm:  # The other side has had the caches since the last block.
                call()
            seconds = time_block(lambda: _repeat(call, number, planted), 1) / number
        except Exception as error:
            return _fault(error)
        return {"status": "ok", "seconds": seconds}

    def _move_to(self, core: int | None) -> None:
        if core is not None and core != self._core:
            for thread in psutil.Process().threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, {core})
            self._core = core


def _repeat(call: Callable[[], Any], number: int, planted: float) -> None:
    start = perf_counter()
    for _ in range(number):
        call()
    end = start + (perf_counter() - start) * (1 + planted)
    while perf_counter() < end:
        pass


def _fault(error: Exception) -> dict[str, str]:
    status, reason = outcome(error)
    return {"status": status, "reason": reason}


@cache
def _cases() -> dict[str, Case]:
    cases = registry.cases(PROFILE)
    gc.freeze()  # A full collection over JAX's modules would land in some compile time.
    return cases


@lru_cache(maxsize=1)
def _built(case: str, save_to: str | None) -> Problem:
    problem = Problem.of(_cases()[case])
    if save_to:
        # Only a shortcut: a case may hold anything, and every worker can build it again.
        with suppress(Exception):
            parts = [pickle.dumps(part, protocol=5) for part in (problem.inputs, problem.expected)]
            Path(save_to).write_bytes(b"".join(parts))
    return problem


def _program_digest(loaded: Ready) -> str:
    if not loaded.program:  # Host code, which may use anything.
        return _package_digest("*")
    parts: list[Any] = [loaded.program, jax.__version__, jaxlib.__version__]
    if loaded.backend != "xla":
        parts.append(_package_digest("*.so"))
    for leaf in map(np.asarray, jax.tree.leaves(loaded.args)):
        parts += [f"{leaf.dtype}{leaf.shape}", leaf.tobytes()]
    return _digest(parts)


def _sparse_inputs_digest(problem: Problem) -> str:
    matrices = [x for x in problem.inputs if issparse(x)]
    arrays = [array for a in matrices for array in a.tocoo().coords]
    return _digest([json.dumps(problem.params), *(array.tobytes() for array in arrays)])


@cache
def _package_digest(pattern: str) -> str:
    spec = find_spec("spbench")
    parts: list[Any] = [jax.__version__, jaxlib.__version__]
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
