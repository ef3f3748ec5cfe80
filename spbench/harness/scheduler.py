"""The one loop that measures: it starts workers, loads implementations, and lets them take turns.

Its callers differ only in the rounds that they hand to it, and read the outcome from their entries.
"""

import hashlib
import os
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from spbench_runner.case import COLD_METRICS, Contender, Facts, Numbers
from spbench_runner.faults import Fault
from spbench_runner.profiles import Profile

from ..history.groups import grouped
from .other_work import OtherWork
from .settings import forces_wall_clock
from .sides.side import Side
from .worker import Worker, WorkerLost

# A trace holds every kernel of every call, and the device's clock needs no long loop.
MAX_TRACED_CALLS = 10
_MOST_PROFILER_FAULTS = 2  # For one case, since each may cost a process.

_RANDOM = random.Random()  # `spbench.measure` must leave the caller's own stream alone.
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Loaded:
    """What a worker says of an implementation that is ready to be timed. See `Ready`."""

    backend: str = ""
    compile_seconds: float = 0
    trace_seconds: float = 0
    import_seconds: float = 0
    first_call_seconds: float = 0
    lead_in_seconds: float = 0
    set_up_seconds: float = 0
    as_is: bool = False
    repeats_result: bool = False
    compilations: int = 0
    recompiles: str = ""
    retraces: Sequence[str] = ()
    compiled: dict[str, int] = field(default_factory=dict)
    numbers: Numbers = field(default_factory=dict)
    unit: str = ""
    temp_bytes: int = 0
    output_bytes: int = 0
    facts: Facts = field(default_factory=dict)
    anatomy: dict[str, Any] = field(default_factory=dict)

    def seconds(self, cold_metric: str) -> float:
        return getattr(self, f"{cold_metric}_seconds")


@dataclass(eq=False)
class Entry:
    """A contender on one side, and what its processes have found so far."""

    contender: Contender
    side: Side
    fault: Fault | None = None
    as_is: bool = False  # Asks for it to be called without a jit of ours.
    planted: float = 0  # Slows its run time by this share, for calibration.
    facts: Facts = field(default_factory=dict)  # Of its inputs.
    described: dict[str, Any] = field(default_factory=dict)  # Its first process.
    loads: list[Loaded] = field(default_factory=list)
    # By metric, a list for each process. `device` is the time by an accelerator's own clock.
    readings: dict[str, list[list[float]]] = field(default_factory=lambda: defaultdict(list))
    no_peak: Fault | None = None
    hot_spots: dict[str, dict[str, float]] = field(default_factory=dict)
    call_seconds: dict[tuple[str, bool], float] = field(default_factory=dict)  # Pinned, or not.
    numbers: dict[str, int] = field(default_factory=dict)  # By metric, the calls in a block.
    busy: list[OtherWork] = field(default_factory=list)
    spent: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # By step.

    @property
    def loaded(self) -> Loaded:
        return self.loads[0] if self.loads else Loaded()

    @property
    def works_once(self) -> bool:
        """Whether only its first call does the work, as under `functools.cache`."""
        first, later = self.loaded.first_call_seconds, self.call_seconds.get(("time", False))
        return bool(self.loaded.repeats_result and later and first > max(100 * later, 0.0005))


class Timing(NamedTuple):
    """How an entry is timed in one process."""

    blocks: int
    number: int  # The calls in a block.
    warm: int  # Untimed calls before each block,
    first_warm: int  # and before the first.
    tries: int = 1


# From the rough seconds of each entry's call.
Pace = Callable[[Mapping[Entry, float]], Mapping[Entry, Timing]]


@dataclass(eq=False)
class Task:
    """Entries of one case. A fault costs only its own entry."""

    entries: Sequence[Entry]
    timed: Mapping[str, Pace] = field(default_factory=dict)  # By metric.
    check: bool = False  # The result, against the reference.
    cold: bool = False  # Compile from nothing, and time that.
    evidence: bool = False  # Keep the result and the program's anatomy.
    peak: bool = False
    traced: bool = False
    hot_spots: bool = False
    seconds: float = 0  # For each entry in all, in place of the project's limit on each request.
    posed: bool = False  # Whether it got as far as having the inputs and the reference.


@dataclass(frozen=True)
class Round:
    """A fresh process for each side. A task is asked for only when the last one is done."""

    sides: Sequence[Side]
    tasks: Iterable[Task]
    devices: int = 1
    pinned: bool = False
    preallocate: bool = False
    keeps_memory: bool = True  # See `Worker`.


class Scheduler(AbstractContextManager["Scheduler"]):
    """It `keeps` "inputs" and programs on disk for later rounds, "references" too, or "nothing"."""

    def __init__(
        self, profile: Profile, start: Callable[..., Worker] = Worker, keeps: str = "inputs"
    ) -> None:
        self._profile, self._start, self._keeps = profile, start, keeps
        self._may_trace = not forces_wall_clock()
        self._profiler_faults: Counter[str] = Counter()
        self._scratch = "" if keeps == "nothing" else tempfile.mkdtemp(prefix="spbench-")
        self._workers: dict[Side, Worker] = {}
        self._core: int | None = None  # On which pinned workers are timed.
        self._left: dict[Entry, float] = {}
        self.start_seconds = 0.0

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def run(self, rounds: Iterable[Round]) -> None:
        for each in rounds:
            sides = _RANDOM.sample(each.sides, len(each.sides))
            # A TPU admits one process at a time.
            groups = [[side] for side in sides] if self._profile.platform == "tpu" else [sides]
            for together, tasks in zip(groups, tee(each.tasks, len(groups)), strict=True):
                with self._running(together, each):
                    for task in tasks:
                        self._do(task)

    def evidence_of(self, entry: Entry) -> str:
        """The file with its result."""
        return self._file(id(entry))

    def _file(self, *key: object) -> str:
        name = hashlib.sha256(ascii(key).encode()).hexdigest()
        return self._scratch and str(Path(self._scratch, name))

    @contextmanager
    def _running(self, sides: Sequence[Side], each: Round) -> Iterator[None]:
        cores: list[int | None] = [None] * len(sides)
        if each.pinned:  # They compile on a core each, and are then timed on the same one.
            allowed = sorted(os.sched_getaffinity(0))
            cores = [*_RANDOM.sample(allowed * (1 + (len(allowed) < len(sides))), len(sides))]
        self._core, start = _RANDOM.choice(cores), monotonic()
        options = {"devices": each.devices, "preallocate": each.preallocate}
        options |= {} if each.keeps_memory else {"keeps_memory": False}
        with ExitStack() as stack:
            self._workers = {
                side: stack.enter_context(self._start(side, self._profile, core=core, **options))
                for side, core in zip(sides, cores, strict=True)
            }
            for worker in self._workers.values():
                worker.start()
            for worker in self._workers.values():
                with suppress(Fault):  # Loading will meet it again, and blame an entry.
                    worker.wait_until_up()
            self.start_seconds = monotonic() - start
            yield

    def _do(self, task: Task) -> None:
        self._left = dict.fromkeys(task.entries, task.seconds) if task.seconds else {}
        present = [entry for entry in task.entries if entry.side in self._workers]
        for entry in present if task.check else ():
            self._workers[entry.side].holds.discard(entry.contender.name)
        while standing := [entry for entry in present if not entry.fault]:
            with suppress(Fault):  # It has been blamed, and the others start again.
                self._on_each_side(standing, lambda entry: self._load(task, entry))
                return self._read(task, standing)

    def _on_each_side(self, entries: Sequence[Entry], step: Callable[[Entry], None]) -> None:
        """For what is no timing, the sides work at once."""
        by_side = grouped(_RANDOM.sample(entries, len(entries)), lambda entry: entry.side).values()
        with ThreadPoolExecutor() as pool:
            each = pool.map if len(by_side) > 1 else map
            list(each(lambda own: list(map(step, own)), by_side))

    def _load(self, task: Task, entry: Entry) -> None:
        worker, contender = self._workers[entry.side], entry.contender
        if contender.name in worker.holds:
            return
        self._move(entry, worker.core)
        worker.holds = {name for name in worker.holds if name[0] == contender.case}
        # A file for each side, since an input may be an object of the package under test.
        saved = self._file(id(entry.side), contender.case)
        posing = {
            "case": contender.case,
            "saved": saved,
            "save_answer": self._keeps == "references",
        }
        entry.facts = self._ask(entry, "load", "pose", check=task.check, **posing)
        entry.described = entry.described or self._ask(entry, "load", "describe")
        task.posed, self._left[entry] = True, task.seconds
        # XLA compiles for the threads that it has. Code that compiles as it runs gets no cache.
        programs = "" if contender.is_eager else self._file(id(entry.side), self._core is None)
        found = self._ask(
            entry,
            "compile" if task.cold else "load",
            "load",
            impl=contender.impl,
            check=task.check,
            cold=task.cold,
            as_is=entry.as_is,
            programs=programs,
            evidence=self.evidence_of(entry) if task.evidence else "",
        )
        worker.holds.add(contender.name)
        entry.loads.append(Loaded(**found))
        for metric in COLD_METRICS if task.cold else ():
            entry.readings[metric].append([entry.loads[-1].seconds(metric)])

    def _read(self, task: Task, entries: Sequence[Entry]) -> None:
        def having(metric: str) -> list[Entry]:
            return [entry for entry in entries if metric in entry.contender.metrics]

        if task.peak:  # First, while the process has done little else.
            self._on_each_side(having("peak_bytes"), self._take_peak)
        for entry in entries:
            self._move(entry, self._core)
        # A trace comes last, since the profiler may take the process with it.
        for metric in sorted(task.timed, key=lambda name: task.traced and name == "time"):
            if timed := having(metric):
                self._time(task, timed, metric, task.timed[metric])
        for entry in entries if task.hot_spots else ():
            self._load(task, entry)  # Only if it did.
            entry.hot_spots = self._ask(entry, "load", "hot_spots", impl=entry.contender.impl)

    def _take_peak(self, entry: Entry) -> None:
        try:
            size = self._ask(entry, "peak_bytes", "peak", impl=entry.contender.impl)
            entry.readings["peak_bytes"].append([size])
        except Fault as fault:
            if isinstance(fault, WorkerLost) or fault.status not in ("skipped", "unsupported"):
                raise
            entry.fault, entry.no_peak = None, fault  # The platform cannot tell.

    def _time(self, task: Task, entries: Sequence[Entry], metric: str, pace: Pace) -> None:
        key = metric, self._core is not None

        def ask(entry: Entry, method: str, **options: Any) -> Any:
            return self._ask(entry, metric, method, impl=entry.contender.impl, **options)

        def block(entry: Entry, first: bool) -> float:
            _, number, warm, first_warm, tries = plan[entry]
            timing = {"number": number, "warm": first_warm if first else warm, "tries": tries}
            planted = entry.planted if metric == "time" else 0
            return ask(entry, "block", metric=metric, planted=planted, **timing)

        for entry in (entry for entry in entries if key not in entry.call_seconds):
            entry.call_seconds[key] = ask(entry, "call_seconds", metric=metric)
        plan = pace({x: x.call_seconds[key] for x in task.entries if key in x.call_seconds})
        workers = [self._workers[entry.side].pid for entry in entries]
        before = OtherWork.so_far(workers)
        with _on_core(self._core):
            found = take_turns({entry: plan[entry].blocks for entry in entries}, block)
        busy = OtherWork.so_far(workers).since(before)
        traces = self._traces(entries, plan) if task.traced and metric == "time" else {}
        for entry in (entry for entry in entries if found[entry]):
            entry.readings[metric].append(found[entry])
            entry.readings["device"] += [traces[entry]] if traces else []
            entry.numbers[metric] = plan[entry].number
            entry.busy += [busy] * (metric == "time")

    def _traces(
        self, entries: Sequence[Entry], plan: Mapping[Entry, Timing]
    ) -> dict[Entry, list[float]]:
        """Empty where there is none. The calls have just run, so a fault is the profiler's."""
        traces: dict[Entry, list[float]] = {entry: [] for entry in entries}
        case = entries[0].contender.case
        if not self._may_trace or self._profiler_faults[case] >= _MOST_PROFILER_FAULTS:
            return traces
        for entry in _RANDOM.sample(entries, len(entries)):
            calls = {
                "count": plan[entry].blocks,
                "number": min(plan[entry].number, MAX_TRACED_CALLS),
            }
            try:
                trace = self._ask(entry, "time", "traced", impl=entry.contender.impl, **calls)
            except Fault:
                entry.fault = None
                self._profiler_faults[case] += 1
                break
            traces[entry] = [seconds * (1 + entry.planted) for seconds in trace or ()]
        return traces

    def _move(self, entry: Entry, core: int | None) -> None:
        if core is not None:
            self._ask(entry, "load", "move_to", core=core)

    def _ask(self, entry: Entry, step: str, method: str, **options: Any) -> Any:
        """A request on an entry's behalf, which bears its time and its fault."""
        worker = self._workers[entry.side]
        try:
            worker.wait_until_up()
            start = monotonic()
            answer = worker.request(method, self._left.get(entry, 0), **options)
        except Fault as fault:
            entry.fault = fault
            raise
        entry.spent[step] += (seconds := monotonic() - start)
        if self._left.get(entry):
            self._left[entry] = max(self._left[entry] - seconds, 0.001)
        return answer


def take_turns(
    blocks: Mapping[_Item, int], block: Callable[[_Item, bool], float]
) -> dict[_Item, list[float]]:
    """Short blocks in turn, so that a change in the machine's speed meets every side alike.

    `block` is told whether it is the side's first. Every order is used backwards too, so no side is
    ahead of another more often. A side with fewer blocks sits out evenly spaced passes.
    """
    passes = max(blocks.values(), default=0)
    forwards = [_RANDOM.sample(list(blocks), len(blocks)) for _ in range((passes + 1) // 2)]
    orders = _RANDOM.sample(forwards + [order[::-1] for order in forwards], passes)
    readings: dict[_Item, list[float]] = {side: [] for side in blocks}
    for done, order in enumerate(orders):
        for side in order:
            if len(readings[side]) < (done + 1) * blocks[side] / passes - 0.5:
                readings[side].append(block(side, not readings[side]))
    return readings


@contextmanager
def _on_core(core: int | None) -> Iterator[None]:
    """Joins the workers on their core, which would otherwise go idle between blocks."""
    if core is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
