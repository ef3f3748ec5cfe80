"""The inside of a worker process: a line of JSON in, a line of JSON out."""

import gc
import json
import os
import pickle
import platform
import select
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import psutil

from ..case import Case, Facts
from ..faults import Fault, Skipped
from ..measuring import device, machine
from ..measuring.digests import digests
from ..measuring.loading import PRECISION, Problem, Ready, ready
from ..profiles import Profile
from .suites import Suite

Json = dict[str, Any]

_SETTLED_BYTES = 4 << 20


class Server:
    """Its public methods are the requests. It holds one case's problem at a time."""

    def __init__(self, suite: Path, package: str, arguments: Json) -> None:
        self._opening = suite, package, arguments
        # The case, whether its reference was asked for, and what came of it.
        self._posed: tuple[Case, bool, Problem | Exception] | None = None
        self._loaded: dict[str, Ready] = {}
        self._core: int | None = None

    @cached_property
    def _suite(self) -> Suite:
        suite = Suite(*self._opening)
        getattr(suite.module, "set_up", lambda: None)()
        gc.freeze()  # So that collecting between cases does not go through every library.
        return suite

    def describe(self) -> Json:
        """The history's columns for what this process really runs on."""
        name, count = device.platform_name(), jax.device_count()
        kind = machine.cpu_model() if name == "cpu" else jax.devices()[0].device_kind
        settings = (*getattr(self._suite.module, "SETTINGS", ()), "XLA_FLAGS")
        flags = [f"{flag}={os.environ[flag]}" for flag in settings if os.environ.get(flag)]
        return {
            "machine": machine.machine_name(name, kind),
            "platform": name,
            "device": f"{kind} ({count} virtual devices)" if name == "cpu" and count > 1 else kind,
            "device_count": count,
            "threads": machine.thread_count(),
            "python": platform.python_version(),
            "jax": jax.__version__,
            "jaxlib": jaxlib.__version__,
            "driver": "" if name == "cpu" else device.driver(),
            "flags": " ".join([f"precision={PRECISION}", *flags]),
            "timer": "wall" if name == "cpu" else "device",
        }

    def contenders(self, profile: Json, pattern: str, versions: bool) -> list[Json]:
        return list(map(asdict, self._suite.contenders(Profile(**profile), pattern, versions)))

    def declared(self, name: str) -> object:
        """A constant of the suite, or the result of one of its functions."""
        found = getattr(self._suite.module, name, None)
        return found() if callable(found) else found

    def software(self) -> dict[str, str]:
        """The versions and choices, beyond `describe`, that can move a figure."""
        declared: dict[str, str] = getattr(self._suite.module, "software", dict)()
        return {"numpy": np.__version__, **declared}

    def pose(
        self, profile: Json, case: str, check: bool, saved: str | None, save_answer: bool = True
    ) -> Facts:
        """Builds the inputs and the reference, whose time is no implementation's."""
        wanted = self._suite.cases(Profile(**profile))[case]
        if not self._posed or self._posed[0] is not wanted or (check and not self._posed[1]):
            self._posed = None
            self._loaded.clear()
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

    def load(self, impl: str, core: int | None, digest: bool, beside: bool, **posing: Any) -> Json:
        """Readies an implementation for the requests below, alone or beside the others."""
        self._move_to(core)
        facts = self.pose(**posing)
        assert self._posed and isinstance(self._posed[2], Problem)
        case, problem = self._posed[0], self._posed[2]
        if not beside:
            self._loaded.clear()
        problem = problem if posing["check"] else Problem(problem.inputs)
        loaded = ready(case, case.implementation(impl), problem, Profile(**posing["profile"]))
        self._loaded[impl], program = loaded, loaded.program
        return {
            "backend": program and (case.backend(program) if case.backend else "xla"),
            "compile": loaded.compile_seconds,
            "first_call": loaded.first_call_seconds,
            "temp_bytes": loaded.temp_bytes,
            "facts": facts | loaded.facts(),
            "digests": digests(loaded, self._suite.package) if digest else {},
        }

    def block(
        self, impl: str = "", core: int | None = None, tries: int = 1, **timing: Any
    ) -> float:
        """As `Ready.seconds`, by default of the implementation that was loaded last.

        A block in which the heap grew has paid for fresh pages, and takes another of the `tries`.
        """
        self._move_to(core)
        for _ in range(tries - 1):
            before = psutil.Process().memory_info().rss
            seconds = self._named(impl).seconds(**timing)
            if psutil.Process().memory_info().rss < before + _SETTLED_BYTES:
                return seconds
        return self._named(impl).seconds(**timing)

    def peak(self) -> int:
        return self._named().peak_bytes()

    def traced(self, impl: str, count: int, number: int) -> list[float] | None:
        with self._named(impl).active():
            return device.traced_samples(self._named(impl).calls["time"], count, number)

    def _named(self, impl: str = "") -> Ready:
        return self._loaded[impl or next(reversed(self._loaded))]

    def _move_to(self, core: int | None) -> None:
        if core is not None and core != self._core:
            for thread in psutil.Process().threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, {core})
            self._core = core


def _problem(case: Case, check: bool, saved: str | None, save_answer: bool) -> Problem:
    """The file is only a shortcut: a case may hold anything, and every worker can build it."""
    if saved is None:
        return Problem.of(case, check)
    with suppress(Exception), Path(saved).open("rb") as file:
        return Problem(pickle.load(file), pickle.load(file) if check else None)
    problem = Problem.of(case, check)
    if check:
        with suppress(Exception), Path(saved).open("wb") as file:
            pickle.dump(problem.inputs, file, protocol=5)
            if save_answer:
                pickle.dump(problem.expected, file, protocol=5)
    return problem


def _end_with_parent() -> None:
    """However the parent dies, its end of the requests' pipe closes. Waiting costs no wake-ups."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


def serve(suite: str, package: str, arguments: Json, compiled: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Whatever the measured code prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    jax.config.update("jax_enable_compilation_cache", bool(compiled))
    if compiled:
        jax.config.update("jax_compilation_cache_dir", compiled)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.devices()  # A missing platform fails here, with its cause as the last line of the log.
    # The compiler's own start-up would otherwise count against the first implementation.
    jax.jit(lambda x: (x @ x).sum(0))(np.ones((2, 2), np.float32)).block_until_ready()
    server = Server(Path(suite), package, arguments)
    for line in sys.stdin:
        request, options = json.loads(line)
        try:
            reply = json.dumps({"value": getattr(server, request)(**options)})
        except Exception as error:
            reply = json.dumps({"fault": vars(Fault.of(error))})
        print(reply, file=replies, flush=True)
