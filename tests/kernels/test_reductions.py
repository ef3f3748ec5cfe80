"""Means and extremes, and their gradients, against the dense matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from oracle import FORMATS, assert_same, convert, dense, messy, numbers, with_data

import spbench

NAMES = ["mean", "max", "min"]


@pytest.mark.slow
def test_unstored_zeros_count():
    assert_same(spbench.max(BCOO.fromdense(jnp.array([[-7, 0], [2, 0]])), axis=1), [0, 2])
    assert_same(spbench.mean(BCOO.fromdense(jnp.array([[0, 1], [4, 3]])), axis=0), [2, 2])


def test_repeats_merge_first():
    a = BCOO((jnp.array([5.0, -6.0, -2.0]), jnp.array([[0, 0], [0, -2], [0, 1]])), shape=(1, 2))
    assert (spbench.max(a), spbench.min(a)) == (-1, -2)


@pytest.mark.slow
@pytest.mark.cpu_kernel
@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("shape", "nse"), [((64, 5), 600), ((3000, 200), 60_000)])
def test_values_and_gradients_with_ties(rng, backend, name, shape, nse):
    a = convert(messy(rng, shape, nse), name)

    def results(module, a, values, **options):
        def reduce(values, reduction, axis):
            operand = with_data(a, values)
            operand = spbench.todense(operand) if module is jnp else operand
            out = getattr(module, reduction)(operand, axis, **options)
            return (out * jnp.arange(1, out.size + 1).reshape(out.shape)).sum(), out

        pairs = [(reduction, axis) for reduction in NAMES for axis in (0, 1, None)]
        return [jax.grad(reduce, has_aux=True)(values, *pair) for pair in pairs]

    # Values that are never positive make the unstored zeros tie for the maximum.
    ours, theirs = (
        jax.jit(jax.vmap(f, (None, 0)))(a, jnp.stack([a.data, -abs(a.data)]))
        for f in (
            lambda a, v: results(spbench, a, v, backend=backend),
            lambda a, v: results(jnp, a, v),
        )
    )
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-7), ours, theirs)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "bfloat16", "int8", "uint8", "bool"])
@pytest.mark.parametrize("name", ["bcoo", "prepared"])
def test_types(rng, x64, dtype, name):
    a = messy(rng, (20, 4), 150, jnp.dtype(dtype))
    matrix, a = spbench.todense(a), convert(a, name)
    for reduction in NAMES:
        actual, wanted = (getattr(m, reduction)(x, 1) for m, x in ((spbench, a), (jnp, matrix)))
        assert actual.dtype == wanted.dtype
        assert_same(actual, wanted)


@pytest.mark.parametrize("axis", [0, (0, 2), (-1, 1), None, ()])
def test_any_axes_of_a_batched_operand(rng, axis):
    matrix = numbers(rng, (3, 4, 2))
    a = BCOO.fromdense(matrix, n_batch=1)
    for reduction in NAMES:
        wanted = getattr(np, reduction)(matrix, axis)
        np.testing.assert_allclose(getattr(spbench, reduction)(a, axis), wanted, rtol=1e-6)
        np.testing.assert_allclose(getattr(spbench, reduction)(matrix, axis), wanted, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.cpu_kernel
@pytest.mark.parametrize("backend", ["native", "xla"])
def test_nan_and_infinity(backend):
    matrix = np.array([[np.nan, 1, 2], [-np.inf] * 3, [1, np.nan, 0], [np.inf, 0, 0]], np.float32)
    a = BCOO.fromdense(matrix)
    for axis in (0, 1):
        assert_same(spbench.max(a, axis, backend=backend), matrix.max(axis))
        assert_same(spbench.min(a, axis, backend=backend), matrix.min(axis))


def test_more_elements_than_32_bits_count():
    a = BCOO((jnp.array([-1e10]), jnp.array([[5, 7]])), shape=(100_000, 100_000))
    assert (spbench.mean(a), spbench.max(a), spbench.min(a)) == (-1, 0, -1e10)


def test_empty(rng):
    a = messy(rng, (0, 3), 4)
    assert spbench.max(a, 1).shape == (0,)
    assert_same(spbench.max(messy(rng, (2, 3), 0), 0), dense(messy(rng, (2, 3), 0)).max(0))
    with pytest.raises(ValueError, match="no maximum"):
        spbench.max(a, 0)
