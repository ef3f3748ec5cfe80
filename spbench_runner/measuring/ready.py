"""An implementation that is loaded, and timing it."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from ..case import Arguments, Call, Case, Facts, Implementation, Numbers, Test
from ..compat import jax, leaves, precision, runs_on, wait
from ..faults import Skipped
from . import device, memory

PRECISION = "highest"  # Accelerators would otherwise round the inputs of products.
_SLOW_CALL_SECONDS = 0.3  # Being the first was a small part of such a call.


@dataclass
class Ready:
    """An implementation that is loaded, compiled and known to be right."""

    case: Case
    impl: Implementation
    args: Arguments = ()
    calls: dict[str, Call] = field(default_factory=dict)  # By the metric that times it. They wait.
    result: object = None  # Of the first call, until it has been checked.
    compile_seconds: float = 0  # With tracing and lowering,
    trace_seconds: float = 0  # and those alone.
    import_seconds: float = 0
    first_call_seconds: float = 0  # Without compiling.
    temp_bytes: int = 0
    output_bytes: int = 0
    program: str = ""  # Without source locations.
    optimised: Callable[[], str | None] | None = None  # Its HLO.
    as_is: bool = False  # It is called as its users call it, and not under a jit of ours.
    one_round: Callable[[], AbstractContextManager[Call]] | None = None  # If calls need a set-up.
    set_up_seconds: float = 0
    # The rest is for code that is not jitted; see `eager`.
    wait: Callable[[object], object] | None = None  # For a call's result.
    finish: Call = lambda: None  # Waits for everything else.
    lead_in_seconds: float = 0  # A test's own lines before its first call, without compiling.
    repeats_result: bool = False  # Every call returns the very same object, as a cache does.
    compilations: int = 0  # In every call.
    recompiles: str = ""
    retraces: Sequence[str] = ()  # The functions that every call traces, and does not compile.
    compiled: Mapping[str, int] = field(default_factory=dict)  # Up to its first result, how often.
    programs: Sequence[str] | None = None  # Their HLO, if another process compiled them.
    untimed: Callable[[], float] = float
    numbers: Numbers = field(default_factory=dict)
    unit: str = ""

    @contextmanager
    def active(self) -> Iterator[None]:
        """The settings under which it was compiled. Afterwards none of its threads spins."""
        matmul = None if isinstance(self.impl, Test) else PRECISION  # A test has its own.
        with precision(matmul, self.case.x64), self.impl.context():
            try:
                yield
            finally:
                if self.impl.rest and self.args:
                    self.impl.rest()

    def load_arguments(self, inputs: Arguments) -> None:
        self.args = wait(self.impl.load(*inputs))
        if self.impl.prepare:
            self.calls["prepare"] = prepare = partial(call_and_wait, self.impl.prepare, *self.args)
            self.args = prepare()

    def waiting(self, call: Call) -> Call:
        if (finish := self.wait) is None:
            return call
        return lambda: finish(call())

    @contextmanager
    def calling(self, metric: str) -> Iterator[Call]:
        if metric == "time" and self.one_round:
            with self.one_round() as call:
                yield self.waiting(call)
        else:
            yield self.calls[metric]

    def seconds(self, metric: str, number: int, warm: int = 0, planted: float = 0) -> float:
        """The mean of `number` calls in a row, slowed by the share `planted` for calibration."""
        if metric == "time" and self.set_up_seconds:
            number, warm = 1, 0
        with self.active(), self.calling(metric) as call, _uncollected():
            for _ in range(warm):  # Something else has had the caches since the last block.
                call()
            self.finish()
            untimed, start = self.untimed(), perf_counter()
            for _ in range(number):
                call()
            self.finish()
            end = perf_counter()
            start += self.untimed() - untimed
            until = end + (end - start) * planted
            while end < until:
                end = perf_counter()
        return (end - start) / number

    def call_seconds(self, metric: str, block_seconds: float) -> float:
        """Roughly, to plan blocks of that length."""
        if metric == "time" and self.program and self.first_call_seconds > _SLOW_CALL_SECONDS:
            return self.first_call_seconds
        number, repeats = 1, not (metric == "time" and self.set_up_seconds)
        while (seconds := self.seconds(metric, number)) * number < block_seconds / 2 and repeats:
            number *= 2
        # A quick call is tried again, since other work may have held it up.
        return (
            seconds if seconds > _SLOW_CALL_SECONDS else min(seconds, self.seconds(metric, number))
        )

    def peak_bytes(self) -> int:
        """Of one call, in the memory where it runs."""
        on_cpu = runs_on() == "cpu"
        if not on_cpu and os.environ.get(memory.PREALLOCATE) != "false":
            raise Skipped("on an accelerator it takes a process of its own")
        if self.first_call_seconds < _SLOW_CALL_SECONDS:
            self.seconds("time", 1)  # The first may have filled caches.
        # A library that is given its result and workspace beforehand still needs them.
        given = int(self.facts().get("preallocated_bytes", 0))
        with self.active(), self.calling("time") as call:

            def whole() -> object:
                return call(), self.finish()

            self.finish()
            if on_cpu:
                return memory.peak_bytes(whole) + given
            # A TPU reserves a program's scratch when it loads it, out of its allocator's sight.
            reserved = self.temp_bytes if runs_on() == "tpu" else 0
            return device.peak_bytes(whole, jax.local_devices()) + reserved + given

    def facts(self) -> Facts:
        # A library may hold arguments out of sight, or more in a pytree than its leaves.
        sizes = list(map(_size, leaves(self.args, lambda x: _size(x) is not None)))
        known = sizes and None not in sizes
        facts: Facts = {"input_bytes": int(sum(filter(None, sizes)))} if known else {}
        with self.active():
            return facts | (self.impl.facts(*self.args) if self.impl.facts else {})


def call_and_wait(function: Callable[..., Any], *args: object) -> Any:
    return wait(function(*args))


def _size(argument: object) -> int | None:
    try:
        return getattr(argument, "nbytes", None)
    except RuntimeError:  # Another library's array may have the attribute, and refuse.
        return None


@contextmanager
def _uncollected() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
