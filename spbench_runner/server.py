"""The requests that a worker answers."""

import gc
import os
import pickle
import platform
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .case import Case, Facts
from .check import outputs_of
from .compat import configured, jax
from .faults import Skipped
from .loaders.suite import Suite
from .measuring import device, machine, memory
from .measuring.anatomy import anatomy, executables, hot_spots
from .measuring.loading import Problem, ready
from .measuring.ready import PRECISION, Ready

Json = dict[str, Any]

_SETTLED_BYTES = 4 << 20
_REPORTED = (
    *("compile_seconds", "trace_seconds", "import_seconds", "first_call_seconds"),
    *("lead_in_seconds", "set_up_seconds", "as_is", "repeats_result", "temp_bytes", "output_bytes"),
    *("compilations", "recompiles", "retraces", "compiled", "numbers", "unit"),
)


class Server:
    """Its public methods are the requests. It holds one case's problem at a time."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        # The case, whether its reference was asked for, and what came of it.
        self._posed: tuple[Case, bool, Problem | Exception] | None = None
        self._loaded: dict[str, Ready] = {}
        if jax:
            jax.devices()  # A missing platform fails here, with its cause last in the log.
            # The compiler's own start-up would otherwise count against the first implementation.
            jax.jit(lambda x: (x @ x).sum(0))(np.ones((2, 2), np.float32)).block_until_ready()

    def describe(self) -> Json:
        """The history's columns for what this process really runs on."""
        name, count = device.platform_name(), jax.device_count() if jax else 1
        kind = machine.cpu_model() if name == "cpu" else jax.devices()[0].device_kind
        settings = (*(self._suite.declared("SETTINGS") or ()), "XLA_FLAGS")
        flags = [f"{flag}={os.environ[flag]}" for flag in settings if os.environ.get(flag)]
        by_wall = name == "cpu" or os.environ.get("SPBENCH_TIMER") == "wall"
        return {
            "machine": machine.machine_name(name, kind),
            "platform": name,
            "device": f"{kind} ({count} virtual devices)" if name == "cpu" and count > 1 else kind,
            "device_count": count,
            "threads": machine.thread_count(),
            "python": platform.python_version(),
            **{x: import_module(x).__version__ if jax else "" for x in ("jax", "jaxlib")},
            "driver": "" if name == "cpu" else device.driver(),
            "flags": " ".join([f"precision={PRECISION}", *flags]),
            "timer": "wall" if by_wall else "device",
        }

    def contenders(self, **options: Any) -> list[Json]:
        return list(map(asdict, self._suite.contenders(**options)))

    def unimportable(self) -> Json:
        return {source: vars(fault) for source, fault in self._suite.unimportable.items()}

    def declared(self, name: str) -> object:
        return self._suite.declared(name)

    def finish(self) -> None:
        self._suite.close()

    def pose(self, case: str, check: bool, saved: str, save_answer: bool) -> Facts:
        """Builds the inputs and the reference, whose time is no implementation's.

        `saved` is a file in which the workers of a side share them.
        """
        wanted = self._suite.case(case)
        if not self._posed or self._posed[0] is not wanted or (check and not self._posed[1]):
            self._posed = None
            self._loaded.clear()
            self._suite.rest()
            gc.collect()  # Frees the last one first.
            try:
                self._posed = wanted, check, _problem(wanted, check, saved, save_answer)
            except MemoryError:
                too_large = Skipped("the inputs and the reference do not fit in memory")
                self._posed = wanted, check, too_large
            except Exception as error:
                self._posed = wanted, check, error
        if isinstance(problem := self._posed[2], Exception):
            raise problem
        return wanted.facts(*problem.inputs) if wanted.facts else {}

    def load(
        self, impl: str, check: bool, cold: bool, as_is: bool, programs: str, evidence: str
    ) -> Json:
        """Readies an implementation of the posed case for the requests below.

        `programs` is a folder in which workers share what they compile. `evidence` is a file for
        the result, and asks for the program's anatomy too.
        """
        assert self._posed and isinstance(self._posed[2], Problem)
        case, problem = self._posed[0], self._posed[2]
        problem = problem if check else Problem(problem.inputs, checked=False)
        self._loaded.pop(impl, None)
        earlier = executables() if evidence else []
        with _sharing(programs, cold):
            loaded = ready(case, impl, problem, self._suite.profile, cold, as_is, bool(evidence))
        self._suite.refuse_stray_imports()
        if evidence and not case.checks_itself(impl):
            Path(evidence).write_bytes(pickle.dumps(list(outputs_of(loaded.result))))
        self._loaded[impl], program, loaded.result = loaded, loaded.program, None
        return {
            "backend": program and (case.backend(program) if case.backend else "xla"),
            "facts": loaded.facts(),
            "anatomy": anatomy(loaded, earlier) if evidence else {},
            **{name: getattr(loaded, name) for name in _REPORTED},
        }

    def move_to(self, core: int) -> None:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})

    def call_seconds(self, impl: str, metric: str) -> float:
        return self._loaded[impl].call_seconds(metric, self._suite.profile.sample_seconds)

    def block(self, impl: str, tries: int = 1, **timing: Any) -> float:
        """As `Ready.seconds`.

        A block in which the heap grew has paid for fresh pages, and takes another of the `tries`.
        """
        for _ in range(tries - 1):
            before = memory.resident_bytes()
            seconds = self._loaded[impl].seconds(**timing)
            if memory.resident_bytes() < before + _SETTLED_BYTES:
                return seconds
        return self._loaded[impl].seconds(**timing)

    def peak(self, impl: str) -> int:
        return self._loaded[impl].peak_bytes()

    def hot_spots(self, impl: str) -> Json:
        with _without_warnings():
            return hot_spots(self._loaded[impl], self._suite.files_under_test())

    def traced(self, impl: str, count: int, number: int) -> list[float] | None:
        loaded = self._loaded[impl]
        if loaded.one_round or not (loaded.impl.jit or loaded.impl.on_device):
            return None  # A device's clock would miss the time spent in Python, or compiling.
        with loaded.active(), _without_warnings():
            return device.traced_samples(loaded.calls["time"], count, number)


def _problem(case: Case, check: bool, saved: str, save_answer: bool) -> Problem:
    """The file is only a shortcut: a case may hold anything, and every worker can build it."""
    if not saved:
        return Problem.of(case, check)
    with suppress(Exception), Path(saved).open("rb") as file:
        return Problem(pickle.load(file), pickle.load(file) if check else None, check)
    problem = Problem.of(case, check)
    if check:
        with suppress(Exception), Path(saved).open("wb") as file:
            pickle.dump(problem.inputs, file, protocol=5)
            if save_answer:
                pickle.dump(problem.expected, file, protocol=5)
    return problem


@contextmanager
def _without_warnings() -> Iterator[None]:
    """A paused test may have made them errors, and one inside JAX's profiler ends the process."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def _sharing(programs: str, cold: bool) -> Iterator[None]:
    """A cold compilation adds to the folder, but does not read it."""
    if not (programs and jax):
        yield
        return
    Path(programs).mkdir(exist_ok=True)
    reset = import_module("jax.experimental.compilation_cache.compilation_cache").reset_cache
    with (
        tempfile.TemporaryDirectory(dir=programs) as empty,
        configured(
            jax_enable_compilation_cache=True,
            jax_compilation_cache_dir=empty if cold else programs,
            jax_persistent_cache_enable_xla_caches="none",
            jax_persistent_cache_min_compile_time_secs=0,
        ),
    ):
        reset()
        try:
            yield
        finally:
            reset()
        for program in Path(empty).iterdir():
            program.replace(Path(programs, program.name))
