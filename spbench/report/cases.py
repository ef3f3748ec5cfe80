"""What the rows of one case say: each implementation's figures, and who is ahead."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from ..history import OURS
from ..history.groups import grouped
from ..history.record import inputs_version
from ..stats.intervals import Estimate, mean_of
from ..stats.noise import relative_deviation
from ..stats.winners import fastest, speedup_of

# With their headings. `dense` and `native` are whichever of their kind is the fastest on a case.
BASELINES = {"dense": "dense", "segment": "segment", "native": "native", "bcoo": "BCOO"}
DENSE = ("dense", "dense-rev", "dense-tf32")
NATIVE = ("plain", "mkl", "torch", "scipy", "cusparse")
_ORDER = ("dense", "dense-tf32", "segment", *NATIVE, "bcoo", "bcsr", "jax-cusparse", *OURS)
_WORST_FIRST = ("wrong", "failed", "unsupported", "skipped")

Rows = list[dict[str, Any]]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Figures:
    """One implementation on one case. Rows that were stored without intervals give none."""

    impl: str
    backend: str
    status: str
    reason: str
    metrics: dict[str, float]
    units: dict[str, str]  # By metric.
    missing: dict[str, str]  # Why a metric has no value although the implementation ran.
    noise: float | None  # Median absolute deviation of the time's samples, over their median.
    speedup: dict[str, float]  # By baseline. Above 1 is faster than it.
    interval: Interval | None = None  # Of the time.
    speedup_interval: dict[str, Interval] = field(default_factory=dict)
    by_process: tuple[float, ...] = ()
    busy: float | None = None
    typical: float | None = None  # The median of the time's samples.
    input_bytes: float | None = None
    own: bool = False
    recompiles: str = ""  # Why it compiles on every call, if it does.

    @property
    def time(self) -> float:
        """Zero if there is none."""
        return max(self.metrics.get("time", 0), 0)


@dataclass(frozen=True)
class CaseSummary:
    case: str
    params: dict[str, object]
    results: list[Figures]
    fastest: list[str] = field(default_factory=list)  # More than one is a tie.

    @property
    def timed(self) -> dict[str, Figures]:
        return {result.impl: result for result in self.results if result.time}


@dataclass(frozen=True)
class Mean:
    """A geometric mean over the cases that both the implementation and the baseline ran."""

    operation: str
    impl: str
    baseline: str
    speedup: float
    cases: int
    interval: Interval | None = None

    @classmethod
    def of(cls, operation: str, impl: str, baseline: str, ratios: Sequence[Estimate]) -> "Mean":
        mean = mean_of(ratios)
        known = all(ratio.interval for ratio in ratios)
        return cls(
            operation, impl, baseline, mean.value, len(ratios), mean.interval if known else None
        )


def summarize_case(rows: Rows) -> CaseSummary:
    """One case, from its rows of one commit in one run and environment."""
    last = rows[-1]
    # A case whose input changed during the run is two cases; the later one is shown.
    versions = {row["impl"]: row["case_version"] for row in rows}
    problem = inputs_version(last["case_version"])
    rows = [row for row in rows if row["case_version"] == versions[row["impl"]]]
    rows = [row for row in rows if inputs_version(row["case_version"]) == problem]
    by_impl = grouped(rows, lambda row: row["impl"])
    results = [_result(by_impl[impl]) for impl in sorted(by_impl, key=impl_order)]
    ranked = sorted((result for result in results if result.time), key=lambda result: result.time)
    baselines = {
        name: found[0]
        for name in ({} if last.get("project") else BASELINES)
        if (found := [result for result in ranked if result.impl in _members(name)])
    }
    described = next((row["params"] for row in rows if row["params"] != "{}"), "{}")
    return CaseSummary(
        last["case"],
        json.loads(described, parse_constant=lambda _: None),
        [_with_speedups(result, baselines) for result in results],
        [result.impl for result in fastest(ranked)] if len(ranked) > 1 else [],
    )


def mean_speedups(results: Iterable[tuple[str, Figures]]) -> list[Mean]:
    """By operation, implementation and baseline. Each result comes with its operation."""
    ratios = defaultdict(list)
    for operation, result in results:
        for baseline, speedup in result.speedup.items():
            if result.impl not in _members(baseline) and speedup > 0:
                interval = result.speedup_interval.get(baseline)
                ratios[operation, result.impl, baseline].append(
                    Estimate(speedup, *(interval or (speedup, speedup)))
                )
    order = sorted(
        ratios, key=lambda key: (natural_order(key[0]), impl_order(key[1]), impl_order(key[2]))
    )
    return [Mean.of(*key, ratios[key]) for key in order]


def operation_of(case: str) -> str:
    """A test without its parameters, or the first two parts of any other name."""
    return case.partition("[")[0] if "::" in case else "/".join(case.split("/")[:2])


def impl_order(impl: str) -> tuple[int, str]:
    return (_ORDER.index(impl) if impl in _ORDER else len(_ORDER), impl)


def natural_order(name: str) -> list[float | str]:
    """Sorts cols8 before cols64, and a density sweep by its densities."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def amount(value: object) -> float | None:
    """A count or a size in `params`, where anything may stand."""
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e150 else None


def _members(baseline: str) -> tuple[str, ...]:
    return {"dense": DENSE, "native": NATIVE}.get(baseline, (baseline,))


def _result(rows: Rows) -> Figures:
    metrics = _metrics(rows)
    faults = [row for row in rows if row["status"] != "ok"]
    worst = min(faults, key=lambda row: _WORST_FIRST.index(row["status"]), default=None)
    time = metrics.get("time")
    fault = worst if time is None else None
    times = [row for row in rows if time and row["metric"] == "time" and row["status"] == "ok"]
    samples = [sample for row in times for sample in row["samples"]]
    counts = (row for row in rows if row["metric"] == "compilations")
    lows, highs, busy = (_known(times, column) for column in ("low", "high", "busy"))
    return Figures(
        impl=rows[0]["impl"],
        backend=next((row["backend"] for row in rows if row["backend"]), ""),
        status=fault["status"] if fault else "ok",
        reason=fault["reason"] if fault else "",
        metrics=metrics,
        units={row["metric"]: row["unit"] for row in rows if row["metric"] in metrics},
        missing={} if fault else {row["metric"]: row["reason"] for row in faults},
        noise=relative_deviation(samples) if len(samples) >= 3 and median(samples) else None,
        speedup={},
        interval=(min(lows), max(highs)) if lows and highs else None,
        by_process=tuple(times[0].get("by_process", ())) if len(times) == 1 else (),
        typical=median(samples) if samples else None,
        busy=max(busy, default=None),
        input_bytes=amount(json.loads(rows[-1]["params"]).get("input_bytes")),
        own=bool(rows[0]["own"]),
        recompiles=next((r["reason"] for r in counts if r["status"] == "ok" and r["value"]), ""),
    )


def _known(rows: Rows, column: str) -> list[float]:
    return [row[column] for row in rows if math.isfinite(row.get(column, math.nan))]


def _with_speedups(result: Figures, baselines: dict[str, Figures]) -> Figures:
    ratios = {name: speedup_of(result, base) for name, base in baselines.items() if result.time}
    return replace(
        result,
        speedup={name: ratio.value for name, ratio in ratios.items()},
        speedup_interval={name: r.interval for name, r in ratios.items() if r.interval},
    )


def _metrics(rows: Rows) -> dict[str, float]:
    """Medians over repeats. One wrong answer voids the figures of the repeats that passed."""
    if any(row["status"] == "wrong" for row in rows):
        return {}
    measured = grouped((row for row in rows if row["status"] == "ok"), lambda row: row["metric"])
    return {metric: median(row["value"] for row in rows) for metric, rows in measured.items()}
