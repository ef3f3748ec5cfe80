"""Getting one implementation ready to be timed, in this process."""

import gc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter

import jax

from ..case import Arguments, Case, Facts, Implementation
from ..faults import Skipped, Unsupported
from ..profiles import Profile
from . import device, memory

PRECISION = "highest"  # Accelerators would otherwise round the inputs of products.
_SLOW_CALL_SECONDS = 1

Call = Callable[[], object]


@dataclass(frozen=True)
class Problem:
    """A case's inputs and answer, built once for all its implementations."""

    inputs: Arguments
    expected: object = None  # None if there is none, or it was checked under the same conditions.

    @classmethod
    def of(cls, case: Case, checked: bool = True) -> "Problem":
        with jax.enable_x64(case.x64 or jax.enable_x64.value):
            inputs = case.inputs()
            return cls(inputs, case.reference(*inputs) if checked and case.reference else None)


@dataclass
class Ready:
    """An implementation that is loaded, compiled and known to be right."""

    case: Case
    impl: Implementation
    args: Arguments = ()
    unprepared: Arguments = ()
    calls: dict[str, Call] = field(default_factory=dict)  # By the metric that times it. They wait.
    compile_seconds: float = 0
    first_call_seconds: float = 0
    temp_bytes: int = 0
    program: str = ""  # Without source locations.

    @contextmanager
    def active(self) -> Iterator[None]:
        """The settings under which it was compiled. Afterwards none of its threads spins."""
        wide = jax.enable_x64(self.case.x64 or jax.enable_x64.value)
        with jax.default_matmul_precision(PRECISION), wide, self.impl.context():
            try:
                yield
            finally:
                if self.impl.rest and self.args:
                    self.impl.rest()

    def seconds(self, metric: str, number: int, warm: int = 0, planted: float = 0) -> float:
        """The mean of `number` calls in a row, slowed by the share `planted` for calibration."""
        call = self.calls[metric]
        with self.active(), _uncollected():
            for _ in range(warm):  # Something else has had the caches since the last block.
                call()
            start = perf_counter()
            for _ in range(number):
                call()
            end = perf_counter()
            until = end + (end - start) * planted
            while end < until:
                end = perf_counter()
        return (end - start) / number

    def peak_bytes(self) -> int:
        """Of one call, in the memory where it runs."""
        on_cpu, call = jax.default_backend() == "cpu", self.calls["time"]
        if not on_cpu and os.environ.get(memory.PREALLOCATE) != "false":
            raise Skipped("on an accelerator it takes a process of its own")
        with self.active():
            if self.first_call_seconds < _SLOW_CALL_SECONDS:
                call()  # The first may have filled caches.
            if on_cpu:
                return memory.peak_bytes(call)
            return device.peak_bytes(call, jax.local_devices())

    def facts(self) -> Facts:
        # A library may hold some of the arguments out of sight.
        sizes = list(map(_size, jax.tree.leaves(self.args)))
        facts: Facts = {} if None in sizes else {"input_bytes": int(sum(filter(None, sizes)))}
        with self.active():
            return facts | (self.impl.facts(*self.args) if self.impl.facts else {})


def ready(case: Case, impl: Implementation, problem: Problem, profile: Profile) -> Ready:
    """Raises `Wrong`, `Unsupported` or `Skipped` rather than give something not worth timing."""
    _check_room(case, impl, problem, profile)
    loaded = Ready(case, impl)
    try:
        with loaded.active():
            _load(loaded, problem)
    except (Unsupported, NotImplementedError):
        if impl.otherwise is None:
            raise
        return ready(case, impl.otherwise, problem, profile)
    return loaded


def custom_calls(program: str) -> list[str]:
    return re.findall(r'custom_call @"?(\w+)', program)


def _size(argument: object) -> int | None:
    try:
        return getattr(argument, "nbytes", None)
    except RuntimeError:  # Another library's array may have the attribute, and refuse.
        return None


def _check_room(case: Case, impl: Implementation, problem: Problem, profile: Profile) -> None:
    if not impl.jit and jax.default_backend() != "cpu":
        raise Skipped("it runs on the CPU, and this run is stored under an accelerator's name")
    if case.x64 and jax.default_backend() == "tpu":
        raise Skipped("a TPU has no double precision")
    if impl.load_bytes:
        size, budget = impl.load_bytes(*problem.inputs), profile.load_budget_bytes
        if size > budget:
            raise Skipped(
                f"its input takes {memory.mebibytes(size)}, over the memory budget of "
                f"{memory.mebibytes(budget)}"
            )
        memory.require_memory(2 * size, "its input")  # One copy on the host, one on the device.
        device.require_memory(size, "its input")


def _load(loaded: Ready, problem: Problem) -> None:
    impl = loaded.impl
    loaded.args = loaded.unprepared = jax.block_until_ready(impl.load(*problem.inputs))
    if impl.prepare:
        loaded.calls["prepare"] = prepare = partial(_call_and_wait, impl.prepare, *loaded.args)
        loaded.args = prepare()
    if impl.jit:
        _compile(loaded)
    else:
        loaded.calls["time"] = partial(impl.run, *loaded.args)
    if impl.calls and impl.calls not in " ".join(custom_calls(loaded.program)):
        raise Unsupported(f"stock JAX does not lower this to {impl.calls}")
    start = perf_counter()
    result = loaded.calls["time"]()
    loaded.first_call_seconds = perf_counter() - start
    if problem.expected is not None:
        loaded.case.check(result, problem.expected)


def _compile(loaded: Ready) -> None:
    run, args = loaded.impl.run, loaded.args
    # JAX caches by function, so each wrapper starts cold. The first trace pays for lazy imports.
    shapes = jax.eval_shape(lambda *args: run(*args), *args)

    def build() -> tuple[jax.stages.Wrapped, jax.stages.Lowered, jax.stages.Compiled]:
        jitted = jax.jit(lambda *args: run(*args))
        lowered = jitted.lower(*args)
        return jitted, lowered, lowered.compile()

    start = perf_counter()
    jitted, lowered, compiled = build()
    loaded.compile_seconds = perf_counter() - start

    analysis = compiled.memory_analysis()
    assert analysis is not None
    loaded.temp_bytes, loaded.program = analysis.temp_size_in_bytes, lowered.as_text()
    size = loaded.temp_bytes + analysis.output_size_in_bytes
    if jax.default_backend() == "cpu":
        # XLA frees a call's scratch late and the heap keeps it, so calls in a row take up to three.
        memory.require_memory(2 * size, "the compiled program, called twice,")
    else:
        device.require_memory(size, "the compiled program")
    loaded.calls["compile"] = build
    if isinstance(shapes, jax.ShapeDtypeStruct):
        # For one array, the method saves a microsecond or so over walking a pytree.
        loaded.calls["time"] = lambda: jitted(*args).block_until_ready()
    else:
        loaded.calls["time"] = partial(_call_and_wait, jitted, *args)


def _call_and_wait(function: Callable[..., Arguments], *args: object) -> Arguments:
    return jax.block_until_ready(function(*args))


@contextmanager
def _uncollected() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
