"""Steps in a noisy series.

The best piecewise-constant fit under a heavy-tailed loss proposes steps. Each is then weighed
against the other things that it could be: noise, a slope, or a few spikes in a row. The weakest
is dropped until all that remain stand.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from .noise import Values, middle, misfit, plausibility, scatter, spread

SHORTEST = 3  # Points in a level. One or two are spikes.
NEAR = 50  # Points on each side that judge a step. Further off, drift outweighs what they add.

_PROPOSAL_COST = 5.0
_MAX_LEVELS = 96
_LOG_ODDS = 9.5  # Of a step over noise.
_SPIKE_RUN_CHANCE = 2e-4
_UNLIKELY = 0.02  # A place is ruled out at this share of the best one's likelihood.


@dataclass(frozen=True)
class Shift:
    """A new level begins at `index`, or given the noise, anywhere from `earliest` to `latest`.

    The level before is that of `values[start:index]`, and the one after of `values[index:stop]`.
    """

    index: int
    earliest: int
    latest: int
    start: int
    stop: int
    size: float
    noise: float


def find_steps(values: ArrayLike, smallest: float = 0.02) -> list[Shift]:
    """The lasting changes, up or down, of at least `smallest`. Pass logarithms of measurements."""
    x = np.asarray(values, dtype=np.float64)
    if x.ndim != 1 or not np.isfinite(x).all() or not smallest > 0:
        raise ValueError("find_steps needs one row of finite values and a positive smallest step.")
    if len(x) < 2 * SHORTEST or np.ptp(x) < smallest:
        return []
    quick = max(scatter(x), smallest / 20)
    # Noise that wanders is wider over several points than between neighbours.
    noise = max(quick, scatter(x, min(max(len(x) // 15, 1), 8)))
    z = (x - middle(x)) / noise
    edges = _propose(z, _PROPOSAL_COST * noise / quick)
    edges = _prune(z, edges, smallest / noise)
    shifts = []
    for n in range(1, len(edges) - 1):
        index, earliest, latest = _place(z, *edges[n - 1 : n + 2])
        edges[n] = index
        shifts.append((index, earliest, latest))
    return [
        Shift(*shift, start, stop, middle(x[index:stop]) - middle(x[start:index]), noise)
        for shift, left, index, right in zip(shifts, edges, edges[1:], edges[2:], strict=False)
        for start, stop in [_near(left, index, right)]
    ]


def _propose(z: Values, cost: float) -> list[int]:
    """The edges, from 0 to len(z), that minimise the misfit plus `cost` for each level."""
    smooth = np.sort([z[:-2], z[1:-1], z[2:]], axis=0)[1]
    spacing = 0.4
    while len(levels := np.unique(np.round(smooth / spacing)) * spacing) > _MAX_LEVELS:
        spacing *= 1.5
    totals = np.zeros((len(levels), len(z) + 1))
    np.cumsum(misfit(z - levels[:, None]), axis=1, out=totals[:, 1:])
    # best[t] is the least cost of z[:t]. Each pass allows one more level.
    best = totals.min(axis=0) + cost
    best[:SHORTEST] = [0.0] + [np.inf] * (SHORTEST - 1)
    while True:
        opening = np.minimum.accumulate(best - totals, axis=1)[:, :-SHORTEST]
        longer = (opening + totals[:, SHORTEST:]).min(axis=0) + cost
        if not (longer < best[SHORTEST:] - 1e-6).any():
            break
        best[SHORTEST:] = np.minimum(best[SHORTEST:], longer)
    edges = [len(z)]
    while end := edges[0]:
        starts = slice(end - SHORTEST + 1)
        costs = best[starts] + (totals[:, end, None] - totals[:, starts]).min(axis=0)
        edges.insert(0, int(costs.argmin()))
    return edges


def _prune(z: Values, edges: list[int], smallest: float) -> list[int]:
    @cache
    def level(start: int, stop: int) -> float:
        return middle(z[start:stop])

    margins: dict[tuple[int, int, int], float] = {}
    while len(edges) > 2:
        residuals = z - np.repeat([level(*pair) for pair in pairwise(edges)], np.diff(edges))
        steps = list(zip(edges, edges[1:], edges[2:], strict=False))
        for step in steps:
            if step not in margins:
                margins[step] = _margin(z, residuals, *step, smallest)
        weakest = min(steps, key=margins.__getitem__)
        if margins[weakest] > 0:
            spikes = [step for step in steps if _could_be_spikes(z, residuals, *step)]
            if not spikes:
                break
            weakest = min(spikes, key=margins.__getitem__)
        edges = [edge for edge in edges if edge != weakest[1]]
    return edges


def _near(left: int, index: int, right: int) -> tuple[int, int]:
    return max(left, index - NEAR), min(right, index + NEAR)


def _margin(
    z: Values, residuals: Values, left: int, index: int, right: int, smallest: float
) -> float:
    """Above 0 for a step that stands. The lower, the sooner it should be dropped."""
    start, stop = _near(left, index, right)
    before, after, both = z[start:index], z[index:stop], z[start:stop]
    low, high = middle(before), middle(after)
    size = abs(high - low)
    # Each side by its own spread, or a spell of wide noise would pass for a level.
    error = math.sqrt(spread(before) ** 2 / len(before) + spread(after) ** 2 / len(after))
    if size < smallest or size < 3 * error:
        return -1000 / (1 + size)

    first, last = _near(0, index, len(z))

    def fit(inside: Values) -> float:
        return plausibility(np.concatenate([residuals[first:start], inside, residuals[stop:last]]))

    stepped = fit(np.concatenate([before - _centre(before), after - _centre(after)]))
    # The more places a step could have been, the more evidence it takes.
    margin = stepped - fit(both - _centre(both)) - _LOG_ODDS - math.log(len(z)) / 2
    return margin if margin <= 0 else min(margin, stepped - fit(_off_line(both)))


def _centre(z: Values) -> float:
    centre = middle(z)
    for _ in range(2):
        weights = 1 / (4 + (z - centre) ** 2)
        centre = float(weights @ z / weights.sum())
    return centre


def _off_line(z: Values) -> Values:
    """What is left after a straight line that ignores outliers."""
    half = len(z) // 2
    times = np.arange(len(z), dtype=np.float64)
    rest = z - times * middle(z[-half:] - z[:half]) / (len(z) - half)
    rest -= middle(rest)
    for _ in range(3):
        weights = 1 / (4 + rest**2)
        times -= weights @ times / weights.sum()
        rest -= weights @ rest / weights.sum()
        rest -= times * (weights @ (times * rest)) / (weights @ times**2)
    return rest


def _could_be_spikes(z: Values, residuals: Values, left: int, index: int, right: int) -> bool:
    """Whether the series' own rate of spikes explains the shorter side of the step."""
    (start, stop), other = sorted([(left, index), (index, right)], key=lambda s: s[1] - s[0])
    length = stop - start
    if length > 20:
        return False
    away = z[start:stop] - middle(z[slice(*other)])
    size = middle(away)
    reach = 0.7 * size * size
    hits = int((away * size >= reach).sum())
    if hits < SHORTEST and abs(size) > 6:
        return True
    elsewhere = np.delete(residuals, slice(start, stop))
    spikes = int((elsewhere * size >= reach).sum())
    at_an_end = start == 0 or stop == len(z)
    rate = (spikes + (not at_an_end)) / len(elsewhere)
    chance = math.comb(length, hits) * rate**hits
    return chance * (1 if at_an_end else len(z)) > _SPIKE_RUN_CHANCE


def _place(z: Values, left: int, index: int, right: int) -> tuple[int, int, int]:
    """The likeliest place of a step, and the first and last that are not ruled out."""
    start, stop = _near(left, index, right)
    near = z[start:stop]
    gains = misfit(near - _centre(z[index:stop])) - misfit(near - _centre(z[start:index]))
    logs = np.cumsum(gains)[SHORTEST - 1 : -SHORTEST]
    odds = np.exp(logs - logs.max())
    # Neighbours count too: of two likely places, the one with likely neighbours misses by less.
    best = int(np.convolve(odds, [0.7, 1, 0.7])[1:-1].argmax())
    possible = [best, *np.flatnonzero(odds > _UNLIKELY).tolist()]
    first = start + SHORTEST
    return first + best, first + min(possible), first + max(possible)
