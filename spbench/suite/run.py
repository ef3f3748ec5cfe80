"""Measuring whole cases in worker processes, as rows for the history."""

import json
import os
import re
import secrets
from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from ..history import Record
from .case import UNITS, Case, Measurement
from .checkout import Revision
from .profiles import Profile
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
        return dict(worker.request("describe", _START_SECONDS))
    except WorkerLost as error:
        raise WorkerLost(f"JAX cannot start (check JAX_PLATFORMS): {error}") from error


def run_case(run: Run, case: Case, impls: Collection[str] | None = None) -> list[Record]:
    """Measures a case in a fresh process, so that no figure depends on the cases before it."""
    records = []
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
        for impl in case.impls:
            if impls is None or impl in impls:
                found = _measure(worker, run.profile, case, impl)
                records += [_record(measurement, impl=impl, **shared) for measurement in found]
    return records


def _measure(worker: Worker, profile: Profile, case: Case, impl: str) -> list[Measurement]:
    try:
        replies = worker.request(
            "measure", profile.timeout_seconds, profile=profile.name, case=case.name, impl=impl
        )
    except WorkerLost as error:
        return [Measurement(metric, "failed", str(error)) for metric in case.impls[impl].metrics]
    return [Measurement(**reply) for reply in replies]


def _record(measurement: Measurement, **columns: Any) -> Record:
    columns |= asdict(measurement) | {
        "unit": UNITS[measurement.metric],
        "reason": shareable(measurement.reason),
        "params": json.dumps(measurement.params),
    }
    return Record(**columns)


def shareable(reason: str) -> str:
    """One short line, with only the last part of any absolute path."""
    without_folders = re.sub(r"(?<![\w.)\]])/(?:[^\s/'\":]+/)+", "", reason)
    return " ".join(without_folders.split())[:_REASON_CHARACTERS]
