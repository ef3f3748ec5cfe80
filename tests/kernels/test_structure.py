"""The kernels that only some structures reach, and the gradients made in one pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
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
from oracle import with_data as on

import spbench
from spbench.kernels.operands.conversion import arrays_of, to_bcoo
from spbench.kernels.operands.matrix_like import tracing_indices


def like_rows(rng):
    """Neighbours with the same columns in groups of one to seven, and some that differ in one."""
    stored = np.repeat(rng.random((60, 300)) < 0.25, rng.integers(1, 8, 60), axis=0)
    for row in stored[::11]:
        row[100:200] = np.roll(row[100:200], 1)
    return stored


def banded_groups(rng):
    return sp.kron(
        sp.diags_array([1.0] * 19, offsets=range(-9, 10), shape=(150, 150)), np.ones((3, 3))
    )


STRUCTURES = {
    "like rows": like_rows,
    "banded groups": banded_groups,
    "pruned": lambda rng: rng.random((90, 1100)) < rng.choice([0.02, 0.11, 0.2, 0.6], (90, 1)),
    "short columns": lambda rng: rng.random((1300, 2000)) < np.r_[0.001, 1, [0.002] * 1998],
}


def made(rng, structure, dtype=np.float32):
    coo = sp.csr_array(STRUCTURES[structure](rng)).tocoo()
    positions = jnp.asarray(np.stack([coo.row, coo.col], axis=1), np.int32)
    return BCOO((jnp.asarray(numbers(rng, coo.nnz, dtype)), positions), shape=coo.shape)


@tracing_indices(jax.jit)
def both_ways(a, x, y):
    """a @ x and y.T @ a, each with both its gradients."""
    right, pull_right = jax.vjp(lambda v, x: spbench.matmul(on(a, v), x), a.data, x)
    left, pull_left = jax.vjp(lambda v, y: spbench.matmul(y.T, on(a, v)).T, a.data, y)
    return [right, left, *pull_right(y), *pull_left(x), spbench.matmul(a, x)]


def check(rng, each_isa, a, name, widths):
    matrix, operand = dense(a), convert(a, name)
    pattern = to_bcoo(operand)
    for width in widths:
        x, y = (numbers(rng, (size, width), a.dtype) for size in a.shape[::-1])
        right, left, sampled = matrix @ x, matrix.T @ y, at_positions(y @ x.T, pattern)
        expected = [right, left, sampled, left, sampled, right, right]
        for _ in each_isa():
            jax.tree.map(assert_same, both_ways(operand, x, y), expected)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_structures(rng, each_isa, structure, name):
    check(rng, each_isa, made(rng, structure), name, [1, 67])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("structure", ["like rows", "short columns"])
@pytest.mark.cpu_only
def test_types_and_widths(rng, x64, each_isa, structure, dtype):
    check(rng, each_isa, made(rng, structure, dtype), "bcoo", [3, 17, 130])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["bcoo", "bcsr"])
def test_short_columns_with_repeats_and_padding(rng, each_isa, name, order):
    check(rng, each_isa, messy(rng, (900, 1500), 6000, order=order), name, [40])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.cpu_only
def test_a_result_too_large_for_the_cache(rng, each_isa, name):
    check(rng, each_isa, messy(rng, (17_000, 50), 30_000, order="nearly"), name, [128])


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_corrupt_indices_stay_in_bounds_and_results_repeat(rng, each_isa, structure, name):
    a = convert(made(rng, structure), name)
    x, y = (rng.standard_normal((size, 67), np.float32) for size in a.shape[::-1])
    first = both_ways(a, x, y)
    for _ in range(5):
        jax.tree.map(np.testing.assert_array_equal, both_ways(a, x, y), first)

    values, *index = arrays_of(a)
    extremes = np.array([-(2**31), -2, -1, 0, *a.shape, a.nse, a.nse // 2, 2**31 - 1], np.int32)
    listed = tracing_indices(jax.jit)(lambda a: to_bcoo(a).indices)
    for _ in each_isa():
        for share in (0.002, 0.3):
            damaged = (
                np.where(rng.random(i.shape) < share, rng.choice(extremes, i.shape), i)
                for i in index
            )
            bad = with_arrays(a, [values, *damaged])
            results = both_ways(bad, x, y), both_ways(bad, x[:, :1], y[:, :1]), listed(bad)
            assert jax.block_until_ready(results)[0][0].shape == y.shape


def calls(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return sorted(
        line.split("@spbench_")[1].split("(")[0]
        for line in text.splitlines()
        if "@spbench_" in line
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("transposed", [False, True])
def test_only_the_gradients_that_are_used_are_made(rng, name, transposed):
    a = convert(messy(rng, (90, 90), 500), name)
    values, x, y = a.data, numbers(rng, (90, 5)), numbers(rng, (90, 5))

    def pulled(a, values, x, y):
        def product(v, x):
            return spbench.matmul(x.T, on(a, v)).T if transposed else spbench.matmul(on(a, v), x)

        return jax.vjp(product, values, x)[1](y)

    assert calls(pulled, a, values, x, y) == ["matmul_gradients"]
    for i, kernel in enumerate(["sampled_matmul", "matmul"]):
        one = jax.jit(lambda *arguments, i=i: pulled(*arguments)[i])
        assert calls(one, a, values, x, y) == [kernel]
        assert_same(one(a, values, x, y), pulled(a, values, x, y)[i])


def transformations(f, v, x, y):
    def loss(v, x):
        return (f(v, x) ** 2).sum()

    def pull(v, x, y):
        return jax.vjp(f, v, x)[1](y)

    def push(v, x):
        return jax.jvp(f, (v, x), (2 * v, x + 1))[1]

    gradients, vs, xs = jax.grad(loss, (0, 1)), jnp.stack([v, v - 1]), jnp.stack([x, 2 - x])
    return [
        push(v, x),
        jax.grad(lambda v, x: (push(v, x) * y).sum(), (0, 1))(v, x),
        jax.jvp(gradients, (v, x), (v + 1, x - 1)),
        jax.grad(lambda v, x: sum((g * g).sum() for g in pull(v, x, y)), (0, 1))(v, x),
        jax.linear_transpose(lambda y: pull(v, x, y), y)((v + 1, x - 1)),
        jax.linear_transpose(lambda v, x: pull(v, x, y), v, x)((v + 1, x - 1)),
        jax.linear_transpose(lambda dx: jax.jvp(f, (v, x), (0 * v, dx))[1], x)(y),
        jax.vmap(pull, (0, None, None))(vs, x, y),
        jax.vmap(pull, (None, 0, None))(v, xs, y),
        jax.vmap(push, (0, None))(vs, x),
        jax.grad(lambda vs, x: jax.vmap(loss, (0, None))(vs, x).sum(), (0, 1))(vs, x),
        jax.grad(lambda vs, xs: jax.vmap(loss)(vs, xs).sum(), (0, 1))(vs, xs)[1],
        jax.grad(jax.checkpoint(loss), (0, 1))(v, x),
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_transformations_of_both_gradients(rng, name):
    a = convert(messy(rng, (40, 30), 150), name)
    v, x, y = (jnp.asarray(numbers(rng, shape)) for shape in (a.nse, (30, 3), (40, 3)))
    found, expected = (
        jax.jit(transformations, static_argnums=0)(f, v, x, y)
        for f in (
            lambda v, x: spbench.matmul(on(a, v), x),
            lambda v, x: spbench.todense(on(a, v)) @ x,
        )
    )
    jax.tree.map(assert_same, found, expected)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32, np.bool_])
def test_new_values_of_any_type_come_back(rng, dtype):
    lengths = np.r_[300, 0, [3] * 40, 129, [7] * 30]  # Slices with one row, and with sixteen.
    prepared = spbench.prepare(np.float32(rng.random((73, 400)) < lengths[:, None] / 400))
    values = numbers(rng, (2, prepared.nse), dtype)
    stacked = jax.vmap(prepared.with_values)(values)
    assert_same(jax.vmap(lambda p: p.data)(stacked), values)
    expected = dense(BCOO((values[0], prepared.tobcoo().indices), shape=prepared.shape))
    assert_same(prepared.with_values(values[0]) @ np.ones(400, np.float32), expected.sum(1))
