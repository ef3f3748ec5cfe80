"""Getting one implementation ready to be timed, in this process."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from ..case import Arguments, Call, Case, Implementation, SelfMeasuring, Test
from ..compat import jax, leaves, only_calls_jitted, precision, runs_on, wait
from ..faults import Fault, Skipped, Unsupported
from ..profiles import Profile
from . import device, memory
from .eager import load_eager
from .ready import Ready, call_and_wait
from .reporting import Reporting

_DELETED = re.compile(r"has been deleted|deleted or donated")
_DONATES = (
    "it donates an array, so it cannot be called twice on it. Make a fresh one for each call, as "
    "benchmark.pedantic(setup=...) does under pytest"
)


@dataclass(frozen=True)
class Problem:
    """A case's inputs and answer, built once for all its implementations."""

    inputs: Arguments
    expected: object = None  # None if there is none.
    checked: bool = True  # Not if it was checked under the same conditions.

    @classmethod
    def of(cls, case: Case, checked: bool = True) -> "Problem":
        with precision(None, case.x64):
            if not isinstance(inputs := case.inputs(), tuple | list):
                kind = type(inputs).__name__
                raise Fault("failed", f"inputs() gave a {kind}. Give a tuple, as in `return (x,)`")
            expected = case.reference(*inputs) if checked and case.reference else None
            return cls(tuple(inputs), expected, checked)


def ready(
    case: Case,
    name: str,
    problem: Problem,
    profile: Profile,
    cold: bool = True,
    as_is: bool = False,
    evidence: bool = False,
) -> Ready:
    """Raises `Wrong`, `Unsupported` or `Skipped` rather than give something not worth timing.

    Unless `cold`, the time to compile is not wanted, and may be flattered by caches. With `as_is`
    it is called without a jit of ours, even if it has none of its own.
    """
    impl, eager = case.implementation(name), case.is_eager(name)
    if isinstance(impl, SelfMeasuring):
        reporting = Reporting(case, impl, programs=())
        if cold or problem.checked:
            reporting.load(evidence)
        return reporting
    is_function = not isinstance(case.impls[name], Implementation)
    while True:
        _check_room(case, impl, problem, profile, eager)
        loaded = Ready(case, impl, as_is=as_is)
        try:
            with loaded.active():
                if eager:
                    load_eager(loaded, problem.inputs, problem.checked, cold)
                else:
                    _load(loaded, problem, cold, is_function)
                if problem.expected is not None:
                    case.check(loaded.result, problem.expected)
            return loaded
        except (Unsupported, NotImplementedError):
            if impl.otherwise is None:
                raise
            impl = impl.otherwise
        except (RuntimeError, ValueError) as error:
            if not (isinstance(impl, Test) and _DELETED.search(str(error))):
                raise
            raise Fault("failed", _DONATES, Fault.of(error).trace) from error


def _check_room(
    case: Case, impl: Implementation, problem: Problem, profile: Profile, eager: bool
) -> None:
    if not (impl.jit or eager or impl.on_device) and runs_on() != "cpu":
        raise Skipped("it runs on the CPU, and this run is stored under an accelerator's name")
    if case.x64 and runs_on() == "tpu":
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


def _load(loaded: Ready, problem: Problem, cold: bool, is_function: bool) -> None:
    impl = loaded.impl
    loaded.load_arguments(problem.inputs)
    loaded.calls["time"] = partial(impl.run, *loaded.args)
    if impl.jit:
        _compile(loaded, cold)
        if is_function and not leaves(jax.eval_shape(lambda *args: impl.run(*args), *loaded.args)):
            raise Fault("failed", "it returns nothing, so XLA would leave its work out")
        # Under another jit, a function would lose its own settings, or hide that it has lost them.
        loaded.as_is |= isinstance(impl.run, jax.stages.Wrapped)
        loaded.as_is |= is_function and only_calls_jitted(impl.run, loaded.args)
    if impl.calls and not re.search(rf'custom_call @"?\w*{re.escape(impl.calls)}', loaded.program):
        raise Unsupported(f"stock JAX does not lower this to {impl.calls}")
    if impl.jit and loaded.as_is:
        _call_as_is(loaded)
    with loaded.calling("time") as call:
        start = perf_counter()
        loaded.result = call()
        loaded.first_call_seconds = perf_counter() - start


def _call_as_is(loaded: Ready) -> None:
    """A function that donates its arguments gets fresh copies for each call."""
    copies: list[object] = []

    @contextmanager
    def one_round() -> Iterator[Call]:
        copies[:] = wait(jax.tree.map(lambda x: x.copy() if _is_array(x) else x, loaded.args))
        yield partial(call_and_wait, loaded.impl.run, *copies)

    start = perf_counter()
    with one_round() as call:
        set_up_seconds = perf_counter() - start
        call()
    if any(_is_array(x) and x.is_deleted() for x in leaves(copies)):
        loaded.one_round, loaded.set_up_seconds = one_round, set_up_seconds
    else:
        loaded.calls["time"] = partial(call_and_wait, loaded.impl.run, *loaded.args)


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array)


def _compile(loaded: Ready, cold: bool) -> None:
    run, args = loaded.impl.run, loaded.args
    # JAX caches by function, so each wrapper starts cold. The first trace pays for lazy imports.
    if cold:
        try:
            jax.eval_shape(lambda *args: run(*args), *args)
        except jax.errors.JAXTypeError as error:
            found, cause = Fault.of(error), str(error).partition("\n")[0]
            remedy = (
                "Every input is traced. For plain Python, give an Implementation with jit=False"
            )
            raise Fault("failed", f"it cannot be jitted: {cause} {remedy}", found.trace) from error

    start = perf_counter()
    jitted = jax.jit(lambda *args: run(*args))
    lowered = jitted.lower(*args)
    loaded.trace_seconds = perf_counter() - start
    compiled = lowered.compile()
    loaded.compile_seconds = perf_counter() - start

    analysis = compiled.memory_analysis()
    loaded.program, loaded.optimised = lowered.as_text(), compiled.as_text
    loaded.temp_bytes = analysis.temp_size_in_bytes
    loaded.output_bytes = analysis.output_size_in_bytes
    size = loaded.temp_bytes + loaded.output_bytes
    if runs_on() == "cpu":
        # XLA frees a call's scratch late and the heap keeps it, so calls in a row take up to three.
        memory.require_memory(2 * size, "the compiled program, called twice,")
    else:
        device.require_memory(size, "the compiled program")
    if jax.tree_util.all_leaves([lowered.out_info]):
        # For one array, the method saves a microsecond or so over walking a pytree.
        loaded.calls["time"] = lambda: jitted(*args).block_until_ready()
    else:
        loaded.calls["time"] = partial(call_and_wait, jitted, *args)
