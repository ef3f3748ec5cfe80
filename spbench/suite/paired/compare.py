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
from .. import registry
from ..case import OURS, UNITS, Case
from ..profiles import current_profile
from ..run import describe
from ..worker import WorkerLost
from . import builds
from .builds import Build, Progress
from .evidence import Subject, settle
from .rounds import Stage, worker_for
from .sequential import decide
from .side import PROFILE


@dataclass(frozen=True)
class Options:
    """Without `cases`, the pull-request subset. Without `impls`, those that can differ."""

    budget_seconds: float
    cases: str | None = None
    impls: Sequence[str] | None = None
    time_all: bool = False
    base_jax: str | None = None
    head_jax: str | None = None

    def arguments(self) -> list[str]:
        values = {
            "cases": self.cases,
            "impls": self.impls and ",".join(self.impls),
            "base-jax": self.base_jax,
            "head-jax": self.head_jax,
            "budget": f"{self.budget_seconds:g}",
        }
        return ["--all"] * self.time_all + [f"--{k}={v}" for k, v in values.items() if v]


def compare(
    base: str,
    head: str,
    options: Options,
    progress: Progress,
    planted: Mapping[Subject, float] | None = None,
) -> Comparison:
    """Compares two commits of the repository that holds the current folder."""
    started, clock = datetime.now(UTC), time.monotonic()
    root = builds.repository()
    commits = builds.resolve(root, base), builds.resolve(root, head)
    cases, subjects = select(options)
    sides = (
        builds.build(root, commits[0], options.base_jax, progress),
        builds.build(root, commits[1], options.head_jax, progress),
    )
    if all(side.failure for side in sides):
        raise Refused(f"Neither side can be measured. On the head, {sides[1].failure}")
    described = [_describe(side) for side in sides]
    machine = described[1]

    with tempfile.TemporaryDirectory(prefix="spbench-compare-") as scratch:
        stage = Stage(sides, Path(scratch), machine["platform"] == "tpu", planted or {})
        progress(f"Checking {len(subjects)} implementations of {len(cases)} cases on both sides")
        findings, questions = [], []
        prepared = set()
        for subject, replies in stage.inspect(subjects).items():
            metrics = list(cases[subject.case].impls[subject.impl].metrics)
            if "prepare" in metrics and all(reply["status"] == "ok" for reply in replies):
                # Many cases prepare the same input, and the first stands for them all.
                if (key := (subject.impl, replies[1]["unprepared"])) in prepared:
                    metrics.remove("prepare")
                prepared.add(key)
            settled, asked = settle(
                subject,
                metrics,
                *replies,
                time_all=options.time_all,
                placements=_placements(machine),
            )
            findings += settled
            questions += asked
        findings += decide(stage, questions, options.budget_seconds, progress)

    findings.sort(key=lambda f: (subjects.index(Subject(f.case, f.impl)), [*UNITS].index(f.metric)))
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


def select(options: Options) -> tuple[dict[str, Case], list[Subject]]:
    profile = current_profile()
    in_profile, names = registry.cases(profile), registry.pull_request_names()
    if profile.name == "smoke":
        names = [name for name in names if name in in_profile]
    if options.cases is not None:
        names = list(filter(re.compile(options.cases).search, dict.fromkeys([*names, *in_profile])))
    if not names:
        raise Refused(f"No case of the {profile.name} profile matches {options.cases!r}.")
    every = registry.cases(PROFILE)
    cases = {name: every[name] for name in names}

    known = {name: impl for case in cases.values() for name, impl in case.impls.items()}
    impls: Sequence[str] = OURS[:2]
    if options.impls:
        impls = options.impls
        if unknown := [name for name in impls if name not in known]:
            raise Refused(f"These cases have no {unknown[0]!r}. Choose from {', '.join(known)}.")
    elif options.base_jax != options.head_jax:
        impls = [name for name, impl in known.items() if impl.jit]
    pairs = ((case.name, impl) for case in cases.values() for impl in case.impls)
    return cases, [Subject(name, impl) for name, impl in pairs if impl in impls]


def _describe(build: Build) -> dict[str, Any]:
    try:
        with worker_for(build) as worker:
            return describe(worker)
    except WorkerLost as error:
        raise Refused(str(error)) from None


def _placements(machine: Mapping[str, Any]) -> tuple[bool, ...]:
    """Whether run time is measured pinned to one core, on all cores, or both. Sensitive first."""
    if machine["platform"] != "cpu" or not hasattr(os, "sched_setaffinity"):
        return (False,)
    return (True, False) if machine["threads"] > 1 else (True,)
