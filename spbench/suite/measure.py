"""Measuring one implementation of one case, in this process."""

import gc
import math
import os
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

from . import device
from .case import Case, Implementation, Measurement, Skipped, Unsupported
from .check import Expected, Wrong, check
from .cusparse import spellings
from .memory import PREALLOCATE, mebibytes, peak_bytes, require_memory
from .profiles import MIN_SAMPLES, Profile

PRECISION = "highest"  # Accelerators would otherwise round dense products' inputs.
_SLOW_SET_UP_SECONDS = 0.2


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
        device.require_memory(size, "the dense matrix")
    with ExitStack() as stack:
        stack.enter_context(jax.default_matmul_precision(PRECISION))
        if problem.params.get("dtype") in ("float64", "complex128"):
            if jax.default_backend() == "tpu":
                raise Skipped("a TPU has no double precision")
            stack.enter_context(jax.enable_x64())
        if impl.context:
            stack.enter_context(impl.context())
        args = jax.block_until_ready(impl.load(*problem.inputs))
        if impl.rest:
            stack.callback(impl.rest)
        prepare = impl.prepare and partial(_call_and_wait, impl.prepare, *args)
        if prepare:
            args = prepare()
        if impl.jit:
            loaded = _compile(impl.run, args, prepare)
        else:
            loaded = Ready(partial(impl.run, *args), prepare, args=args)
        if impl.calls and impl.calls not in " ".join(_custom_calls(loaded.program)):
            raise Unsupported(f"stock JAX does not lower this to {impl.calls}")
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
    require = require_memory if jax.default_backend() == "cpu" else device.require_memory
    require(temp_bytes + analysis.output_size_in_bytes, "the compiled program")
    program = lowered.as_text()
    backend = backend_of(program)
    if isinstance(shapes, jax.ShapeDtypeStruct):
        # For one array, the method saves a microsecond or so over walking a pytree.
        call: Callable[[], Any] = lambda: jitted(*args).block_until_ready()  # noqa: E731
    else:
        call = partial(_call_and_wait, jitted, *args)
    return Ready(call, prepare, backend, seconds, build, temp_bytes, program, args)


def backend_of(program: str) -> str:
    """Whose kernels a lowered program calls."""
    if "spbench_blocks" in program and "tpu_custom_call" in _custom_calls(program):
        return "pallas"
    return "native" if any(c.startswith("spbench_") for c in _custom_calls(program)) else "xla"


def _custom_calls(program: str) -> list[str]:
    return re.findall(r'custom_call @"?(\w+)', program)


def _call_and_wait(function: Callable[..., Any], *args: Any) -> Any:
    return jax.block_until_ready(function(*args))


def measure(problem: Problem, impl: Implementation, profile: Profile) -> list[Measurement]:
    """Every metric of `impl`. A fault comes back as a status, with no value."""
    params = problem.params
    try:
        with ready(problem, impl, profile) as loaded:
            found = [_time("time", loaded.call, profile.samples, profile), _peak(loaded.call)]
            if jax.default_backend() != "cpu" and profile.device_timer:
                params |= {"wall_seconds": found[0].value}
                found[0] = _on_the_device(found[0], loaded.call)
            if loaded.recompile:
                again = (time_block(loaded.recompile, 1) for _ in range(profile.compiles - 1))
                times = [loaded.compile_seconds, *again]
                found.append(Measurement("compile", value=statistics.median(times), samples=times))
                found.append(Measurement("temp_bytes", value=loaded.temp_bytes))
            if (size := _bytes_of(loaded.args)) is not None:
                params |= {"input_bytes": size}
            if impl.facts:
                params |= impl.facts(*loaded.args)
            if loaded.prepare:
                found.append(_time("prepare", loaded.prepare, MIN_SAMPLES, profile))
            found = [replace(measurement, backend=loaded.backend) for measurement in found]
    except Exception as error:
        found = [Measurement(metric, *outcome(error)) for metric in impl.metrics]
    return [replace(measurement, params=params) for measurement in found]


def measure_named(problem: Problem, case: Case, name: str, profile: Profile) -> list[Measurement]:
    """Measures the first of an implementation's spellings that is supported."""
    for impl in spellings(case.impls, name):
        found = measure(problem, impl, profile)
        if found[0].status != "unsupported":
            break
    return found


def measure_peak(problem: Problem, impl: Implementation, profile: Profile) -> Measurement:
    """`peak_bytes` alone, for a process that has measured nothing else."""
    try:
        with ready(problem, impl, profile) as loaded:
            loaded.call()
            return _peak(loaded.call)
    except Exception as error:
        return Measurement("peak_bytes", *outcome(error))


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
    if metric == "prepare" and seconds > _SLOW_SET_UP_SECONDS:
        count = 3
    samples = [time_block(call, number) for _ in range(count)]
    return Measurement(metric, value=statistics.median(samples), samples=samples, number=number)


def _on_the_device(wall: Measurement, call: Callable[[], Any]) -> Measurement:
    number = min(wall.number, device.MAX_TRACED_CALLS)
    samples = device.traced_samples(call, len(wall.samples), number)
    if samples is None:
        return replace(wall, timer="wall")
    return replace(wall, value=statistics.median(samples), samples=samples, number=number)


def peak_of(call: Callable[[], Any]) -> int:
    """The peak bytes of a call, in the memory where it runs."""
    if jax.default_backend() == "cpu":
        return peak_bytes(call)
    return device.peak_bytes(call, jax.local_devices())


def _peak(call: Callable[[], Any]) -> Measurement:
    try:
        if jax.default_backend() != "cpu" and os.environ.get(PREALLOCATE) != "false":
            raise Skipped("on an accelerator it takes a process of its own")
        return Measurement("peak_bytes", value=peak_of(call))
    except (Skipped, Unsupported) as error:
        return Measurement("peak_bytes", *outcome(error))


def _bytes_of(arguments: Any) -> int | None:
    """None if a library holds some of them out of sight."""
    leaves = jax.tree.leaves(arguments)
    parts = (
        (x.data, x.indices, x.indptr) if getattr(x, "format", "") == "csr" else (x,) for x in leaves
    )
    sizes = [getattr(array, "nbytes", None) for part in parts for array in part]
    return None if None in sizes else int(sum(filter(None, sizes)))
