"""Measuring whole cases in worker processes, as rows for the history."""

import json
import os
import re
import secrets
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ..history import Record
from .case import UNITS, Case, Measurement
from .checkout import Revision
from .memory import PREALLOCATE
from .profiles import Profile, named_platform
from .worker import Worker, WorkerLost

_START_SECONDS = 300  # An accelerator's back end can take minutes to come up.
_REASON_CHARACTERS = 400


@dataclass(frozen=True)
class Run:
    """What all the rows of one commit in one invocation share."""

    name: str
    started: datetime
    profile: Profile
    revision: Revision

    @classmethod
    def start(cls, profile: Profile, revision: Revision) -> "Run":
        now = datetime.now(UTC)
        return cls(f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}", now, profile, revision)


def describe(worker: Worker) -> dict[str, Any]:
    """The machine, device and versions, as seen from inside the worker."""
    try:
        found = dict(worker.request("describe", _START_SECONDS))
    except WorkerLost as error:
        raise WorkerLost(f"JAX cannot start with these settings: {error}") from error
    if (named := named_platform()) not in ("cpu", found["platform"]):
        raise WorkerLost(f"JAX_PLATFORMS asks for {named}, but JAX runs on {found['platform']}.")
    return found


def run_case(run: Run, case: Case, impls: Collection[str] | None = None) -> list[Record]:
    """Measures a case in a fresh process, so that no figure depends on the cases before it."""
    chosen = [impl for impl in case.impls if impls is None or impl in impls]
    virtual = {"JAX_NUM_CPU_DEVICES": str(case.devices)} if case.devices > 1 else {}
    with Worker(environment=virtual) as worker:
        shared = {
            "run": run.name,
            "started": run.started,
            "profile": run.profile.name,
            "lane": os.environ.get("SPBENCH_LANE", ""),
            "family": case.family,
            "case": case.name,
            "case_version": case.version,
            **asdict(run.revision),
            **describe(worker),
        }
        found = {impl: _measure(worker, "measure", run.profile, case, impl) for impl in chosen}
    if shared["platform"] != "cpu":  # Only now, since a TPU admits one process at a time.
        found = {impl: _with_peak(found[impl], run.profile, case, impl) for impl in chosen}
        if any(each[0].timer == "wall" for each in found.values()):
            shared["timer"] = "wall"
            found = {impl: [_by_the_wall(each[0]), *each[1:]] for impl, each in found.items()}
    return [_record(each, impl=impl, **shared) for impl in chosen for each in found[impl]]


def _by_the_wall(time: Measurement) -> Measurement:
    """A case has one timer, since a device's time must not be set against a rival's wall time."""
    if time.status != "ok" or time.timer == "wall":
        return time
    return replace(time, value=time.params["wall_seconds"], samples=[], number=1)


def _with_peak(
    found: list[Measurement], profile: Profile, case: Case, impl: str
) -> list[Measurement]:
    """A device's peak is a mark that never falls, so each one takes a fresh process."""
    if found[0].status != "ok":
        return found
    with Worker(environment={PREALLOCATE: "false"}) as worker:
        peaks = _measure(worker, "peak", profile, case, impl)
    peak = next(each for each in peaks if each.metric == "peak_bytes")
    peak = replace(peak, backend=found[0].backend, params=found[0].params)
    return [peak if each.metric == "peak_bytes" else each for each in found]


def _measure(
    worker: Worker, request: str, profile: Profile, case: Case, impl: str
) -> list[Measurement]:
    try:
        replies = worker.request(
            request, profile.timeout_seconds, profile=profile.name, case=case.name, impl=impl
        )
    except WorkerLost as error:
        return [Measurement(metric, "failed", str(error)) for metric in case.impls[impl].metrics]
    return [Measurement(**reply) for reply in replies]


def _record(measurement: Measurement, **columns: Any) -> Record:
    columns |= asdict(measurement) | {
        "timer": columns["timer"],  # On every metric, which keeps a case's rows together.
        "unit": UNITS[measurement.metric],
        "reason": shareable(measurement.reason),
        "params": json.dumps(measurement.params),
    }
    return Record(**columns)


def shareable(reason: str) -> str:
    """One short line, with only the last part of any absolute path."""
    without_folders = re.sub(r"(?<![\w.)\]])/(?:[^\s/'\":]+/)+", "", reason)
    return " ".join(without_folders.split())[:_REASON_CHARACTERS]
