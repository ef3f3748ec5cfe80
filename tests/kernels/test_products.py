"""Every layout, back end and instruction set against NumPy."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from oracle import (
    FORMATS,
    ORDERS,
    assert_same,
    at_positions,
    convert,
    dense,
    messy,
    numbers,
    with_arrays,
)
from target import ON_DEVICE, OURS, TARGET

import spbench
from spbench.kernels.backends import table, xla
from spbench.kernels.operands.conversion import arrays_of
from spbench.kernels.operands.matrix_like import tracing_indices

DTYPES = [np.float32, np.float64]
DTYPES += [pytest.param(t, marks=pytest.mark.cpu_only) for t in (np.complex64, np.complex128)]


def check_all(rng, a, name, columns, each_isa, backend=OURS):
    """Checks the product, its transpose, the sampled product and the sums of a 2-D BCOO."""
    matrix, operand = dense(a), convert(a, name)
    pattern = operand.tobcoo() if isinstance(operand, spbench.Prepared) else a
    xs = [numbers(rng, (a.shape[1], k), a.dtype) for k in columns]
    ys = [numbers(rng, (k, a.shape[0]), a.dtype) for k in columns]

    @jax.jit
    def run(operand, pattern, xs, ys):
        results = [spbench.sum(operand, axis, backend=backend) for axis in (0, 1, None)]
        for x, y in zip(xs, ys, strict=True):
            results.append(spbench.matmul(operand, x, backend=backend))
            results.append(spbench.matmul(y, operand, backend=backend))
            on = operand if name == "blocks" else pattern
            results.append(spbench.sampled_matmul(y.T, x.T, on, backend=backend).data)
        return results

    expected = [matrix.sum(axis) for axis in (0, 1, None)]
    for x, y in zip(xs, ys, strict=True):
        expected += [matrix @ x, y @ matrix, at_positions(y.T @ x.T, pattern)]
    for _ in each_isa() if backend == "native" else [None]:
        for actual, wanted in zip(run(operand, pattern, xs, ys), expected, strict=True):
            assert actual.dtype == a.dtype
            assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMATS)
def test_every_panel_width(rng, x64, each_isa, name, dtype):
    columns = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 32, 40, 57, 64, 100, 120, 131]
    check_all(rng, messy(rng, (70, 300), 4000, dtype, "rows"), name, columns, each_isa)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((600, 900), np.float32), pytest.param((4000, 50), np.complex64, marks=pytest.mark.cpu_only)],
)
def test_threaded_bcoo_in_any_order(rng, each_isa, order, shape, dtype):
    check_all(rng, messy(rng, shape, 120_000, dtype, order), "bcoo", [1, 3, 40], each_isa)


@pytest.mark.parametrize("name", FORMATS)
def test_threaded_with_short_rows(rng, each_isa, name):
    a = messy(rng, (30_000, 200), 150_000, order="nearly")
    check_all(rng, a, name, [1, 2, 24], each_isa)


@pytest.mark.parametrize("name", FORMATS)
def test_one_huge_row(rng, each_isa, name):
    check_all(rng, messy(rng, (1, 50_000), 100_000, order="rows"), name, [1, 9], each_isa)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("structure", ["banded", "blocks", "long_runs"])
def test_regular_structure(rng, x64, each_isa, structure, dtype):
    mask = {
        "banded": lambda: scipy.sparse.diags_array(
            [1.0] * 4, offsets=[-20, 0, 1, 9], shape=(99, 99)
        ),
        "blocks": lambda: np.kron(rng.random((6, 9)) < 0.3, np.ones((16, 16))),
        "long_runs": lambda: np.kron(rng.random((20, 9)) < 0.4, np.ones((1, 150))),
    }[structure]()
    a = BCOO.from_scipy_sparse(scipy.sparse.coo_array(mask))
    a = BCOO((jnp.asarray(numbers(rng, a.nse, dtype)), a.indices), shape=a.shape)
    check_all(rng, a, "prepared", [1, 5], each_isa)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_xla_backend(rng, each_isa, name, dtype):
    # 300 columns make several chunks and a remainder.
    check_all(rng, messy(rng, (90, 200), 12_000, dtype), name, [1, 300], each_isa, "xla")


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("shape", "nse"), [((4, 5), 0), ((0, 5), 6), ((4, 0), 6)])
def test_empty(rng, each_isa, backend, name, shape, nse):
    turns = functools.partial(each_isa, launches=False)
    check_all(rng, messy(rng, shape, nse), name, [0, 1, 3], turns, backend)


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("columns", [1, 19])
def test_only_stored_entries_meet_infinity(backend, name, columns):
    n = 64
    positions = [(i, j) for i in range(n) for j in range(1, 3 + (i % 16 == 3))] + [(5, 0)]
    data = jnp.ones(len(positions)).at[-1].set(0)
    a = convert(BCOO((data, jnp.array(positions)), shape=(n, n)), name)
    x = jnp.ones((n, columns)).at[0].set(jnp.inf)
    out = np.asarray(spbench.matmul(a, x, backend=backend))
    assert np.isnan(out[5]).all()
    assert np.isfinite(np.delete(out, 5, axis=0)).all()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.cpu_only
def test_results_repeat_bit_for_bit(rng, name):
    a = messy(rng, (2000, 2000), 200_000, order="nearly")
    a = convert(BCOO((a.data * rng.random(a.nse, np.float32), a.indices), shape=a.shape), name)
    for columns in (1, 20):
        x = jnp.asarray(rng.random((2000, columns), np.float32))
        run = jax.jit(lambda a, x: spbench.matmul(spbench.matmul(a, x).T, a))
        assert len({np.asarray(run(a, x)).tobytes() for _ in range(10)}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bcsr", "prepared"])
def test_corrupt_index_arrays_stay_in_bounds(rng, each_isa, name):
    """The values are undefined. The process must survive, and `make sanitize` stay quiet."""
    a = convert(messy(rng, (500, 400), 30_000), name)
    leaves = arrays_of(a)
    other = messy(rng, (400, 3), 200)

    @tracing_indices(jax.jit)
    def run(a, x):
        loss = spbench.grad(lambda a, x: spbench.matmul(a, x).sum(), (0, 1))
        square = spbench.grad(lambda a: spbench.matmul(a, other, nse=2000).data.sum())
        reductions = [f(a, axis) for f in (spbench.sum, spbench.max) for axis in (0, 1)]
        return [
            spbench.matmul(a, x),
            loss(a, x)[0].data,
            loss(a, x)[1],
            square(a).data,
            *reductions,
        ]

    extremes = [-(2**31), -401, -2, -1, 0, 385, 399, 400, 485, 499, 500, 29_999, 10**6, 2**31 - 1]
    for _ in each_isa():
        for share in (0.02, 0.5):
            damaged = [
                np.where(rng.random(x.shape) < share, rng.choice(extremes, x.shape), x)
                for x in leaves[1:]
            ]
            bad = with_arrays(a, [leaves[0], *(x.astype(np.int32) for x in damaged)])
            for columns in (1, 20):
                out = jax.block_until_ready(run(bad, jnp.ones((400, columns))))
                assert out[0].shape == (500, columns)


@pytest.mark.native
def test_arrays_of_the_wrong_length_are_refused(rng):
    a = spbench.prepare(messy(rng, (500, 400), 3000))
    leaves = arrays_of(a)
    cut = 2 if TARGET == "cpu" else 0  # CUDA's handler may be given positions for the offsets.
    leaves[cut] = leaves[cut][:-16]
    with pytest.raises(Exception, match="wrong shape"):
        spbench.matmul(with_arrays(a, leaves), jnp.ones(400)).block_until_ready()


@pytest.mark.parametrize("backend", ["native", "xla"])
def test_no_temporary_of_entries_by_columns(backend):
    nse, n, k = 1_000_000, 20_000, 256

    def loss(data, indices, x):
        return spbench.matmul(BCOO((data, indices), shape=(n, n)), x, backend=backend).sum()

    shapes = [((nse,), np.float32), ((nse, 2), np.int32), ((n, k), np.float32)]
    arguments = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    compiled = jax.jit(jax.value_and_grad(loss, (0, 2))).lower(*arguments).compile()
    chunks = 3 * xla.ACCELERATOR_CHUNK_ELEMENTS if ON_DEVICE and backend == "xla" else 0
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * (4 * n * k + chunks)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["pallas", "xla"])
@pytest.mark.parametrize(
    ("shape", "nse", "columns"),
    [
        ((300, 140), 900, [1, 130, 600]),
        ((1500, 900), 25, [2]),
        ((4, 5), 0, [0, 3]),
        ((0, 5), 6, [3]),
    ],
    ids=["ragged", "empty block rows", "no entries", "no rows"],
)
def test_blocks(rng, each_isa, backend, shape, nse, columns):
    check_all(rng, messy(rng, shape, nse), "blocks", columns, each_isa, backend)


@pytest.mark.parametrize("name", FORMATS)
def test_xla_as_lowered_for_accelerators(rng, monkeypatch, each_isa, name):
    monkeypatch.setattr(xla, "_CHUNK_ELEMENTS", 0)
    tuned = {
        kernel: partial(getattr(xla, kernel), room=5000) for kernel in ("matmul", "sampled_matmul")
    }
    monkeypatch.setattr(table, "_kernel", lambda entry, name, _: (entry.kernels | tuned)[name])
    check_all(rng, messy(rng, (91, 200), 3000), name, [1, 7], each_isa, "xla")
