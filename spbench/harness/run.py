"""Measuring whole cases in worker processes, as rows for the history."""

import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ..errors import Refused
from ..history import Record
from ..history.groups import grouped
from .case import UNITS, Contender
from .faults import Fault
from .profiles import Profile
from .project import Project, Revision
from .workers.measure import Measurement, measure, peak, unmeasured
from .workers.worker import Worker, WorkerLost


@dataclass(frozen=True)
class Run:
    """What all the rows of one commit in one invocation share."""

    project: Project
    name: str
    started: datetime
    profile: Profile
    revision: Revision

    @classmethod
    def start(cls, project: Project, profile: Profile) -> "Run":
        now = datetime.now(UTC)
        name = f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
        return cls(project, name, now, profile, project.working_tree())


def by_case(contenders: Sequence[Contender]) -> dict[str, list[Contender]]:
    return grouped(contenders, lambda contender: contender.case)


def only(contenders: Sequence[Contender], impls: Sequence[str]) -> list[Contender]:
    known = dict.fromkeys(contender.impl for contender in contenders)
    if unknown := [name for name in impls if name not in known]:
        raise Refused(f"These cases have no {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [contender for contender in contenders if contender.impl in impls]


def run_case(run: Run, contenders: Sequence[Contender]) -> list[Record]:
    """Measures a case in a fresh process, so that no figure depends on the cases before it."""
    with Worker(run.project, devices=contenders[0].devices) as worker:
        shared = {
            "run": run.name,
            "started": run.started,
            "profile": run.profile.name,
            "lane": os.environ.get("SPBENCH_LANE", ""),
            **asdict(run.revision),
            **worker.describe(),
        }
        on_device = shared["platform"] != "cpu"
        found = {each: _measure(worker, run.profile, each, on_device) for each in contenders}
    if on_device:  # Only now, since a TPU admits one process at a time.
        found = {each: _with_peak(found[each], run, each) for each in contenders}
        if any(metrics[0].timer == "wall" for metrics in found.values()):
            shared["timer"] = "wall"
            found = {each: [_by_the_wall(time), *rest] for each, (time, *rest) in found.items()}
    return [_record(each, metric, shared) for each in contenders for metric in found[each]]


def _measure(
    worker: Worker, profile: Profile, contender: Contender, on_device: bool
) -> list[Measurement]:
    try:
        with worker.within(profile.timeout_seconds):
            return measure(worker, profile, contender, on_device)
    except WorkerLost as fault:
        return unmeasured(contender, fault)


def _by_the_wall(time: Measurement) -> Measurement:
    """A case has one timer, since a device's time must not be set against a rival's wall time."""
    if time.status != "ok" or time.timer == "wall":
        return time
    return replace(time, value=float(time.params["wall_seconds"]), samples=[], number=1)


def _with_peak(found: list[Measurement], run: Run, contender: Contender) -> list[Measurement]:
    """A device's peak is a mark that never falls, so each one takes a fresh process."""
    if found[0].status != "ok":
        return found
    worker = Worker(run.project, preallocate=False)
    with worker, worker.within(run.profile.timeout_seconds):
        try:
            worker.start_loading(run.profile, contender, check=False)
            worker.loaded()
            own = peak(worker)
        except Fault as fault:
            own = Measurement("peak_bytes", fault.status, fault.shareable)
    own = replace(own, backend=found[0].backend, params=found[0].params)
    return [own if each.metric == "peak_bytes" else each for each in found]


def _record(contender: Contender, measurement: Measurement, shared: dict[str, Any]) -> Record:
    # The run's timer is on every metric, which keeps a case's rows together.
    columns = asdict(measurement) | shared
    columns["params"] = json.dumps(measurement.params)
    return Record(
        family=contender.family,
        case=contender.case,
        case_version=contender.version,
        impl=contender.impl,
        unit=UNITS[measurement.metric],
        **columns,
    )
