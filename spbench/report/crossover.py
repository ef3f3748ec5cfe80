"""The density at which sparse stops paying, and the size at which a sparse solve starts to."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..history.groups import grouped
from ..stats.intervals import Estimate
from ..stats.winners import lead
from .cases import CaseSummary, Figures, amount, impl_order, operation_of

_PEAK_SLACK_BYTES = 2**18  # The allocator moves a peak by some pages.

Sweep = list[tuple[float, CaseSummary]]  # By rising density.


@dataclass(frozen=True)
class Crossover:
    """From where dense stays ahead of `impl`. What lies outside the `measured` densities is None.

    `side` then says where `density` lies: `below` or `above`.
    """

    operation: str
    impl: str
    metric: str  # `time` or `memory`
    measured: tuple[float, float]
    side: str
    density: float | None
    low: float | None
    high: float | None
    is_all_tied: bool = False  # The interval covers every density that was measured.

    @property
    def words(self) -> str:
        first, last = map(_percent, self.measured)
        if self.side == "above" and self.low:
            return f"a tie from about {_percent(self.low)}"
        if self.side == "below" and self.high:
            return f"a tie up to about {_percent(self.high)}"
        if self.is_all_tied:
            return "a tie throughout"
        outside = {"below": f"already at {first}", "above": f"not up to {last}"}
        return outside.get(self.side, f"at about {_percent(self.density or 0)}") + self._range

    @property
    def short(self) -> str:
        first, last = map(_percent, self.measured)
        outside = {"below": f"<{first}", "above": f">{last}"}
        return outside.get(self.side, _percent(self.density or 0)) + self._range

    @property
    def _range(self) -> str:
        if self.low == self.high == self.density:
            return ""
        low = _digits(self.low) if self.low else f"<{_digits(self.measured[0])}"
        high = _digits(self.high) if self.high else f">{_digits(self.measured[1])}"
        return f" ({low} to {high})"


@dataclass(frozen=True)
class Takeover:
    """From how many unknowns a sparse solve stays ahead of a dense one."""

    operation: str
    words: str


def takeovers(cases: Sequence[CaseSummary], impl: str) -> list[Takeover]:
    found = []
    solves = (case for case in cases if case.case.startswith("solve/"))
    for operation, own in grouped(solves, lambda case: operation_of(case.case)).items():
        leads = {
            rows: lead(case.timed[impl], case.timed["dense"])
            for case in own
            if {impl, "dense"} <= case.timed.keys() and (rows := amount(case.params.get("rows")))
        }
        if len(sizes := sorted(leads, reverse=True)) > 1:
            lines = zip(*(leads[size] for size in sizes), strict=True)
            middle, last, first = (_crossing([1 / size for size in sizes], line) for line in lines)
            found.append(Takeover(operation, _from_size(middle, last, first, sizes[-1], sizes[0])))
    return found


def _from_size(middle: float, last: float, first: float, least: float, most: float) -> str:
    def spelt(reciprocal: float) -> str:
        outside = {0: f"over {most:,.0f}", math.inf: f"under {least:,.0f}"}
        return outside.get(reciprocal) or f"{float(f'{1 / reciprocal:.2g}'):,.0f}"

    reach = f" ({spelt(first)} to {spelt(last)})" * (spelt(first) != spelt(last))
    return f"{spelt(middle)} unknowns{reach}"


def crossovers(cases: Sequence[CaseSummary]) -> list[Crossover]:
    """For every operation that has a sweep, in both metrics, against each implementation."""
    return [
        found
        for of_operation in grouped(cases, lambda case: operation_of(case.case)).values()
        if (points := sweep(of_operation))
        for metric in ("time", "memory")
        for impl in _sparse(points)
        if (found := crossover(points, impl, metric))
    ]


def is_swept(case: str) -> bool:
    return case.startswith(f"{operation_of(case)}/uniform")


def sweep(cases: Sequence[CaseSummary]) -> Sweep:
    """The uniform random matrices among one operation's cases. Of several sizes, the largest."""
    by_size = defaultdict(list)
    for case in cases:
        rows, cols, nnz = (amount(case.params.get(name)) for name in ("rows", "cols", "nnz"))
        if is_swept(case.case) and rows and cols and nnz:
            by_size[rows * cols].append((nnz / rows / cols, case))
    points = by_size[max(by_size, key=lambda size: (len(by_size[size]) > 1, size), default=0)]
    return sorted(points, key=lambda point: point[0]) if len(points) > 1 else []


def crossover(points: Sweep, impl: str, metric: str = "time") -> Crossover | None:
    leads = [
        (density, ratio)
        for density, case in points
        if not impl.startswith("dense") and {impl, "dense"} <= (timed := case.timed).keys()
        if (ratio := (lead if metric == "time" else _saving)(timed[impl], timed["dense"]))
    ]
    if len(leads) < 2:
        return None
    densities, ratios = zip(*leads, strict=True)
    # The interval's ends are where the ends of the ratios' intervals cross.
    found = [_crossing(densities, line) for line in zip(*ratios, strict=True)]
    side = {0: "below", math.inf: "above"}.get(found[0], "")
    density, low, high = (x if 0 < x < math.inf else None for x in found)
    operation, measured = operation_of(points[0][1].case), (densities[0], densities[-1])
    return Crossover(
        operation, impl, metric, measured, side, density, low, high, found[1:] == [0, math.inf]
    )


def _sparse(points: Sweep) -> list[str]:
    return sorted({impl for _, case in points for impl in case.timed} - {"dense"}, key=impl_order)


def _saving(sparse: Figures, dense: Figures) -> Estimate | None:
    """Dense's memory over the other's, each with its inputs."""
    sizes = []
    for result in (dense, sparse):
        if not result.input_bytes or (peak := result.metrics.get("peak_bytes", -1)) < 0:
            return None
        slacks = (0, -_PEAK_SLACK_BYTES, _PEAK_SLACK_BYTES)
        sizes.append(Estimate(*(result.input_bytes + max(peak + slack, 0) for slack in slacks)))
    top, bottom = sizes
    return Estimate(top.value / bottom.value, top.low / bottom.high, top.high / bottom.low)


def _crossing(densities: Sequence[float], ratios: Sequence[float]) -> float:
    """Where the ratio last falls through 1, on logarithmic axes."""
    ahead = [index for index, ratio in enumerate(ratios) if ratio > 1]
    if not ahead or ahead[-1] == len(ratios) - 1:
        return math.inf if ahead else 0
    pair = slice(ahead[-1], ahead[-1] + 2)
    (low, high), (above, below) = densities[pair], (math.log(max(r, 1e-300)) for r in ratios[pair])
    return float(low * (high / low) ** (above / (above - below)))


def _percent(density: float) -> str:
    return f"{_digits(density)}%"


def _digits(density: float) -> str:
    return f"{float(f'{100 * density:.2g}'):g}"
