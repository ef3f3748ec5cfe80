"""Measuring one matrix in a few workers, one after another, within a time budget."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import scipy.sparse as sp

from ...harness.case import Contender
from ...harness.faults import Fault
from ...harness.profiles import PROFILES
from ...harness.schedule import by_case, still_open
from ...harness.workers.measure import Entry, admit, blaming, time_in_turns
from ...harness.workers.worker import Worker, WorkerLost, WorkerTimedOut
from .. import PROJECT
from .operations import Operation
from .subject import UserMatrix

_PROFILE = replace(PROFILES["default"], samples=10, processes=4, most_processes=6)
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
    interval: tuple[float, float] | None = None
    by_process: tuple[float, ...] = ()
    busy: float | None = None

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
            # The cheap ones first, so that the time they leave goes to the others.
            for done, operation in enumerate(sorted(operations, key=lambda o: max(o.columns, 1))):
                progress(f"[{done + 1}/{len(operations)}] {operation.title}")
                session.begin(operation, left=len(operations) - done)
            with suppress(Fault):
                device["software"] = worker.request("software")
            for process in range(2, _PROFILE.most_processes + 1):
                if waiting := session.affordable():
                    progress(
                        f"Again in a fresh process, {process} of at most {_PROFILE.most_processes}"
                    )
                    worker.close()
                    for entries in waiting:
                        session.add_process(entries)
    return Measured(device, {operation: session.results(operation) for operation in operations})


class _Session:
    """The advice is about what a caller waits for, so every device gets the wall clock."""

    def __init__(self, worker: Worker, platform: str, budget_seconds: float) -> None:
        self._worker, self._profile = worker, replace(_PROFILE, platform=platform)
        cases = by_case(worker.contenders(self._profile))
        self._cases = {name: list(map(Entry, contenders)) for name, contenders in cases.items()}
        self._deadline = monotonic() + budget_seconds
        self._too_slow: dict[tuple[str, str], Operation] = {}
        self._admitting_seconds: dict[Contender, float] = {}

    def begin(self, operation: Operation, left: int) -> None:
        """`left` counts this operation and those after it."""
        entries, posed, unposable = self._cases[operation.name], False, ""
        # Past this, the remaining rivals give way to the later operations.
        cutoff = monotonic() + 2 * self._turn(left + 1)
        # Ours first, and dense and stock JAX last, as they are the likeliest to use up their turn.
        for entry in reversed(sorted(entries, key=lambda entry: entry.contender.own)):  # noqa: C413
            own, impl = entry.contender.own, entry.contender.impl
            shares = min(left + 1, 3) if own else left + 1
            if operation.columns and (cheaper := self._too_slow.get((operation.family, impl))):
                entry.fault = Fault("skipped", f"too slow in {cheaper.name}{_REMEDY}")
            elif self._turn(shares) < _LEAST_SECONDS or (not own and monotonic() > cutoff):
                entry.fault = Fault("skipped", f"no time was left for it{_REMEDY}")
            elif unposable or (not posed and (unposable := self._pose(operation))):
                entry.fault = Fault("skipped", unposable)
            else:
                self._admit(operation, entry, shares)
                posed = self._worker.running
        self.add_process([entry for entry in entries if not entry.fault], self._turn(left))

    def affordable(self) -> list[list[Entry]]:
        """By case, the entries for which there is both need and time to take another process."""
        found = (still_open(entries, self._profile) for entries in self._cases.values())
        return [entries for entries in found if entries and self._cost(entries) < self._turn(1)]

    def add_process(self, entries: list[Entry], seconds: float | None = None) -> None:
        """Running out of time here is no fault: an entry keeps what it has."""
        seconds = self._turn(1) if seconds is None else seconds
        if self._cost(entries) < seconds:
            limited = replace(self._profile, timeout_seconds=max(seconds / 2, _LEAST_SECONDS))
            time_in_turns(self._worker, limited, entries)
        for entry in entries:
            if isinstance(entry.fault, WorkerTimedOut):
                entry.fault = None
            entry.blocks = entry.blocks or [[entry.call_seconds]]

    def results(self, operation: Operation) -> list[Result]:
        entries = self._cases[operation.name]
        return [self._result(entry, entries) for entry in entries]

    def _result(self, entry: Entry, case: Sequence[Entry]) -> Result:
        found = entry.measurements(self._profile, case)
        time = found[0]
        figures: dict[str, Any] = {each.metric: each.value for each in found}
        return Result(
            *(entry.contender.impl, time.status, time.reason, time.backend, tuple(time.samples)),
            interval=(time.low, time.high) if time.low and time.high else None,
            by_process=tuple(time.by_process),
            busy=time.busy,
            **figures,
        )

    def _cost(self, entries: Sequence[Entry]) -> float:
        """Loading again takes less than admitting did."""
        absent = (entry.contender for entry in entries if entry.contender not in self._worker.holds)
        calls = sum(entry.call_seconds for entry in entries)
        return calls + sum(map(self._admitting_seconds.__getitem__, absent))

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

    def _admit(self, operation: Operation, entry: Entry, shares: int) -> None:
        seconds, start = max(self._turn(shares), _LEAST_SECONDS), monotonic()
        with suppress(Fault), blaming(entry, self._worker, seconds):
            admit(self._worker, self._profile, entry)
        self._admitting_seconds[entry.contender] = monotonic() - start
        if isinstance(entry.fault, WorkerTimedOut):
            self._too_slow[operation.family, entry.contender.impl] = operation
            reason = f"not done in its {seconds:.1f} s of the time budget{_REMEDY}"
            entry.fault = Fault("skipped", reason)
