"""`spbench compare`, from two names of commits to the verdicts."""

import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ...errors import Refused
from ...history.comparison import Comparison, Side
from ...stats import CONFIDENCE, FALSE_ALARM_RATE
from ..case import UNITS, Contender
from ..profiles import current_profile
from ..project import Project
from ..run import only
from ..schedule import by_case
from ..workers.worker import Loaded, Worker
from . import builds
from .builds import Build, Progress
from .evidence import settle
from .rounds import Stage
from .sequential import decide


@dataclass(frozen=True)
class Options:
    """Without `cases`, the pull-request subset. Without `impls`, those that can differ."""

    budget_seconds: float
    cases: str | None = None
    impls: Sequence[str] | None = None
    time_all: bool = False
    base_jax: str | None = None
    head_jax: str | None = None
    profile: str | None = None

    def arguments(self) -> list[str]:
        values = {
            "profile": self.profile,
            "cases": self.cases,
            "impls": ",".join(self.impls) if self.impls else None,
            "base-jax": self.base_jax,
            "head-jax": self.head_jax,
            "budget": f"{self.budget_seconds:g}",
        }
        given = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return ["--all"] * self.time_all + given


def compare(
    project: Project,
    base: str,
    head: str,
    options: Options,
    progress: Progress,
    planted: Mapping[Contender, float] | None = None,
) -> Comparison:
    """Compares two commits of the repository that holds the current folder."""
    started, clock = datetime.now(UTC), time.monotonic()
    root = builds.repository()
    project = replace(project, root=root)
    commits = builds.resolve(root, base), builds.resolve(root, head)
    contenders = select(project, options)
    sides = (
        builds.build(project, commits[0], options.base_jax, progress),
        builds.build(project, commits[1], options.head_jax, progress),
    )
    if all(side.failure for side in sides):
        raise Refused(f"Neither side can be measured. On the head, {sides[1].failure}")
    described = [_describe(project, side) for side in sides]
    machine = described[1]

    with tempfile.TemporaryDirectory(prefix="spbench-compare-") as scratch:
        exclusive, full = machine["platform"] == "tpu", current_profile("full")
        stage = Stage(project, full, sides, Path(scratch), exclusive, planted or {})
        progress(f"Checking both sides' results, {len(contenders)} each")
        findings, questions = [], []
        prepared, placements = set(), _placements(machine)
        for contender, (before, after) in stage.inspect(contenders).items():
            metrics = list(contender.metrics)
            if "prepare" in metrics and isinstance(before, Loaded) and isinstance(after, Loaded):
                # Many cases prepare the same input, and the first stands for them all.
                if (key := (contender.impl, after.digests["unprepared"])) in prepared:
                    metrics.remove("prepare")
                prepared.add(key)
            settled, asked = settle(contender, metrics, before, after, options.time_all, placements)
            findings += settled
            questions += asked
        findings += decide(stage, questions, options.budget_seconds, progress)

    order = [(contender.case, contender.impl) for contender in contenders]
    findings.sort(key=lambda f: (order.index((f.case, f.impl)), [*UNITS].index(f.metric)))
    if machine["platform"] != "cpu":
        findings = [replace(finding, cores="") for finding in findings]
    base_side, head_side = (
        Side(commit=commit, jax=found["jax"], jaxlib=found["jaxlib"])
        for commit, found in zip(commits, described, strict=True)
    )
    return Comparison(
        base=base_side,
        head=head_side,
        **{key: machine[key] for key in ("machine", "platform", "device", "threads")},
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - clock, 1),
        false_alarm_rate=FALSE_ALARM_RATE,
        confidence=CONFIDENCE,
        arguments=[*commits, *options.arguments()],
        cases=findings,
    )


def select(project: Project, options: Options) -> list[Contender]:
    profile = current_profile(options.profile)
    with Worker(project) as worker:
        in_profile = by_case(worker.contenders(profile))
        # The full profile has every case of the others.
        every = by_case(worker.contenders(current_profile("full")))
        names = worker.ask("declared", name="PULL_REQUEST") or list(in_profile)
    if profile.name == "smoke":
        names = [name for name in names if name in in_profile]
    if options.cases is not None:
        names = list(filter(re.compile(options.cases).search, dict.fromkeys([*names, *in_profile])))
    if not names:
        raise Refused(f"No case of the {profile.name} profile matches {options.cases!r}.")
    contenders = [contender for name in names for contender in every[name]]
    if options.impls:
        return only(contenders, options.impls)
    other_jax = options.base_jax != options.head_jax
    return [contender for contender in contenders if contender.own or (other_jax and contender.jit)]


def _describe(project: Project, build: Build) -> dict[str, Any]:
    with Worker(project, build.packages, preallocate=False) as worker:
        return worker.describe()


def _placements(machine: Mapping[str, Any]) -> tuple[bool, ...]:
    """Whether run time is measured pinned to one core, on all cores, or both. Sensitive first."""
    if machine["platform"] != "cpu" or not hasattr(os, "sched_setaffinity"):
        return (False,)
    return (True, False) if machine["threads"] > 1 else (True,)
