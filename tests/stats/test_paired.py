"""Seeded simulations of whole runs, from single blocks up to the verdicts."""

from collections import Counter

import numpy as np
import pytest

from spbench.stats import FALSE_ALARM_RATE, LOOKS, judge, pair_log_ratio

PAIRS, BLOCKS = LOOKS[-1], 12


def normal(spread):
    return lambda rng, shape: rng.normal(0, spread, shape)


OFFSETS = {
    "normal": normal(0.012),
    "heavy tails": lambda rng, shape: 0.008 * rng.standard_t(2, shape),
    "disturbed": lambda rng, shape: rng.normal(0, 0.01, shape) + 0.5 * (rng.random(shape) < 0.03),
    "two states": lambda rng, shape: rng.normal(0, 0.002, shape) + 0.1 * rng.integers(0, 2, shape),
}


def simulate(rng, count, offsets, slowdown=0.0):
    """Log ratios for `count` questions, under drift, spikes and a penalty for going second."""
    shape = (count, PAIRS, BLOCKS, 2)
    drift = rng.normal(0, 0.01, (count, PAIRS, 2 * BLOCKS)).cumsum(-1).reshape(shape)
    in_time = drift + [0, 0.02] + rng.exponential(0.5, shape) * (rng.random(shape) < 0.05)
    head_first = rng.permuted(np.broadcast_to(np.arange(BLOCKS) % 2, shape[:-1]), axis=-1)
    by_side = np.where(head_first[..., None], in_time[..., ::-1], in_time)
    by_side = by_side + offsets(rng, (count, PAIRS, 1, 2)) + [0, np.log1p(slowdown)]
    ratios = np.median(by_side[..., 1] - by_side[..., 0], axis=-1)
    assert ratios[0, 0] == pytest.approx(pair_log_ratio(*np.exp(by_side[0, 0]).T))
    return ratios


def final_verdict(ratios, questions):
    """The budget runs out between the last two looks."""
    looks = [*LOOKS[:-1], LOOKS[-1] - 3]
    verdicts = (judge(ratios[:n], 0.05, 1 / questions, n == looks[-1]).verdict for n in looks)
    return next((verdict for verdict in verdicts if verdict != "inconclusive"), "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize("noise", OFFSETS)
def test_identical_code_rarely_raises_any_alarm(noise):
    rng, runs, questions = np.random.default_rng(1), 300, 20
    alarms = sum(
        any(
            final_verdict(ratios, questions) in ("slower", "faster")
            for ratios in simulate(rng, questions, OFFSETS[noise])
        )
        for _ in range(runs)
    )
    assert alarms <= FALSE_ALARM_RATE * runs


@pytest.mark.slow
def test_the_rate_holds_when_noise_dwarfs_the_margin():
    """Here no case stops early as unchanged, so every look has its chance to be wrong."""
    ratios = np.random.default_rng(2).normal(0, 0.5, (4000, PAIRS))
    verdicts = Counter(final_verdict(row, questions=1) for row in ratios)
    assert 0 < verdicts["slower"] + verdicts["faster"] <= FALSE_ALARM_RATE * len(ratios)
    assert verdicts["unchanged"] == 0


@pytest.mark.parametrize("noise", ["normal", "heavy tails", "disturbed"])
@pytest.mark.parametrize(("slowdown", "least"), [(0.05, 0.9), (0.2, 0.99)])
def test_slowdowns_are_caught_and_never_with_the_wrong_sign(noise, slowdown, least):
    ratios = simulate(np.random.default_rng(3), 300, OFFSETS[noise], slowdown)
    verdicts = Counter(final_verdict(row, questions=200) for row in ratios)
    assert verdicts["slower"] >= least * len(ratios)
    assert verdicts["faster"] == 0


@pytest.mark.parametrize("pairs", [4, 11, 36])
def test_intervals_cover_the_true_ratio(pairs):
    ratios = np.random.default_rng(4).normal(np.log(1.1), 0.03, (3000, pairs))
    judged = [judge(row, 0.05, 1) for row in ratios]
    assert 0.982 < np.mean([j.low < 1.1 < j.high for j in judged]) < 0.997


def test_verdicts_come_only_at_the_planned_looks():
    assert [judge([0.0] * n, 0.05, 1).verdict for n in (0, 1, 3, 4, 5)] == [
        *["inconclusive"] * 3,
        "unchanged",
        "inconclusive",
    ]
    assert [judge([-0.7] * n, 0.05, 1).verdict for n in (6, 8)] == ["inconclusive", "faster"]


def test_a_sure_but_tiny_change_is_unchanged():
    assert judge([0.01] * 8, 0.05, 1).verdict == "unchanged"
