"""What is hard for kernels that cut the entries into equal tiles, as the CUDA ones do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from oracle import assert_same, at_positions, messy, numbers
from target import OURS

import spbench

LENGTHS = {
    "rows that end with tiles": [128, 0, 0, 256, 4, 124, 1, 127, 129, 127, 32, 96],
    "runs of empty rows": np.concatenate([[0] * gap + [3] for gap in (40_000, 31, 32, 33, 1025)]),
    "a gap after each entry": np.tile([1] + [0] * 70, 300),
    "single entries": [1] * 1000,
    "empty rows at the end": [200] + [0] * 2000,
}


@jax.jit
def product_and_gradients(a, x, y):
    return (
        spbench.matmul(a, x, backend=OURS),
        *spbench.grad(lambda a, x: (spbench.matmul(a, x, backend=OURS) * y).sum(), (0, 1))(a, x),
    )


@pytest.mark.parametrize("lengths", LENGTHS)
def test_compressed_rows(rng, each_isa, lengths):
    """The entries before the first offset and after the last one belong to no row."""
    before, after = 128 if "tiles" in lengths else 5, 300
    indptr = np.append(0, np.cumsum(LENGTHS[lengths])).astype(np.int32)
    shape, nse = (len(indptr) - 1, 9), indptr[-1]
    data, cols = numbers(rng, nse), rng.integers(0, 9, nse, np.int32)
    matrix = scipy.sparse.csr_array((data, cols, indptr), shape)
    rows = np.repeat(np.arange(shape[0]), LENGTHS[lengths])
    padded = np.pad(data, (before, after), constant_values=np.nan), np.pad(cols, (before, after))
    a = BCSR((*padded, indptr + before), shape=shape)
    for columns in (1, 8):
        x, y = numbers(rng, (9, columns)), numbers(rng, (shape[0], columns))
        for _ in each_isa():
            out, da, dx = product_and_gradients(a, x, y)
            assert_same(out, matrix @ x)
            assert_same(dx, matrix.T @ y)
            assert_same(da.data, np.pad((y[rows] * x[cols]).sum(1), (before, after)))


@pytest.mark.slow
@pytest.mark.parametrize("columns", [1, 4, 133])
def test_batches_whose_items_are_not_aligned(rng, each_isa, columns):
    """Values, indices and x each vary along other axes, and there are more tiles than warps."""
    items = [messy(rng, (11, 7), 1301, order="rows") for _ in range(3)]
    patterns = np.stack([item.indices for item in items])
    data, x = numbers(rng, (5, 1, 2, 1301)), numbers(rng, (1, 3, 2, 7, columns))
    a = BCOO((data, patterns[None, :, None]), shape=(5, 3, 2, 11, 7))
    y, matrix = numbers(rng, (5, 3, 2, 11, columns)), np.asarray(a.todense())
    wanted = np.zeros_like(data)
    for (i, j, k), product in zip(np.ndindex(5, 3, 2), (y @ x.mT).reshape(-1, 11, 7), strict=True):
        wanted[i, 0, k] += at_positions(product, items[j])
    for _ in each_isa():
        out, da, dx = product_and_gradients(a, x, y)
        assert_same(out, matrix @ x)
        assert_same(dx, (matrix.mT @ y).sum(0, keepdims=True))
        assert_same(da.data, wanted)


def test_more_items_than_a_grid_has_rows(rng, each_isa):
    data, indices = numbers(rng, (66_000, 3)), np.array([[[0, 0], [1, 1], [1, 0]]], np.int32)
    a = BCOO((jnp.asarray(data), indices), shape=(66_000, 2, 2))
    for _ in each_isa():
        out = spbench.sum(a, 2, backend=OURS)
        assert_same(out, np.stack([data[:, 0], data[:, 1] + data[:, 2]], axis=1))
