"""A file of google_benchmark functions as cases. One call is one turn of `while state:`.

The function runs in a greenlet, which hands back whenever it asks whether to go on.
"""

import re
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from time import perf_counter

from greenlet import getcurrent, greenlet

from ..case import Arguments, Benchmarked, Call, Case, Numbers, Test, no_inputs, numbers_among
from ..faults import Fault, Skipped
from . import google_module
from .cases import import_file
from .google_module import REGISTERED, Registered


def cases(path: Path, source: str) -> Iterator[Case]:
    sys.modules["google_benchmark"] = google_module
    if re.search(rb"__main__(?s:.*)\bregister\b", path.read_bytes()):
        sys.argv = [str(path)]
        sys.path.append(str(path.parent))
        with suppress(SystemExit):  # As from absl's `app.run`.
            runpy.run_path(str(path), run_name="__main__")
    else:
        import_file(path)
    own, REGISTERED[:] = list(REGISTERED), []
    for found, arguments in ((each, x) for each in own for x in each.arguments or [()]):
        labelled = zip_longest(found.labels[: len(arguments)], arguments)
        name = "/".join([found.name, *(f"{x}:{n}" if x else str(n) for x, n in labelled)])
        test = Test(
            load=partial(_load, found, arguments),
            run=found.function,
            rehearse=partial(_rehearse, found, arguments),
        )
        yield Case(f"{source}::{name}", partial(no_inputs, arguments), impls={"benchmark": test})


_started: list[greenlet] = []


def abandon() -> None:
    """Ends the function that is in its loop, and with it any context that it has entered."""
    while _started:
        _started.pop().throw()


class LoopState:
    """What the function gets as `state`."""

    threads, thread_index = 1, 0
    items_processed = bytes_processed = complexity_n = iterations = 0
    error_occurred = False

    def __init__(self, found: Registered, arguments: tuple[int, ...]) -> None:
        from ..measuring.device import barrier  # It imports JAX, which the suite may have set up.

        self.name, self._arguments, self._finish = found.name, arguments, barrier()
        self.counters: dict[str, float] = defaultdict(google_module.Counter)
        self.untimed = self._paused_at = 0.0
        self._has_own_clock, self._own_seconds = found.has_own_clock, 0.0
        self._error = "it never starts its loop"
        self._caller, self._loop = getcurrent(), greenlet(partial(found.function, self))

    def __bool__(self) -> bool:
        return not self.error_occurred and self._caller.switch()

    keep_running = property(__bool__)

    def range(self, pos: int = 0) -> int:
        return self._arguments[pos]

    def pause_timing(self) -> None:
        self._finish()
        self._paused_at = perf_counter()

    def resume_timing(self) -> None:
        self._finish()
        self.untimed += perf_counter() - self._paused_at

    def set_iteration_time(self, seconds: float) -> None:
        self._own_seconds = seconds

    def set_label(self, _: str) -> None:
        pass

    def skip_with_error(self, message: str) -> None:
        self.error_occurred, self._error = True, message

    def _start(self) -> None:
        abandon()
        _started.append(self._loop)
        self._loop.switch()
        if self._loop.dead:
            raise Skipped(self._error)

    def _turn(self) -> None:
        start, untimed = perf_counter(), self.untimed
        self._loop.switch(True)
        self.iterations += 1
        if self._loop.dead:
            raise Fault(
                "failed", self._error if self.error_occurred else "it leaves its loop early"
            )
        if self._has_own_clock:
            self.untimed = untimed + perf_counter() - start - self._own_seconds

    def _end(self) -> None:
        while not self._loop.dead:
            self._loop.switch(False)
        if self.error_occurred:
            raise Fault("wrong", self._error)


def _rehearse(
    found: Registered, arguments: tuple[int, ...], first_call: Callable[..., object]
) -> Numbers:
    state = LoopState(found, arguments)
    state._start()
    first_call(state._turn, lambda: state.untimed)
    state._end()
    totals = {name: getattr(state, name) for name in ("items_processed", "bytes_processed")}
    return numbers_among({name: x for name, x in totals.items() if x} | dict(state.counters))


def _load(found: Registered, arguments: tuple[int, ...]) -> Arguments:
    states: list[LoopState] = []

    @contextmanager
    def one_round() -> Iterator[Call]:
        states[:] = [LoopState(found, arguments)]
        states[0]._start()
        yield states[0]._turn
        if found.has_fixed_count:  # It may not bear more turns than that, so each gets a new run.
            states[0]._end()

    return (Benchmarked(one_round, not found.has_fixed_count, lambda: states[0].untimed),)
