"""The first screen of a run. The terminal, the report and the README all show this."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from ..history.groups import grouped
from ..stats.intervals import Estimate
from ..stats.noise import BUSY, BUSY_REMEDY, NOISY, SHARED
from ..stats.winners import lead, speedup_of
from .cases import DENSE, NATIVE, CaseSummary, Figures, Mean
from .crossover import Crossover, Takeover, crossovers, is_swept, takeovers
from .standings import best_of

# The two ways to use our kernels, and what each is set against, with their headings.
OURS = {"prepared": "prepared", "spbench": "plain BCOO"}
AGAINST = {"dense": "dense", "stock": "stock JAX", "native": "native", "rival": "best rival"}
_STOCK = ("bcoo", "bcsr", "stock-sparsify", "jax-cusparse", "spsolve")
_SPECIAL = {"dense": DENSE, "stock": _STOCK, "native": NATIVE}


@dataclass(frozen=True)
class Speedup:
    """Of one of ours over the fastest of some rivals on each case."""

    mean: Mean
    rivals: list[str]  # Those that were the fastest, the most often first.

    @property
    def named(self) -> str:
        return ", ".join("scipy on 1 thread" if x == "scipy" else x for x in self.rivals)


@dataclass(frozen=True)
class Group:
    """A family or an operation."""

    name: str
    cases: int
    speedups: dict[str, dict[str, Speedup]]  # By the keys of OURS, and then of AGAINST.


@dataclass(frozen=True)
class Loss:
    """A case in which a rival beats the best of ours, beyond the noise."""

    case: str
    ours: Figures
    rival: Figures
    lead: Estimate


@dataclass(frozen=True)
class Overview:
    groups: list[Group]
    crossovers: list[Crossover]  # In density, for ours.
    takeovers: list[Takeover]  # In size.
    compared: int  # The cases in which one of ours and a rival both have a time.
    wins: int
    losses: list[Loss]  # The worst first.
    # Cases, wins and losses where a native rival other than SciPy ran. The rest are easier to win.
    with_native: tuple[int, int, int]
    disturbance: str  # Why the times may not be trusted, if there is a reason.

    @property
    def score(self) -> str:
        ties = self.compared - self.wins - len(self.losses)
        cases, wins, losses = self.with_native
        harder = f" Of the {cases} with a threaded native rival, it wins {wins} and loses {losses}."
        return (
            f"Against the best rival, the best of ours wins {self.wins} of {self.compared} cases, "
            f"ties in {ties} and loses {len(self.losses)}."
        ) + harder * (0 < cases < self.compared)


def overview(cases: Sequence[CaseSummary], group_of: Callable[[str], str]) -> Overview:
    """The density sweep would count one pattern several times, so it is in no mean.

    Neither is a case whose group has no name.
    """
    pairs = ((case, best_of(case, ours=True), best_of(case, ours=False)) for case in cases)
    races = [Loss(c.case, x, rival, lead(rival, x)) for c, x, rival in pairs if x and rival]
    by_group = grouped(cases, lambda case: "" if is_swept(case.case) else group_of(case.case))
    groups = (_group(name, members) for name, members in by_group.items() if name)
    with_native = {case.case for case in cases if case.timed.keys() & set(NATIVE) - {"scipy"}}
    leads = [race.lead for race in races if race.case in with_native]
    return Overview(
        groups=[group for group in groups if group.speedups],
        crossovers=[found for found in crossovers(cases) if found.impl in OURS],
        takeovers=takeovers(cases, "prepared"),
        compared=len(races),
        wins=sum(race.lead.high < 1 for race in races),
        losses=sorted((x for x in races if x.lead.low > 1), key=lambda x: -x.lead.value),
        with_native=(len(leads), sum(x.high < 1 for x in leads), sum(x.low > 1 for x in leads)),
        disturbance=disturbance([result for case in cases for result in case.results]),
    )


def family_of(case: str) -> str:
    return case.partition("/")[0]


def disturbance(results: Sequence[Figures]) -> str:
    if busy := [result.busy for result in results if result.busy and result.busy > BUSY]:
        took = f"other work took up to {max(busy):.0%} of its cores in {len(busy)} of the timings"
        return f"The machine was busy: {took}. {BUSY_REMEDY}"
    lags = [r.typical / r.time - 1 for r in results if r.interval and r.typical and r.time]
    if lags and (lag := median(lags)) > SHARED:
        took = f"a typical call took {lag:.0%} longer than the times given"
        return f"The machine or its host was busy: {took}. {BUSY_REMEDY}"
    if noisy := sum((result.noise or 0) > NOISY for result in results if not result.interval):
        return f"Noise is over {NOISY:.0%} in {noisy} of the times. {BUSY_REMEDY}"
    return ""


def _group(name: str, cases: Sequence[CaseSummary]) -> Group:
    speedups = {
        impl: {key: found for key in AGAINST if (found := _speedup(name, cases, impl, key))}
        for impl in OURS
    }
    return Group(name, len(cases), {impl: found for impl, found in speedups.items() if found})


def _speedup(name: str, cases: Sequence[CaseSummary], impl: str, against: str) -> Speedup | None:
    ratios, names = [], Counter[str]()
    for timed in (case.timed for case in cases if impl in case.timed):
        rivals = [x for x in timed.values() if not x.own and x.impl in _SPECIAL.get(against, timed)]
        if rivals:
            best = min(rivals, key=lambda result: result.time)
            ratios.append(speedup_of(timed[impl], best))
            names[best.impl] += 1
    if not ratios:
        return None
    return Speedup(Mean.of(name, impl, against, ratios), [x for x, _ in names.most_common()])
