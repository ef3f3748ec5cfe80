"""Measuring one implementation of one case, in this process."""

import gc
import math
import re
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import jax
import scipy.sparse as sp

from .case import Case, Implementation, Measurement, Skipped, Unsupported
from .check import Expected, Wrong, check
from .memory import mebibytes, peak_bytes, require_memory
from .profiles import MIN_SAMPLES, Profile

PRECISION = "highest"  # Accelerators would otherwise round dense products' inputs.


@dataclass(frozen=True)
class Problem:
    """A case's inputs and answers, built once for all its implementations."""

    inputs: tuple[Any, ...]
    expected: tuple[Expected, ...] | None  # None once it was checked under the same conditions.

    @classmethod
    def of(cls, case: Case) -> "Problem":
        inputs = case.inputs()
        return cls(inputs, case.reference(*inputs))

    @property
    def params(self) -> dict[str, Any]:
        a = next(filter(sp.issparse, self.inputs), None)
        if a is None:
            return {}
        rows, cols = map(int, a.shape)
        dtype = self.inputs[-1].dtype.name
        return {"rows": rows, "cols": cols, "nnz": int(a.nnz), "dtype": dtype}


@dataclass(frozen=True)
class Ready:
    """An implementation that is loaded, compiled and known to be right. Its calls wait."""

    call: Callable[[], Any]
    prepare: Callable[[], Any] | None
    backend: str = ""
    compile_seconds: float = 0
    recompile: Callable[[], Any] | None = None
    temp_bytes: int = 0
    program: str = ""  # Without source locations.
    args: Any = ()


@contextmanager
def ready(problem: Problem, impl: Implementation, profile: Profile) -> Iterator[Ready]:
    """Raises `Wrong`, `Unsupported` or `Skipped` rather than yield something not worth timing."""
    if not impl.jit and jax.default_backend() != "cpu":
        raise Skipped("it runs on the CPU, and this run is stored under an accelerator's name")
    if impl.dense_bytes:
        size, budget = impl.dense_bytes(*problem.inputs), profile.dense_budget_bytes
        if size > budget:
            raise Skipped(
                f"the dense matrix takes {mebibytes(size)}, over the memory budget of "
                f"{mebibytes(budget)}"
            )
        require_memory(2 * size, "the dense matrix")  # One copy on the host, one on the device.
    with ExitStack() as stack:
        stack.enter_context(jax.default_matmul_precision(PRECISION))
        if problem.params.get("dtype") in ("float64", "complex128"):
            stack.enter_context(jax.enable_x64())
        args = jax.block_until_ready(impl.load(*problem.inputs))
        if impl.rest:
            stack.callback(impl.rest)
        prepare = impl.prepare and partial(_call_and_wait, impl.prepare, *args)
        if prepare:
            args = prepare()
        if impl.jit:
            loaded = _compile(impl.run, args, prepare)
        else:
            loaded = Ready(partial(impl.run, *args), prepare)
        if problem.expected is not None:
            check(loaded.call(), problem.expected)
        yield loaded


def _compile(run: Callable[..., Any], args: Any, prepare: Callable[[], Any] | None) -> Ready:
    # JAX caches by function, so each wrapper starts cold. The first trace pays for lazy imports.
    shapes = jax.eval_shape(lambda *args: run(*args), *args)

    def build() -> tuple[Any, Any, Any]:
        jitted = jax.jit(lambda *args: run(*args))
        lowered = jitted.lower(*args)
        return jitted, lowered, lowered.compile()

    start = perf_counter()
    jitted, lowered, compiled = build()
    seconds = perf_counter() - start

    analysis = compiled.memory_analysis()
    temp_bytes = analysis.temp_size_in_bytes
    require_memory(temp_bytes + analysis.output_size_in_bytes, "the compiled program")
    program = lowered.as_text()
    backend = "native" if re.search(r'custom_call @"?spbench_', program) else "xla"
    if isinstance(shapes, jax.ShapeDtypeStruct):
        # For one array, the method saves a microsecond or so over walking a pytree.
        call: Callable[[], Any] = lambda: jitted(*args).block_until_ready()  # noqa: E731
    else:
        call = partial(_call_and_wait, jitted, *args)
    return Ready(call, prepare, backend, seconds, build, temp_bytes, program, args)


def _call_and_wait(function: Callable[..., Any], *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


def measure(problem: Problem, impl: Implementation, profile: Profile) -> list[Measurement]:
    """Every metric of `impl`. A fault comes back as a status, with no value."""
    params = problem.params
    try:
        with ready(problem, impl, profile) as loaded:
            found = [_time("time", loaded.call, profile.samples, profile), _peak(loaded.call)]
            if loaded.recompile:
                # Compiling is slow, and two readings are the fewest that show their own noise.
                both = [loaded.compile_seconds, time_block(loaded.recompile, 1)]
                found.append(Measurement("compile", value=statistics.median(both), samples=both))
                found.append(Measurement("temp_bytes", value=loaded.temp_bytes))
            if impl.facts:
                params |= impl.facts(*loaded.args)
            if loaded.prepare:
                found.append(_time("prepare", loaded.prepare, MIN_SAMPLES, profile))
            found = [replace(measurement, backend=loaded.backend) for measurement in found]
    except Exception as error:
        found = [Measurement(metric, *outcome(error)) for metric in impl.metrics]
    return [replace(measurement, params=params) for measurement in found]


def outcome(error: Exception) -> tuple[str, str]:
    """The status and reason that an exception stands for."""
    for kind, status in ((Wrong, "wrong"), (Skipped, "skipped"), (Unsupported, "unsupported")):
        if isinstance(error, kind):
            return status, str(error)
    status = "unsupported" if isinstance(error, NotImplementedError) else "failed"
    return status, f"{type(error).__name__}: {error}"


def time_block(call: Callable[[], Any], number: int) -> float:
    """The mean seconds of `number` calls in a row."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = perf_counter()
        for _ in range(number):
            call()
        return (perf_counter() - start) / number
    finally:
        if collecting:
            gc.enable()


def _time(metric: str, call: Callable[[], Any], count: int, profile: Profile) -> Measurement:
    # Finding the block length doubles as the warm-up.
    number = 1
    while (seconds := time_block(call, number)) * number < profile.sample_seconds / 2:
        number *= 2
    number = math.ceil(profile.sample_seconds / seconds)
    if seconds > 3 * profile.sample_seconds:
        count = MIN_SAMPLES
    samples = [time_block(call, number) for _ in range(count)]
    return Measurement(metric, value=statistics.median(samples), samples=samples, number=number)


def _peak(call: Callable[[], Any]) -> Measurement:
    try:
        if jax.default_backend() != "cpu":
            raise Unsupported("peak memory is measured on the CPU only")
        return Measurement("peak_bytes", value=peak_bytes(call))
    except Unsupported as error:
        return Measurement("peak_bytes", *outcome(error))
