"""What a suite declares, and what a parent process knows of it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from .check import check_arrays

UNITS = {
    "time": "seconds",
    "compile": "seconds",
    "trace": "seconds",
    "import": "seconds",
    "prepare": "seconds",
    "compilations": "per call",
    "temp_bytes": "bytes",
    "peak_bytes": "bytes",
    "value": "",
}
# These are paid once, so each reading takes a fresh process.
COLD_METRICS = ("compile", "trace", "import")

Arguments = tuple[Any, ...]
Call = Callable[[], object]
Facts = dict[str, int | float | str]  # For the history's `params`.
Numbers = dict[str, float]  # A benchmark's own, by name. Where it gives nothing else, by "".


@dataclass(frozen=True)
class Implementation:
    """One way to compute a case: `run(*prepare(*load(*inputs)))`.

    Attributes:
        load: Converts and transfers the inputs. It is never timed.
        run: What is timed.
        prepare: One-off analysis, which is timed apart.
        jit: Without it, `run` is ordinary Python, and is treated as a test's function is.
    """

    load: Callable[..., Arguments]
    run: Callable[..., object]
    prepare: Callable[..., Arguments] | None = None
    jit: bool = True
    # From the inputs, what `load` will allocate. It is held against the memory budget first.
    load_bytes: Callable[..., int] | None = None
    rest: Callable[[], None] | None = None  # Stops threads that would go on spinning after a call.
    facts: Callable[..., Facts] | None = None  # From the arguments of `run`.
    context: Callable[[], AbstractContextManager[object]] = nullcontext  # Around everything.
    # A program without a custom call whose name holds this is unsupported, so that a library's
    # figure is never that of its fallback.
    calls: str | None = None
    otherwise: "Implementation | None" = None  # Tried where this one is unsupported.
    on_device: bool = False  # Without `jit`: it drives the accelerator itself, and waits for it.


@dataclass(frozen=True)
class Benchmarked:
    """What a test wants timed. Unless it `repeats`, each call needs a round of its own."""

    one_round: Callable[[], AbstractContextManager[Call]]
    repeats: bool = True
    untimed: Callable[[], float] = float  # The seconds so far that it has asked to leave out.


@dataclass(frozen=True)
class Reported:
    """What one run of a `SelfMeasuring` implementation found."""

    figures: Mapping[str, float] = field(default_factory=dict)  # By metric.
    numbers: Numbers = field(default_factory=dict)
    unit: str = ""  # Of the numbers.
    programs: Sequence[str] = ()  # Their optimised HLO.
    compiled: Mapping[str, int] = field(default_factory=dict)  # How often, by function.


def no_inputs(*versioned: object) -> Arguments:
    """A test makes its own. Its parameters and fixtures stand for them in its version."""
    return ()


def numbers_among(values: Mapping[Any, Any]) -> Numbers:
    found = {}
    for name, value in values.items():
        with suppress(TypeError, ValueError, OverflowError):
            if not isinstance(value, str | bytes) and math.isfinite(value):
                found[str(name)] = float(value)
    return found


@dataclass(frozen=True, kw_only=True)
class Test(Implementation):
    """A test, which makes its own inputs and checks its own result.

    `load` runs it as far as its `Benchmarked`. `rehearse` runs it to the end, and makes the first
    call through the function that it is given, which also takes any `untimed`.
    """

    jit: bool = False
    rehearse: Callable[[Callable[..., object]], Numbers] | None = None


@dataclass(frozen=True, kw_only=True)
class SelfMeasuring(Test):
    """`measure` runs it once, and is told whether its programs are wanted."""

    measure: Callable[[bool], Reported]
    metrics: tuple[str, ...]
    load: Callable[..., Arguments] = no_inputs


@dataclass(frozen=True)
class Case:
    """One computation on one input. Its name may start with a family: `family/rest`.

    Attributes:
        inputs: Builds the tuple of host arrays that every implementation gets.
        reference: From the inputs, the right result. Half of the digits must agree, relative to the
            largest element.
        impls: Functions or `Implementation`s by name. A function is jitted and gets the inputs on
            the device, so put sizes and other constants in a lambda. One that your code has jitted
            already, or a lambda that only calls such a one, is called as it is.
        devices: How many it needs. On a CPU, more than one are virtual.
        x64: Whether to run with double precision on.
        rivals: Implementations whose faults are recorded, but fail nothing.
    """

    name: str
    inputs: Callable[[], Arguments]
    reference: Callable[..., object] | None = None
    impls: Mapping[str, Implementation | Callable[..., object]] = field(default_factory=dict)
    devices: int = 1
    x64: bool = False
    rivals: Collection[str] = ()
    check: Callable[[Any, Any], None] = check_arrays  # Of a result against the reference's.
    facts: Callable[..., Facts] | None = None  # From the inputs.
    backend: Callable[[str], str] | None = None  # From a lowered program, whose kernels it calls.

    def implementation(self, name: str) -> Implementation:
        impl = self.impls[name]
        return impl if isinstance(impl, Implementation) else Implementation(_on_device, impl)

    def is_eager(self, name: str) -> bool:
        """Whether it is Python that calls JAX by itself. A rival's host code is not."""
        return not self.implementation(name).jit and name not in self.rivals

    def checks_itself(self, name: str) -> bool:
        """By a reference, or by a test's assertions."""
        return self.reference is not None or isinstance(self.impls[name], Test)

    def metrics(self, name: str) -> tuple[str, ...]:
        impl, eager = self.implementation(name), self.is_eager(name)
        if isinstance(impl, SelfMeasuring):
            return impl.metrics
        applies = dict.fromkeys(("compile", "trace"), impl.jit or eager)
        applies |= {"time": True, "peak_bytes": True, "prepare": impl.prepare is not None}
        applies |= {"compilations": eager, "temp_bytes": impl.jit}
        return tuple(metric for metric in UNITS if applies.get(metric))


@dataclass(frozen=True)
class Contender:
    """One implementation of one case, for a process that does not import the suite."""

    case: str
    impl: str
    version: str = ""
    metrics: Collection[str] = field(default=("time",), compare=False)
    own: bool = True
    jit: bool = True
    devices: int = 1
    source: str = field(default="", compare=False)  # The suite's file that declares it.
    checks_itself: bool = field(default=True, compare=False)
    in_profile: bool = field(default=True, compare=False)  # Or only the full profile has it.

    @property
    def name(self) -> tuple[str, str]:
        return self.case, self.impl

    @property
    def family(self) -> str:
        return self.case.partition("::")[0].partition("/")[0]

    @property
    def is_eager(self) -> bool:
        return "compilations" in self.metrics

    @property
    def main_metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def is_benchmark(self) -> bool:
        """The import of the package is not, since the harness adds it to every suite."""
        return self.main_metric != "import"

    def is_at_fault(self, status: str) -> bool:
        """Whether an outcome should fail a run."""
        return self.own and status in ("wrong", "failed")


def _on_device(*inputs: object) -> Arguments:
    import jax

    return jax.device_put(inputs)
