"""A `Prepared` with tiles of rows, as it is made for a GPU. The CPU's kernels pass over them."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from oracle import assert_same, numbers

import spbench
from spbench.kernels.backends import table
from spbench.kernels.operands.preparing import tiling

pytestmark = pytest.mark.native

LENGTHS = {
    "rows that fill tiles": [256, 0, 0, 257, 4, 252, 1, 255, 129, 127, 512, 1024],
    "rows in pieces": [3, 1025, 2900, 0, 0, 1100],
    "runs of empty rows": np.concatenate([[0] * gap + [3] for gap in (700, 63, 64, 65)]),
    "short rows": np.arange(300) % 7,
}


@pytest.fixture(autouse=True)
def _for_a_gpu():
    with table.assume_checked("cuda"):
        yield


def with_lengths(rng, lengths, width=3000):
    cols = np.concatenate([np.sort(rng.permutation(width)[:length]) for length in lengths])
    offsets = np.append(0, np.cumsum(lengths))
    return scipy.sparse.csr_array((numbers(rng, len(cols)), cols, offsets), (len(lengths), width))


def handlers(f, *arguments):
    lowered = jax.jit(f).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    return [line for line in lowered.splitlines() if "custom_call @spbench" in line]


@pytest.mark.parametrize("columns", [1, 3, 8, 136])
@pytest.mark.parametrize("lengths", LENGTHS)
def test_products_and_sums_either_way_round(rng, each_isa, lengths, columns):
    source = with_lengths(rng, LENGTHS[lengths])
    x, y = (numbers(rng, (size, columns)) for size in source.shape[::-1])

    @jax.jit
    def results(a):
        return a @ x, a.T @ y, spbench.sum(a, 1), spbench.sum(a, 0)

    for a in (spbench.prepare(source), spbench.prepare(source.T).T)[: 2 - (columns > 8)]:
        assert len(a._tiles) == 7
        for _ in each_isa():
            wanted = source @ x, source.T @ y, source.sum(1), source.sum(0)
            jax.tree.map(assert_same, results(a), wanted)


@pytest.mark.parametrize("columns", [(), (5,), (16,)])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float64])
def test_a_sum_is_rounded_once(rng, each_isa, x64, dtype, columns):
    source = abs(with_lengths(rng, [3000, 900, 2]))
    a, x = spbench.prepare(source).astype(dtype), abs(numbers(rng, (3000, *columns), dtype))
    for _ in each_isa():
        out = jax.jit(spbench.matmul)(a, x)
        assert out.dtype == dtype
        assert_same(out, (source @ x.astype(float)).astype(dtype))


def test_batches_of_values_and_gradients(rng, each_isa):
    source = with_lengths(rng, [1100, 5, 0, 40], 1200)
    a, values = spbench.prepare(source), numbers(rng, (3, source.nnz))
    x, y = numbers(rng, (1200, 4)), numbers(rng, (4, 4))
    step = jax.vmap(jax.grad(lambda v, x: ((a.with_values(v) @ x) * y).sum(), (0, 1)), (0, None))
    matrices = [scipy.sparse.csr_array((v, source.indices, source.indptr), a.shape) for v in values]
    for _ in each_isa():
        dv, dx = jax.jit(step)(values, x)
        assert_same(dv[2], (y @ x.T)[source.tocoo().coords])
        assert_same(dx, np.stack([matrix.T @ y for matrix in matrices]))
        out = jax.jit(jax.vmap(lambda v: a.with_values(v) @ x))(values)
        assert_same(out, np.stack([matrix @ x for matrix in matrices]))


@pytest.mark.parametrize("seed", range(4))
def test_corrupt_tiles_stay_in_bounds(rng, each_isa, seed):
    """The sanitizers judge this. Afterwards the device must still give right results."""
    source = with_lengths(rng, [1100, 5, 0, 300, *[4] * 80], 1200)
    rng, a = np.random.default_rng(seed), spbench.prepare(source)

    def corrupt(array):
        wild = rng.choice([-1, -(2**31), 2**31 - 1, 0, 1, 84, 1200, 1725, 1726], array.shape)
        return jnp.where(rng.random(array.shape) < 0.3, wild.astype(np.int32), array)

    arrays = jax.tree.map(corrupt, {"_index": a._index, "_tiles": a._tiles})
    both = jax.jit(lambda a, x: (a @ x[:, 0], a.T @ (a @ x)))
    for _ in each_isa():
        jax.block_until_ready(both(dataclasses.replace(a, **arrays), jnp.ones((1200, 4))))
        assert_same(both(a, jnp.ones((1200, 4)))[0], source.sum(1))


@pytest.mark.cpu_only
def test_which_kernels_a_gpu_gets(rng, monkeypatch):
    source, x = with_lengths(rng, [9, 5], 20), jnp.ones((20, 2), jnp.bfloat16)
    a = pickle.loads(pickle.dumps(spbench.prepare(source).astype(jnp.bfloat16)))
    calls = handlers(lambda a, x: a.T @ (a @ x), a, x)
    assert ["cuda_row_matmul" in call and "f32" not in call for call in calls] == [True] * 2

    wide = spbench.prepare(scipy.sparse.eye_array(2, 10**6))  # Its transpose is not stored.
    assert "cuda_matmul" in handlers(lambda a: a.T @ x[:2], wide)[0]
    monkeypatch.setenv("SPBENCH_CUDA_KERNELS", "entries")
    assert "cuda_matmul" in handlers(spbench.matmul, spbench.prepare(source), x)[0]
    monkeypatch.setenv("SPBENCH_CUDA_KERNELS", "row")
    with pytest.raises(ValueError, match="SPBENCH_CUDA_KERNELS is 'row'"):
        spbench.prepare(source)


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(5))
def test_tiles_cover_each_row_once_within_their_limits(seed):
    lengths = (np.random.default_rng(seed).pareto(0.7, 2000) * (seed % 3)).clip(0, 5000).astype(int)
    offsets = np.append(0, lengths.cumsum())
    tiles, piece_rows = tiling._cut(offsets, 1024)
    rows, slots, pieces = tiles.T
    assert tiles[[0, -1], :2].tolist() == [[0, 0], [2000, offsets[-1]]]
    assert np.diff(rows).max() <= 64 and 0 <= np.diff(slots).min() <= np.diff(slots).max() <= 1024
    assert (np.diff(slots)[np.diff(rows) > 1] <= 256).all()
    assert (slots == offsets[rows])[pieces < 0].all()
    assert piece_rows.tolist() == [*rows[pieces >= 0], -1]
    assert {*piece_rows[:-1]} == {*np.flatnonzero(lengths > 1024)}
