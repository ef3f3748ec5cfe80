"""What a series' noise looks like, and how well noise alone explains a set of residuals."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

Values = NDArray[np.float64]

NOISY = 0.1  # A `relative_deviation` above this earns a warning.
BUSY = 0.1  # So does other work that takes more than this share of the cores.
SHARED = 0.25  # And a median sample that is this much slower than the fastest ones.
BUSY_REMEDY = "Stop other programs, or use a machine that is not shared, and run again."
_NORMAL_MAD = 0.6745

# The kinds of noise that a series may have: every mix of a scale, a weight of the tails (Student's
# degrees of freedom), and a share of each residual that carries over to the next point.
_SCALES = np.geomspace(0.3, 3, 12)[:, None, None]
_TAILS = np.array([1.5, 3.0, 8.0])[:, None]
_CARRIED = np.array([0.0, 0.3, 0.6, 0.85])[:, None]
_LOG_PRIOR_CARRIED = np.log([0.85, 0.08, 0.05, 0.02])
_LOG_PEAKS = gammaln((_TAILS + 1) / 2) - gammaln(_TAILS / 2) - np.log(_TAILS) / 2


def middle(values: Values) -> float:
    """The median, several times faster than NumPy's on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def spread(values: Values) -> float:
    """A standard deviation that ignores outliers."""
    return middle(np.abs(values - middle(values))) / _NORMAL_MAD


def relative_deviation(samples: Sequence[float]) -> float:
    """The median deviation of the samples, over their median."""
    centre = middle(np.array(samples))
    return middle(np.abs(np.subtract(samples, centre))) / centre


def scatter(values: Values, lag: int = 1) -> float:
    """The same from differences, so that it ignores steps too."""
    jumps = np.abs(values[lag:] - values[:-lag])
    return middle(jumps) / _NORMAL_MAD / math.sqrt(2)


def rounding(values: Values) -> float:
    """The noise of coarsely rounded values, which mostly tie but often flip and flip back."""
    jumps = np.abs(np.diff(values))
    moves = np.flatnonzero(jumps)
    flips = int((np.diff(moves) <= 2).sum())
    often = len(moves) > max(4, len(jumps) / 8) and flips >= len(moves) / 3
    return float(jumps[moves].min()) / 2 if often else 0.0


def smoothed(values: Values) -> Values:
    """The median of each point and its two neighbours."""
    padded = np.concatenate([values[1:2], values, values[-2:-1]])
    return np.sort([padded[:-2], values, padded[2:]], axis=0)[1]


def wander(residuals: Values) -> float:
    """The log of how much wider means of nearby points are than independent noise makes them."""
    calm = np.where(np.abs(residuals) < 3, residuals, 0)
    calm -= calm.mean()
    width = min(max(len(calm) // 8, 2), 24)
    sums = np.convolve(calm, np.ones(width), "valid")
    if not sums.any():
        return 0.0
    by_chance = math.sqrt(width / len(calm))
    return max(math.log(np.mean(sums**2) / width / np.mean(calm**2)) - by_chance, 0)


def misfit(residuals: Values) -> Values:
    """Minus the log density of Student's t with 4 degrees of freedom, up to a constant."""
    return 2.5 * np.log1p(residuals * residuals / 4)


def plausibility(residuals: Values) -> float:
    """The log likelihood, summed over the kinds of noise, of residuals whose scale is near 1."""
    # A spike does not carry over, and a large step must not pass for a wander.
    smooth = smoothed(residuals)
    carried = np.where(np.abs(residuals - smooth) > 3, smooth, residuals).clip(-4, 4)
    earlier = np.concatenate([[0.0], carried[:-1]])
    squares = (residuals - _CARRIED * earlier) ** 2
    terms = np.log1p((squares / (_SCALES**2 * _TAILS)[..., None]).astype(np.float32))
    logs = len(residuals) * (_LOG_PEAKS - np.log(_SCALES)) - (_TAILS + 1) / 2 * terms.sum(-1)
    logs += _LOG_PRIOR_CARRIED
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
