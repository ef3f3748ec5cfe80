"""Who wins a group of cases, and by how much."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from ..history import OURS
from ..history.groups import grouped
from ..stats.winners import lead, speedup_of
from .cases import CaseSummary, Figures, Mean, mean_speedups


@dataclass(frozen=True)
class Standing:
    name: str  # Of a family or an operation.
    cases: int
    wins: dict[str, int]  # The most first. A case that is a tie counts for nobody.
    ties: int
    leader: str  # The one that is most often the fastest, or tied for it.
    leads: dict[str, Mean]  # The leader's by baseline; as `rival`, our best one's over each case's.
    # The cases in which the best of ours is `ahead` of the best rival, `tied` with it or `behind`.
    score: dict[str, int]
    firsts: int = 0  # The cases in which the leader is the fastest, or tied for it.


def standings(cases: Sequence[CaseSummary], name_of: Callable[[str], str]) -> list[Standing]:
    groups = grouped((case for case in cases if case.fastest), lambda case: name_of(case.case))
    return [_standing(name, members) for name, members in groups.items()]


def best_of(case: CaseSummary, ours: bool) -> Figures | None:
    found = (result for result in case.timed.values() if result.own == ours)
    return min(found, key=lambda result: result.time, default=None)


def _standing(name: str, cases: list[CaseSummary]) -> Standing:
    wins = Counter(case.fastest[0] for case in cases if len(case.fastest) == 1)
    firsts = Counter(impl for case in cases for impl in case.fastest)

    def lag(impl: str) -> float:
        ran = ((case.timed, case.fastest[0]) for case in cases if impl in case.timed)
        return geometric_mean(timed[impl].time / timed[first].time for timed, first in ran)

    def best(impls: Iterable[str]) -> str:
        return min(impls, key=lambda impl: (-firsts[impl], lag(impl)), default="")

    leader = best(firsts)
    own = ((name, case.timed[leader]) for case in cases if leader in case.timed)
    leads = {mean.baseline: mean for mean in mean_speedups(own)}
    ours = best(impl for impl in OURS if any(impl in case.timed for case in cases))
    pairs = ((case.timed.get(ours), best_of(case, ours=False)) for case in cases)
    if ratios := [speedup_of(result, rival) for result, rival in pairs if result and rival]:
        leads["rival"] = Mean.of(name, ours, "rival", ratios)
    ties = len(cases) - wins.total()
    won = dict(wins.most_common())
    return Standing(name, len(cases), won, ties, leader, leads, _score(cases), firsts[leader])


def _score(cases: list[CaseSummary]) -> dict[str, int]:
    pairs = ((best_of(case, ours=True), best_of(case, ours=False)) for case in cases)
    ratios = [lead(ours, rival) for ours, rival in pairs if ours and rival]
    ahead, behind = sum(r.low > 1 for r in ratios), sum(r.high < 1 for r in ratios)
    return {"ahead": ahead, "tied": len(ratios) - ahead - behind, "behind": behind}
