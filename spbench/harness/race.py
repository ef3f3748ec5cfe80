"""The rounds in which the implementations of a case race each other, and the figures from them."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from spbench_runner.case import COLD_METRICS, Facts
from spbench_runner.profiles import Profile

from ..history import units
from ..history.groups import grouped
from ..stats.intervals import ratio_of, times_of
from .other_work import OtherWork
from .scheduler import MAX_TRACED_CALLS, Entry, Round, Task, Timing

_FIRST_PROCESS_SHARE = 0.5  # Of a race's time, roughly. It builds the references.
_SET_UP_SAMPLES = 7  # asv cannot call any change significant with fewer.
_SLOW_SET_UP_SECONDS = 0.2
# After another implementation's turn, caches and threads need up to four calls to settle. The
# longer a call, the less it notices.
_WARM_CALLS, _WARM_SECONDS, _NO_WARMING_SECONDS = 4, 0.003, 0.02
_TRIES = 3  # XLA frees late, so the heap can go on growing for a few calls.
_FAR_BEHIND = 20
_FEWEST_PROCESSES = 3
# The half-widths that are good enough: of a ratio, of a wide gap's, and of a tie's.
_ENOUGH, _ENOUGH_FAR_BEHIND, _ENOUGH_FOR_A_TIE = 0.06, 0.1, 0.05
_SLOWEST_SECONDS = 1  # A longer call averages the machine's noise by itself.


@dataclass(frozen=True)
class Measurement:
    """One metric of one implementation. Each sample is the mean of `number` calls."""

    metric: str
    status: str = "ok"
    reason: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    by_process: list[float] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    number: int = 1
    busy: float | None = None
    backend: str = ""
    params: Facts = field(default_factory=dict)

    @property
    def time(self) -> float | None:
        return self.value

    @property
    def interval(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.low and self.high else None


def race(
    entries: Sequence[Entry],
    profile: Profile,
    on_device: bool = False,
    progress: Callable[[float], None] = lambda _: None,
) -> Iterator[Round]:
    """For entries of one side that need the same devices. `progress` is given a number of cases.

    Fresh processes go through the cases one after another, each in a new order. So the values of
    a case lie apart in time, and whatever one case leaves behind for the next counts as noise.
    """
    cases = list(grouped(entries, lambda entry: entry.contender.case).values())
    new_round = partial(Round, [entries[0].side], devices=entries[0].contender.devices)

    def first_tasks() -> Iterator[Task]:
        for case in cases:
            yield from (admission(entry, profile) for entry in case)
            yield turns(case, profile, traced=on_device)
            for entry in case:
                entry.spent.clear()  # Only further processes count against its allowance.
            progress(_FIRST_PROCESS_SHARE)

    yield new_round(first_tasks(), preallocate=True)
    for process in range(1, profile.most_processes):
        waiting = [found for case in cases if (found := still_open(case, profile))]
        random.Random().shuffle(waiting)
        cold = process < profile.compiles
        if tasks := [turns(case, profile, traced=on_device, cold=cold) for case in waiting]:
            yield new_round(tasks, preallocate=True)
        progress((1 - _FIRST_PROCESS_SHARE) * len(cases) / (profile.most_processes - 1))
    if on_device:  # A device's peak is a mark that never falls, so the smallest go first.
        yield new_round([Task([entry], peak=True) for entry in sorted(entries, key=_size)])


def admission(entry: Entry, profile: Profile) -> Task:
    """Checks an implementation, and takes the figures that need only one process."""

    def set_ups(seconds: Mapping[Entry, float]) -> dict[Entry, Timing]:
        count = 3 if seconds[entry] > _SLOW_SET_UP_SECONDS else _SET_UP_SAMPLES
        return {entry: Timing(count, math.ceil(profile.sample_seconds / seconds[entry]), 0, 0)}

    timed = {"time": lambda _: {entry: Timing(0, 1, 0, 0)}}  # Only to find how long a call takes.
    timed |= {"prepare": set_ups} if "prepare" in entry.contender.metrics else {}
    return Task([entry], timed, check=True, cold=True, peak=True)


def turns(
    entries: Sequence[Entry], profile: Profile, traced: bool = False, cold: bool = False
) -> Task:
    """Adds one process to the admitted entries of a case."""

    def blocks(entry: Entry, seconds: float) -> Timing:
        set_up, length = entry.loaded.set_up_seconds, profile.sample_seconds
        # Slow calls get fewer blocks, to stay within twice the usual share of a process.
        count = min(math.ceil(2 * profile.samples * length / (seconds + set_up)), profile.samples)
        warm = min(math.ceil(_WARM_SECONDS / seconds), _WARM_CALLS)
        warm *= seconds < _NO_WARMING_SECONDS
        return Timing(count, 1 if set_up else math.ceil(length / seconds), warm, warm, _TRIES)

    def pace(seconds: Mapping[Entry, float]) -> dict[Entry, Timing]:
        return {entry: blocks(entry, seconds[entry]) for entry in seconds}

    return Task(entries, {"time": pace}, cold=cold, traced=traced)


def still_open(entries: Sequence[Entry], profile: Profile) -> list[Entry]:
    """Those of one case that another process could tell more about."""
    timed = {entry: list(map(min, _blocks(entry))) for entry in _timed(entries)}
    if not timed:
        return []
    best, done = min(timed.values(), key=median), max(map(len, timed.values()))
    running = [entry for entry, times in timed.items() if len(times) == done]

    def is_open(entry: Entry) -> bool:
        times = timed[entry]
        if min(times) > _SLOWEST_SECONDS:
            return done < _FEWEST_PROCESSES - 1
        if done < _FEWEST_PROCESSES:
            return True
        behind = ratio_of(times, best)
        # The leaders decide the answer, so they may take longer.
        if sum(entry.spent.values()) > profile.spend_seconds * (2 if behind.value < 2 else 1):
            return False
        if behind.value > _FAR_BEHIND:
            return behind.reach > _ENOUGH_FAR_BEHIND
        ratios = [ratio_of(times, timed[other]) for other in running if other is not entry]
        wide = (r.reach > (_ENOUGH_FOR_A_TIE if r.is_tie else _ENOUGH) for r in ratios)
        return done < profile.processes or any(wide)

    return list(filter(is_open, running)) if done < profile.most_processes else []


def measurements(
    entry: Entry, case: Sequence[Entry], device_timer: bool = False
) -> list[Measurement]:
    """`time` comes first. The other entries of its `case` show each process's pace."""
    loaded, metrics = entry.loaded, entry.contender.metrics
    params = entry.facts | loaded.facts
    if fault := entry.fault:
        return [Measurement(m, fault.status, fault.reason, params=params) for m in metrics]
    found = [_run_time(entry, case, device_timer)] if "time" in metrics else []
    if entry.readings["device"]:
        params = params | {"wall_seconds": _run_time(entry, case, False).value or 0}
    if peaks := entry.readings["peak_bytes"]:
        found.append(Measurement("peak_bytes", value=peaks[0][0]))
    elif fault := entry.no_peak:
        found.append(Measurement("peak_bytes", fault.status, fault.reason))
    for metric in (metric for metric in ("prepare", *COLD_METRICS) if metric in metrics):
        samples = [sample for process in entry.readings[metric] for sample in process]
        number = entry.numbers.get(metric, 1)
        found.append(Measurement(metric, value=median(samples), samples=samples, number=number))
    if "compilations" in metrics:
        found.append(Measurement("compilations", "ok", loaded.recompiles, loaded.compilations))
    if "temp_bytes" in metrics:
        found.append(Measurement("temp_bytes", value=loaded.temp_bytes))
    return [replace(each, backend=loaded.backend, params=params) for each in found]


def _run_time(entry: Entry, case: Sequence[Entry], device_timer: bool) -> Measurement:
    peers = [entry, *(other for other in _timed(case) if other is not entry)]
    time = _time(list(map(_blocks, peers)), entry.numbers.get("time", 1))
    if entry.works_once and time.value:
        later = units.seconds(entry.call_seconds["time", False])
        time = replace(time, number=1, reason=f"only the first call does the work; later {later}")
    if device_timer:
        traced = [peer.readings["device"] for peer in peers]
        time = _time(traced, min(time.number, MAX_TRACED_CALLS))
    return replace(time, busy=OtherWork.share(entry.busy))


def _timed(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.readings["time"] and not entry.fault]


def _blocks(entry: Entry) -> list[list[float]]:
    """By process."""
    if not entry.works_once:
        return entry.readings["time"]
    # Another case, or an earlier load, may have filled its cache in a later process.
    first = entry.loaded.first_call_seconds
    times = (each.first_call_seconds for each in entry.loads)
    return [[seconds if seconds > first / 10 else first] for seconds in times]


def _time(blocks: list[list[list[float]]], number: int) -> Measurement:
    """Of the first of a case's entries, from the blocks of each one by process."""
    fastest = [list(map(min, own)) for own in blocks]
    samples = [sample for process in blocks[0] for sample in process]
    figures = times_of(fastest)[0]._asdict()
    return Measurement("time", **figures, by_process=fastest[0], samples=samples, number=number)


def _size(entry: Entry) -> int:
    loaded = entry.loaded
    return int(loaded.facts.get("input_bytes", 0)) + loaded.temp_bytes + loaded.output_bytes
