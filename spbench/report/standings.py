"""Who wins a group of cases, and by how much."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from ..history import OURS
from ..history.groups import grouped
from .cases import CaseSummary, Figures, Mean, mean_speedups


@dataclass(frozen=True)
class Standing:
    name: str  # Of a family or an operation.
    cases: int
    wins: dict[str, int]  # The most first. A case that is a tie counts for nobody.
    ties: int
    leader: str  # The one that is most often the fastest, or tied for it.
    leads: dict[str, Mean]  # The leader's, by baseline, and over each case's fastest `rival`.


def standings(cases: Sequence[CaseSummary], name_of: Callable[[str], str]) -> list[Standing]:
    groups = grouped((case for case in cases if case.fastest), lambda case: name_of(case.case))
    return [_standing(name, members) for name, members in groups.items()]


def best_of(case: CaseSummary, ours: bool) -> Figures | None:
    found = (result for impl, result in case.timed.items() if (impl in OURS) == ours)
    return min(found, key=lambda result: result.time, default=None)


def _standing(name: str, cases: list[CaseSummary]) -> Standing:
    wins = Counter(case.fastest[0] for case in cases if len(case.fastest) == 1)
    firsts = Counter(impl for case in cases for impl in case.fastest)

    def lag(impl: str) -> float:
        ran = ((case.timed, case.fastest[0]) for case in cases if impl in case.timed)
        return geometric_mean(timed[impl].time / timed[best].time for timed, best in ran)

    leader = min(firsts, key=lambda impl: (-firsts[impl], lag(impl)))
    own = [(case, case.timed[leader]) for case in cases if leader in case.timed]
    leads = {mean.baseline: mean for mean in mean_speedups((name, result) for _, result in own)}
    ratios = [result.over(rival) for case, result in own if (rival := best_of(case, ours=False))]
    if leader in OURS and ratios:
        leads["rival"] = Mean.of(name, leader, "rival", ratios)
    ties = len(cases) - wins.total()
    return Standing(name, len(cases), dict(wins.most_common()), ties, leader, leads)
