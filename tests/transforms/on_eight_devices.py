"""Tests that need several devices. test_devices.py runs them in a process that has eight."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse import BCOO
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from oracle import FORMATS, assert_same, convert, dense, messy, numbers, with_data

import spbench
from spbench.matrices import power_law, stencil_2d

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


def compiled_without_gathering(step, *arguments):
    compiled = jax.jit(step).lower(*arguments).compile()
    assert not re.search("all-gather|all-to-all", compiled.as_text())
    assert 'custom_call_target="spbench_matmul"' in compiled.as_text()
    return compiled


def placed(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


SPLIT_OPERANDS = {
    "batch of rows": (lambda a, x: x @ a.T, (8, 40), (("x", "y"), None)),
    "columns": (spbench.matmul, (40, 8), (None, "y")),
    "batch and columns": (spbench.matmul, (3, 4, 40, 6), (None, "y", None, "x")),
    "vmap": (jax.vmap(spbench.matmul, (None, 0)), (8, 40), ("y", None)),
    "sparsify": (spbench.sparsify(lambda a, x: jnp.abs(x @ a.T)), (8, 40), ("y", None)),
}


@pytest.mark.parametrize("way", SPLIT_OPERANDS)
@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_a_split_operand_stays_split_under_plain_jit(kind, way):
    (product, shape, spec), mesh = SPLIT_OPERANDS[way], mesh_of(2, 4, kind=kind)
    a, x = spbench.prepare(messy(RNG, (50, 40), 600)), numbers(RNG, shape)

    def loss(a, x):
        y = product(a, x)
        return (y**2).sum(), y

    step = spbench.grad(loss, (0, 1), has_aux=True)
    arguments = placed(a, mesh), placed(x, mesh, *spec)
    (_, dx), y = results = compiled_without_gathering(step, *arguments)(*arguments)
    jax.tree.map(assert_same, results, step(a, x))
    assert all(z.sharding.is_equivalent_to(arguments[1].sharding, z.ndim) for z in (dx, y))


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_split_heads_and_split_features(kind):
    mesh, a = mesh_of(2, 3, kind=kind), messy(RNG, (20, 20), 90)

    def loss(x):
        def head(x):
            return spbench.matmul(spbench.softmax(spbench.sampled_matmul(x, x.T / 9, a)), x)

        return (jax.vmap(head)(x) ** 2).sum()

    x = numbers(RNG, (3, 20, 4))
    split = placed(x, mesh, "y", None, "x")
    with jax.set_mesh(mesh):
        gradient = compiled_without_gathering(jax.grad(loss), split)(split)
    np.testing.assert_allclose(gradient, jax.jit(jax.grad(loss))(x), atol=1e-4)


def test_other_ways_to_split_a_program():
    a, x = messy(RNG, (6, 8), 30), numbers(RNG, (8, 8))
    line, grid = mesh_of(8, kind=AxisType.Auto), mesh_of(4, 2, kind=AxisType.Auto)
    product = jax.jit(lambda x, y: spbench.matmul(a, x) + spbench.matmul(a, y))
    two_meshes = placed(x, line, None, "x"), placed(x, grid, "x", "y")
    assert_same(product(*two_meshes), 2 * dense(a) @ x)
    mixed = jax.make_mesh((4, 2), ("x", "y"), (AxisType.Explicit, AxisType.Auto))
    assert_same(product(*[placed(x, mixed, "y", "x")] * 2), 2 * dense(a) @ x)

    def constrained(x):
        return spbench.matmul(a, lax.with_sharding_constraint(x, NamedSharding(line, P(None, "x"))))

    assert_same(jax.jit(constrained)(x[:, :7]), dense(a) @ x[:, :7])
    compiled_without_gathering(constrained, x)
    abstract = NamedSharding(line.abstract_mesh, P(None, "x"))
    allowed = [jax.export.DisabledSafetyCheck.custom_call("spbench_matmul")]
    exported = jax.export.export(product, platforms=["cpu"], disabled_checks=allowed)(
        *[jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=abstract)] * 2
    )
    assert_same(exported.call(two_meshes[0], two_meshes[0]), 2 * dense(a) @ x)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize("shape", [(48, 40), (13, 5), (0, 3)])
def test_a_split_by_rows(shape, kind):
    source, mesh = messy(RNG, shape, 10 * shape[0]), mesh_of(2, 4, kind=kind)
    a, matrix = spbench.shard(source, mesh, by="rows"), dense(source)
    x, w = numbers(RNG, (2, shape[1], 3)), numbers(RNG, shape[0])

    def results(a, x, module):
        y = module.matmul(a, x)
        sums = [module.sum(a, axis) for axis in (0, 1, None)]
        return (y**2).sum() + (w @ a).sum(), [y, a.T @ y, y.mT @ a, *sums]

    step = jax.jit(spbench.grad(results, (0, 1), has_aux=True), static_argnums=2)
    (da, dx), outputs = step(a, x, spbench)
    (whole, wanted_dx), wanted = step(matrix, x, jnp)
    jax.tree.map(assert_same, [dx, *outputs], [wanted_dx, *wanted])
    pattern = dense(with_data(source, jnp.ones(source.nse))) > 0
    assert_same(dense(da.T.tobcoo()), (whole * pattern).T)
    assert_same(spbench.sparsify(lambda a: abs(a) @ x[0])(a), abs(matrix) @ x[0])


def test_the_bytes_on_a_device_fall_with_the_devices():
    source, held = stencil_2d(128).astype(np.float32), {}
    x = numbers(RNG, (source.shape[1], 4))
    for devices in (1, 2, 4, 8):
        mesh = mesh_of(devices)
        arguments = spbench.shard(source, mesh, by="rows"), placed(x, mesh, "x")
        compiled = compiled_without_gathering(lambda a, x: a.T @ (a @ x), *arguments)
        assert "all-reduce" not in compiled.as_text()
        np.testing.assert_allclose(compiled(*arguments), source.T @ (source @ x), atol=1e-4)
        sizes = compiled.memory_analysis()
        kinds = "argument", "output", "temp"
        held[devices] = devices * sum(getattr(sizes, f"{kind}_size_in_bytes") for kind in kinds)
    # JAX 0.10 holds the pattern on one device as a constant, which is not counted.
    assert max(held.values()) < 1.15 * held[2], held


@pytest.mark.parametrize("by", ["entries", "rows"])
@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_a_sharded_matrix_takes_new_values(kind, by):
    a = spbench.shard(A, mesh_of(4, kind=kind), by=by)
    values = 2 * np.asarray(a.data)
    for b in (a.with_values(values), jax.jit(type(a).with_values)(a, values)):
        assert b.data.sharding.is_equivalent_to(a.data.sharding, 1)
        assert_same(b @ V, 2 * dense(A) @ V)
    gradient = jax.jit(jax.grad(lambda v, a: (a.with_values(v) @ V).sum()))(a.data, a)
    assert_same(gradient, np.append(V, 0)[np.asarray(a.indices)[:, 1]])
    shares = spbench.softmax(a)
    assert shares.data.sharding.is_equivalent_to(a.data.sharding, 1)
    np.testing.assert_allclose(shares.todense(), spbench.softmax(A).todense(), atol=1e-6)
    with pytest.raises(ValueError, match="padding included"):
        a.with_values(values[1:])
    if jax.config.jax_use_simplified_jaxpr_constants:
        assert_same(jax.tree.map(lambda x: 0.5 * x, a).todense(), dense(A) / 2)
    else:
        with pytest.raises(TypeError, match=r"work on \.data"):
            jax.tree.map(lambda x: 0.5 * x, a)
    with pytest.raises(ValueError, match="by is 'columns'"):
        spbench.shard(A, a.mesh, by="columns")


SQUARE = 4 * np.eye(8, dtype=np.float32) + np.eye(8, k=1, dtype=np.float32)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda a, x: spbench.todense(a[1 * (x[:3, 0] > 0)]),) * 2,
        (lambda a, x: spbench.slogdet(a)[1], lambda a, x: jnp.linalg.slogdet(a)[1]),
        (spbench.solve, jnp.linalg.solve),
    ],
    ids=["rows", "slogdet", "solve"],
)
def test_each_device_has_its_own_values_and_rows(ours, theirs):
    mesh, split = mesh_of(2), P(None, "x")

    def gradient(f, a):
        @jax.shard_map(mesh=mesh, in_specs=(P(), split), out_specs=split)
        def step(a, x):
            return jax.grad(lambda x: jnp.sin(f(a * (2 + x[0, 0] ** 2), x)).sum() * x.sum())(x)

        return jax.jit(step)(a, x)

    x = placed(np.random.default_rng(1).standard_normal((8, 4), np.float32), mesh, *split)
    a = spbench.prepare(BCOO.fromdense(SQUARE))
    with jax.set_mesh(mesh):
        np.testing.assert_allclose(gradient(ours, a), gradient(theirs, SQUARE), 1e-4, 1e-4)


def test_sparsify_takes_operands_on_an_explicit_mesh():
    mesh, a, x = mesh_of(2), BCOO.fromdense(SQUARE), np.ones((8, 4), np.float32)
    solve = jax.jit(spbench.sparsify(jnp.linalg.solve))
    found = solve(placed(a, mesh), placed(x, mesh, None, "x"))
    np.testing.assert_allclose(found, np.linalg.solve(SQUARE, x), 1e-5)
    by_rows = spbench.shard(a, mesh, by="rows")
    with jax.set_mesh(mesh):
        assert_same(jax.jit(spbench.sparsify(lambda a: a @ x))(by_rows), SQUARE @ x)
