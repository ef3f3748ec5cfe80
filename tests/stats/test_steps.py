"""The step detector, on simulated series and on a real one."""

import json
from pathlib import Path

import numpy as np
import pytest
from asv.step_detect import detect_regressions, detect_steps

from spbench.stats import find_steps

MARKED = Path(__file__).parents[3] / "shared/data/changepoints/tigerbeetle/tigerbeetle.json"


def noise(seed, n, scale=0.01):
    return scale * np.random.default_rng(seed).standard_t(4, n)


def places(values):
    return [shift.index for shift in find_steps(values)]


def spiky(rng, n=100):
    return 0.02 * rng.standard_t(3, n) / np.sqrt(3) + (rng.random(n) < 0.03) * rng.uniform(
        0.1, 1, n
    )


@pytest.mark.parametrize(
    ("n", "starts", "levels"),
    [
        (10, [5], [0.3]),
        (12, [9], [0.3]),
        (200, [197], [0.3]),
        (40, [3], [-0.3]),
        (60, [30, 36], [0.3, 0]),
        (100, [20, 40, 60, 80], [0.1, 0.2, 0.3, 0.4]),
        (90, [30, 60], [5, 5.15]),
    ],
)
@pytest.mark.parametrize("scale", [0, 0.01])
def test_steps_are_placed_and_sized(n, starts, levels, scale):
    values = noise(n, n, scale) + np.repeat([0, *levels], np.diff([0, *starts, n]))
    shifts = find_steps(values)
    assert [shift.index for shift in shifts] == starts
    assert [shift.size for shift in shifts] == pytest.approx(np.diff([0, *levels]), abs=0.04)


@pytest.mark.parametrize("spikes", [[0], [20], [-1], [-2, -1], [-3, -1], [20, 21], [20, 22]])
@pytest.mark.parametrize("scale", [0, 0.01])
@pytest.mark.parametrize("height", [0.15, 3, -1])
def test_spikes_are_no_steps(spikes, scale, height):
    values = noise(1, 40, scale)
    values[spikes] += height
    assert places(values) == []


def test_a_run_of_spikes_is_judged_by_how_often_the_series_spikes():
    values = noise(2, 100)
    values[-3:] += 0.5
    assert places(values) == [97]
    values[:90:6] += 0.5
    assert places(values) == []


def test_each_series_is_judged_by_its_own_noise():
    step = np.repeat([0, 0.03], 30)
    assert places(step + noise(3, 60, 0.002)) == [30]
    assert places(step + noise(3, 60, 0.1)) == []


def test_a_step_under_the_smallest_is_left_out():
    values = np.repeat([0, 0.01], 30)
    assert places(values) == []
    assert [shift.index for shift in find_steps(values, 0.005)] == [30]


def test_a_faint_step_owns_up_to_its_doubt():
    shifts = [find_steps(noise(seed, 100, 0.015) + np.repeat([0, 0.04], 50)) for seed in range(40)]
    found = [shift for each in shifts for shift in each]
    assert len(found) >= 35
    assert np.mean([shift.earliest <= 50 <= shift.latest for shift in found]) >= 0.9
    assert np.mean([shift.earliest < shift.latest for shift in found]) > 0.5


@pytest.mark.parametrize("values", [[], [1], [0, 0, 1, 1, 1], [7] * 50])
def test_short_and_constant_series_have_none(values):
    assert places(values) == []


@pytest.mark.parametrize("values", [[0, np.nan], [0, np.inf], [[0, 1]]])
def test_bad_values_are_refused(values):
    with pytest.raises(ValueError, match="finite values"):
        find_steps(values)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: np.convolve(rng.normal(0, 0.014, 249), 0.7 ** np.arange(50), "valid"),
        lambda rng: rng.normal(0, 0.02, 365) + np.linspace(0, 0.1, 365),
        lambda rng: 0.1 * (rng.random(200) < 0.3),
    ],
    ids=["autocorrelated", "drifting", "two-valued"],
)
def test_awkward_noise_is_seldom_flagged(draw):
    rng = np.random.default_rng(4)
    assert sum(bool(places(draw(rng))) for _ in range(60)) <= 3


def test_at_most_one_flat_series_in_300_is_flagged():
    rng = np.random.default_rng(5)
    assert sum(bool(places(spiky(rng))) for _ in range(1500)) <= 5


@pytest.mark.slow
@pytest.mark.parametrize(("step", "share"), [(0.04, 0.7), (0.1, 0.97)])
def test_more_steps_are_placed_than_by_asv(step, share):
    rng = np.random.default_rng(6)
    ours = theirs = 0
    for at in rng.integers(10, 90, 200):
        values = spiky(rng) + np.log1p(step) * (np.arange(100) >= at)
        ours += any(abs(index - at) <= 1 for index in places(values))
        found = detect_regressions(detect_steps(np.exp(values).tolist()), 0.02)[2] or []
        theirs += any(abs(index - at) <= 1 for _, index, *_ in found)
    assert ours > theirs
    assert ours >= share * 200


@pytest.mark.skipif(not MARKED.exists(), reason="../shared/data is absent")
def test_the_marked_steps_of_a_real_series_are_found():
    found = places(np.log(json.loads(MARKED.read_text())["values"]))
    assert {15, 71, 95} <= set(found)
    assert min(found) == 15  # Not the one-point dip at 10.
    assert len(found) <= 6
