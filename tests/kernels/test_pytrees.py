"""Whatever is mapped over an operand or a gradient reaches its values alone."""

import cProfile
import gc
import pickle
import pstats
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from jax.sharding import Mesh
from oracle import assert_same

import spbench

pytestmark = pytest.mark.cpu_only
LOWER = np.tril(np.ones((128, 128), np.float32))
BAND = LOWER - np.tril(LOWER, -9)
LAYOUTS = {
    "sliced": lambda: spbench.prepare(BAND),
    "csr": lambda: spbench.prepare(BAND, backend="xla"),
    "dense": lambda: spbench.prepare(LOWER),
    "blocks": lambda: spbench.prepare(BAND, backend="pallas"),
}
OPERANDS = LAYOUTS | {
    "bcoo": lambda: BCOO.fromdense(BAND),
    "bcsr": lambda: BCSR.fromdense(BAND),
    "sharded": lambda: spbench.shard(BAND, Mesh(jax.devices(), "d")),
    "sharded-rows": lambda: spbench.shard(BAND, Mesh(jax.devices(), "d"), by="rows"),
}
X = np.arange(128, dtype=np.float32)


def loss(a, x):
    return spbench.matmul(a, x).sum()


@pytest.mark.parametrize("kind", OPERANDS)
def test_gradients_add_scale_and_have_a_norm(kind):
    import optax

    a = OPERANDS[kind]()
    wanted = np.asarray(spbench.todense(a) != 0) * X
    eager, jitted = spbench.grad(loss)(a, X), jax.jit(spbench.grad(loss))(a, X)
    assert isinstance(jitted, type(a))
    total = jax.tree.map(jnp.add, eager, jitted)
    assert_same(spbench.matmul(total, X[::-1] % 2), 2 * wanted @ (X[::-1] % 2))
    halved = jax.jit(lambda g: jax.tree.map(lambda x: x / 2, g))(total)
    assert_same(spbench.todense(halved), wanted)
    np.testing.assert_allclose(optax.tree.norm(jitted), np.linalg.norm(wanted), 1e-5)


@pytest.mark.parametrize("kind", ["sliced", "sharded-rows"])
def test_gradients_add_over_steps_and_devices_under_jit(kind):
    a, xs = OPERANDS[kind](), np.stack([X, 2 * X])

    @jax.jit
    def over_steps(a):
        def step(total, x):
            return jax.tree.map(jnp.add, total, spbench.grad(loss)(a, x)), None

        return lax.scan(step, jax.tree.map(jnp.zeros_like, a), xs)[0]

    assert_same(over_steps(a).todense(), 3 * BAND * X)
    if kind == "sliced":
        summed = jax.vmap(lambda a, x: lax.psum(jax.grad(loss)(a, x), "i"), (None, 0), None, "i")
        assert_same(jax.jit(summed)(a, xs).todense(), 3 * BAND * X)


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_traced_indices_refuse_arithmetic_and_say_what_to_write(kind):
    import optax

    a = kind.fromdense(BAND)
    for use in (lambda g: jax.tree.map(jnp.add, g, g), optax.tree.norm):
        with pytest.raises(TypeError, match=r"work on \.data alone, or use spbench\.prepare"):
            jax.jit(lambda a, use=use: use(spbench.grad(loss)(a, X)))(a)
        jax.jit(lambda x, use=use: use(spbench.grad(loss)(a, x)))(X)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_a_gradient_leaves_jit_with_its_positions_and_padding(x64, dtype):
    indices = np.array([[1, 2], [np.iinfo(dtype).max, 0]], dtype)
    g = jax.jit(spbench.grad(spbench.sum))(BCOO((np.ones(2), indices), shape=(2, 3)))
    assert_same(spbench.todense(g), np.array([[0, 0, 0], [0, 0, 1.0]]))


@pytest.mark.parametrize("ahead_of_time", [False, True])
def test_a_jitted_gradient_has_the_pattern_of_each_call(ahead_of_time):
    f = jax.jit(spbench.grad(spbench.sum))
    f = f.lower(BCOO.fromdense(BAND)).compile() if ahead_of_time else f
    halved = jax.jit(lambda g: jax.tree.map(lambda x: x / 2, g))
    for matrix in (BAND, BAND.T, BAND, BAND):
        assert_same(spbench.todense(halved(f(BCOO.fromdense(matrix)))), matrix / 2)


@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_a_jitted_gradient_is_dispatched_fast_and_reads_its_indices_anywhere(kind):
    f = jax.jit(spbench.grad(spbench.sum))
    f(kind.fromdense(BAND.T))
    profile = cProfile.Profile()
    g = profile.runcall(f, kind.fromdense(BAND))
    assert "cache_miss" not in {name for *_, name in pstats.Stats(profile).stats}
    assert_same(jax.jit(lambda: spbench.todense(g))(), BAND)
    assert_same(pickle.loads(pickle.dumps(g)).todense(), BAND)


def test_what_is_made_of_gradients_keeps_its_indices_hidden():
    a = BCOO.fromdense(BAND)
    g = jax.jit(spbench.grad(spbench.sum))(a)
    for made in (g * 2, g / 2, -g, g + g, g.astype(jnp.float16), g.T, g.sum_duplicates()):
        assert_same(jax.tree.map(jnp.add, made, made).todense(), 2 * made.todense())
    assert type(a - 0.1 * g) is BCOO
    filled = jax.jit(lambda a: jax.tree.map(jnp.ones_like, spbench.grad(spbench.sum)(a)))(a)
    assert jnp.isnan(filled.data).all()


def test_an_optimiser_trains_a_prepared_and_refuses_a_bcoo():
    import optax

    def stepped(a):
        optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.2))
        updates, _ = optimiser.update(spbench.grad(spbench.sum)(a), optimiser.init(a))
        return optax.apply_updates(a, updates)

    eye = jnp.eye(4)
    np.testing.assert_allclose(jax.jit(stepped)(spbench.prepare(eye)).todense(), 0.9 * eye)
    with pytest.raises(ValueError, match=r"optimise its \.data"):
        stepped(BCOO.fromdense(eye))


def test_gradients_on_two_patterns_do_not_add():
    for convert in (spbench.prepare, BCOO.fromdense):
        gradients = (spbench.grad(spbench.sum)(convert(x)) for x in (BAND, BAND.T))
        with pytest.raises(ValueError, match="combines only with the same one"):
            jax.tree.map(jnp.add, *gradients)


def test_one_jitted_function_tells_patterns_apart():
    f = jax.jit(lambda a: a @ X)
    for matrix in (BAND, BAND[::-1], BAND):
        assert_same(f(spbench.prepare(matrix)), matrix @ X)
        assert_same(f(spbench.grad(spbench.sum)(BCOO.fromdense(matrix))), matrix @ X)
    assert f._cache_size() == 4


def test_a_plain_call_does_not_keep_the_pattern_alive():
    a = spbench.prepare(BAND[:100])
    a @ X, a.todense(), spbench.sum(a, 0), spbench.softmax(a)
    cols = weakref.ref(a._csr[0])
    del a
    gc.collect()
    assert cols() is None


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [(), (3,)])
def test_no_layout_shows_what_its_padding_holds_or_meets(layout, columns, each_isa):
    a = LAYOUTS[layout]()
    assert f"layout={layout}" in repr(a)
    pattern, x = np.asarray(a.todense()), np.ones((128, *columns), np.float32)
    shifted = jax.tree.map(lambda leaf: leaf + 1, a)
    infinite = x.copy()
    infinite[-1] = np.inf
    for _ in each_isa():
        assert_same(shifted.todense(), 2 * pattern)
        assert_same(shifted @ x, 2 * pattern @ x)
        assert_same(shifted.T @ x, 2 * pattern.T @ x)
        assert_same(spbench.sum(shifted, 0), 2 * pattern.sum(0))
        for b, matrix in ((a, pattern), (a.T, pattern.T)):
            wanted = np.where(
                (matrix[:, -1] != 0).reshape(-1, *[1] * len(columns)), np.inf, matrix @ x
            )
            assert_same(b @ infinite, wanted)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_orbax_restores_every_layout(layout, tmp_path):
    import orbax.checkpoint as ocp

    a = LAYOUTS[layout]()
    saved = a.with_values(np.arange(a.nse, dtype=np.float32))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "a", {"a": saved})
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "a", {"a": a})["a"]
    for found in (restored, pickle.loads(pickle.dumps(saved))):
        assert_same(found @ (X % 2), saved.todense() @ (X % 2))
        assert jax.tree.structure(found) == jax.tree.structure(a)


def test_numpy_is_told_to_call_todense():
    for kind in ("csr", "sharded"):
        with pytest.raises(TypeError, match="todense"):
            np.asarray(OPERANDS[kind]())
