"""The registry as asv sees it: a class per case, a `track_` method per metric.

asv forks a process for each metric and implementation. The first one to ask has the whole case
measured, adds it to the history, and leaves the rows in a scratch folder for the others.
"""

import math
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..history import Record, append
from ..history.asv_names import asv_name, namesakes
from . import registry
from .case import UNITS, Case, is_our_fault
from .checkout import revision, working_tree
from .profiles import current_profile
from .run import Run, run_case

_SESSION_FOLDER = "SPBENCH_ASV_SESSION"


@dataclass(frozen=True)
class Session:
    """What the asv plugin hands to the benchmark processes."""

    run: Run
    results: Path | None  # None for a dry run.

    def open(self, scratch: Path) -> None:
        (scratch / "session").write_bytes(pickle.dumps(self))
        os.environ[_SESSION_FOLDER] = str(scratch)


def classes(module: str) -> dict[str, type]:
    """The classes for the family that `module`, a file in `benchmarks/`, is named after."""
    family = module.rpartition(".")[2]
    cases = registry.cases(current_profile(), f"^{family}/")
    digested = namesakes(cases)
    found = {}
    for case in cases.values():
        name = asv_name(case.name, digested).partition(".")[2]
        tracks = {f"track_{metric}": _track(case, metric) for metric in UNITS}
        members = {key: track for key, track in tracks.items() if track is not None}
        found[name] = type(name, (), {"__module__": module, **members})
    return found


def _track(case: Case, metric: str) -> Callable[..., Any] | None:
    def track(self: Any, impl: str) -> Any:
        return _for_asv(next(r for r in _records(case) if (r.impl, r.metric) == (impl, metric)))

    impls = [name for name, impl in case.impls.items() if metric in impl.metrics]
    vars(track).update(
        params=[impls],
        param_names=["impl"],
        unit=UNITS[metric],
        type="time" if UNITS[metric] == "seconds" else "memory",
        version=case.version,
        pretty_name=f"{case.name} {metric}",
        pretty_source=f"# Declared in spbench/suite/families/{case.family}.py",
        # The worker has its own limit, which costs one implementation and keeps the reason.
        timeout=current_profile().timeout_seconds * (len(case.impls) + 3),
    )
    return track if impls else None


def _for_asv(record: Record) -> Any:
    if is_our_fault(record.impl, record.status):
        raise RuntimeError(f"{record.case}, {record.impl}: {record.status}: {record.reason}")
    if record.value is None:
        print(f"{record.status}: {record.reason}")
        return math.nan
    if record.samples:
        return {"samples": list(record.samples), "number": record.number}
    if record.metric == "peak_bytes":
        # asv takes a bare number as exact, and would flag a page or two as a regression.
        return max(round(record.value / 2**20), 1) * 2**20
    return record.value


def _records(case: Case) -> list[Record]:
    scratch = Path(os.environ[_SESSION_FOLDER])
    commit = os.environ.get("ASV_COMMIT")
    environment = os.environ.get("ASV_ENV_NAME", sys.executable)
    shared = scratch / _digest(f"{environment} {commit} {case.name}")
    if not shared.exists():
        session = pickle.loads((scratch / "session").read_bytes())
        # With --python=same asv installs no commit, and the working tree is what runs.
        measured = revision(commit) if commit else working_tree()
        records = run_case(replace(session.run, revision=measured), case)
        if session.results:
            append(records, session.results)
        shared.write_bytes(pickle.dumps(records))
    return list(pickle.loads(shared.read_bytes()))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
