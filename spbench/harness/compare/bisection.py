"""`spbench bisect`: the first commit at which something got worse, by paired verdicts.

Its JSON has `commit`, which is null for a range and when nothing got worse, `candidates`,
`explanation`, `findings` and `steps`. For JAX's releases, `jax` is the first slow one, `last_good`
the one before it that could be judged, and the candidates and steps are releases.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from time import monotonic

from ...errors import Refused
from ...history.comparison import Verdict
from ..project import Project, git, resolve
from ..sides.cache import Progress
from .commits import judge_pairing
from .pairing import Options, Watch, pair


@dataclass(frozen=True)
class Probe:
    commit: str
    outcome: str  # good, bad or skipped.
    reason: str = ""


@dataclass(frozen=True)
class Bisection:
    """`candidates` may each be the first bad commit, oldest first. There are none if all is well.

    `findings` are the regressions at the last of them.
    """

    good: str
    bad: str
    candidates: list[str] = field(default_factory=list)
    findings: list[Verdict] = field(default_factory=list)
    steps: list[Probe] = field(default_factory=list)
    # Between the two ends, if nothing surely got worse: run times that may well have.
    undecided: list[Verdict] = field(default_factory=list)
    out_of_time: bool = False

    @property
    def commit(self) -> str | None:
        return self.candidates[0] if len(self.candidates) == 1 else None

    @property
    def jax(self) -> str | None:
        return None

    @property
    def explanation(self) -> str:
        return next(
            (
                "\n".join(filter(None, [f.reason * (f.evidence == "status"), f.explanation]))
                for f in self.findings
            ),
            "",
        )

    def to_json(self) -> str:
        known = {
            "format": 1,
            "commit": self.commit,
            "jax": self.jax,
            "explanation": self.explanation,
        }
        return json.dumps(known | asdict(self), indent=1, allow_nan=False) + "\n"


def bisect(
    project: Project,
    good: str,
    bad: str,
    options: Options,
    progress: Progress,
    known: Sequence[Verdict] | None = None,
    deadline: float = math.inf,
) -> Bisection:
    """Each commit is set against `good`. `known` are the regressions of `bad`, if it has been."""
    root = project.root
    good, bad = resolve(root, good), resolve(root, bad)
    if good != bad and not git(root, "rev-list", "-1", bad, f"^{good}"):
        raise Refused(f"{bad[:8]} comes before {good[:8]}. Name the good commit first.")
    if options.base_jax != options.head_jax:
        raise Refused(
            "Commits are bisected under one JAX. For its releases, name one commit twice."
        )
    if known is None:
        progress(f"Comparing the ends, {good[:8]} and {bad[:8]}")
        ends = pair(project, good, bad, options, progress)
        for side in ends.unbuilt:
            raise Refused(f"At {side.commit[:8]}, {side.failure}. Name a neighbour of it.")
        result = judge_pairing(ends, options, progress)
        if result.failure:
            raise Refused(result.failure)
        if not (known := result.regressions) or good == bad:
            return Bisection(good, bad, undecided=list(filter(may_be_worse, result.cases)))

    breaks = {(f.case, f.impl) for f in known if f.evidence == "status"}
    # No metric has an empty name, so a break is looked for without any timing.
    names = ((f, "" if (f.case, f.impl) in breaks else f.metric) for f in known)
    watched = {(f.case, f.impl, metric): Watch(f.ratio, f.cores) for f, metric in names}
    narrowed = replace(options, only=watched, cases=None, impls=None)

    def probe(base: str, commit: str) -> tuple[Probe, list[Verdict]]:
        timely = replace(
            narrowed, budget_seconds=min(options.budget_seconds, deadline - monotonic())
        )
        pairing = pair(project, base, commit, timely, progress)
        if pairing.unbuilt:
            return Probe(commit, "skipped", "it does not build"), []
        return _judged(commit, judge_pairing(pairing, timely, progress).cases, breaks)

    first_bad, findings, goods = bad, list(known), [good]
    steps: list[Probe] = []
    while True:
        ranked = git(root, "rev-list", "--bisect-all", first_bad, "--not", *goods).splitlines()
        tried = {first_bad, *(step.commit for step in steps)}
        untried = [commit for line in ranked if (commit := line.split()[0]) not in tried]
        if not untried or monotonic() > deadline:
            break
        progress(f"Trying {untried[0][:8]}, one of {len(ranked)} commits that are left")
        step, found = probe(good, untried[0])
        progress(f"{step.commit[:8]} is {step.outcome}{': ' * bool(step.reason)}{step.reason}")
        steps.append(step)
        if step.outcome == "bad":
            first_bad, findings = step.commit, found
        elif step.outcome == "good":
            goods.append(step.commit)

    candidates = git(
        root, "rev-list", "--topo-order", "--reverse", first_bad, "--not", *goods
    ).split()
    parents = git(root, "rev-list", "--parents", "-1", first_bad).split()[1:]
    if len(candidates) == 1 and parents and good not in parents and monotonic() < deadline:
        # Against its parent, the explanation holds this commit's changes alone.
        progress(f"Checking {first_bad[:8]} against its parent")
        step, found = probe(parents[0], first_bad)
        findings = found or findings
        if step.outcome == "good":  # The loss built up over several commits.
            candidates = git(
                root, "rev-list", "--topo-order", "--reverse", f"{good}..{first_bad}"
            ).split()
    return Bisection(good, bad, candidates, worst_first(findings), steps, out_of_time=bool(untried))


def _judged(
    commit: str, verdicts: Sequence[Verdict], breaks: set[tuple[str, str]]
) -> tuple[Probe, list[Verdict]]:
    """A case that is broken for a while says nothing of its speed."""
    worse = [
        found
        for found in verdicts
        if found.verdict == "slower"
        or (found.verdict in ("broken", "removed") and (found.case, found.impl) in breaks)
    ]
    if worse:
        return Probe(commit, "bad", f"{worse[0].case} is {worse[0].verdict}"), worse
    open_ = [found for found in verdicts if found.verdict not in ("unchanged", "faster")]
    # One cause moves all of the watched times together, so one that is clear speaks for them.
    cleared = any(f.verdict in ("unchanged", "faster") and f.metric == "time" for f in verdicts)
    if any(f.evidence == "status" or not cleared or (f.low or 0) > 1 for f in open_):
        return Probe(commit, "skipped", f"{open_[0].case} is {open_[0].verdict}"), []
    return Probe(commit, "good"), []


def may_be_worse(found: Verdict) -> bool:
    is_open = (found.verdict, found.metric, found.evidence) == ("inconclusive", "time", "paired")
    return is_open and (found.ratio or math.inf) > 1 + (found.margin or 0)


def worst_first(findings: Sequence[Verdict]) -> list[Verdict]:
    """A break, then a run time, then the other metrics."""
    return sorted(findings, key=lambda f: (f.metric != "time", -(f.ratio or math.inf)))
