"""95% intervals for times and their ratios. The unit is a fresh process, not a timing.

Other work on a machine, or on its host, only ever adds time. So each process gives its fastest
block, and a time is the geometric mean of the fastest third of its processes.
"""

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# A few processes can agree by luck, so their spread is blended with a usual one, which counts as
# this many more of them.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.05, 4
# What the processes of one run share, and so cannot show: the machine's state in those minutes.
_DRIFT = 0.02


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


def time_of(by_process: Sequence[float]) -> Estimate:
    return _around(*_centre_and_reach(by_process))


def ratio_of(over: Sequence[float], under: Sequence[float]) -> Estimate:
    """Of two times, each from its values by process."""
    (top, top_reach), (bottom, bottom_reach) = map(_centre_and_reach, (over, under))
    return _around(top - bottom, math.hypot(top_reach, bottom_reach))


def mean_of(ratios: Sequence[Estimate]) -> Estimate:
    """A geometric mean. Cases share their processes, so their errors are taken not to cancel."""
    return Estimate(*map(geometric_mean, zip(*ratios, strict=True)))


def _centre_and_reach(by_process: Sequence[float]) -> tuple[float, float]:
    logs = np.sort(np.log(by_process))
    count, kept = len(logs), math.ceil(len(logs) / 3)
    # A trimmed mean's variance follows from the values with the trimmed ones pulled in.
    pulled_in = np.minimum(logs, logs[min(kept, count - 1)])
    variance = pulled_in.var() * count / (kept * (kept + 1))
    freedom = min(kept, count - 1)
    squares = freedom * variance + _USUAL_WEIGHT * _USUAL_SPREAD**2 / count
    freedom += _USUAL_WEIGHT
    return float(logs[:kept].mean()), float(stdtrit(freedom, 0.975)) * math.sqrt(squares / freedom)


def _around(centre: float, reach: float) -> Estimate:
    reach = math.hypot(reach, 1.96 * _DRIFT)
    return Estimate(*np.exp(np.clip([centre, centre - reach, centre + reach], -700, 700)).tolist())
