"""Measuring one matrix in one worker, within a time budget."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import scipy.sparse as sp

from ...harness.case import Contender
from ...harness.faults import Fault
from ...harness.profiles import PROFILES
from ...harness.run import by_case
from ...harness.workers.measure import measure, unmeasured
from ...harness.workers.worker import Worker, WorkerLost, WorkerTimedOut
from .. import PROJECT
from .operations import Operation
from .subject import UserMatrix

_PROFILE = replace(PROFILES["default"], sample_seconds=0.005, compiles=1)
_LEAST_SECONDS = 0.5  # A shorter turn would only cost a restart.
_MOST_SECONDS = 86_400
_REMEDY = "; raise --budget"


@dataclass(frozen=True)
class Result:
    """One implementation of one operation. It has figures only if its status is `ok`."""

    impl: str
    status: str
    reason: str = ""
    backend: str = ""
    samples: tuple[float, ...] = ()
    time: float | None = None
    compile: float | None = None
    prepare: float | None = None
    temp_bytes: float | None = None
    peak_bytes: float | None = None

    @property
    def out_of_time(self) -> bool:
        return self.reason.endswith(_REMEDY)


@dataclass(frozen=True)
class Measured:
    device: dict[str, Any]
    results: dict[Operation, list[Result]]


def measure_subject(
    subject: UserMatrix,
    operations: Sequence[Operation],
    budget_seconds: float,
    progress: Callable[[str], None],
) -> Measured:
    """It is `Refused` only if JAX cannot start, or cannot load the matrix."""
    # The file has no name, so no way of ending this process can leave it behind.
    with tempfile.TemporaryFile() as file:
        sp.save_npz(file, subject.matrix, compressed=False)
        file.flush()
        arguments = {
            "descriptor": file.fileno(),
            "dtype": subject.dtype,
            "operations": list(map(asdict, operations)),
        }
        project = replace(PROJECT, suite=Path(__file__).with_name("cases.py"), arguments=arguments)
        with Worker(project, descriptors=[file.fileno()]) as worker:
            device = worker.describe()
            session = _Session(worker, device["platform"], budget_seconds)
            results = {}
            # The cheap ones first, so that the time they leave goes to the others.
            for done, operation in enumerate(sorted(operations, key=lambda o: max(o.columns, 1))):
                progress(f"[{done + 1}/{len(operations)}] {operation.title}")
                results[operation] = session.run(operation, left=len(operations) - done)
    return Measured(device, {operation: results[operation] for operation in operations})


class _Session:
    def __init__(self, worker: Worker, platform: str, budget_seconds: float) -> None:
        self._worker, self._profile = worker, replace(_PROFILE, platform=platform)
        self._cases = by_case(worker.contenders(self._profile))
        self._deadline = monotonic() + budget_seconds
        self._too_slow: dict[tuple[str, str], Operation] = {}

    def run(self, operation: Operation, left: int) -> list[Result]:
        """`left` counts this operation and those after it."""
        contenders, posed, results = self._cases[operation.name], False, {}
        # Past this, the remaining rivals give way to the later operations.
        cutoff = monotonic() + 2 * self._turn(left + 1)
        # Ours first, and dense and stock JAX last, as they are the likeliest to use up their turn.
        for each in reversed(sorted(contenders, key=lambda each: each.own)):  # noqa: C413
            impl, shares = each.impl, min(left + 1, 3) if each.own else left + 1
            if operation.columns and (cheaper := self._too_slow.get((operation.family, impl))):
                results[impl] = Result(impl, "skipped", f"too slow in {cheaper.name}{_REMEDY}")
            elif self._turn(shares) < _LEAST_SECONDS or (not each.own and monotonic() > cutoff):
                results[impl] = Result(impl, "skipped", f"no time was left for it{_REMEDY}")
            elif not posed and (fault := self._pose(operation)):
                return [results.get(c.impl) or Result(c.impl, "skipped", fault) for c in contenders]
            else:
                results[impl] = self._measure(operation, each, shares)
                posed = self._worker.running
        return [results[each.impl] for each in contenders]

    def _turn(self, shares: int) -> float:
        return min((self._deadline - monotonic()) / shares, _MOST_SECONDS)

    def _pose(self, operation: Operation) -> str:
        """Why the reference cannot be had, if it cannot."""
        if not self._worker.running:
            self._worker.contenders(self._profile)  # Starting again is no part of a turn.
        try:
            with self._worker.within(max(self._turn(2), _LEAST_SECONDS)):
                self._worker.pose(self._profile, operation.name)
        except WorkerTimedOut:
            return f"the reference ran out of time{_REMEDY}"
        except WorkerLost as fault:
            return f"while building the reference, {fault.shareable}"
        except Fault:
            pass  # Each implementation gets its status.
        return ""

    def _measure(self, operation: Operation, contender: Contender, shares: int) -> Result:
        seconds = max(self._turn(shares), _LEAST_SECONDS)
        try:
            # The advice is about what a caller waits for, so every device gets the wall clock.
            with self._worker.within(seconds):
                found = measure(self._worker, self._profile, contender, device_timer=False)
        except WorkerTimedOut:
            self._too_slow[operation.family, contender.impl] = operation
            reason = f"not done in its {seconds:.1f} s of the time budget{_REMEDY}"
            return Result(contender.impl, "skipped", reason)
        except WorkerLost as fault:
            found = unmeasured(contender, fault)
        time, figures = found[0], {each.metric: each.value for each in found}
        return Result(
            contender.impl, time.status, time.reason, time.backend, tuple(time.samples), **figures
        )
