"""What a case is, and what measuring one gives."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..history import OURS
from .version import fingerprint

UNITS = {
    "time": "seconds",
    "compile": "seconds",
    "prepare": "seconds",
    "temp_bytes": "bytes",
    "peak_bytes": "bytes",
}


class Unsupported(Exception):
    """The implementation has no way to do this."""


class Skipped(Exception):
    """It could be done, but not here: a package, a device, memory or the input is missing."""


@dataclass(frozen=True)
class Implementation:
    """One way to compute a case: `run(*prepare(*load(*inputs)))`.

    `load` converts and transfers, and is never timed. `prepare` is one-off analysis, timed apart.
    Without `jit`, `run` is host code. `dense_bytes(*inputs)` is held against the memory budget
    before anything is loaded. `rest` stops threads that would go on spinning after a call.
    `facts(*loaded)` gives figures about the loaded arguments, for the history's `params`.
    Everything happens inside `context()`. A program without a custom call whose name holds `calls`
    is unsupported, so that a library's figure is never that of its fallback.
    """

    load: Callable[..., tuple[Any, ...]]
    run: Callable[..., Any]
    prepare: Callable[..., tuple[Any, ...]] | None = None
    jit: bool = True
    dense_bytes: Callable[..., int] | None = None
    rest: Callable[[], None] | None = None
    facts: Callable[..., dict[str, Any]] | None = None
    context: Callable[[], AbstractContextManager[Any]] | None = None
    calls: str | None = None

    @property
    def metrics(self) -> tuple[str, ...]:
        applies = {"compile": self.jit, "temp_bytes": self.jit, "prepare": self.prepare is not None}
        return tuple(metric for metric in UNITS if applies.get(metric, True))


@dataclass(frozen=True)
class Case:
    """One computation on one input, named `family/operation/input`.

    `inputs()` builds the host data that every implementation gets. `reference(*inputs)` gives a
    `check.Expected` for each output. On a CPU, `devices` above 1 are virtual.
    """

    name: str
    inputs: Callable[[], tuple[Any, ...]]
    reference: Callable[..., tuple[Any, ...]]
    impls: Mapping[str, Implementation]
    devices: int = 1

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]

    @cached_property
    def version(self) -> str:
        return fingerprint((self.inputs, self.reference, self.impls))


@dataclass(frozen=True)
class Measurement:
    """One metric of one implementation. Each sample is the mean of `number` calls."""

    metric: str
    status: str = "ok"
    reason: str = ""
    value: float | None = None
    samples: list[float] = field(default_factory=list)
    number: int = 1
    backend: str = ""
    timer: str = ""  # Empty for the one that the platform normally has.
    params: dict[str, Any] = field(default_factory=dict)


def is_our_fault(impl: str, status: str) -> bool:
    """Whether an outcome should fail a run. A rival's fault is only recorded."""
    return impl in OURS and status in ("wrong", "failed")
