"""The newest result of each case in each environment."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...history.groups import grouped
from ...history.record import inputs_version
from ...history.regressions.series import moments
from ..cases import CaseSummary, Figures, natural_order, operation_of, summarize_case

# A series' columns, less those that name what was measured. The device count goes with the case.
ENVIRONMENT = ["machine", "platform", "lane", "threads", "timer"]
POINT = ["run", "commit", "dirty"]
_READ = [
    *("env", "point", "case", "case_version", "params", "impl", "backend", "device"),
    *("metric", "value", "unit", "status", "reason", "samples", "low", "high", "by_process"),
    *("project", "own", "busy"),
]


@dataclass(frozen=True)
class Reading:
    """One case in one run. Figures are only ever compared within a reading."""

    env: int
    point: int
    case: str
    operation: str
    device: str
    summary: CaseSummary
    results: dict[str, Figures]
    params: dict[str, dict[str, object]]  # By implementation.
    newest: frozenset[str]  # The implementations that no later run has measured.

    @property
    def times(self) -> dict[str, float]:
        times = {impl: result.metrics.get("time", 0) for impl, result in self.results.items()}
        return {impl: time for impl, time in times.items() if time > 0}

    def figure(self, name: str, impl: str | None = None) -> float | None:
        """A number in `params`, as `impl` or else as any implementation recorded it."""
        for params in [self.params[impl]] if impl else self.params.values():
            value = params.get(name)
            if isinstance(value, float) and 0 <= value < math.inf:
                return value
        return None


def numbered(history: pd.DataFrame) -> pd.DataFrame:
    """Adds `env`, and `point`: one commit in one run there, counted in the order of the commits.

    So an old commit that was measured late, as by `asv find`, does not pass for the newest.
    """
    env = history.groupby(ENVIRONMENT, observed=True, sort=False).ngroup()
    history = history.assign(env=env.astype(np.int32))
    group = history.groupby(["env", *POINT], sort=False).ngroup().to_numpy()
    # The scan's own order, so that each step falls between neighbours.
    order = moments(history.iloc[np.unique(group, return_index=True)[1]])
    rank = np.argsort(np.argsort(order, kind="stable"))
    return history.assign(point=rank.astype(np.int32)[group])


def latest_readings(history: pd.DataFrame) -> list[Reading]:
    """Every reading that holds some implementation's newest result on a case's current version."""
    keys = history[["env", "point"]].assign(
        case=history.case.factorize()[0],
        version=history.case_version.factorize()[0],
        problem=history.case_version.map(inputs_version).factorize()[0],
        impl=history.impl.factorize()[0],
    )
    case = keys.groupby(["env", "case"], sort=False).ngroup()
    # Read backwards, so that a case whose version changed during a run counts as the later one.
    current = pd.Series(True, keys.index)
    impl = keys.groupby([case, "impl"]).ngroup()
    for group, version in ((case, keys.problem), (impl, keys.version)):
        last = keys.point[::-1].groupby(group[::-1]).idxmax()
        current &= version == version.loc[last].to_numpy()[group]
    count = int(keys.point.max()) + 1
    # A skip says nothing new, so it shows only where there is nothing else.
    age = (keys.point + count * (history.status != "skipped")).where(current)
    newest = age == age.groupby(impl).transform("max")
    reading = case.astype(np.int64) * count + keys.point
    wanted = current & reading.isin(reading[newest].unique())

    rows = history.loc[wanted, _READ].assign(newest=newest[wanted]).to_dict("records")
    groups = grouped(rows, lambda row: (row["env"], row["case"], row["point"]))
    order = sorted(groups, key=lambda key: (natural_order(key[1]), key))
    return [_reading(groups[key]) for key in order]


def fullest(readings: list[Reading]) -> list[Reading]:
    """For each case the reading to compare in: a rerun of one implementation has no rivals."""

    def worth(reading: Reading) -> tuple[bool, int, int]:
        ran = any(result.status != "skipped" for result in reading.results.values())
        return ran, len(reading.results), reading.point

    cases = grouped(readings, lambda reading: (reading.env, reading.case))
    return [max(of_case, key=worth) for of_case in cases.values()]


def _reading(rows: list[dict[str, Any]]) -> Reading:
    last = rows[-1]
    params = {row["impl"]: row["params"] for row in rows}
    summary = summarize_case(rows)
    return Reading(
        env=last["env"],
        point=last["point"],
        case=last["case"],
        operation=operation_of(last["case"]),
        device=last["device"],
        summary=summary,
        results={result.impl: result for result in summary.results},
        params={impl: json.loads(text, parse_int=float) for impl, text in params.items()},
        newest=frozenset(row["impl"] for row in rows if row["newest"]),
    )
