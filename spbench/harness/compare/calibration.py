"""`spbench calibrate`: one commit against itself, as it is and with planted slowdowns."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile

from ...errors import Refused
from ...history.comparison import Comparison, Verdict
from ..project import Project
from ..sides.cache import Progress
from .commits import judge_pairing
from .pairing import Options, pair

# The share of planted slowdowns that must be caught for their size to count as detectable.
POWER = 0.8


@dataclass(frozen=True)
class IdenticalRun:
    seconds: float
    cases: int
    verdicts: dict[str, int]  # Of the measured findings.
    alarms: list[str]


@dataclass(frozen=True)
class Calibration:
    machine: str
    identical: list[IdenticalRun]
    planted: dict[float, dict[str, int]]  # The verdicts on run time, by size of slowdown.

    @property
    def smallest_detectable(self) -> float | None:
        """The smallest size that was caught often enough, as were all the larger ones."""
        caught = {s: v.get("slower", 0) >= POWER * sum(v.values()) for s, v in self.planted.items()}
        return min(takewhile(caught.get, sorted(caught, reverse=True)), default=None)

    def to_json(self) -> str:
        document = asdict(self) | {
            "planted": [{"slowdown": s, "verdicts": v} for s, v in sorted(self.planted.items())],
            "runs_with_false_alarms": sum(bool(run.alarms) for run in self.identical),
            "smallest_detectable": self.smallest_detectable,
        }
        return json.dumps(document, indent=1, allow_nan=False) + "\n"


def calibrate(
    project: Project,
    commit: str,
    options: Options,
    *,
    identical_runs: int,
    planted_runs: int,
    slowdowns: Sequence[float],
    progress: Progress,
) -> Calibration:
    options = replace(options, time_all=True)
    pairing = pair(project, commit, commit, options, progress)
    contenders = list(pairing.contenders)
    # Each planted run deals the sizes out anew, so that each meets every kind of case.
    random.Random(0).shuffle(contenders)
    machine = ""
    identical: list[IdenticalRun] = []
    planted: dict[float, Counter[str]] = {}
    for run in range(identical_runs):
        result = judge_pairing(pairing, options, lambda _: None)
        machine = result.machine
        identical.append(_identical(result))
        progress(f"Identical run {run + 1} of {identical_runs}: {_told(identical[-1])}")
    for run in range(planted_runs):
        sizes = {s: slowdowns[(i + run) % len(slowdowns)] for i, s in enumerate(contenders)}
        result = judge_pairing(pairing, options, lambda _: None, sizes)
        machine = result.machine
        by_name = {(contender.case, contender.impl): size for contender, size in sizes.items()}
        for finding in _measured_times(result):
            size = by_name[finding.case, finding.impl]
            planted.setdefault(size, Counter())[finding.verdict] += 1
        progress(f"Planted run {run + 1} of {planted_runs}: {result.seconds:.0f} s")
    return Calibration(machine, identical, {size: dict(n) for size, n in planted.items()})


def _measured_times(result: Comparison) -> list[Verdict]:
    times = [finding for finding in result.cases if finding.metric == "time"]
    measured = [finding for finding in times if finding.evidence == "paired"]
    if not measured:
        raise Refused(f"No case runs on this commit. The first: {times[0].reason}")
    return measured


def _identical(result: Comparison) -> IdenticalRun:
    return IdenticalRun(
        seconds=result.seconds,
        cases=len({finding.case for finding in _measured_times(result)}),
        verdicts=dict(Counter(f.verdict for f in result.cases if f.evidence == "paired")),
        alarms=[
            f"{f.case} {f.impl} {f.metric}: {f.verdict}"
            for f in result.cases
            if f.verdict in ("slower", "faster")
        ],
    )


def _told(run: IdenticalRun) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(run.verdicts.items()))
    return "; ".join([f"{counts} in {run.seconds:.0f} s", *run.alarms])
