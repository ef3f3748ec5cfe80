"""Measuring one matrix in a few workers, one after another, within a time budget."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any

import scipy.sparse as sp

from spbench_runner.faults import Fault
from spbench_runner.profiles import PROFILES

from ...errors import Refused
from ...harness.race import admission, measurements, still_open, turns
from ...harness.scheduler import Entry, Round, Scheduler, Task
from ...harness.settings import named_platform
from ...harness.sides.side import Side, in_place
from ...harness.sides.survey import survey
from ...harness.worker import Worker, WorkerLost
from ...history.groups import grouped
from ..installation import INSTALLED
from .operations import Operation
from .subject import UserMatrix

_PROFILE = replace(PROFILES["default"], samples=10, processes=4, most_processes=6)
_LEAST_SECONDS = 0.5  # A shorter turn would only cost a restart.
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
    trace: float | None = None
    prepare: float | None = None
    temp_bytes: float | None = None
    peak_bytes: float | None = None
    interval: tuple[float, float] | None = None
    by_process: tuple[float, ...] = ()
    busy: float | None = None
    time_keeping_memory: float | None = None  # With an allocator that keeps what is freed.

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
        project = replace(
            INSTALLED, suite=Path(__file__).with_name("cases.py"), arguments=arguments
        )
        start = partial(Worker, descriptors=[file.fileno()])
        side = survey(in_place(project), _PROFILE.on(named_platform()), versions="^$", start=start)
        for fault in side.unimportable.values():
            raise Refused(fault.reason)
        session = _Session(side, operations, budget_seconds, progress)
        with Scheduler(session.profile, start, keeps="nothing") as scheduler:
            scheduler.run(session.rounds())
    results = {
        each: [_result(x, case, session.twins[x]) for x in case]
        for each, case in session.cases.items()
    }
    return Measured(side.described | {"software": side.versions}, results)


class _Session:
    """The advice is about what a plain script waits for. So every device gets the wall clock, and
    the times come from workers with the usual allocator."""

    def __init__(
        self,
        side: Side,
        operations: Sequence[Operation],
        budget_seconds: float,
        progress: Callable[[str], None],
    ) -> None:
        self.profile = replace(_PROFILE, platform=side.described["platform"])
        entries = (Entry(contender, side) for contender in side.contenders.values())
        by_name = grouped(entries, lambda entry: entry.contender.case)
        self.cases = {operation: by_name[operation.name] for operation in operations}
        # The same again in a worker that keeps freed memory, which alone can see a peak.
        self.twins = {x: Entry(x.contender, side) for case in by_name.values() for x in case}
        self._side, self._progress = side, progress
        self._deadline = monotonic() + budget_seconds
        self._too_slow: dict[tuple[str, str], Operation] = {}
        self._admitting_seconds: dict[Entry, float] = {}

    def rounds(self) -> Iterator[Round]:
        plain_round = partial(Round, [self._side], preallocate=True, keeps_memory=False)
        yield plain_round(self._first_tasks())
        if self.profile.platform == "cpu" and any(map(self._is_affordable, self._admitted())):
            self._progress("Peak memory, in a fresh process")
            yield Round([self._side], self._tasks_of_twins(), preallocate=True)
        for process in range(2, _PROFILE.most_processes + 1):
            wanted = (still_open(entries, self.profile) for entries in self.cases.values())
            if waiting := [each for each in wanted if each and self._is_affordable(each)]:
                most = _PROFILE.most_processes
                self._progress(f"Again in a fresh process, {process} of at most {most}")
                affordable = filter(self._is_affordable, waiting)
                tasks = (task for each in affordable for task in self._turns(each, self._share(1)))
                yield plain_round(tasks)

    def _admitted(self) -> Iterator[list[Entry]]:
        return filter(None, ([x for x in case if not x.fault] for case in self.cases.values()))

    def _tasks_of_twins(self) -> Iterator[Task]:
        for entries in filter(self._is_affordable, self._admitted()):
            twins = [self.twins[entry] for entry in entries]
            seconds = max(self._share(2), _LEAST_SECONDS)
            yield replace(turns(twins, self.profile), peak=True, seconds=seconds)

    def _first_tasks(self) -> Iterator[Task]:
        # The cheap ones first, so that the time they leave goes to the others.
        for done, operation in enumerate(sorted(self.cases, key=lambda o: max(o.columns, 1))):
            self._progress(f"[{done + 1}/{len(self.cases)}] {operation.title}")
            yield from self._admissions(operation, left := len(self.cases) - done)
            entries = [entry for entry in self.cases[operation] if not entry.fault]
            if sum(entry.call_seconds["time", False] for entry in entries) < self._share(left):
                yield from self._turns(entries, self._share(left))
            for entry in (entry for entry in entries if not entry.readings["time"]):
                entry.readings["time"].append([entry.call_seconds["time", False]])

    def _admissions(self, operation: Operation, left: int) -> Iterator[Task]:
        """`left` counts this operation and those after it."""
        # Past this, the remaining rivals give way to the later operations.
        cutoff, no_reference = monotonic() + 2 * self._share(left + 1), ""
        # Ours first, and dense and stock JAX last, as they are the likeliest to use up their turn.
        for entry in sorted(self.cases[operation], key=lambda entry: entry.contender.own)[::-1]:
            own, key = entry.contender.own, (operation.family, entry.contender.impl)
            seconds = self._share(min(left + 1, 3) if own else left + 1)
            if operation.columns and (cheaper := self._too_slow.get(key)):
                entry.fault = Fault("skipped", f"too slow in {cheaper.name}{_REMEDY}")
            elif seconds < _LEAST_SECONDS or (not own and monotonic() > cutoff):
                entry.fault = Fault("skipped", f"no time was left for it{_REMEDY}")
            elif not no_reference:
                yield (task := replace(admission(entry, self.profile), seconds=seconds, peak=False))
                self._admitting_seconds[entry] = sum(entry.spent.values())
                entry.spent.clear()
                if not task.posed and _timed_out(entry):
                    no_reference = f"the reference ran out of time{_REMEDY}"
                elif not task.posed and isinstance(entry.fault, WorkerLost):
                    no_reference = f"while building the reference, {entry.fault.reason}"
                elif _timed_out(entry):
                    self._too_slow[key] = operation
                    reason = f"not done in its {seconds:.1f} s of the time budget{_REMEDY}"
                    entry.fault = Fault("skipped", reason)
            if no_reference:
                entry.fault = Fault("skipped", no_reference)

    def _turns(self, entries: Sequence[Entry], seconds: float) -> Iterator[Task]:
        """Running out of time here is no fault: an entry keeps what it has."""
        yield replace(turns(entries, self.profile), seconds=max(seconds / 2, _LEAST_SECONDS))
        for entry in filter(_timed_out, entries):
            entry.fault = None

    def _is_affordable(self, entries: Sequence[Entry]) -> bool:
        """Loading again and timing take less than admitting did."""
        return sum(self._admitting_seconds[entry] for entry in entries) < self._share(1)

    def _share(self, parts: int) -> float:
        return (self._deadline - monotonic()) / parts


def _timed_out(entry: Entry) -> bool:
    return isinstance(entry.fault, WorkerLost) and entry.fault.timed_out


def _at_its_typical_pace(entry: Entry) -> Entry:
    """A script gets its typical call and not its fastest, and fresh pages set those far apart."""
    readings = entry.readings.copy()
    readings["time"] = [[median(blocks)] for blocks in entry.readings["time"]]
    return replace(entry, readings=readings)


def _result(entry: Entry, case: Sequence[Entry], twin: Entry) -> Result:
    typical = {each: _at_its_typical_pace(each) for each in case}
    time, *_ = found = measurements(typical[entry], list(typical.values()))
    samples = [x for blocks in entry.readings["time"] for x in blocks] if time.value else []
    figures: dict[str, Any] = {each.metric: each.value for each in found}
    for metric, name in (("peak_bytes", "peak_bytes"), ("time", "time_keeping_memory")):
        if time.value and twin.readings[metric]:
            figures[name] = median(twin.readings[metric][0])
    return Result(
        *(entry.contender.impl, time.status, time.reason, time.backend, tuple(samples)),
        interval=time.interval,
        by_process=tuple(time.by_process),
        busy=time.busy,
        **figures,
    )
