"""A suite as asv sees it: a class per case, a `track_` method per metric.

asv forks a process for each metric and implementation. The first one to ask has the case's whole
batch measured, adds it to the history, and leaves the rows in a scratch folder for the others.
"""

import atexit
import math
import os
import pickle
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path

from spbench_runner.case import UNITS, Contender

from ...history import Record, append
from ...history.groups import grouped
from ..project import Project
from ..run import Run, batches, by_case, run_batch, working_tree
from ..settings import current_profile
from ..sides.side import build, side_of
from ..sides.survey import survey
from .asv_names import asv_name, namesakes

_SESSION_FOLDER = "SPBENCH_ASV_SESSION"
_NO_LIMIT_SECONDS = 7 * 86_400
SUITE_FILE = "suite"
STEPS = "steps"  # A pipe in that folder, if asv's own process shows the progress.


@dataclass(frozen=True)
class Session:
    """What the asv plug-in hands to the benchmark processes."""

    run: Run
    selected: list[Contender]  # Those of the cases that asv will ask for.
    results: Path | None  # None for a dry run.

    def open(self, scratch: Path) -> None:
        (scratch / "session").write_bytes(pickle.dumps(self))
        os.environ[_SESSION_FOLDER] = str(scratch)
        atexit.register(lambda: self)  # A side's copy lasts only while something holds it.


def selected(
    folder: Path, contenders: Sequence[Contender], patterns: Sequence[str]
) -> list[Contender]:
    """The whole cases that asv's `--bench` picks anything from, in asv's order."""
    cases = by_case(contenders)
    names = _asv_names(folder, cases)

    def is_picked(each: Contender) -> bool:
        tracks = [f"{names[each.case]}.track_{m}({each.impl!r})" for m in each.metrics]
        return any(re.search(pattern, track) for pattern in patterns or [""] for track in tracks)

    order = sorted(cases, key=names.__getitem__)
    return [each for case in order if any(map(is_picked, cases[case])) for each in cases[case]]


def classes(project: Project, module: str) -> dict[str, type]:
    """The classes that belong in `module`, a file among asv's benchmarks."""
    cases, found = by_case(_listed(project)), {}
    folder = Path(sys.modules[module].__file__ or "").parent
    for case, whole_name in _asv_names(folder, cases).items():
        file, _, name = whole_name.partition(".")
        if file == module.rpartition(".")[2]:
            metrics = [m for m in UNITS if any(m in each.metrics for each in cases[case])]
            tracks = {f"track_{metric}": _track(cases[case], metric) for metric in metrics}
            found[name] = type(name, (), {"__module__": module, **tracks})
    return found


def _asv_names(folder: Path, cases: Collection[str]) -> dict[str, str]:
    """A family may have a file of its own among asv's benchmarks. The others share one."""
    own = {file.stem for file in folder.glob("*.py")} - {SUITE_FILE}
    filed = {
        c: c if "/" in c and c.partition("/")[0] in own else f"{SUITE_FILE}/{c}" for c in cases
    }
    digested = namesakes(filed.values())
    return {case: asv_name(name, digested) for case, name in filed.items()}


@cache
def _session() -> Session:
    return pickle.loads(Path(os.environ[_SESSION_FOLDER], "session").read_bytes())


@cache
def _listed(project: Project) -> list[Contender]:
    if _SESSION_FOLDER in os.environ:
        return list(_session().run.side.contenders.values())
    # For a command that measures nothing, such as `asv check`.
    return list(working_tree(project, current_profile(), print).contenders.values())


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
        type={"seconds": "time", "bytes": "memory"}.get(UNITS[metric], "track"),
        # asv has one version for all parameters, and a rival must not restart the project's own.
        version=_digest(" ".join(each.version for each in contenders if each.own))[:16],
        pretty_name=f"{contenders[0].case} {metric}",
        pretty_source=f"# The case {contenders[0].case}",
        # The worker has its own limit, which costs one implementation and keeps the reason.
        timeout=_NO_LIMIT_SECONDS,
    )
    return track


def _for_asv(record: Record) -> object:
    if record.value is None:
        print(f"{record.status}: {record.reason}")
        return math.nan
    if record.samples and not record.by_process:  # Or asv would show another figure: their median.
        return {"samples": list(record.samples), "number": record.number}
    if record.metric == "peak_bytes":
        # asv takes a bare number as exact, and would flag a page or two as a regression.
        return max(round(record.value / 2**20), 1) * 2**20
    return record.value


def _records(contenders: Sequence[Contender]) -> list[Record]:
    commit, scratch = os.environ.get("ASV_COMMIT"), Path(os.environ[_SESSION_FOLDER])
    environment = os.environ.get("ASV_ENV_NAME", sys.executable)

    def rows_of(case: str) -> Path:
        return scratch / _digest(f"{environment} {commit} {case}")

    def tell(cases: float) -> None:
        if (scratch / STEPS).exists():
            (scratch / STEPS).write_text(f"{cases}\n")

    if not rows_of(contenders[0].case).exists():
        run, results = _session().run, _session().results
        every = batches(_session().selected, run.profile)
        batch = next((found for found in every if contenders[0] in found), contenders)
        tell(0)
        # asv runs this elsewhere, and a setting may be a relative path.
        with chdir(run.side.project.root / run.side.project.folder):
            # With --python=same asv names no commit, and the working tree is what runs.
            run = _at(run, commit, batch) if commit else run
            batch = [run.side.contenders.get(each.name, each) for each in batch]
            records = run_batch(run, batch, tell)
        if results:
            append(records, results)
        for case, rows in grouped(records, lambda record: record.case).items():
            rows_of(case).write_bytes(pickle.dumps(rows))
    return pickle.loads(rows_of(contenders[0].case).read_bytes())


def _at(run: Run, commit: str, batch: Sequence[Contender]) -> Run:
    project = run.side.project
    # Only `make bench` knows that the installed C++ is that of the working tree.
    if os.environ.get("SPBENCH_JUST_BUILT") and not run.revision.dirty:
        has_own_packages = Path(sys.prefix, "lib").glob("*/site-packages/*jax*")
        if run.revision.commit == commit and not any(has_own_packages):  # From asv's `matrix`.
            return run
    if (built := build(project, commit, print)).failure:
        raise RuntimeError(built.failure)
    cases = "|".join(f"^{re.escape(case)}$" for case in by_case(batch))
    side = survey(side_of(project, built), run.profile, versions=cases)
    return replace(run, side=side, revision=project.revision(commit))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
