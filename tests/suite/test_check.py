import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy.sparse import csr_array

from spbench.benchmarks.common import references
from spbench.benchmarks.common.check import check
from spbench.benchmarks.common.inputs import seeded
from spbench.harness import Wrong


def full_rows(rows, length, scale=1.0, dtype=np.float32):
    a = seeded((rows, length), dtype, seed=3) * dtype(scale)
    return a, seeded((length,), dtype, seed=4)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("length", [1, 2, 7, 300, 100_000])
def test_the_least_accurate_order_of_summation_passes(length, dtype):
    a, x = full_rows(500_000 // length, length, dtype=dtype)
    expected = references.product(csr_array(a), x)
    result = np.cumsum(a * x, axis=1, dtype=dtype)[:, -1]
    assert (np.abs(result - expected.value) < expected.tolerance / 2).all()


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("length", [1, 300, 100_000])
def test_one_dropped_entry_is_caught_at_any_scale(length, scale):
    a, x = full_rows(3, length, scale)
    expected = (references.product(csr_array(a), x),)
    check(a @ x, expected)
    a[1, np.abs(a[1] * x).argmin()] = 0
    with pytest.raises(Wrong, match=r"off in 1 of 3 values; at \[1\]"):
        check(a @ x, expected)


def test_a_large_row_does_not_excuse_a_small_one():
    a, x = csr_array(np.diag(np.float32([1e12, 1e-12]))), np.ones(2, np.float32)
    with pytest.raises(Wrong):
        check(np.float32([1e12, 0]), (references.product(a, x),))


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (np.float32([1, np.nan]), "it is nan"),
        (np.float32([[1], [1]]), "has shape"),
        ((np.ones(2), np.ones(2)), "2 outputs"),
    ],
)
def test_malformed_results_are_wrong(result, reason):
    with pytest.raises(Wrong, match=reason):
        check(result, (references.product(csr_array(np.eye(2)), np.ones(2)),))


def test_a_sparse_result_may_have_any_order_and_padding_but_no_stray_value():
    u, v = np.float32([[1], [2]]), np.float32([[3, 4]])
    expected = (references.sampled_product(csr_array(np.eye(2)), u, v),)

    def result(third_position):
        indices = jnp.array([[1, 1], [0, 0], third_position])
        return BCOO((jnp.array([8.0, 3.0, 5.0]), indices), shape=(2, 2))

    check(result([2, 2]), expected)
    with pytest.raises(Wrong, match="outside the expected pattern"):
        check(result([0, 1]), expected)
