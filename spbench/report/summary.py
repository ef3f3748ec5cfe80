"""What one run says: figures per case and implementation, and mean speed-ups."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import geometric_mean, median
from typing import Any

import pandas as pd

from ..history import OURS
from ..history.groups import grouped
from ..history.record import inputs_version
from ..stats.noise import relative_deviation

BASELINES = ("dense", "bcoo")
_ORDER = (*BASELINES, "bcsr", *OURS)
_WORST_FIRST = ("wrong", "failed", "unsupported", "skipped")
_PLACE = ("commit", "dirty", "machine", "platform", "lane")
_SETTINGS = ("device", "threads", "profile", "python", "jax", "jaxlib", "driver")

_Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Figures:
    """One implementation on one case."""

    impl: str
    backend: str
    status: str
    reason: str
    metrics: dict[str, float]
    units: dict[str, str]  # By metric.
    missing: dict[str, str]  # Why a metric has no value although the implementation ran.
    noise: float | None  # Median absolute deviation of the time's samples, over their median.
    speedup: dict[str, float]  # By baseline. Above 1 is faster than it.


@dataclass(frozen=True)
class CaseSummary:
    case: str
    params: dict[str, object]
    results: list[Figures]


@dataclass(frozen=True)
class Mean:
    """A geometric mean over the cases that both the implementation and the baseline ran."""

    operation: str
    impl: str
    baseline: str
    speedup: float
    cases: int


@dataclass(frozen=True)
class Section:
    """One commit in one environment. Times are only ever compared within a section."""

    commit: str
    dirty: bool
    machine: str
    platform: str
    lane: str
    settings: dict[str, str]
    statuses: dict[str, int]
    cases: list[CaseSummary]
    means: list[Mean]

    def ours_with(self, status: str) -> list[tuple[CaseSummary, Figures]]:
        pairs = ((case, result) for case in self.cases for result in case.results)
        return [(c, r) for c, r in pairs if r.impl in OURS and r.status == status]


@dataclass(frozen=True)
class Summary:
    run: str
    started: str
    sections: list[Section]

    def to_json(self) -> str:
        return json.dumps({"format": 1, **asdict(self)}, indent=2, allow_nan=False) + "\n"


def summarize(history: pd.DataFrame, cases: re.Pattern[str] | None = None) -> Summary:
    """The run that started last in a history that is not empty, or its cases that match."""
    run = history.loc[history["started"] == history["started"].max(), "run"].iloc[-1]
    latest = history[history["run"] == run]
    rows = [row for row in latest.to_dict("records") if not cases or cases.search(row["case"])]
    sections = grouped(rows, lambda row: tuple(row[key] for key in _PLACE))
    started = latest["started"].min().isoformat(timespec="seconds")
    return Summary(run, started, [_section(rows) for rows in sections.values()])


def _section(rows: _Rows) -> Section:
    by_case = grouped(rows, lambda row: row["case"])
    cases = [summarize_case(by_case[name]) for name in sorted(by_case, key=natural_order)]
    known = {key: dict.fromkeys(str(row[key]) for row in rows if row[key]) for key in _SETTINGS}
    return Section(
        **{key: rows[0][key] for key in _PLACE},
        settings={key: " / ".join(values) for key, values in known.items() if values},
        statuses=dict(Counter(result.status for case in cases for result in case.results)),
        cases=cases,
        means=mean_speedups((case.case, result) for case in cases for result in case.results),
    )


def summarize_case(rows: _Rows) -> CaseSummary:
    """One case, from its rows of one commit in one run and environment."""
    last = rows[-1]
    # A case whose input changed during the run is two cases; the later one is shown.
    versions = {row["impl"]: row["case_version"] for row in rows}
    problem = inputs_version(last["case_version"])
    rows = [row for row in rows if row["case_version"] == versions[row["impl"]]]
    rows = [row for row in rows if inputs_version(row["case_version"]) == problem]
    by_impl = grouped(rows, lambda row: row["impl"])
    baselines = {name: _metrics(by_impl.get(name, [])).get("time") for name in BASELINES}
    results = [_result(by_impl[impl], baselines) for impl in sorted(by_impl, key=impl_order)]
    described = next((row["params"] for row in rows if row["params"] != "{}"), "{}")
    return CaseSummary(last["case"], json.loads(described, parse_constant=lambda _: None), results)


def _result(rows: _Rows, baselines: dict[str, float | None]) -> Figures:
    metrics = _metrics(rows)
    faults = [row for row in rows if row["status"] != "ok"]
    worst = min(faults, key=lambda row: _WORST_FIRST.index(row["status"]), default=None)
    time = metrics.get("time")
    fault = worst if time is None else None
    samples = [sample for row in rows if row["metric"] == "time" for sample in row["samples"]]
    has_noise = time and len(samples) >= 3 and median(samples)
    return Figures(
        impl=rows[0]["impl"],
        backend=next((row["backend"] for row in rows if row["backend"]), ""),
        status=fault["status"] if fault else "ok",
        reason=fault["reason"] if fault else "",
        metrics=metrics,
        units={row["metric"]: row["unit"] for row in rows if row["metric"] in metrics},
        missing={} if fault else {row["metric"]: row["reason"] for row in faults},
        noise=relative_deviation(samples) if has_noise else None,
        speedup={name: base / time for name, base in baselines.items() if base and time},
    )


def _metrics(rows: _Rows) -> dict[str, float]:
    """Medians over repeats. One wrong answer voids the figures of the repeats that passed."""
    if any(row["status"] == "wrong" for row in rows):
        return {}
    measured = grouped((row for row in rows if row["status"] == "ok"), lambda row: row["metric"])
    return {metric: median(row["value"] for row in rows) for metric, rows in measured.items()}


def mean_speedups(results: Iterable[tuple[str, Figures]]) -> list[Mean]:
    """By operation, implementation and baseline. Each result comes with the name of its case."""
    ratios = defaultdict(list)
    for case, result in results:
        for baseline, speedup in result.speedup.items():
            if baseline != result.impl and speedup > 0:
                ratios[operation_of(case), result.impl, baseline].append(speedup)
    order = sorted(
        ratios, key=lambda key: (natural_order(key[0]), impl_order(key[1]), impl_order(key[2]))
    )
    return [Mean(*key, geometric_mean(ratios[key]), len(ratios[key])) for key in order]


def operation_of(case: str) -> str:
    return "/".join(case.split("/")[:2])


def impl_order(impl: str) -> tuple[int, str]:
    return (_ORDER.index(impl) if impl in _ORDER else len(_ORDER), impl)


def natural_order(name: str) -> list[float | str]:
    """Sorts cols8 before cols64, and a density sweep by its densities."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
