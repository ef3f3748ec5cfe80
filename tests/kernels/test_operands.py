"""Shapes, layouts, types and mistakes, against what dense JAX does."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from oracle import FORMATS, assert_same, convert, dense, messy, numbers

import spbench


def layouts(matrix):
    """The array as a BCOO and a BCSR with each split into batch, sparse and dense axes."""
    for n_batch in range(matrix.ndim + 1):
        for n_sparse in range(matrix.ndim - n_batch + 1):
            batch, sparse = matrix.shape[:n_batch], matrix.shape[n_batch : n_batch + n_sparse]
            count = math.prod(sparse)
            data = matrix.reshape(*batch, count, *matrix.shape[n_batch + n_sparse :])
            grid = np.array(list(np.ndindex(sparse)), np.int32).reshape(count, n_sparse)
            indices = np.broadcast_to(grid, (*batch, count, n_sparse))
            yield BCOO((data, indices), shape=matrix.shape)
            if n_sparse == 2:
                indptr = np.arange(0, count + 1, sparse[1], np.int32)
                indptr = np.broadcast_to(indptr, (*batch, len(indptr)))
                yield BCSR((data, indices[..., 1], indptr), shape=matrix.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "others"),
    [
        ((4,), [(4,), (4, 4), (2, 4, 4)]),
        ((4, 4), [(4,), (4, 4), (2, 1, 4, 4)]),
        ((2, 4, 4), [(4,), (2, 4, 4), (3, 1, 4, 4)]),
        ((1, 2, 4, 4), [(3, 2, 4, 4)]),
    ],
)
def test_every_layout_and_broadcast(rng, shape, others):
    matrix = numbers(rng, shape)
    xs = [numbers(rng, other) for other in others]
    operands = list(layouts(matrix))[:: {3: 2, 4: 4}.get(len(shape), 1)]
    all_axes = [None, 0, -1, *([(0, 2)] if len(shape) > 2 else [])]

    def run(a, module):
        products = [(module.matmul(a, x), module.matmul(x, a)) for x in xs]
        whole = a if module is np else spbench.todense(a)
        return [whole, *itertools.chain(*products), *(module.sum(a, axis) for axis in all_axes)]

    for a in operands:
        for actual, wanted in zip(
            jax.jit(run, static_argnums=1)(a, spbench), run(matrix, np), strict=True
        ):
            assert_same(actual, wanted)


@pytest.mark.slow
def test_sampled_product_in_every_layout(rng):
    u, v = numbers(rng, (2, 3, 5)), numbers(rng, (5, 4))
    for pattern in layouts(np.zeros((2, 3, 4), np.float32)):
        assert_same(spbench.todense(spbench.sampled_matmul(u, v, pattern)), u @ v)


@pytest.mark.parametrize(("data_batch", "index_batch"), [(1, 3), (3, 1), (1, 1)])
def test_broadcast_batch(rng, data_batch, index_batch):
    indices = jnp.asarray(rng.integers(-6, 7, (index_batch, 12, 2)))
    a = BCOO((jnp.asarray(numbers(rng, (data_batch, 12))), indices), shape=(3, 5, 4))
    matrix = np.asarray(a.todense())
    assert_same(spbench.todense(a), matrix)
    for shape in [(4,), (3, 4, 2)]:
        x = numbers(rng, shape)
        assert_same(spbench.matmul(a, x), matrix @ x)
    for axis in (0, 1, 2, None):
        assert_same(spbench.sum(a, axis), matrix.sum(axis))


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_index_types(x64, dtype):
    info = np.iinfo(dtype)
    rows = [0, 100, info.max, info.min, 2**32 + 1 if info.bits == 64 else 3, -1 if info.min else 1]
    indices = np.array([[row, 120] for row in rows], dtype)
    a = BCOO((jnp.arange(1.0, 7.0), jnp.asarray(indices)), shape=(300, 300))
    expected = np.zeros(300)
    for value, row in enumerate(rows, 1):
        if -300 <= row < 300:
            expected[row] += value
    assert_same(spbench.matmul(a, jnp.ones(300)), expected)
    assert_same(spbench.sum(spbench.prepare(a), 1), expected)


def test_positions_beyond_32_bits(rng):
    n = 100_000
    a = BCOO((jnp.array([2.0, 3.0]), jnp.array([[n - 1, n - 1], [n - 1, 0]])), shape=(n, n))
    for operand in (a, spbench.prepare(a)):
        assert spbench.matmul(operand, jnp.ones(n))[-1] == 5
        assert spbench.sum(operand) == 5


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("float32", "complex64"),
        ("int32", "int32"),
        ("int8", "float32"),
        ("bfloat16", "bfloat16"),
        ("float16", "float32"),
        ("bool", "bool"),
        ("bool", "float32"),
    ],
)
def test_types_promote_as_dense(rng, name, left, right):
    a = messy(rng, (20, 8), 60, jnp.dtype(left))
    matrix, x = jnp.asarray(dense(a), left), numbers(rng, (8, 3), jnp.dtype(right))
    a = convert(a, name)
    pairs = [(spbench.matmul(a, x), matrix @ x), (spbench.sum(a, 0), matrix.sum(0))]
    for actual, wanted in [*pairs, (spbench.sum(a), matrix.sum())]:
        assert actual.dtype == wanted.dtype
        assert_same(actual, wanted)


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_accumulates_in_float32(backend, dtype):
    a = BCOO.fromdense(jnp.ones((1, 4096), dtype))
    assert spbench.matmul(a, jnp.ones(4096, dtype), backend=backend)[0] == 4096
    assert spbench.sum(a, backend=backend) == 4096


def test_dense_operands_are_fine_too():
    x = np.arange(6.0).reshape(2, 3)
    assert_same(spbench.matmul(x, x.T), x @ x.T)
    assert_same(spbench.sum(x, 0), x.sum(0))
    assert_same(spbench.todense(scipy.sparse.csr_array(x)), x)


EYE = BCOO.fromdense(np.eye(3, dtype=np.float32))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: spbench.matmul(EYE, np.ones(4)), ValueError, r"\(3, 3\) and \(4,\)"),
        (lambda: spbench.matmul(EYE, 2.0), ValueError, "scalar"),
        (lambda: spbench.matmul(EYE, np.ones(3), backend="mkl"), ValueError, "no back end 'mkl'"),
        (lambda: spbench.matmul(scipy.sparse.eye(3), np.ones(3)), TypeError, "spbench.prepare"),
        (lambda: spbench.sum(EYE, 2), ValueError, "axis 2 is out of bounds"),
        pytest.param(
            lambda: spbench.sum(EYE.astype(int), backend="native"),
            ValueError,
            "no kernel for int32",
            marks=pytest.mark.native,
        ),
        (lambda: spbench.sampled_matmul(np.eye(2), np.eye(2), EYE), ValueError, "pattern's shape"),
        (lambda: spbench.sampled_matmul(np.eye(3), np.eye(3), np.eye(3)), TypeError, "pattern"),
        (lambda: jax.jit(spbench.prepare)(EYE), TypeError, "with_values"),
        (lambda: spbench.prepare(np.ones(3)), ValueError, "takes a matrix"),
        (lambda: spbench.prepare(EYE).with_values(np.ones(2)), ValueError, "stores 3 entries"),
        (lambda: spbench.grad(spbench.sum, 1)(EYE), TypeError, "argnums=1"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
