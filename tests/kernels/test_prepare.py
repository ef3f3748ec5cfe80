import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from oracle import ORDERS, assert_same, convert, dense, messy, numbers
from target import ON_DEVICE, OURS, TARGET

import spbench


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int32, jnp.bfloat16])
def test_sorts_merges_and_drops_padding(rng, order, dtype):
    a = messy(rng, (300, 700), 9000, dtype, order)
    prepared = spbench.prepare(a)
    rows, cols = np.asarray(prepared.tobcoo().indices).T
    assert (np.diff(rows * 700 + cols) > 0).all()
    assert (prepared.dtype, prepared.shape, prepared.nse) == (dtype, (300, 700), len(rows))
    assert_same(prepared.data, dense(a)[rows, cols])
    assert_same(prepared.todense(), dense(a))


@pytest.mark.slow
def test_takes_any_kind_of_matrix(rng):
    a = messy(rng, (30, 20), 200)
    matrix = dense(a)
    kinds = [matrix, matrix.tolist(), jnp.asarray(matrix), convert(a, "bcsr"), spbench.prepare(a)]
    kinds += [scipy.sparse.coo_matrix(matrix).asformat(f) for f in ("coo", "csr", "csc", "lil")]
    for kind in kinds:
        assert_same(spbench.prepare(kind).todense(), matrix)


def test_does_not_share_memory_with_its_input():
    source = scipy.sparse.csr_array(np.ones((2, 300), np.float32))
    prepared = spbench.prepare(source)
    source.data[:] = 7
    assert spbench.sum(prepared) == 600


def test_a_concrete_matrix_can_be_prepared_while_tracing(rng):
    a = messy(rng, (30, 20), 200)
    for kind in (a, convert(a, "bcsr"), spbench.prepare(a)):
        out = jax.jit(lambda x, kind=kind: spbench.prepare(kind) @ x)(jnp.ones(20))
        assert_same(out, dense(a).sum(1))


@pytest.mark.parametrize("backend", ["auto", "xla"])
def test_transpose_and_new_values(rng, backend):
    prepared = spbench.prepare(messy(rng, (200, 90), 3000), backend=backend)
    values, x = numbers(rng, prepared.nse), numbers(rng, 200)
    other = jax.jit(lambda p, v: p.T.with_values(v))(prepared, values)
    assert_same(other.data, values)
    assert_same(other.tobcoo().data, values)
    assert_same(other @ x, dense(other.tobcoo()) @ x)
    assert_same(x @ other.T, dense(other.tobcoo()) @ x)
    text = jax.jit(spbench.matmul).lower(other, x).as_text()
    assert ("custom_call @spbench" in text) == (backend == "auto" and TARGET != "tpu")


def test_is_a_pytree_with_one_leaf_of_values(rng):
    a = messy(rng, (200, 900), 3000)  # Too scattered for a TPU's blocks.
    prepared = spbench.prepare(a)
    leaves, structure = jax.tree.flatten(prepared)
    assert [leaf.dtype for leaf in leaves] == [np.float32]
    assert hash(structure) == hash(jax.tree.structure(spbench.prepare(a)))
    shifted = structure.unflatten([leaves[0] + 1])
    assert_same(shifted.data, prepared.data + 1)
    assert_same(shifted @ jnp.ones(900), dense(shifted.tobcoo()).sum(1))


@pytest.mark.cpu_only
def test_values_train_with_optax(rng):
    import optax  # The tests on a device do without it.

    target = spbench.prepare(messy(rng, (64, 20), 300))
    x = jnp.asarray(rng.standard_normal((20, 100), np.float32))
    optimiser = optax.adam(0.2)

    @jax.jit
    def step(values, state):
        gradient = jax.grad(lambda v: ((target.with_values(v) @ x - target @ x) ** 2).mean())(
            values
        )
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(values, updates), state

    values = jnp.zeros(target.nse)
    state = optimiser.init(values)
    for _ in range(500):
        values, state = step(values, state)
    np.testing.assert_allclose(values, target.data, atol=0.02)


@pytest.mark.slow
@pytest.mark.cpu_kernel
@pytest.mark.parametrize(
    ("density", "backend", "layout"),
    [
        (0.12, "auto", "sliced"),
        (0.9, "auto", "dense"),
        (0.9, "native", "csr"),
        (0.9, "xla", "csr"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_every_layout_behaves_alike(rng, density, backend, layout, dtype):
    mask = rng.random((160, 130)) < density
    a = BCOO((jnp.asarray(numbers(rng, mask.sum(), dtype)), jnp.argwhere(mask)), shape=mask.shape)
    prepared, x = spbench.prepare(a, backend=backend), numbers(rng, (160, 3))
    if ON_DEVICE and layout == "sliced":
        layout = "blocks" if TARGET == "tpu" else "csr"
    assert f"layout={layout}" in repr(prepared)

    @jax.jit
    def results(a):
        gradient = spbench.grad(lambda a: spbench.matmul(a.T, x).sum())(a)
        return [
            spbench.matmul(x.T, a),
            spbench.matmul(a.T, x, backend=OURS),
            spbench.matmul(a, x[:130, 0]),
            spbench.matmul(a.T, x[:, 0]),
            spbench.matmul(x[:130, 0], a.T),
            gradient.data,
            # A gradient that strayed from the pattern would show here.
            spbench.matmul(gradient, x[:130]),
            spbench.matmul(a, a.T, nse=160 * 160).todense(),
            *(f(a.T, axis) for f in (spbench.sum, spbench.min) for axis in (0, 1, None, ())),
        ]

    jax.tree.map(assert_same, results(prepared), results(a))
