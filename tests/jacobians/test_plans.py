"""Colourings, by playing their passes through in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

from spbench import matrices
from spbench.jacobians import colouring
from spbench.jacobians.pattern import given
from spbench.jacobians.plans import hessian_plan, jacobian_plan


def pattern_of(matrix):
    return given("test", matrix).pattern


def recovered(matrix, plan):
    results = [
        (matrix.T if passes.reverse else matrix) @ (passes.colours == colour)
        for passes in plan.passes
        for colour in range(passes.size)
    ]
    return [results[colour][place] for colour, place in zip(plan.colour, plan.place, strict=True)]


def random_matrix(rng, rows, cols):
    mask = rng.random((rows, cols)) < rng.choice([0, 0.01, 0.05, 0.3])
    mask[rng.random(rows) < rng.choice([0, 0.03])] = True
    mask[:, rng.random(cols) < rng.choice([0, 0.03])] = True
    return mask * rng.integers(1, 10**6, mask.shape)


def arrowhead(n):
    border = sp.coo_array((np.ones(n), (np.zeros(n, int), np.arange(n))), (n, n))
    return sp.eye_array(n) + border + border.T


@pytest.mark.parametrize("mode", ["auto", "fwd", "rev", "both"])
def test_every_entry_of_a_jacobian_is_recovered(mode):
    rng = np.random.default_rng(0)
    for _ in range(60):
        matrix = random_matrix(rng, *rng.integers(0, 150, 2))
        plan = jacobian_plan(pattern_of(matrix), mode)
        assert recovered(matrix, plan) == list(matrix[matrix != 0])
        assert not plan.count(True) if mode == "fwd" else mode != "rev" or not plan.count(False)


@pytest.mark.parametrize("max_pairs", [2**28, 300])
def test_every_entry_of_a_hessian_is_recovered(monkeypatch, max_pairs):
    monkeypatch.setattr(colouring, "_MAX_PAIRS", max_pairs)
    rng = np.random.default_rng(max_pairs)
    for _ in range(100):
        half = random_matrix(rng, *[rng.integers(0, 120)] * 2)
        matrix = half + half.T
        plan = hessian_plan(pattern_of(matrix))
        assert recovered(matrix, plan) == list(matrix[matrix != 0])


@pytest.mark.parametrize("n", [1000, 10_000, 300_000])
def test_an_arrowhead_takes_three_passes_and_two_as_a_hessian(n):
    pattern = pattern_of(arrowhead(n))
    plan = jacobian_plan(pattern, "auto")
    assert (plan.count(False), plan.count(True)) == (2, 1)
    assert hessian_plan(pattern).count(False) == 2


def test_the_cheaper_direction_is_chosen():
    tall = np.ones((50, 2))
    plans = [jacobian_plan(pattern_of(matrix), "auto") for matrix in (tall, tall.T)]
    assert [(plan.count(False), plan.count(True)) for plan in plans] == [(2, 0), (0, 2)]


def test_a_band_takes_its_width_even_when_shuffled():
    band = sp.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(2000, 2000), format="csc")
    shuffled = band[:, np.random.default_rng(0).permutation(2000)]
    assert jacobian_plan(pattern_of(shuffled), "fwd").count(False) == 5


def test_symmetry_saves_passes():
    stencil = pattern_of(matrices.stencil_2d(20))
    band = pattern_of(sp.diags_array([1.0] * 7, offsets=range(-3, 4), shape=(200, 200)))
    for pattern in (stencil, band, pattern_of(matrices.power_law(500, 3)).symmetric):
        assert hessian_plan(pattern).count(False) <= jacobian_plan(pattern, "fwd").count(False)
    assert hessian_plan(pattern).count(False) < jacobian_plan(pattern, "fwd").count(False) / 2


def test_plans_are_cached_by_pattern_not_by_shape():
    eye, flipped = np.eye(5), np.eye(5)[::-1]
    first = jacobian_plan(pattern_of(eye), "auto")
    assert jacobian_plan(pattern_of(sp.csc_array(2 * eye)), "auto") is first
    assert jacobian_plan(pattern_of(flipped), "auto") is not first
