"""Sparse times sparse, against SciPy and the dense product."""

import gc
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from oracle import FORMATS, assert_same, convert, dense, messy, numbers, with_data

import spbench

BACKENDS = ["native", "xla"]
pytestmark = pytest.mark.cpu_kernel


def entries(a, b):
    left, right = (dense(with_data(x, jnp.ones(x.nse))) for x in (a, b))
    return np.count_nonzero(left @ right)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ("bcoo", "bcsr", np.float32),
        ("bcsr", "prepared", np.complex128),
        ("prepared", "bcoo", np.float64),
        ("bcoo", "bcoo", np.complex64),
    ],
)
def test_exact_count_and_sorted_result(rng, x64, backend, left, right, dtype):
    a, b = messy(rng, (300, 200), 5000, dtype), messy(rng, (200, 400), 4000, dtype, "rows")
    c = spbench.matmul(convert(a, left), convert(b, right), backend=backend)
    assert (type(c), c.dtype, c.nse) == (BCOO, dtype, entries(a, b))
    assert (np.diff(np.asarray(c.indices) @ [400, 1]) > 0).all()
    assert_same(c.todense(), dense(a) @ dense(b))


@pytest.mark.slow
def test_a_very_wide_result(rng):
    a, b = messy(rng, (40, 30), 60), messy(rng, (30, 400_000), 90)
    assert_same(spbench.matmul(a, b).todense(), dense(a) @ dense(b))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (2, 4, 3)),
        ((3, 1, 2, 4), (2, 4, 3)),
        ((0, 4), (4, 3)),
        ((3, 0), (0, 3)),
    ],
)
def test_shapes_broadcast_as_dense(rng, backend, left, right):
    x, y = numbers(rng, left), numbers(rng, right)
    a, b = (BCOO((m[m != 0], np.argwhere(m)), shape=m.shape) for m in (x, y))
    for nse in (None, 200):
        assert_same(spbench.todense(spbench.matmul(a, b, nse=nse, backend=backend)), x @ y)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "bool", "bfloat16"])
def test_other_types(rng, dtype):
    a, b = (messy(rng, shape, 25, jnp.dtype(dtype)) for shape in ((9, 7), (7, 8)))
    c = spbench.matmul(a, b)
    assert c.dtype == dtype
    assert_same(spbench.todense(c), spbench.todense(a) @ spbench.todense(b))


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_traced_indices_need_room(rng, backend):
    a, b = messy(rng, (30, 20), 100), messy(rng, (20, 25), 100)
    needed = entries(a, b)

    def product(nse):
        return jax.jit(lambda a, b: spbench.matmul(a, b, nse=nse, backend=backend))

    for nse in (needed, needed + 9):
        assert_same(product(nse)(a, b).todense(), dense(a) @ dense(b))
    short = product(needed - 1)
    assert np.isnan(short(a, b).data).all()
    assert np.isnan(spbench.sum(short(a, b), 1)).all()
    assert np.isnan(spbench.grad(lambda a: short(a, b).data.sum())(a).todense()).any()
    with pytest.raises(ValueError, match=f"has {needed} entries, but nse={needed - 1}"):
        spbench.matmul(a, b, nse=needed - 1, backend=backend)
    with pytest.raises(ValueError, match="Pass a positive nse"):
        product(None)(a, b)
    with pytest.raises(TypeError, match="int32 cannot hold"):
        product(needed)(a.astype(np.int32), b.astype(np.int32))


@pytest.mark.slow
def test_prepared_arguments_of_jit_need_no_nse(rng):
    product = jax.jit(lambda a: a @ a.T)
    for _ in range(2):  # Two patterns with the same sizes must not share a trace.
        source = scipy.sparse.random_array((40, 30), density=0.05, rng=rng, dtype=np.float32)
        a = pickle.loads(pickle.dumps(jax.jit(lambda a: a)(spbench.prepare(source))))
        gc.collect()
        c, wanted = product(a), source @ source.T
        assert c.nse == wanted.nnz
        np.testing.assert_allclose(c.todense(), wanted.toarray(), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "native") for name in FORMATS), ("bcoo", "xla")]
)
def test_derivatives(rng, name, backend):
    a, b = convert(messy(rng, (64, 90), 3000), name), convert(messy(rng, (90, 70), 2000), name)
    u, v = numbers(rng, (2, a.nse)) / 8, numbers(rng, b.nse) / 8

    def derivatives(product):
        def loss(u, v):
            return (spbench.todense(product(with_data(a, u), with_data(b, v))) ** 2).sum()

        gradient = jax.grad(loss, (0, 1))
        second = jax.grad(lambda u, v: sum((g**2).sum() for g in gradient(u, v)), (0, 1))
        return jax.jit(
            lambda u, v: (
                jax.vmap(gradient, (0, None))(u, v),
                jax.jvp(loss, (u[0], v), (u[1], v)),
                second(u[0], v),
            )
        )(u, v)

    ours = derivatives(lambda a, b: spbench.matmul(a, b, backend=backend))
    theirs = derivatives(lambda a, b: spbench.todense(a) @ spbench.todense(b))
    for actual, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def test_vmap_over_indices(rng):
    a = BCOO((numbers(rng, (3, 9)), rng.integers(0, 5, (3, 9, 2))), shape=(3, 5, 5))
    c = jax.vmap(lambda a: spbench.matmul(a, a, nse=25))(a)
    assert_same(c.todense(), a.todense() @ a.todense())


@pytest.mark.cpu_only
def test_100k_entries_a_side_take_memory_like_the_result(rng):
    source = scipy.sparse.random_array((20_000, 20_000), density=2.5e-4, rng=rng, dtype=np.float32)
    a, wanted = BCOO.from_scipy_sparse(source), (source @ source).tocsr().sorted_indices()
    np.testing.assert_allclose(spbench.matmul(a, a).data, wanted.data, rtol=1e-5)
    gradient = jax.jit(spbench.grad(lambda a: spbench.matmul(a, a, nse=wanted.nnz).data.sum()))
    assert gradient.lower(a).compile().memory_analysis().temp_size_in_bytes < 40 * wanted.nnz
