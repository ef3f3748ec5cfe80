import numpy as np
import pytest

from spbench.stats.intervals import Estimate, mean_of, ratio_of, times_of


def runs(processes, spread, disturbed, gap=1):
    """Times and ratios of 300 runs. A pace meets all four implementations; a disturbance, one."""
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = rng.lognormal(0, spread, (4, 12)) * rng.lognormal(0, 2 * spread, 12)
        values *= np.where(rng.random((4, 12)) < disturbed, 1.8, 1)
        one, other = gap * values[0, :processes], values[1]
        times = times_of([one, other, *values[2:]])
        yield times[0], ratio_of(one, other).at(times[0].value / times[1].value)


@pytest.mark.parametrize("processes", [3, 6, 12])
@pytest.mark.parametrize(("spread", "disturbed"), [(0.01, 0), (0.05, 0), (0.05, 0.1)])
def test_a_rerun_respects_the_interval(processes, spread, disturbed):
    times, ratios = zip(*runs(processes, spread, disturbed), strict=True)
    values, lows, highs = np.array(times).T
    assert np.mean((lows <= np.median(values)) & (np.median(values) <= highs)) > 0.92
    assert np.mean([ratio.is_tie for ratio in ratios]) > 0.92


def test_a_gap_of_a_fifth_is_seldom_a_tie():
    assert np.mean([ratio.is_tie for _, ratio in runs(12, 0.04, 0.1, gap=1.2)]) < 0.05


def test_one_that_stopped_while_the_machine_was_slow_is_not_behind_for_it():
    pace = np.array([1.15, 1.15, 1.15, 1, 1, 1, 1, 1, 1])
    early, *others = (time.value for time in times_of([10 * pace[:3], pace, 2 * pace]))
    assert (early / others[0], others[1] / others[0]) == pytest.approx((10, 2), rel=0.005)
    assert others[0] == pytest.approx(1.15 ** (1 / 3), rel=0.005)


def test_one_stalled_process_moves_a_time_little():
    assert times_of([[1, 1, 16, 1, 1, 1]])[0].value == pytest.approx(1.034, abs=0.001)


def test_a_mean_of_ratios_keeps_their_width():
    assert mean_of([Estimate(2, 1, 4), Estimate(8, 4, 16)]) == pytest.approx((4, 2, 8))
