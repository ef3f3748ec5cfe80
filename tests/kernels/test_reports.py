"""Programs that stock JAX runs slowly or with gigabytes of scratch, at their reported sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from oracle import with_data
from target import TARGET

import spbench


def triplets(rng, n, nse, dtype=np.float32):
    values = rng.standard_normal(nse).astype(dtype)
    values *= 1 + 2j if values.dtype.kind == "c" else 1
    return scipy.sparse.coo_array((values, tuple(rng.integers(0, n, (2, nse)))), shape=(n, n))


def run(function, *arguments):
    """The result, and the megabytes of scratch."""
    compiled = jax.jit(function).lower(*arguments).compile()
    return compiled(*arguments), compiled.memory_analysis().temp_size_in_bytes / 1e6


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max())


@pytest.mark.cpu_only
def test_a_complex128_operator_runs_natively(rng, x64):
    a = triplets(rng, 100_000, 1_000_000, np.complex128)
    x = rng.standard_normal(100_000) + 1j
    for operand in (BCOO.from_scipy_sparse(a), spbench.prepare(a)):
        assert_close(spbench.matmul(operand, x, backend="native"), a @ x, 1e-13)


@pytest.mark.parametrize(
    "convert", [BCOO.from_scipy_sparse, BCSR.from_scipy_sparse, spbench.prepare]
)
def test_normal_equations_inside_cg(rng, convert):
    j = (triplets(rng, 500, 3000) / 4 + 2 * scipy.sparse.eye_array(500, dtype=np.float32)).tocsr()
    b, a = rng.standard_normal(500, np.float32), convert(j)

    def solve(a, b):
        return jax.scipy.sparse.linalg.cg(lambda x: spbench.matmul(spbench.matmul(a, x), a), b)[0]

    assert_close(j.T @ (j @ np.asarray(jax.jit(solve)(a, b))), b, 1e-3)


@pytest.mark.native
def test_a_million_entries_times_256_columns_need_no_scratch(rng):
    a, x = triplets(rng, 20_000, 1_000_000), rng.standard_normal((20_000, 256), np.float32)
    out, scratch = run(spbench.matmul, BCOO.from_scipy_sparse(a), x)
    assert scratch < 0.1
    assert_close(out, a @ x)


@pytest.mark.parametrize("form", ["3-D operand", "vmapped product", "second derivative"])
def test_gradients_for_the_values_stay_sparse(rng, form):
    source = triplets(rng, 20_000, 100_000)
    a, x = BCOO.from_scipy_sparse(source), rng.standard_normal((4, 20_000, 3), np.float32)
    product = jax.vmap(spbench.matmul, (None, 0)) if form == "vmapped product" else spbench.matmul

    def gradient(values, x):
        return jax.grad(lambda v: (product(with_data(a, v), x) ** 2).sum() / 2)(values)

    def second(values, x):
        return jax.grad(lambda v: gradient(v, x) @ values)(jnp.ones_like(values))

    # The loss is quadratic, so its Hessian times the values is its gradient.
    out, scratch = run(second if form == "second derivative" else gradient, a.data, x)
    assert scratch < (400 if TARGET == "tpu" else 20)  # A TPU pads rows to 128. Dense takes 1600.
    assert_close(out, sum(((source @ item)[source.row] * item[source.col]).sum(1) for item in x))


def test_half_a_million_unsorted_triplets_with_repeats(rng):
    source = triplets(rng, 2000, 513_000)
    prepared, wanted = spbench.prepare(source).tobcoo(), source.tocsr()
    assert prepared.nse == wanted.nnz < 513_000
    np.testing.assert_array_equal(prepared.indices[:, 1], wanted.indices)
    assert_close(prepared.data, wanted.data)
