"""95% intervals for times and their ratios. The unit is a fresh process, not a timing.

The implementations of a case go through the same processes, in which the machine is faster or
slower for all of them at once. That pace is fitted and taken out, so it leaves a ratio alone.
Values by process start at the same process, and some stop sooner.
"""

import math
from collections.abc import Collection, Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# A few processes can agree by luck, so their spread is blended with a usual one, which counts as
# this many more of them.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.04, 4
# What the processes of one run share, and so cannot show: the machine's state in those minutes.
_DRIFT = 0.02
# Other work can make one process any number of times slower. It counts as at most this much.
_MOST_PULL = 0.2
_PROCESSES_A_PACE = 2  # A pace lasts, so this many processes tell as much of it as one.
_FITTING_ROUNDS = 5


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float] | None:
        """None if nothing is known of the noise."""
        return (self.low, self.high) if self.low < self.high else None

    @property
    def reach(self) -> float:
        """The interval's half-width, as a share of the value."""
        return (self.high - self.low) / 2 / self.value

    @property
    def is_tie(self) -> bool:
        """For a ratio."""
        return self.low <= 1 <= self.high

    def at(self, value: float) -> "Estimate":
        """As wide, around another value."""
        return Estimate(value, *(value * end / self.value for end in self[1:]))


def times_of(by_process: Sequence[Sequence[float]]) -> list[Estimate]:
    """Of the implementations of one case, at the average pace of its processes."""
    rows = list(map(np.log, by_process))
    pace = np.zeros(max(map(len, rows)))
    for _ in range(_FITTING_ROUNDS):
        lags = [row - _centre(row - pace[: len(row)]) for row in rows]
        pace = np.array(
            [_centre([lag[n] for lag in lags if n < len(lag)]) for n in range(len(pace))]
        )
    own = (row - pace[: len(row)] for row in rows)
    level, level_reach = _centre(pace), _reach(pace, times=0) * math.sqrt(_PROCESSES_A_PACE)
    return [_around(_centre(logs) + level, _reach(logs), level_reach) for logs in own]


def ratio_of(over: Sequence[float], under: Sequence[float]) -> Estimate:
    """Of two times, from the processes that had both."""
    logs = np.log([top / bottom for top, bottom in zip(over, under, strict=False)])
    return _around(float(np.median(logs)), _reach(logs, times=2))


def mean_of(ratios: Sequence[Estimate]) -> Estimate:
    """A geometric mean. Cases share their processes, so their errors are taken not to cancel."""
    return Estimate(*map(geometric_mean, zip(*ratios, strict=True)))


def _centre(logs: Collection[float]) -> float:
    """Other work only adds time, so it is the slow values that are pulled in."""
    undisturbed = sorted(logs)[(len(logs) - 1) // 3]
    return fmean(min(log, undisturbed + _MOST_PULL) for log in logs)


def _reach(logs: np.ndarray, times: int = 1) -> float:
    """Half the width of a t interval, for values that each hold the noise of so many `times`."""
    deviations = logs - np.median(logs)
    limit = max(_MOST_PULL, 3 * float(np.median(abs(deviations))))
    # Huber's variance, in which one stalled process does not hide what the others agree on.
    variance = np.clip(deviations, -limit, limit).var() / np.mean(abs(deviations) <= limit) ** 2
    squares = variance * len(logs) + times * _USUAL_WEIGHT * _USUAL_SPREAD**2
    freedom = len(logs) - 1 + _USUAL_WEIGHT
    variance = max(variance, squares / freedom)  # The usual spread never hides a larger one.
    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance / len(logs))


def _around(centre: float, *reaches: float) -> Estimate:
    reach = math.hypot(*reaches, 1.96 * _DRIFT)
    return Estimate(*np.exp(np.clip([centre, centre - reach, centre + reach], -700, 700)).tolist())
