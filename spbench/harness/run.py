"""Measuring whole cases on one side, as rows for the history."""

import json
import math
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spbench_runner.case import UNITS, Contender
from spbench_runner.faults import Fault
from spbench_runner.profiles import Profile

from ..errors import Refused
from ..history import Record, append
from ..history.groups import grouped
from ..history.record import IMPORT, empty_run
from .project import Project, Revision
from .race import Measurement, measurements, race
from .scheduler import Entry, Scheduler
from .sides.cache import Progress
from .sides.checkout import uncommitted
from .sides.side import Side, build, in_place, is_imported_in_place, side_of
from .sides.survey import refuse_if_empty, survey


@dataclass(frozen=True)
class Run:
    """What all the rows of one commit in one invocation share."""

    name: str
    started: datetime
    profile: Profile
    revision: Revision
    side: Side

    @classmethod
    def start(cls, side: Side, profile: Profile) -> "Run":
        now = datetime.now(UTC)
        name = f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
        return cls(name, now, profile, side.project.working_tree(side.packages), side)


class Unbuildable(Refused):
    """The working tree cannot be built."""


def working_tree(
    project: Project, profile: Profile, progress: Progress, versions: str | None = ""
) -> Side:
    """The code as it is now, surveyed. The cases that match the pattern `versions` get theirs."""
    if project.editable and is_imported_in_place(project):
        side = in_place(project)
    else:
        commit = project.working_tree().commit
        built = build(project, commit, progress, edits=uncommitted(project.root, commit))
        if built.failure:
            raise Unbuildable(f"Nothing can be measured: {built.failure}")
        side = side_of(project, built)
    refuse_if_empty(survey(side, profile, versions=versions))
    return side


def record_empty_run(
    project: Project, reason: str, results: Path, platform: str, lane: str
) -> None:
    """So that a night on which nothing could be measured does not pass for a quiet one."""
    known = {"platform": platform, "lane": lane, "project": project.label}
    append([empty_run(reason, **known, **asdict(project.working_tree()))], results)


def only(contenders: Sequence[Contender], impls: Sequence[str]) -> list[Contender]:
    known = dict.fromkeys(contender.impl for contender in contenders)
    if unknown := [name for name in impls if name not in known]:
        raise Refused(f"These cases have no {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [contender for contender in contenders if contender.impl in impls]


def by_case(contenders: Sequence[Contender]) -> dict[str, list[Contender]]:
    return grouped(contenders, lambda contender: contender.case)


def batches(contenders: Sequence[Contender], profile: Profile) -> Iterator[list[Contender]]:
    """Whole cases that need the same devices, in batches of about equal size."""
    for alike in grouped(contenders, lambda contender: contender.devices).values():
        cases = list(by_case(alike).values())
        size = math.ceil(len(cases) / math.ceil(len(cases) / profile.batch_cases))
        for start in range(0, len(cases), size):
            yield [contender for case in cases[start : start + size] for contender in case]


def run_batch(
    run: Run,
    contenders: Sequence[Contender],
    progress: Callable[[float], None] = lambda _: None,
    faults: dict[Contender, Fault] | None = None,
) -> list[Record]:
    """Measures one of `batches`, and adds what went wrong to `faults`."""
    side = run.side
    entries = [Entry(each, side, side.fault_of(each)) for each in contenders]
    with Scheduler(run.profile) as scheduler:
        scheduler.run(race(entries, run.profile, side.described["platform"] != "cpu", progress))
    if faults is not None:
        faults |= {entry.contender: entry.fault for entry in entries if entry.fault}
    described = next((entry.described for entry in entries if entry.described), side.described)
    cases = grouped(entries, lambda entry: entry.contender.case).values()
    return [record for case in cases for record in _records(run, case, described)]


def number_name(contender: Contender, name: str) -> str:
    """What stands for the implementation beside one of a benchmark's own numbers."""
    return f"{name} (own)" if name in (IMPORT, contender.impl) else name or contender.impl


def _records(run: Run, case: Sequence[Entry], described: dict[str, Any]) -> Iterator[Record]:
    side = run.side
    shared = described | asdict(run.revision)
    # A case has one timer, since a device's time must not be set against a rival's wall time.
    if any([] in entry.readings["device"] for entry in case if not entry.fault):
        shared["timer"] = "wall"
    software = {name: x for name, x in side.versions.items() if name not in ("jax", "jaxlib")}
    for entry in case:
        contender = entry.contender
        figures = [
            (contender.impl, x) for x in measurements(entry, case, shared["timer"] == "device")
        ]
        own = {} if entry.fault else entry.loaded.numbers
        figures += [(number_name(contender, x), Measurement("value", value=own[x])) for x in own]
        for impl, found in figures:
            columns: dict[str, Any] = asdict(found) | shared | {"params": json.dumps(found.params)}
            yield Record(
                run=run.name,
                started=run.started,
                profile=run.profile.name,
                lane=os.environ.get("SPBENCH_LANE", ""),
                project=side.project.label,
                suite=side.project.named_suite,
                # All of the suite's contenders, to tell a deleted case from one left out.
                listed=sum(x.main_metric != "value" for x in side.contenders.values()),
                software=json.dumps(software),
                family=contender.family,
                case=contender.case,
                case_version=contender.version,
                impl=impl,
                own=contender.own,
                unit=UNITS[found.metric] or entry.loaded.unit,
                **columns,
            )
