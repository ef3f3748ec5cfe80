"""Programs as a scientist writes them: equal to the dense ones, and sparse at 40,000 nodes."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax import lax
from jax.experimental.sparse import BCOO
from jax.nn import logsumexp, relu, softmax
from jax.sharding import AxisType
from oracle import with_data

import spbench
from spbench import matrices

strict = functools.partial(spbench.sparsify, on_dense="error")
LARGE = 40_000


def edges(a, q):
    """Features of each edge, with shape (n, n, 4)."""
    return a[:, :, None] * q[None]


def masked_state(a, q):
    return lax.scan(lambda w, s: (jnp.where(w != 0, w @ a * s, 0), None), a, q[0])[0]


def in_batches(a, q):
    batch = lambda i: jnp.tanh(lax.dynamic_slice_in_dim(a, i * 10, 10) @ q).sum()  # noqa: E731
    return lax.map(batch, jnp.arange(len(a) // 10))


def free(a):
    return np.flatnonzero(np.arange(len(a)) % 7)


def dropped(a, q):
    return nn.Dropout(0.3, deterministic=False).apply({}, a, rngs={"dropout": jax.random.key(1)})


ANY_OPERAND = {
    "attention": lambda a, q: softmax(q @ q.T, where=a != 0) @ q,
    "softmax of -inf": lambda a, q: softmax(jnp.where(a != 0, a, -jnp.inf)),
    "softmax of -1e9": lambda a, q: softmax(jnp.where(a != 0, q @ q.T / 2, -1e9)) @ q,
    "added mask": lambda a, q: softmax(q @ q.T + jnp.where(a != 0, 0, -jnp.inf), 0).T @ q,
    "max": lambda a, q: a.max(1, where=a != 0, initial=-jnp.inf),
    "min over a floor": lambda a, q: jnp.where(a != 0, a, q[:, :1]).min(1),
    "logsumexp": lambda a, q: logsumexp(a, 1, where=a != 0),
    "logsumexp of -inf": lambda a, q: logsumexp(jnp.where(a != 0, q @ q.T, -jnp.inf), 0),
    "masked loss": lambda a, q: (jnp.where(a != 0, a - q @ q.T, 0) ** 2).sum(),
    "loss times mask": lambda a, q: ((a != 0) * (a - q @ q.T - q[:, :1] - q[:, 1]) ** 2).sum(),
    "masked mean": lambda a, q: jnp.mean(abs(a - q @ q.T), where=a != 0),
    "sum of a product": lambda a, q: ((q @ q.T).sum(), (a - 2 * q @ q.T).sum(0), (a + q @ q.T) @ q),
    "relu": lambda a, q: a * relu(q[:, :1] - q[:, 0]),
    "softplus": lambda a, q: a * jax.nn.softplus(a - q @ q.T),
    "argmax": lambda a, q: (a.argmax(1), a.argmin(0)),
    "top_k": lambda a, q: lax.top_k(a, 3),
    "threshold": lambda a, q: (a > 0.1 * a.sum(1, keepdims=True)).sum(1),
    "above a threshold": lambda a, q: jnp.where(a > 0.1 * a.sum(1, keepdims=True), a, 0),
    "edge features": lambda a, q: (relu(edges(a, q) @ q[:6].T)).sum(1),
    "edge scores": lambda a, q: edges(a, q) @ q[0] + (edges(a, q) ** 2).sum(-1),
    "neighbours": lambda a, q: jnp.where(a[..., None] != 0, edges(a, q) - q[:, None], -jnp.inf).max(
        1
    ),
    "trace": lambda a, q: jnp.trace(a @ (q @ q.T)),
    "convolve": lambda a, q: jnp.convolve(a[:200].ravel(), q[0], "same"),
    "dropout": dropped,
    "submatrix": lambda a, q: a[np.ix_(free(a), free(a))],
}
PREPARED = {
    "rows": lambda a, q: a[(q[:20, 0] * 9).astype(int)] @ q,
    "batches": in_batches,
    "normal equations": lambda a, q: a.T @ jnp.diag(q[:, 0]) @ a,
    "shifted": lambda a, q: (a + jnp.eye(len(a))) @ a,
    "cube": lambda a, q: a @ a @ a,
    "of a sum": lambda a, q: jnp.tanh(a + a.T) @ a[:, ::2],
    "masked state": masked_state,
}
CASES = [(name, "bcoo") for name in ANY_OPERAND] + [(name, "prepared") for name in PREPARED]
CASES += [(name, "prepared") for name in ("attention", "neighbours", "submatrix", "top_k")]


@functools.cache
def operand(n, form):
    matrix = sp.csr_array(matrices.uniform(n, n, 3 / n) + sp.eye_array(n), dtype=np.float32)
    return spbench.prepare(matrix) if form == "prepared" else BCOO.from_scipy_sparse(matrix)


def with_gradients(run, a):
    def loss(values, q):
        results = jax.tree.leaves(run(with_data(a, values), q), is_leaf=spbench.kernels.is_sparse)
        sums = (
            spbench.matmul(x, jnp.cos(jnp.arange(x.shape[-1]))) if x.ndim else x for x in results
        )
        return sum(jnp.sin(0.01 * x).sum() for x in sums), results

    return jax.grad(loss, (0, 1), has_aux=True)


@pytest.mark.parametrize(("name", "form"), CASES)
def test_it_equals_the_dense_program(name, form):
    f, a = (ANY_OPERAND | PREPARED)[name], operand(310, form)
    q = np.random.default_rng(0).standard_normal((310, 4), np.float32)
    found = jax.jit(lambda a, q: with_gradients(strict(f), a)(a.data, q))(a, q)
    # Not jitted: with its optimisations off, XLA gets the dense gradient of "neighbours" wrong.
    expected = with_gradients(lambda a, q: f(spbench.todense(a), q), a)(a.data, q)
    for got, want in zip(
        jax.tree.leaves(found, is_leaf=spbench.kernels.is_sparse),
        jax.tree.leaves(expected),
        strict=True,
    ):
        assert np.isfinite(want).all()
        np.testing.assert_allclose(spbench.todense(got), want, 0, 2e-4 * abs(want).max())


@pytest.mark.parametrize(("name", "form"), CASES)
def test_its_scratch_goes_with_the_entries(name, form):
    f, a = (ANY_OPERAND | PREPARED)[name], operand(LARGE, form)
    step = jax.jit(lambda a, q: with_gradients(strict(f), a)(a.data, q))
    compiled = step.lower(a, jax.ShapeDtypeStruct((LARGE, 4), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1000 * a.nse  # Dense takes 40,000.


def test_edge_features_in_a_bcoo_keep_their_pattern():
    rng = np.random.default_rng(0)

    def features(n):
        indices = operand(n, "bcoo").indices
        return BCOO((rng.standard_normal((len(indices), 8), np.float32), indices), shape=(n, n, 8))

    f, w = (lambda e, w: (e @ w).sum(1)), rng.standard_normal((8, 64), np.float32)
    e = features(50)
    np.testing.assert_allclose(jax.jit(strict(f))(e, w), f(e.todense(), w), 0, 1e-4)
    e = features(LARGE)
    compiled = jax.jit(strict(f)).lower(e, w).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * 4 * 64 * e.nse


@pytest.mark.parametrize("axes", [{"n_batch": 1}, {"n_dense": 1}, {"n_batch": 1, "n_dense": 1}])
@pytest.mark.parametrize("f", [lambda a: 2 * a, jnp.tanh])
def test_a_result_keeps_batch_and_dense_axes(axes, f):
    whole = np.random.default_rng(0).integers(0, 2, (3, 5, 2)).astype(np.float32)
    a = BCOO.fromdense(whole, **axes)
    out = jax.jit(strict(f))(a)
    assert (out.n_batch, out.n_dense) == (a.n_batch, a.n_dense)
    np.testing.assert_array_equal(out.indices, a.indices)
    np.testing.assert_allclose(out.todense(), f(whole), 1e-6)


def test_a_batch_of_rows_takes_no_more_scratch_from_a_taller_matrix():
    def scratch(rows):
        p = spbench.prepare(sp.vstack([matrices.uniform(2000, 500, 0.05)] * rows, dtype=np.float32))
        step = jax.jit(jax.grad(strict(lambda w, x, rows: ((x[rows] @ w) ** 2).sum())))
        compiled = step.lower(jnp.ones((500, 8)), p, jnp.arange(256)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(20) <= 1.1 * scratch(1)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, q: jnp.sqrt(a - q @ q.T).sum(),
        lambda a, q: (jnp.tanh(a.T) * jnp.sqrt(a - q @ q.T)).sum(),
        lambda a, q: jnp.sqrt(
            a.at[0].add(9) + q[:, :1] ** 2 - (np.arange(40) == 0)[:, None] * 8
        ).sum(),
    ],
)
def test_a_background_that_entries_hide_has_no_derivative(f):
    """Its root is of a negative number there."""
    q = np.sign(np.arange(40) % 8 - 0.5).astype(np.float32)[:, None] * np.float32([1, 0.5])
    whole = np.where(q @ q.T > 0, 3, 0).astype(np.float32)
    found = jax.grad(spbench.sparsify(f, on_dense="allow"), 1)(BCOO.fromdense(whole), q)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, jax.grad(f, 1)(jnp.asarray(whole), q), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("f", "advice", "mended", "form"),
    [
        (lambda a, r: a[r], "`prepare` the matrix", None, "prepared"),
        (lambda a, r: a @ a, "`prepare` both", None, "prepared"),
        (lambda a, r: jnp.exp(a), "expm1", lambda a, r: jnp.expm1(a), "bcoo"),
        (lambda a, r: jnp.log(a), "Mask", lambda a, r: jnp.where(a != 0, jnp.log(a), 0), "bcoo"),
        (
            lambda a, r: jnp.isnan(a * (r[:, None] / r)),
            r"jnp.where\(a != 0",
            lambda a, r: jnp.isnan(jnp.where(a != 0, a * (r[:, None] / r), 0)),
            "bcoo",
        ),
    ],
)
def test_the_advice_works(f, advice, mended, form):
    rows = jnp.arange(310)
    with pytest.raises(ValueError, match=advice):
        jax.eval_shape(strict(f), operand(310, "bcoo"), rows)
    assert isinstance(jax.eval_shape(strict(mended or f), operand(310, form), rows), BCOO)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, q: (a[..., None] * q[0]).sum(-1) @ (q @ q.T + jnp.cos(q @ q.T)),
        lambda a, q: (a[..., None] * q[0] + 1).max(-1),
        lambda a, q: jnp.einsum("ijk,jk->ij", a[..., None] * q[0] - 1, q),
        lambda a, q: jnp.cumsum(a - q @ q.T, 1).sum(),
    ],
)
def test_no_intermediate_is_larger_than_memory(f):
    a = BCOO((jnp.ones(1), jnp.zeros((1, 2), int)), shape=(2**20, 2**20))
    with pytest.raises(MemoryError, match="more than this device's memory"):
        jax.eval_shape(spbench.sparsify(f, on_dense="allow"), a, jnp.ones((2**20, 2)))


DWARFED = [
    lambda a, w: jnp.where(a != 0, a, -1e9) @ w,
    lambda a, w: jnp.einsum("ij,ij->i", a, 1 / (a + 1e-8)),
    lambda a, w: jnp.where(a != 0, a, -1e9 * (w + 1)).sum(1)[1:],
    lambda a, w: jnp.where(a != 0, a, 1 / lax.stop_gradient(w)).sum(1)[1:],
]


@pytest.mark.parametrize("f", DWARFED)
def test_a_background_that_dwarfs_the_entries_costs_them_no_digits(f):
    whole, w = jnp.array([[1.0, 2, 0], [3, 4, 5]]), jnp.array([1.0, 1, 0])

    def results(f, a):
        return f(a, w), jax.grad(lambda w: (f(a, w) ** 2).sum())(w)

    found = jax.jit(results, static_argnums=0)(strict(f), BCOO.fromdense(whole))
    for got, want in zip(found, results(f, whole), strict=True):
        np.testing.assert_allclose(got, want, 1e-5)


def test_on_a_large_array_only_what_would_lose_its_digits_is_nan():
    a, w = BCOO((jnp.ones(2), jnp.array([[0, 0], [1, 1]])), shape=(3000, 3000)), jnp.eye(3000)[0]
    found = jax.jit(strict(DWARFED[0]))(a, w)
    assert np.isnan(found[0]) and (found[1:] == -1e9).all()


IN_SHARD_MAP = "attention", "added mask", "masked loss", "softplus", "neighbours", "dropout"


@pytest.mark.parametrize(
    ("way", "name", "form"),
    [
        *(("shard_map", name, "bcoo") for name in IN_SHARD_MAP),
        *(("shard_map", name, "prepared") for name in ("submatrix", "normal equations")),
        *(("copied", name, "bcoo") for name in ("attention", "relu")),
        ("split", "min over a floor", "bcoo"),
    ],
)
def test_a_mesh_changes_nothing(way, name, form):
    f = (ANY_OPERAND | PREPARED)[name]
    mesh = jax.make_mesh((1,), ("d",), (AxisType.Explicit if way == "split" else AxisType.Auto,))
    specs = jax.P(), jax.P() if way == "copied" else jax.P("d")

    def gradients(a, q):
        return with_gradients(strict(f), a)(a.data, q)[0]

    def placed(n):
        given = operand(n, form), np.random.default_rng(0).standard_normal((n, 4), np.float32)
        return [
            jax.device_put(x, jax.NamedSharding(mesh, spec))
            for x, spec in zip(given, specs, strict=True)
        ]

    in_shard_map = jax.shard_map(gradients, mesh=mesh, in_specs=specs, out_specs=specs)
    step = jax.jit(in_shard_map if way == "shard_map" else gradients)
    small, large = placed(310), placed(LARGE)
    with jax.set_mesh(mesh):
        found = step(*small)
        assert f"{LARGE}x{LARGE}" not in step.lower(*large).as_text()
    a, q = operand(310, form), np.asarray(small[1])
    expected = with_gradients(lambda a, q: f(spbench.todense(a), q), a)(a.data, q)[0]
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, 0, 2e-4 * abs(want).max())
