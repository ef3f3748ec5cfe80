"""A suite as asv sees it: a class per case, a `track_` method per metric.

asv forks a process for each metric and implementation. The first one to ask has the whole case
measured, adds it to the history, and leaves the rows in a scratch folder for the others.
"""

import math
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path

from ...history import Record, append
from ...history.asv_names import asv_name, namesakes
from ..case import UNITS, Contender
from ..profiles import current_profile
from ..project import Project
from ..run import Run, by_case, run_case
from ..workers.worker import Worker

_SESSION_FOLDER = "SPBENCH_ASV_SESSION"


@dataclass(frozen=True)
class Session:
    """What the asv plug-in hands to the benchmark processes."""

    run: Run
    contenders: list[Contender]
    results: Path | None  # None for a dry run.

    def open(self, scratch: Path) -> None:
        (scratch / "session").write_bytes(pickle.dumps(self))
        os.environ[_SESSION_FOLDER] = str(scratch)


def classes(project: Project, module: str) -> dict[str, type]:
    """The classes for the family that `module`, a file among asv's benchmarks, is named after."""
    family = module.rpartition(".")[2]
    cases = by_case([each for each in _listed(project) if each.family == family])
    digested = namesakes(cases)
    found = {}
    for case, contenders in cases.items():
        name = asv_name(case, digested).partition(".")[2]
        metrics = [m for m in UNITS if any(m in each.metrics for each in contenders)]
        tracks = {f"track_{metric}": _track(contenders, metric) for metric in metrics}
        found[name] = type(name, (), {"__module__": module, **tracks})
    return found


@cache
def _session() -> Session:
    return pickle.loads(Path(os.environ[_SESSION_FOLDER], "session").read_bytes())


@cache
def _listed(project: Project) -> list[Contender]:
    if _SESSION_FOLDER in os.environ:
        return _session().contenders
    with Worker(project) as worker:  # For a command that measures nothing, such as `asv check`.
        return worker.contenders(current_profile(), versions=True)


def _track(contenders: Sequence[Contender], metric: str) -> Callable[..., object]:
    def track(self: object, impl: str) -> object:
        (record,) = (r for r in _records(contenders) if (r.impl, r.metric) == (impl, metric))
        if any(each.impl == impl and each.is_at_fault(record.status) for each in contenders):
            raise RuntimeError(f"{record.case}, {impl}: {record.status}: {record.reason}")
        return _for_asv(record)

    vars(track).update(
        params=[[each.impl for each in contenders if metric in each.metrics]],
        param_names=["impl"],
        unit=UNITS[metric],
        type="time" if UNITS[metric] == "seconds" else "memory",
        # asv has one version for all parameters, and a rival must not restart the project's own.
        version=_digest(" ".join(each.version for each in contenders if each.own))[:16],
        pretty_name=f"{contenders[0].case} {metric}",
        pretty_source=f"# The case {contenders[0].case}",
        # The worker has its own limit, which costs one implementation and keeps the reason.
        timeout=current_profile().timeout_seconds * (len(contenders) + 3),
    )
    return track


def _for_asv(record: Record) -> object:
    if record.value is None:
        print(f"{record.status}: {record.reason}")
        return math.nan
    if record.samples:
        return {"samples": list(record.samples), "number": record.number}
    if record.metric == "peak_bytes":
        # asv takes a bare number as exact, and would flag a page or two as a regression.
        return max(round(record.value / 2**20), 1) * 2**20
    return record.value


def _records(contenders: Sequence[Contender]) -> list[Record]:
    commit = os.environ.get("ASV_COMMIT")
    environment = os.environ.get("ASV_ENV_NAME", sys.executable)
    key = _digest(f"{environment} {commit} {contenders[0].case}")
    shared = Path(os.environ[_SESSION_FOLDER], key)
    if not shared.exists():
        run, results = _session().run, _session().results
        # With --python=same asv installs no commit, and the working tree is what runs.
        measured = run.project.revision(commit) if commit else run.project.working_tree()
        # asv runs this elsewhere, and a setting may be a relative path.
        with chdir(run.project.root):
            records = run_case(replace(run, revision=measured), contenders)
        if results:
            append(records, results)
        shared.write_bytes(pickle.dumps(records))
    return pickle.loads(shared.read_bytes())


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
