"""What moved since the run before. The two were not paired, so a move is a hint and no verdict."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from .latest import Reading
from .wording import change, quantity

LEAST = 0.1
LEAST_IF_ONE_OFF = 0.5
_ONE_OFF = ("compile", "trace", "import", "prepare")  # Far noisier than a repeated call.
_LEAST_PEAK_BYTES = 2**18  # The allocator moves a peak by some pages.
_SERIES = ["env", "case", "impl", "metric", "unit", "case_version", "device_count"]


@dataclass(frozen=True)
class Move:
    """A newest figure, beside the one before it in the same series."""

    env: int
    case: str
    impl: str
    metric: str
    unit: str
    point: int
    since: int  # The point of `before`.
    before: float
    after: float
    overlaps: bool  # Whether both have intervals, and these meet.

    @property
    def ratio(self) -> float | None:
        if self.before == self.after:
            return 1
        return self.after / self.before if min(self.before, self.after) > 0 else None

    @property
    def size(self) -> float:
        return max(self.ratio, 1 / self.ratio) if self.ratio else math.inf

    @property
    def stands_out(self) -> bool:
        if self.metric == "peak_bytes" and abs(self.after - self.before) <= _LEAST_PEAK_BYTES:
            return False
        least = LEAST_IF_ONE_OFF if self.metric in _ONE_OFF else LEAST
        return self.size > 1 + least and not self.overlaps

    @property
    def change(self) -> str:
        return change(self.ratio, rose=self.after > self.before)

    @property
    def detail(self) -> str:
        before, after = (quantity(value, self.unit) for value in (self.before, self.after))
        return f"{self.metric} {before} → {after}"


def moves(history: pd.DataFrame, readings: list[Reading]) -> list[Move]:
    """For every newest figure that has an earlier one. Times come first, the largest move first."""
    return sorted(_moves(history, readings), key=lambda move: (move.metric != "time", -move.size))


def _moves(history: pd.DataFrame, readings: list[Reading]) -> Iterator[Move]:
    newest = {(r.env, r.case, impl): r for r in readings for impl in r.newest}
    rows = history.loc[history["status"] == "ok", [*_SERIES, "point", "value", "low", "high"]]
    by_run = rows.groupby([*_SERIES, "point"], observed=True, as_index=False)
    runs = by_run.agg({"value": "median", "low": "min", "high": "max"})
    last_two = runs.groupby(_SERIES, observed=True).tail(2).to_dict("records")
    for old, new in pairwise(last_two):
        reading = newest.get((new["env"], new["case"], new["impl"]))
        if not reading or reading.point != new["point"] or any(old[k] != new[k] for k in _SERIES):
            continue
        if new["metric"] in reading.results[new["impl"]].metrics:
            yield Move(
                **{name: new[name] for name in ("env", "case", "impl", "metric", "unit", "point")},
                since=old["point"],
                before=old["value"],
                after=new["value"],
                overlaps=old["low"] <= new["high"] and new["low"] <= old["high"],
            )
