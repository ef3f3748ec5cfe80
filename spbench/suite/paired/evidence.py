"""What can be settled without statistics, and the questions that are left."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ...history.comparison import Verdict, Word
from ..case import OURS
from ..run import shareable

Reply = dict[str, Any]


class Subject(NamedTuple):
    case: str
    impl: str


class Standard(NamedTuple):
    margin: float  # The change that `unchanged` rules out.
    most_pairs: int
    blocks: int = 8
    block_seconds: float = 0.001
    weight: int = 1  # In sharing out the false-alarm rate.


# Only the first is meant to be sensitive. The others are there for gross changes, such as a loss
# of threading, and would otherwise spend the whole budget on their noise.
# A shared machine changes speed within milliseconds, so many short blocks beat a few long ones.
_RUN_TIME = Standard(0.05, 48, blocks=96, block_seconds=0.00015, weight=10)
_ALL_CORES = Standard(0.25, 24, blocks=20)
_STANDARDS = {
    "prepare": Standard(0.15, 17),
    "compile": Standard(0.30, 17),
    "peak_bytes": Standard(0.25, 12),
}


@dataclass
class Question:
    """One thing to measure in pairs, with what each pair has given so far."""

    subject: Subject
    metric: str
    pinned: bool
    standard: Standard
    log_ratios: list[float] = field(default_factory=list)
    readings: list[tuple[float, float]] = field(default_factory=list)


def by_status(subject: Subject, base: Reply, head: Reply) -> Verdict | None:
    """The verdict on an implementation that did not run rightly on both sides."""
    before, after = base["status"], head["status"]
    if before == after == "ok":
        return None
    faults = ("wrong", "failed")
    verdict: Word
    if after == "ok":
        verdict = "new" if before == "unsupported" else "fixed"
    elif before == "ok":
        verdict = "removed" if after == "unsupported" else "broken"
    else:
        verdict = "broken" if after in faults and subject.impl in OURS else "inconclusive"
    reasons = [
        f"{reply['status']} on {side}: {shareable(reply['reason'])}"
        for side, reply in (("head", head), ("base", base))
        if reply["status"] != "ok"
    ]
    return Verdict(
        **subject._asdict(),
        metric="time",
        verdict=verdict,
        evidence="status",
        reason="; ".join(reasons),
    )


def settle(
    subject: Subject,
    metrics: Sequence[str],
    base: Reply,
    head: Reply,
    *,
    time_all: bool,
    placements: Sequence[bool],
) -> tuple[list[Verdict], list[Question]]:
    """Sorts a subject's metrics. `placements` says whether to time it pinned, unpinned or both."""
    if fault := by_status(subject, base, head):
        return [fault], []
    finding = partial(Verdict, case=subject.case, impl=subject.impl)
    findings, questions = [], []
    for metric in metrics:
        # Tracing and `prepare` are Python, so any change to the package can reach them.
        depends_on = "package" if metric in ("prepare", "compile") else "program"
        if metric == "temp_bytes":
            findings.append(finding(metric=metric, **_exactly(base[metric], head[metric])))
        elif base[depends_on] == head[depends_on] and not time_all:
            same: dict[str, Any] = {"ratio": 1.0, "low": 1.0, "high": 1.0}
            findings.append(
                finding(metric=metric, verdict="unchanged", evidence="identical", **same)
            )
        elif metric == "time":
            questions += [
                Question(subject, metric, pinned, _ALL_CORES if extra else _RUN_TIME)
                for extra, pinned in enumerate(placements)
            ]
        else:
            questions.append(Question(subject, metric, placements[0], _STANDARDS[metric]))
    return findings, questions


def _exactly(base: int, head: int) -> dict[str, Any]:
    ratio = 1.0 if base == head else head / base if base else None
    verdict = "unchanged" if base == head else "slower" if head > base else "faster"
    numbers = {"ratio": ratio, "low": ratio, "high": ratio, "base": base, "head": head}
    return {"verdict": verdict, "evidence": "exact", **numbers}
