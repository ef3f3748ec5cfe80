"""What is fastest at each operation, where dense takes over, and what does not run."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import geometric_mean

from ...history.groups import grouped
from ..summary import BASELINES, Mean, impl_order, mean_speedups
from .latest import Reading

STOCK = ("dense", "bcoo", "bcsr", "stock-sparsify", "jacfwd", "jacrev")
_FAULTS = ("wrong", "failed", "unsupported")

Points = list[tuple[float, Reading]]  # Each reading with its density or its device count.


@dataclass(frozen=True)
class Standing:
    operation: str
    winner: str
    wins: int
    cases: int
    others: dict[str, int]  # Who won the remaining cases.
    leads: dict[str, Mean | None]  # The winner's, by baseline.
    takeover: str  # Empty without a density sweep.


@dataclass(frozen=True)
class Gap:
    """The cases on which one implementation has one fault."""

    impl: str
    status: str
    reason: str
    readings: list[Reading]


def standings(readings: list[Reading]) -> list[Standing]:
    """A row per operation of one environment, those with a density sweep first."""
    operations = grouped((r for r in readings if len(r.times) > 1), lambda r: r.operation)
    rows = [_standing(operation, cases) for operation, cases in operations.items()]
    return sorted(rows, key=lambda row: (not row.takeover, -row.cases))


def sweep(readings: list[Reading]) -> Points:
    """The uniform random matrices among one operation's cases, by rising density.

    Where there are sweeps of several sizes, it is the largest.
    """
    by_size = defaultdict(list)
    for reading in readings:
        rows, cols, nnz = map(reading.figure, ("rows", "cols", "nnz"))
        if reading.case.startswith(f"{reading.operation}/uniform") and rows and cols and nnz:
            by_size[rows * cols].append((nnz / rows / cols, reading))
    points = by_size[max(by_size, key=lambda size: (len(by_size[size]) > 1, size), default=0)]
    return sorted(points, key=lambda point: point[0]) if len(points) > 1 else []


def takeover(points: Points, impl: str) -> tuple[str, float | None]:
    """The density from which dense stays ahead of `impl`: in words, and if crossed as a number."""
    leads = _leads(points, impl)
    if impl == "dense" or len(leads) < 2:
        return "", None
    ahead = [index for index, (_, lead) in enumerate(leads) if lead > 0]
    if not ahead:
        return f"already at {_percent(leads[0][0])}", None
    if ahead[-1] == len(leads) - 1:
        return f"not up to {_percent(leads[-1][0])}", None
    (low, above), (high, below) = leads[ahead[-1] : ahead[-1] + 2]
    # Where the two lines cross on logarithmic axes.
    density = low * (high / low) ** (above / (above - below))
    return f"at about {_percent(density)}", density


def best_sparse(points: Points) -> str:
    """The implementation that stays ahead of dense up to the highest density."""

    def reach(impl: str) -> tuple[float, float, float]:
        leads = _leads(points, impl)
        ahead = max((density for density, lead in leads if lead > 0), default=0)
        return ahead, takeover(points, impl)[1] or math.inf, len(leads)

    impls = {impl for _, reading in points for impl in reading.times} - {"dense"}
    return max(sorted(impls, key=impl_order), key=reach, default="dense")


def gaps(readings: list[Reading], impls: Collection[str]) -> list[Gap]:
    """The standing faults of those implementations. Being skipped is none."""
    found = defaultdict(list)
    for reading in readings:
        for impl, result in reading.results.items():
            if impl in impls and impl in reading.newest and result.status in _FAULTS:
                found[impl, result.status, result.reason].append(reading)
    order = sorted(found, key=lambda key: (impl_order(key[0]), _FAULTS.index(key[1])))
    return [Gap(*key, found[key]) for key in order]


def _standing(operation: str, cases: list[Reading]) -> Standing:
    timed = [case.times for case in cases]
    wins = Counter(min(times, key=times.__getitem__) for times in timed)

    def lag(impl: str) -> float:
        return geometric_mean(t[impl] / min(t.values()) for t in timed if impl in t)

    winner = min(wins, key=lambda impl: (-wins[impl], lag(impl)))
    means = mean_speedups((c.case, c.results[winner]) for c in cases if winner in c.times)
    points = sweep(cases)
    return Standing(
        operation=operation,
        winner=winner,
        wins=wins[winner],
        cases=len(cases),
        others={impl: count for impl, count in wins.most_common() if impl != winner},
        leads=dict.fromkeys(BASELINES) | {mean.baseline: mean for mean in means},
        takeover=takeover(points, best_sparse(points))[0],
    )


def _leads(points: Points, impl: str) -> list[tuple[float, float]]:
    """The log of the speed-up over dense, at each density where both have a time."""
    timed = [(d, reading.times) for d, reading in points if {impl, "dense"} <= reading.times.keys()]
    return [(d, math.log(times["dense"]) - math.log(times[impl])) for d, times in timed]


def _percent(density: float) -> str:
    return f"{float(f'{100 * density:.2g}'):g}%"
