"""Every metric of one implementation, from a worker."""

import math
import statistics
from dataclasses import dataclass, field, replace

from ..case import Contender, Facts
from ..faults import Fault
from ..profiles import MIN_SAMPLES, Profile
from .worker import Worker, WorkerLost

_SLOW_SET_UP_SECONDS = 0.2
# A trace holds every kernel of every call, and the device's clock needs no long loop.
_MAX_TRACED_CALLS = 10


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
    params: Facts = field(default_factory=dict)


def measure(
    worker: Worker, profile: Profile, contender: Contender, device_timer: bool = False
) -> list[Measurement]:
    """`time` comes first. A fault comes back as a status, but a lost worker is raised."""
    params: Facts = {}
    try:
        params = worker.pose(profile, contender.case)
        worker.start_loading(profile, contender)
        loaded = worker.loaded()
        params = loaded.facts
        found = [_time(worker, "time", profile.samples, profile), peak(worker)]
        if device_timer:
            params = params | {"wall_seconds": statistics.median(found[0].samples)}
            found[0] = _on_the_device(worker, found[0])
        if contender.jit:
            again = (worker.block("compile", 1) for _ in range(profile.compiles - 1))
            found.append(_sampled("compile", [loaded.compile, *again]))
            found.append(Measurement("temp_bytes", value=loaded.temp_bytes))
        if "prepare" in contender.metrics:
            found.append(_time(worker, "prepare", MIN_SAMPLES, profile))
    except WorkerLost:
        raise
    except Fault as fault:
        return [replace(each, params=params) for each in unmeasured(contender, fault)]
    return [replace(each, backend=loaded.backend, params=params) for each in found]


def unmeasured(contender: Contender, fault: Fault) -> list[Measurement]:
    return [Measurement(metric, fault.status, fault.shareable) for metric in contender.metrics]


def peak(worker: Worker) -> Measurement:
    """A platform that cannot tell costs only this metric."""
    try:
        return Measurement("peak_bytes", value=worker.request("peak"))
    except Fault as fault:
        if fault.status not in ("skipped", "unsupported"):
            raise
        return Measurement("peak_bytes", fault.status, fault.shareable)


def _time(worker: Worker, metric: str, count: int, profile: Profile) -> Measurement:
    # Finding the block length doubles as the warm-up.
    number = 1
    while (seconds := worker.block(metric, number)) * number < profile.sample_seconds / 2:
        number *= 2
    number = math.ceil(profile.sample_seconds / seconds)
    if seconds > 3 * profile.sample_seconds:
        count = MIN_SAMPLES
    if metric == "prepare" and seconds > _SLOW_SET_UP_SECONDS:
        count = 3
    samples = [worker.block(metric, number, warm=number > 1) for _ in range(count)]
    return _sampled(metric, samples, number)


def _on_the_device(worker: Worker, wall: Measurement) -> Measurement:
    number = min(wall.number, _MAX_TRACED_CALLS)
    samples = worker.request("traced", count=len(wall.samples), number=number)
    return replace(wall, timer="wall") if samples is None else _sampled("time", samples, number)


def _sampled(metric: str, samples: list[float], number: int = 1) -> Measurement:
    return Measurement(metric, value=statistics.median(samples), samples=samples, number=number)
