"""`spbench compare`, from two names of commits to the verdicts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from spbench_runner.case import UNITS, Contender

from ...errors import Refused
from ...history.comparison import REGRESSIONS, Compared, Comparison, Verdict
from ...history.record import IMPORT
from ...stats import CONFIDENCE, FALSE_ALARM_RATE
from ..credentials import Scrubber
from ..project import Project, git
from ..scheduler import Scheduler, Task
from ..settings import named_platform
from ..sides.cache import Progress
from .acceptance import added_between
from .evidence import ALL_CORES, Question, aimed, by_status, own_numbers, placements, settle
from .explain import explained
from .matchups import Matchup, inspect
from .pairing import Options, Pairing, commits_of, pair
from .sequential import Questions


def compare(
    project: Project, base: str, head: str | None, options: Options, progress: Progress
) -> Comparison:
    """What keeps two commits from being compared is the result's `failure`."""
    clock, commits = time.monotonic(), commits_of(project, base, head)
    if head == "HEAD" and git(project.root, "status", "--porcelain", "-uno"):
        progress("Commits are compared. To judge your uncommitted edits too, leave HEAD out.")
    head = head and commits[1]
    try:
        options = replace(
            options, accepted=added_between(project, commits[0], head) if base else ()
        )
        result = judge_pairing(
            pair(project, commits[0], head, options, progress), options, progress
        )
    except Refused as error:
        nowhere = {"machine": "", "platform": named_platform(), "device": "", "threads": 0}
        result = _comparison(project, commits, [nowhere] * 2, options, bool(base) and not head)
        result = replace(result, failure=Scrubber([project.root]).reason(str(error)))
    return replace(result, seconds=round(time.monotonic() - clock, 1))


def judge_pairing(
    pairing: Pairing,
    options: Options,
    progress: Progress,
    planted: Mapping[Contender, float] | None = None,
) -> Comparison:
    sides, clock = (pairing.base[0], pairing.head[0]), time.monotonic()
    project, machine = sides[1].project, sides[1].described or sides[0].described
    described = [side.described or machine for side in sides]
    result = _comparison(project, pairing.commits, described, options, pairing.is_working_tree)
    ends = pairing.commits[0], None if pairing.is_working_tree else pairing.commits[1]

    def excuse(finding: Verdict) -> str:
        covering = (entry for entry in options.accepted if entry.allows(finding, result.machine))
        return next((entry.reason for entry in covering), "")

    is_timed = pairing.base is not pairing.head
    first = Task([], check=True, cold=True, evidence=is_timed, traced=machine["platform"] != "cpu")
    first.timed = {"time": ALL_CORES.pace} if is_timed else {}
    with Scheduler(pairing.profile, keeps="references") as scheduler:
        progress(f"Checking the results. Benchmarks: {len(pairing.contenders)}")
        matchups = inspect(pairing, scheduler, first, planted or {})
        fails = any(x.head.fault and x.head.fault.status != "skipped" for x in matchups)
        if fails and not is_timed and ends[0] != ends[1]:  # It may read the manual.
            timing = replace(options, time_all=True)
            return judge_pairing(pair(project, *ends, timing, progress), options, progress)
        checked = [each for each in matchups if each.runs]
        findings, asked = _settled(project, checked, options, placements(machine))
        questions = Questions(asked, progress, excuse)
        questions.measure(scheduler, options.budget_seconds, options.calm_seconds)
        by_name = {each.contender.name: each for each in matchups}
        findings = [f for f in findings + questions.findings() if by_name[f.case, f.impl].runs]
        findings += [_by_status(each, options, checked) for each in matchups if not each.runs]
        findings = explained(scheduler, findings, by_name)

    findings = [
        replace(f, verdict="accepted", reason=why) if (why := excuse(f)) else f for f in findings
    ]
    findings += [
        found for each in checked if each.runs and not options.only for found in own_numbers(each)
    ]
    order = {name: position for position, name in enumerate(by_name)}
    cases = {case: position for (case, _), position in order.items()}
    findings.sort(
        key=lambda f: (order.get((f.case, f.impl), cases[f.case]), [*UNITS].index(f.metric))
    )
    failure = _failure(checked, questions.unsettled(), findings)
    return replace(result, cases=findings, failure=failure, seconds=time.monotonic() - clock)


def _comparison(
    project: Project,
    commits: Sequence[str],
    described: Sequence[Mapping[str, Any]],
    options: Options,
    is_working_tree: bool,
) -> Comparison:
    base, head = (
        Compared(commit=commit, jax=found.get("jax", ""), jaxlib=found.get("jaxlib", ""))
        for commit, found in zip(commits, described, strict=True)
    )
    return Comparison(
        project=project.label,
        base=base,
        head=replace(head, working_tree=is_working_tree),
        **{key: described[1][key] for key in ("machine", "platform", "device", "threads")},
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=0,
        false_alarm_rate=FALSE_ALARM_RATE,
        confidence=CONFIDENCE,
        arguments=[*filter(None, commits[: 2 - is_working_tree]), *options.arguments(project)],
    )


def _settled(
    project: Project, matchups: Sequence[Matchup], options: Options, pinned: Sequence[bool]
) -> tuple[list[Verdict], list[Question]]:
    findings, questions = [], []
    for each in matchups:
        for metric in (m for m in each.head.contender.metrics if m in each.base.contender.metrics):
            watch = (options.only or {}).get((*each.contender.name, metric))
            if options.only and not watch:
                continue
            if isinstance(found := settle(each, metric, pinned), Verdict):
                findings.append(found)
                continue
            found = aimed(found, watch) if watch else found
            if metric == "time" and (margin := project.margin_of(each.contender.case)):
                found = [replace(q, standard=q.standard.tolerating(margin)) for q in found]
            questions += found
    return findings, questions


def _by_status(matchup: Matchup, options: Options, checked: Sequence[Matchup]) -> Verdict:
    found = by_status(matchup)
    # A file that neither commit can import does not fail a run of other cases that were named.
    is_aside = matchup.contender.impl == IMPORT and options.cases and checked and matchup.base.fault
    return replace(found, verdict="not-compared") if is_aside else found


def _failure(
    checked: Sequence[Matchup], unsettled: Sequence[Question], findings: Sequence[Verdict]
) -> str:
    """Why the absence of a regression proves nothing, if there is none and it does not."""
    if any(finding.verdict in REGRESSIONS for finding in findings):
        return ""
    unmeasured = [f for f in findings if f.evidence == "status"]
    if not checked or (unmeasured and not any(each.contender.is_benchmark for each in checked)):
        first = unmeasured[0] if unmeasured else None
        return "Nothing was compared." + (f" {first.case}: {first.reason}" if first else "")
    for each in (each for each in checked if each.base.fault and not each.head.fault):
        return f"The base passed its check of {each.contender.case}, and then failed while timed."
    for question in unsettled:
        what = f"the {question.metric} of {question.matchup.contender.case}"
        return f"The noise is too high to tell whether {what} has doubled. Use a quieter machine."
    return ""
