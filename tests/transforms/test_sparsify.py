"""The law: on sparse operands, `sparsify(f)` equals `f` on the dense ones."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from oracle import FORMATS, convert, messy, numbers, with_data

import spbench
from spbench.kernels import is_sparse

RNG = np.random.default_rng(0)
N = 6
A, B = messy(RNG, (N, N), 30), messy(RNG, (N, N), 24)
V, W = jnp.asarray(numbers(RNG, N) + 0.5), jnp.asarray(numbers(RNG, (N, 3)))
HEADS = jnp.stack([W, W[::-1]]) / 3
ROWS = np.array([4, 0, 4, -1])

strict = functools.partial(spbench.sparsify, on_dense="error")


def densified(tree):
    return jax.tree.map(spbench.todense, tree, is_leaf=is_sparse)


def assert_close(actual, wanted):
    def one(x, y):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        scale = np.abs(np.asarray(y, complex)).max(initial=1)
        np.testing.assert_allclose(
            np.asarray(x, complex), np.asarray(y, complex), atol=2e-5 * scale
        )

    jax.tree.map(one, densified(actual), densified(wanted))


def assert_law(f, a=A, b=B, gradient=True, sparsify=strict):
    """Values, and gradients for the stored values and for a dense argument."""

    def results(run):
        def loss(values, v):
            out = run(with_data(a, values), b, v)
            return sum(jnp.sin(x * 0.1).sum() for x in jax.tree.leaves(densified(out))), out

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True) if gradient else loss)(a.data, V)

    actual = results(sparsify(f))
    assert_close(actual, results(lambda a, b, v: f(*densified((a, b)), v)))
    return actual[1]


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x / 2)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), 3 * tangents[0]))


@jax.custom_vjp
def clipped_gradient(x, v):
    return x * v


clipped_gradient.defvjp(
    lambda x, v: (x * v, (x, v)),
    lambda saved, g: (jnp.clip(g, -0.05, 0.05) * saved[1], 7 * (g * saved[0]).sum(0)),
)

STAYS_SPARSE = {
    "relu": lambda x, y, v: jax.nn.relu(x),
    "zero to zero": lambda x, y, v: jnp.tanh(abs(x) ** 2.5) - jnp.sign(x) + jnp.expm1(x / 9) ** 3,
    "activations": lambda x, y, v: (jax.nn.silu(x), jax.nn.gelu(x), jax.nn.elu(x)),
    "masked log": lambda x, y, v: jnp.where(x > 0, jnp.log(abs(x) + 0.5), 0),
    "out of range": lambda x, y, v: (
        x.at[np.array([7, -9])].get(mode="clip"),
        x.at[ROWS].get(mode="fill", fill_value=5),
    ),
    "unstack": lambda x, y, v: list(x[:2]),
    "clip": lambda x, y, v: jnp.clip(x, -1, 2),
    "scaling": lambda x, y, v: 2 * x * v[:, None] / v,
    "add": lambda x, y, v: x - y + x.T,
    "multiply": lambda x, y, v: x * y * x,
    "maximum": lambda x, y, v: jnp.maximum(x, y),
    "masks": lambda x, y, v: jnp.where(x > 1, x, 0) + jnp.where(v > 0, 0, y) + x * (y < 0),
    "triangle": lambda x, y, v: jnp.tril(x),
    "sampled": lambda x, y, v: x * jnp.outer(v, v),
    "through a fill": lambda x, y, v: (1 - jnp.tanh(x)) * y,
    "slices": lambda x, y, v: (
        x[1:5:2, ::-1],
        x[2],
        x[:, -1],
        lax.dynamic_slice(x, (9, 1), (2, 2)),
    ),
    "rows": lambda x, y, v: (x[ROWS], x[:, ROWS], jnp.take(x, ROWS.reshape(2, 2), axis=0)),
    "one traced row": lambda x, y, v: x[jnp.argmax(v)],
    "shapes": lambda x, y, v: (x.reshape(4, 9), x[None, :, None], jnp.broadcast_to(x, (2, N, N))),
    "joins": lambda x, y, v: (
        jnp.vstack([x, y]),
        jnp.stack([x, y], 1),
        jnp.pad(x, 1),
        *jnp.split(x, 2),
    ),
    "einsum scaling": lambda x, y, v: jnp.einsum("ij,j->ij", x, v),
    "casts": lambda x, y, v: (x * 1.5).astype(int).astype(float) * x,
    "remat": lambda x, y, v: jax.checkpoint(lambda x: jnp.sin(x * v))(x),
    "custom_jvp": lambda x, y, v: straight_through(x * v),
    "custom_vjp": lambda x, y, v: clipped_gradient(x, v),
    "cond": lambda x, y, v: lax.switch(
        jnp.argmax(v) % 3, [jnp.tanh, lambda x: x + y, jnp.zeros_like], x
    ),
    "scan carry": lambda x, y, v: lax.scan(lambda c, s: (jnp.tanh(c * s) + x, c * y), x, v),
    "add_any": lambda x, y, v: jax.grad(lambda x: (x**2 * v).sum() + (jnp.tanh(x) * y).sum())(x),
    "vmap": lambda x, y, v: jax.vmap(lambda row, s: jax.nn.relu(row) * s)(x, v),
    "softmax": lambda x, y, v: (
        jax.nn.softmax(x * v, where=x != 0),
        jax.nn.softmax(x + 2 * y, 0, where=y > 0),
        jax.nn.softmax(x, (0, 1), where=x != 0),
    ),
    "attention": lambda x, y, v: (
        jax.nn.softmax(W * v[:3] @ W.T / 9, where=x != 0),
        jax.nn.softmax(jax.nn.leaky_relu(v[:, None] + W[:, 0]), where=x[:, ::-1] > 0),
    ),
    "heads": lambda x, y, v: (
        jax.vmap(lambda w: jax.nn.softmax(jnp.outer(w, v), where=x != 0))(W.T),
        jax.nn.softmax(jnp.einsum("hik,hjk->hij", HEADS * v[0], HEADS), where=x != 0),
    ),
}
COMES_OUT_DENSE = {
    "products": lambda x, y, v: (
        x @ v,
        v @ x,
        x.T @ W,
        W.T @ x.T,
        jnp.einsum("ij,ik,j->k", x, W, v),
    ),
    "batched": lambda x, y, v: jnp.einsum(
        "bij,bjk->bik", x.reshape(2, 3, N), jnp.stack([W, W * 2])
    ),
    "inner": lambda x, y, v: (jnp.vdot(x, y), jnp.einsum("ij,ij->i", x, y)),
    "reductions": lambda x, y, v: (x.sum(), x.T.mean(0), x.max(1), x.min(), (x > 2).any(0)),
    "spread": lambda x, y, v: (
        x.var(0),
        x.std(1),
        x.var(),
        jnp.linalg.norm(x),
        jnp.linalg.norm(x, 1),
    ),
    "look-ups": lambda x, y, v: (x[1, -2], x[ROWS, ROWS[::-1]], jax.vmap(lambda i: x[i, i])(ROWS)),
    "scan rows": lambda x, y, v: lax.scan(lambda c, row: (c + row @ v, row.sum()), 0.0, x),
    "scan": lambda x, y, v: lax.scan(lambda c, _: (jnp.tanh(x @ c), c), v, None, 3, reverse=True),
    "solver": lambda x, y, v: jax.scipy.sparse.linalg.cg(lambda p: x.T @ (x @ p) + 99 * p, v)[0],
    "inner gradient": lambda x, y, v: jax.grad(lambda v: (x**2 * jnp.exp(v)).sum())(v),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STAYS_SPARSE)
def test_stays_sparse(name):
    out = assert_law(STAYS_SPARSE[name])
    assert all(isinstance(x, BCOO) for x in jax.tree.leaves(out, is_leaf=is_sparse))


@pytest.mark.parametrize("name", COMES_OUT_DENSE)
def test_needs_no_dense_operand(name):
    assert_law(COMES_OUT_DENSE[name])


@pytest.mark.parametrize("name", FORMATS)
def test_a_masked_softmax_reaches_its_kernel_with_heads_outside(name):
    def attend(a, w):
        return jax.nn.softmax(w @ w.T, where=a != 0) @ w

    def gradient(attend):
        return jax.jit(jax.grad(lambda ws, a: (jax.vmap(attend, (None, 0))(a, ws) ** 2).sum()))

    a = convert(A, name)
    assert "spbench_softmax" in gradient(strict(attend)).lower(HEADS, a).as_text()
    assert_close(gradient(strict(attend))(HEADS, a), gradient(attend)(HEADS, densified(A)))


def test_a_softmax_under_a_dense_mask_is_left_alone():
    with pytest.warns(UserWarning, match="sparse matrix dense"):
        assert_law(lambda x, y, v: jax.nn.softmax(x, where=v > 0), sparsify=spbench.sparsify)


def test_while():
    def f(x, y, v):
        return lax.while_loop(
            lambda s: abs(s[0]).max() > 0.3, lambda s: (s[0] / 2, y @ s[1]), (x, v)
        )

    assert isinstance(assert_law(f, gradient=False)[0], BCOO)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FORMATS, "batched"])
def test_every_kind_of_operand(name):
    a = BCOO.fromdense(spbench.todense(A), n_batch=1) if name == "batched" else convert(A, name)
    assert_law(lambda x, y, v: (jax.nn.relu(x.T) @ v, x.T @ v, x.T.sum(0), x + y), a)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y, v: jnp.exp(x / 9) @ v,
        lambda x, y, v: jnp.cos(x).sum(),
        lambda x, y, v: x + 1,
        lambda x, y, v: x + y.sum() * jnp.ones((N, N)).cumsum(0),
        lambda x, y, v: jnp.cumsum(x, 1),
        lambda x, y, v: lax.fori_loop(0, 2, lambda _, c: c.T + y, x),
        lambda x, y, v: lax.cond(v[0] > 0, lambda: x, lambda: jnp.ones((N, N))),
        lambda x, y, v: jnp.sort(x) @ jnp.sin(y),
    ],
)
def test_anything_else_is_right_and_warns(f):
    with pytest.warns(UserWarning, match="sparse matrix dense"):
        assert_law(f, sparsify=spbench.sparsify)


def test_the_message_names_the_operation_the_line_and_the_bytes():
    def f(x):
        return jnp.exp(x)

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(
        ValueError, match=rf"exp turns a 6 x 6 .*144 bytes.*test_sparsify.py:{line}"
    ):
        strict(f)(A)
    with pytest.raises(ValueError, match=r"cumsum turns .*test_sparsify.py"):
        strict(lambda x: jnp.cumsum(x, 0))(A)
    with pytest.raises(ValueError, match="on_dense is 'never'"):
        spbench.sparsify(jnp.exp, on_dense="never")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_allow_is_silent_but_still_refuses_what_cannot_fit():
    allowed = spbench.sparsify(jnp.exp, on_dense="allow")
    assert_close(allowed(A), jnp.exp(spbench.todense(A)))
    with pytest.raises(MemoryError, match="2000000 x 2000000"):
        allowed(BCOO((jnp.ones(1), jnp.zeros((1, 2), int)), shape=(2_000_000, 2_000_000)))


@pytest.mark.slow
def test_a_shared_pattern_does_not_grow():
    out = strict(lambda x: x + jnp.tanh(x) * x - 2 * x + (x.T + x.T).T * 0 * x)(A)
    assert out.nse <= 2 * A.nse
    assert strict(lambda x: x + jnp.tanh(x) * x - 2 * x)(A).nse == A.nse


@pytest.mark.slow
def test_concrete_patterns_multiply_sparsely():
    out = jax.jit(lambda v: strict(lambda x, y: (x * v) @ y.T)(A, B))(V)
    assert isinstance(out, BCOO)
    assert_close(out, (spbench.todense(A) * V) @ spbench.todense(B).T)


@pytest.mark.slow
def test_products_that_are_gone_do_not_pass_for_one_pattern():
    def f(x, y):
        return sum((a @ b).T for a, b in [(x, y), (y, x), (x, x), (y, y)] * 2)

    assert_close(strict(f)(A, B), f(*densified((A, B))))


def test_pytrees_keywords_and_static_arguments():
    def f(tree, *, mode, power):
        return {
            "out": tree["x"] ** power if mode == "power" else None,
            "mode": mode,
            "v": tree["v"],
        }

    out = strict(f)({"x": A, "v": V}, mode="power", power=2)
    assert out.pop("mode") == "power"
    assert_close(out, {"out": spbench.todense(A) ** 2, "v": V})


@pytest.mark.slow
def test_vmap_outside():
    batch = BCOO.fromdense(numbers(RNG, (3, N, N)), n_batch=1)
    f = lambda x: jax.nn.relu(x) @ V  # noqa: E731
    assert_close(jax.vmap(strict(f))(batch), jax.vmap(f)(batch.todense()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [BCOO, BCSR])
def test_stock_products_inside_reach_our_kernels(kind):
    a = kind.fromdense(spbench.todense(A))
    f = jax.jit(strict(jax.jit(lambda w: a @ w)))
    assert "spbench_matmul" in f.lower(W).as_text()
    assert_close(f(W), a.todense() @ W)


def test_gradients_inside_cover_every_element_and_outside_only_the_stored():
    f = lambda x: (x @ V).sum()  # noqa: E731
    assert_close(strict(jax.grad(f))(A), jnp.tile(V, (N, 1)))
    assert spbench.grad(strict(f))(A).nse == A.nse


@pytest.mark.slow
def test_linen_network():
    x, model = messy(RNG, (1000, 64), 3000), nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(1)])
    params = strict(model.init)(jax.random.key(0), x)

    def results(apply, x):
        return jax.jit(jax.value_and_grad(lambda p: (apply(p, x) ** 2).mean()))(params)

    assert_close(results(strict(model.apply), x), results(model.apply, spbench.todense(x)))


@pytest.mark.slow
def test_nnx_network_with_state():
    def results(wrap, x):
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(N, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.relu)
        out = nnx.value_and_grad(lambda model: (wrap(model)(x) ** 3).mean())(model)
        return jax.tree.leaves((out, nnx.state(model)))

    assert_close(results(strict, A), results(lambda model: model, spbench.todense(A)))


@pytest.mark.slow
def test_spin_chain_energy_and_its_gradient():
    h, states = messy(RNG, (8, 8), 32), jnp.arange(8)
    model, spins = nnx.Linear(3, 4, rngs=nnx.Rngs(0)), numbers(RNG, (8, 3))

    def energy(model, h):
        p = jnp.exp(jnp.tanh(model(spins)).sum(1))
        terms = jax.vmap(lambda i: jax.vmap(lambda j: h[i, j] * p[i] * p[j])(states))(states)
        return spbench.sum(terms) / (p**2).sum()

    wanted = jax.tree.leaves(nnx.value_and_grad(energy)(model, spbench.todense(h)))
    assert_close(jax.tree.leaves(nnx.value_and_grad(strict(energy))(model, h)), wanted)


@pytest.mark.slow
def test_column_statistics_and_a_fractional_power():
    a = BCOO.fromdense(jnp.array([[0.0, 1], [4, 3]]))
    mean, variance, power = strict(lambda x: (x.mean(0), x.var(0), x**2.5))(a)
    assert_close((mean, variance), (jnp.array([2.0, 2]), jnp.array([4.0, 1])))
    assert_close(power, jnp.array([[0, 1], [32, 3**2.5]]))


@pytest.mark.slow
def test_a_variance_does_not_cancel():
    x = jnp.asarray(1000 + RNG.standard_normal((500, 2), np.float32))
    np.testing.assert_allclose(strict(lambda x: x.var(0))(BCOO.fromdense(x)), x.var(0), rtol=1e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, v: x[np.arange(1024) * 97],
        lambda x, v: x[jnp.argmax(v), 7],
        lambda x, v: (x.var(0), jnp.tril(x).sum(), x.max()),
        lambda x, v: jax.grad(lambda v, x: (x**2 * jnp.exp(v)).sum(), (0, 1))(v, x),
        lambda x, v: (x * (jnp.stack([v, v], 1) @ jnp.stack([v, -v]))).sum(),
        lambda x, v: jax.nn.softmax(jnp.stack([v, v], 1) @ jnp.stack([v, -v]), where=x != 0) @ v,
    ],
)
def test_memory_follows_the_entries(f):
    n, nse = 200_000, 200_000
    a = BCOO((jnp.ones(nse), jnp.asarray(RNG.integers(0, n, (nse, 2)))), shape=(n, n))
    memory = jax.jit(strict(f)).lower(a, jnp.ones(n)).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < 200 * nse
