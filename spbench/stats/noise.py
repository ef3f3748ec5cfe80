"""What a series' noise looks like, and how well noise alone explains a set of residuals."""

import math

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_NORMAL_MAD = 0.6745

# The kinds of noise that a series may have: every mix of a scale, a weight of the tails (Student's
# degrees of freedom), and a share of each residual that carries over to the next point.
_SCALES = np.geomspace(0.3, 3, 12)[:, None, None]
_TAILS = np.array([1.5, 3.0, 8.0])[:, None]
_CARRIED = np.array([0.0, 0.3, 0.6, 0.85])[:, None]
_LOG_PRIOR_CARRIED = np.log([0.85, 0.08, 0.05, 0.02])
_LOG_PEAKS = np.array(
    [[math.lgamma((v + 1) / 2) - math.lgamma(v / 2) - math.log(v) / 2] for v in _TAILS[:, 0]]
)


def middle(values: Values) -> float:
    """The median, several times faster than NumPy's on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def spread(values: Values) -> float:
    """A standard deviation that ignores outliers."""
    return middle(np.abs(values - middle(values))) / _NORMAL_MAD


def scatter(values: Values, lag: int = 1) -> float:
    """The same from differences, so that it ignores steps too."""
    jumps = np.abs(values[lag:] - values[:-lag])
    moves = jumps[jumps > 0]
    # Rounded values tie often, but noise that flips them is of the order of the rounding.
    rounding = moves.min() / 2 if len(moves) > max(4 * lag, len(jumps) / 8) else 0.0
    return max(middle(jumps) / _NORMAL_MAD / math.sqrt(2), float(rounding))


def misfit(residuals: Values) -> Values:
    """Minus the log density of Student's t with 4 degrees of freedom, up to a constant."""
    return 2.5 * np.log1p(residuals * residuals / 4)


def plausibility(residuals: Values) -> float:
    """The log likelihood, summed over the kinds of noise, of residuals whose scale is near 1."""
    # Clipped, because a spike does not carry over, and a large step must not pass for a wander.
    earlier = np.concatenate([[0.0], residuals[:-1].clip(-4, 4)])
    squares = (residuals - _CARRIED * earlier) ** 2
    terms = np.log1p((squares / (_SCALES**2 * _TAILS)[..., None]).astype(np.float32))
    logs = len(residuals) * (_LOG_PEAKS - np.log(_SCALES)) - (_TAILS + 1) / 2 * terms.sum(-1)
    logs += _LOG_PRIOR_CARRIED
    return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
