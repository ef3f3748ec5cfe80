"""Tests that need several devices. test_devices.py runs them in a process that has eight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse import BCOO
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from oracle import FORMATS, assert_same, convert, dense, messy, numbers, with_data

import spbench
from spbench.matrices import power_law

RNG = np.random.default_rng(0)
A, V = messy(RNG, (8, 1000), 400), numbers(RNG, 1000)


def mesh_of(*shape, kind=AxisType.Explicit):
    names = ("x", "y")[: len(shape)]
    devices = jax.devices()[: np.prod(shape)]
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=devices)


def assert_as_dense(product, a=A, x=V, jit=True):
    """Values, and gradients for the stored values and for x."""

    def results(product):
        loss = jax.value_and_grad(lambda v, x: (product(with_data(a, v), x) ** 2).sum(), (0, 1))
        return (jax.jit(loss) if jit else loss)(a.data, x)

    jax.tree.map(assert_same, results(product), results(lambda a, x: spbench.todense(a) @ x))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(
    "product",
    [
        spbench.sparsify(jax.pmap(lambda row, v: row @ v, in_axes=(0, None)), on_dense="error"),
        spbench.pmap(lambda row, v: row.todense() @ v, in_axes=(0, None)),
        spbench.pmap(spbench.matmul, in_axes=(0, None)),
    ],
    ids=["sparsify", "todense", "matmul"],
)
def test_a_row_for_each_device(product, jit):
    assert_as_dense(product, jit=jit)


@pytest.mark.parametrize("name", [*FORMATS, "batched"])
def test_pmap_with_collectives_and_sparse_results(name):
    a = BCOO.fromdense(dense(A), n_batch=1) if name == "batched" else convert(A, name)

    def f(row, *, scale):
        return lax.psum(spbench.sum(row), "i"), with_data(row, row.data * scale)

    totals, scaled = spbench.pmap(f, "i")(a, scale=jnp.arange(8.0))
    assert_same(totals, np.full(8, dense(A).sum()))
    assert_same(spbench.todense(scaled), dense(A) * np.arange(8)[:, None])


def test_pmap_over_columns_and_with_traced_indices():
    f = spbench.pmap(
        lambda tree: spbench.matmul(tree["a"], tree["v"]), in_axes=({"a": 1, "v": None},)
    )
    assert_same(jax.jit(f)({"a": A.T, "v": V}), dense(A) @ V)
    with pytest.raises(ValueError, match="needs 1000 devices"):
        spbench.pmap(spbench.sum)(A.T)


@pytest.mark.parametrize("name", ["bcoo", "bcsr", "prepared"])
def test_gradient_of_a_product_inside_shard_map(name):
    mesh, x = mesh_of(4, kind=AxisType.Auto), numbers(RNG, (1000, 4))
    for inner in (spbench.matmul, spbench.sparsify(lambda a, x: a @ x)):
        f = jax.shard_map(inner, mesh=mesh, in_specs=(P(), P(None, "x")), out_specs=P(None, "x"))
        assert_as_dense(f, convert(A, name), x)


def test_sparsify_through_shard_map():
    mesh = mesh_of(2, 4, kind=AxisType.Auto)

    @jax.shard_map(mesh=mesh, in_specs=(P("x", "y"), P("y")), out_specs=(P("x"), P("x", "y")))
    def f(block, v):
        twice = lax.fori_loop(0, 2, lambda _, c: c + block @ v, 0 * (block @ v))
        positive = lax.cond(v[0] < 9, jax.nn.relu, jnp.zeros_like, block * v)
        return lax.psum(twice / 2, "y"), positive

    sparse = spbench.sparsify(f, on_dense="error")
    assert_as_dense(lambda a, v: sparse(a, v)[0])
    assert_same(spbench.todense(sparse(A, V)[1]), np.maximum(dense(A) * V, 0))


@pytest.mark.parametrize("mesh", [(4,), (2, 4)])
@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_sharded_products_sums_and_gradients(mesh, kind):
    source = messy(RNG, (50, 40), 600)
    a, matrix = spbench.shard(source, mesh_of(*mesh, kind=kind)), dense(source)
    x, w = numbers(RNG, (40, 3)), numbers(RNG, (50, 3))

    def results(a, x, w, module):
        y = module.matmul(a, x)
        sums = [module.sum(a, axis) for axis in (0, 1, None)]
        return (w * y).sum() + sums[1] @ w[:, 0], [y, module.matmul(w.T, a), a.T @ w, *sums]

    gradient = spbench.grad(results, (0, 1), has_aux=True)
    step = jax.jit(gradient, static_argnums=3)
    (da, dx), outputs = step(a, x, w, spbench)
    (whole, wanted_dx), wanted = gradient(matrix, x, w, jnp)
    jax.tree.map(assert_same, [dx, *outputs], [wanted_dx, *wanted])
    pattern = dense(with_data(source, jnp.ones(600))) > 0
    assert_same(spbench.todense(da), whole * pattern)
    assert da.data.sharding.is_equivalent_to(a.data.sharding, 1)
    assert "all-gather" not in step.lower(a, x, w, spbench).compile().as_text()
    with jax.set_mesh(a.mesh):
        assert_same(gradient(a, x, w, spbench)[0][1], wanted_dx)
    assert_same(spbench.max(a, 1), matrix.max(1))
    assert_same(spbench.sparsify(lambda a: a @ x + abs(a) @ x)(a), (matrix + abs(matrix)) @ x)
    assert_same(spbench.prepare(a).todense(), matrix)


def test_power_law_rows_are_balanced():
    source = power_law(20_000, 16)
    a = spbench.shard(source, mesh_of(4))
    held = [(np.asarray(part.data)[:, 0] < 20_000).sum() for part in a.indices.addressable_shards]
    assert sum(held) == source.nnz
    assert max(part.data.size for part in a.data.addressable_shards) <= 1.001 * source.nnz / 4
