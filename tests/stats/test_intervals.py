import numpy as np
import pytest

from spbench.stats.intervals import Estimate, mean_of, ratio_of, time_of


def runs(count, processes, spread, disturbed, seed):
    """A time of 1, in processes that differ, and of which some share a core with other work."""
    rng = np.random.default_rng(seed)
    shape = count, processes
    return rng.lognormal(0, spread, shape) * np.where(rng.random(shape) < disturbed, 1.8, 1)


def held(estimates):
    values, lows, highs = np.array(estimates).T
    return np.mean((lows <= np.median(values)) & (np.median(values) <= highs))


@pytest.mark.parametrize("processes", [3, 6, 12])
@pytest.mark.parametrize(("spread", "disturbed"), [(0.01, 0), (0.05, 0), (0.05, 0.3)])
def test_a_rerun_respects_the_interval(processes, spread, disturbed):
    one, other = (runs(300, processes, spread, disturbed, seed) for seed in (0, 1))
    assert held(list(map(time_of, one))) > 0.92
    assert np.mean([ratio.is_tie for ratio in map(ratio_of, one, other)]) > 0.92


def test_a_gap_of_a_fifth_is_seldom_a_tie():
    one, other = (runs(300, 12, 0.04, 0.2, seed) for seed in (0, 1))
    assert np.mean([ratio.is_tie for ratio in map(ratio_of, 1.2 * one, other)]) < 0.05


def test_the_fastest_third_counts_and_ratios_are_of_the_times():
    assert time_of([9, 1, 4, 9, 9, 9]).value == pytest.approx(2)
    assert ratio_of([8], [9, 1, 4, 9, 9, 9]).value == pytest.approx(4)
    assert mean_of([Estimate(2, 1, 4), Estimate(8, 4, 16)]) == pytest.approx((4, 2, 8))
