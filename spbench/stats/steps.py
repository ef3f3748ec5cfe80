"""Steps in a noisy series.

The best piecewise-constant fit under a heavy-tailed loss proposes steps. Each is then weighed
against the other things that it could be: noise, a slope, or a few spikes in a row. The weakest
is dropped until all that remain stand.

ruptures would segment a series, but leaves the noise, the spikes and the false alarms to its
caller, and its exact search with a robust cost is too slow for thousands of series.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from .noise import Values, middle, misfit, plausibility, rounding, scatter, smoothed, spread, wander

SHORTEST = 3  # Points in a level. One or two are spikes.
NEAR = 50  # Points on each side that judge a step. Further off, drift outweighs what they add.

_CLOSE = 15
_JUMP = math.log(2)
_PROPOSAL_COST = 4.0
_MAX_LEVELS = 96
_LOG_ODDS = 6.5  # Of a step over noise.
_WANDER_LOG_ODDS = 3.0  # On top of that, for each unit of `wander`.
_SECOND_LOOK_LOG_ODDS = 3.0
_IN_NOISE = 1.2  # A step of fewer deviations cannot be told from a wander, nor placed.
_STEADY, _IN_STEADY_NOISE = 0.3, 0.8  # The same, where `wander` is below the first.
# `find_steps` alone is quiet on this many series, when they are looked at for this many nights.
_QUIET_SERIES, _NIGHTS = 8, 40
_SPIKE_RUN_CHANCE = 2e-4
_SPIKE_DENSITY = 0.002  # Relative to that of a point right on its level.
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
    surplus: float = math.inf  # The log odds over noise, beyond those that a step needs.


def find_steps(values: ArrayLike, smallest: float = 0.02) -> list[Shift]:
    """The lasting changes, up or down, of at least `smallest`. Pass logarithms of measurements."""
    x = np.asarray(values, dtype=np.float64)
    if x.ndim != 1 or not np.isfinite(x).all() or not smallest > 0:
        raise ValueError("find_steps needs one row of finite values and a positive smallest step.")
    if len(x) < 2 * SHORTEST or np.ptp(x) < smallest:
        return []
    quick = max(scatter(x), rounding(x), smallest / 20)
    # Noise that wanders is wider over several points than between neighbours.
    noise = min(max(quick, scatter(x, min(max(len(x) // 15, 1), 8))), 2.5 * quick)
    z = (x - middle(x)) / noise
    edges = _propose(z, _PROPOSAL_COST * noise / quick)
    edges = _prune(z, edges, smallest / noise)
    # A staircase can follow a slow drift, which then shows as a slope within its levels.
    if len(edges) > 2 and (slope := _drift(z, edges)):
        z = z - slope * np.arange(len(z))
        edges = _prune(z, edges, smallest / noise)
    residuals, surpluses, doubts = _residuals(z, edges), [], []
    for step in _triples(edges):
        surpluses.append(max(odds[0] for odds in _looks(z, residuals, *step, smallest / noise)))
    for n in range(1, len(edges) - 1):
        edges[n], earliest, latest = _place(z, *edges[n - 1 : n + 2])
        doubts.append((earliest, latest))
    shifts = []
    for n, (left, index, right) in enumerate(_triples(edges)):
        start, stop = _near(left, index, right)
        size = middle(x[index:stop]) - middle(x[start:index])
        if abs(size) >= smallest:
            shifts.append(Shift(index, *doubts[n], start, stop, size, noise, surpluses[n]))
    return shifts


def find_jump(values: Values) -> Shift | None:
    """A rise in the last few points to twice the level before, with none of them back below it.

    It is no evidence by itself, as the points may be too few or too rough for `find_steps`.
    """
    jumps = []
    for index in range(max(len(values) - _CLOSE, 1), len(values) - 1):
        start = max(index - SHORTEST, 0)
        before, after = values[start:index], values[index:]
        size = middle(after) - middle(before)
        if size > _JUMP and (gap := after.min() - before.max()) > _JUMP / 2:
            shift = Shift(index, index, index, start, len(values), size, spread(after), -math.inf)
            jumps.append((gap, index, shift))
    return max(jumps)[2] if jumps else None


def surplus_needed(series: int, points: int, together: int, steps_a_point: float) -> float:
    """The `Shift.surplus` at which a history is quiet, however many series it has.

    A step is likelier where others came `together` with it, and in a history that often has real
    ones. The noise of a short series is poorly known, and most false steps arise there.
    """
    expected = together + _NIGHTS * steps_a_point
    weight = 1.8 if points < 10 else 1.1 if points < NEAR else 0.95
    return weight * max(math.log(series / _QUIET_SERIES / expected), 0)


def _triples(edges: list[int]) -> list[tuple[int, int, int]]:
    return list(zip(edges, edges[1:], edges[2:], strict=False))


def _residuals(z: Values, edges: list[int]) -> Values:
    return z - np.repeat([middle(z[a:b]) for a, b in pairwise(edges)], np.diff(edges))


def _drift(z: Values, edges: list[int]) -> float:
    """The slope that the levels share, or 0 if it could be chance."""
    times = _residuals(np.arange(len(z), dtype=np.float64), edges)
    calm = _residuals(z, edges).clip(-2.5, 2.5)
    slope = float(times @ calm / (times @ times))
    error = np.std(calm - slope * times) / np.linalg.norm(times)
    return slope if abs(slope) > 3 * error else 0.0


def _propose(z: Values, cost: float) -> list[int]:
    """The edges, from 0 to len(z), that minimise the misfit plus `cost` for each level."""
    smooth = smoothed(z)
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
    margins: dict[tuple[int, int, int], float] = {}
    while len(edges) > 2:
        residuals = _residuals(z, edges)
        steps = _triples(edges)
        for step in steps:
            if step not in margins:
                margins[step] = _best_margin(z, residuals, *step, smallest)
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


def _best_margin(
    z: Values, residuals: Values, left: int, index: int, right: int, smallest: float
) -> float:
    """Above 0 for a step that stands. The lower, the sooner it should be dropped."""
    best = -math.inf
    for odds in _looks(z, residuals, left, index, right, smallest):
        if (best := max(best, min(odds))) > 0:
            break
    return best


def _looks(
    z: Values, residuals: Values, left: int, index: int, right: int, smallest: float
) -> Iterator[tuple[float, float]]:
    """`_odds` from the points near a step, from the closest ones, and from both whole levels."""
    start, stop = _near(left, index, right)
    yield _odds(z, residuals, start, index, stop, smallest, NEAR)
    close = max(left, index - _CLOSE), min(right, index + _CLOSE)
    if close != (start, stop):
        # Where the level creeps on after a sharp step, only the closest points show it.
        levelled = residuals.copy()
        for part in (slice(start, close[0]), slice(close[1], stop)):
            if part.stop - part.start >= 2 * SHORTEST:
                levelled[part] = _off_line(z[part])
        odds = _odds(z, levelled, close[0], index, close[1], smallest, NEAR)
        yield odds[0] - _SECOND_LOOK_LOG_ODDS, odds[1] - _SECOND_LOOK_LOG_ODDS
    if (left, right) != (start, stop) and wander(residuals) < _STEADY:
        # Where the levels hold still, far points count as much as near ones.
        odds = _odds(z, residuals, left, index, right, smallest, len(z))
        yield odds[0] - _SECOND_LOOK_LOG_ODDS, odds[1] - _SECOND_LOOK_LOG_ODDS


def _odds(
    z: Values, residuals: Values, start: int, index: int, stop: int, smallest: float, reach: int
) -> tuple[float, float]:
    """How much likelier than it has to be a step is than noise, and than a slope."""
    before, after, both = z[start:index], z[index:stop], z[start:stop]
    low, high = middle(before), middle(after)
    size = abs(high - low)
    # Each side by its own spread, or a spell of wide noise would pass for a level.
    error = math.sqrt(spread(before) ** 2 / len(before) + spread(after) ** 2 / len(after))
    if (local := scatter(residuals[max(index - 6, 0) : index + 6])) > 2.5:
        error = max(error, 1.5 * local * math.sqrt(1 / len(before) + 1 / len(after)))
    faintest = _IN_NOISE if reach == NEAR else _IN_STEADY_NOISE
    if size < max(smallest, 3 * error, faintest * spread(residuals[start:stop])):
        return -1000 / (1 + size), 0

    first, last = max(index - reach, 0), index + reach

    def fit(inside: Values) -> float:
        return plausibility(np.concatenate([residuals[first:start], inside, residuals[stop:last]]))

    stepped = fit(np.concatenate([before - _centre(before), after - _centre(after)]))
    # The more places a step could have been, the more evidence it takes.
    needed = _LOG_ODDS + math.log(len(z)) / 2 + _WANDER_LOG_ODDS * min(wander(residuals), 1)
    margin = stepped - fit(both - _centre(both)) - needed
    return margin, stepped - fit(_off_line(both)) if margin > 0 else 0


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
    levels = np.array([[_centre(z[start:index])], [_centre(z[index:stop])]])
    # A spike beside the step is far from both levels, and must speak for neither.
    old, new = np.log(np.exp(-misfit((near - levels) / 0.8)) + _SPIKE_DENSITY)
    logs = np.cumsum(old - new)[SHORTEST - 1 : -SHORTEST]
    odds = np.exp(logs - logs.max())
    # Neighbours count too: of two likely places, the one with likely neighbours misses by less.
    best = int(np.convolve(odds, [0.9, 1, 0.9])[1:-1].argmax())
    possible = [best, *np.flatnonzero(odds > _UNLIKELY).tolist()]
    first = start + SHORTEST
    return first + best, first + min(possible), first + max(possible)
