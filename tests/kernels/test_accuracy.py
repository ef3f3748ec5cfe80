"""Long rows keep their digits, and no value is changed to fit its type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import spbench

pytestmark = pytest.mark.cpu_only
N = 1_000_000


def with_long_row(others):
    """Row 0 has N entries of 1/N, and so many other rows one each."""
    rows = np.concatenate([np.zeros(N, int), np.arange(1, others + 1)])
    values = np.where(rows, 1, 1 / N).astype(np.float32)
    return scipy.sparse.coo_array((values, (rows, np.arange(len(rows)) % N)))


def shuffled(a):
    order = np.random.default_rng(0).permutation(a.nnz)
    return BCOO((a.data[order], np.stack(a.coords, 1)[order]), shape=a.shape)


FORMS = {
    "prepared": spbench.prepare,
    "bcoo": BCOO.from_scipy_sparse,
    "shuffled": shuffled,
    "bcsr": lambda a: BCSR.from_scipy_sparse(a.tocsr()),
    "transposed": lambda a: spbench.prepare(a.T).T,
    "xla": lambda a: spbench.prepare(a, backend="xla"),
}


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 200_000])
@pytest.mark.parametrize("form", FORMS)
def test_rounding_in_a_long_row(form, others):
    a, x = FORMS[form](with_long_row(others)), jnp.ones((N, 8))
    sums = [spbench.matmul(a, x), spbench.matmul(a, x[:, 0]), spbench.sum(a, 1)]
    for found in sums:
        np.testing.assert_allclose(found, 1, 0, 5e-5)
    np.testing.assert_allclose(spbench.sum(spbench.softmax(a), 1), 1, 0, 5e-5)


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 200_000])
@pytest.mark.parametrize("convert", [spbench.prepare, BCOO.from_scipy_sparse])
def test_rounding_in_the_gradient_of_a_long_column(convert, others):
    a = convert(with_long_row(others).T)
    both = spbench.grad(lambda a, x: spbench.matmul(a, x).sum(), (0, 1))
    da, dx = jax.jit(both)(a, jnp.ones((others + 1, 8)))
    np.testing.assert_allclose(dx, 1, 0, 5e-5)
    np.testing.assert_array_equal(da.data, 8)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("backend", ["native", "xla"])
def test_long_rows_among_short_ones_equal_scipy(dtype, backend, each_isa):
    rng, n = np.random.default_rng(0), 40_000
    rows = np.concatenate([np.repeat([0, 7, 8, 499], 30_000), rng.integers(0, 500, 9000)])
    values = rng.integers(-3, 4, len(rows)).astype(dtype)
    a = scipy.sparse.coo_array((values, (rows, rng.integers(0, n, len(rows)))), shape=(500, n))
    x = rng.integers(-3, 4, (n, 5)).astype(dtype)
    x[17, 1] = np.inf if dtype == np.float32 else 1j
    for _ in each_isa():
        for b in (spbench.prepare(a), spbench.prepare(a.T).T, shuffled(a.tocsr().tocoo())):
            for operand in (x, x[:, 1]):
                found = spbench.matmul(b, operand, backend=backend)
                np.testing.assert_array_equal(found, a.tocsr() @ operand)


def test_a_value_that_does_not_fit_its_type_is_refused():
    big, a = np.array([[3_000_000_000]]), spbench.prepare(np.ones((1, 1), np.int32))
    repeats = scipy.sparse.coo_array(([2_000_000_000] * 2, ([0, 0], [0, 0])))
    mesh = jax.sharding.Mesh(jax.devices(), "d")
    for call in (
        lambda: spbench.prepare(big),
        lambda: spbench.prepare(repeats),
        lambda: spbench.prepare(np.array([[1e300]])),
        lambda: spbench.shard(big, mesh),
        lambda: spbench.todense(scipy.sparse.csr_array(big)),
        lambda: a.with_values(big[0]),
        lambda: a @ big,
    ):
        with pytest.raises(ValueError, match=r"does not fit in \w+32.*jax_enable_x64"):
            call()
    assert spbench.prepare(np.array([[np.inf, 5]])).nse == 2
