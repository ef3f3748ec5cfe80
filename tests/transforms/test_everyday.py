"""Common lines, at a size where dense is impossible. SciPy gives the right values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax import lax
from jax.experimental.sparse import BCOO

import spbench

pytestmark = pytest.mark.slow
strict = functools.partial(spbench.sparsify, on_dense="error")
each_kind = pytest.mark.parametrize(
    "kind", [BCOO.from_scipy_sparse, spbench.prepare], ids=["bcoo", "prepared"]
)

N, RNG = 100_000, np.random.default_rng(0)
W = (
    (sp.random_array((N, N), density=2e-5, rng=RNG) + sp.eye_array(N, k=3))
    .tocsr()
    .astype(np.float32)
)
V, IDS = RNG.random(N, np.float32) + 0.5, RNG.integers(0, N, N, np.int32)
SMALL = sp.diags_array([1.0, 2], offsets=[0, 1], shape=(4, 4), dtype=np.float32)


def diag(v, k=0):
    return sp.diags_array(v, offsets=k)


def unless(*places):
    return diag(1.0 - np.isin(np.arange(N), places))


def at(rows, cols, values):
    return sp.coo_array((np.broadcast_to(values, len(rows)), (rows, cols)), shape=(N, N))


def standardised(w):
    mean = w.mean(0)
    scaled = V / np.sqrt((w * w).mean(0) - mean**2 + 1)
    return w @ scaled - mean @ scaled


LINES = {
    "laplacian": (lambda w, v, i: jnp.diag(w.sum(1)) - 0.7 * w, lambda w: diag(w.sum(1)) - 0.7 * w),
    "shifted": (lambda w, v, i: w + 2 * jnp.eye(N), lambda w: w + 2 * sp.eye_array(N)),
    "bands": (
        lambda w, v, i: w - jnp.eye(N, k=-2) + jnp.diag(v[1:], 1),
        lambda w: w - sp.eye_array(N, k=-2) + diag(V[1:], 1),
    ),
    "scaled": (lambda w, v, i: jnp.diag(v) @ w @ jnp.diag(v), lambda w: diag(V) @ w @ diag(V)),
    "no loops": (lambda w, v, i: w * (1 - jnp.eye(N, k=3)), lambda w: w - diag(w.diagonal(3), 3)),
    "diagonal": (lambda w, v, i: jnp.diag(w + jnp.diag(v)), lambda w: w.diagonal() + V),
    "trace": (lambda w, v, i: jnp.trace(w, 3), lambda w: w.trace(3)),
    "set entry": (lambda w, v, i: w.at[2, 5].set(7.0), lambda w: w + at([2], [5], 7 - w[2, 5])),
    "add entries": (lambda w, v, i: w.at[i, i].add(1.0), lambda w: w + at(IDS, IDS, 1.0)),
    "set row": (
        lambda w, v, i: w.at[2].set(v),
        lambda w: unless(2) @ w + at(np.full(N, 2), np.arange(N), V),
    ),
    "add column": (
        lambda w, v, i: w.at[:, 4].add(v),
        lambda w: w + at(np.arange(N), np.full(N, 4), V),
    ),
    "clear rows and columns": (
        lambda w, v, i: w.at[i].set(0).at[:, i].set(0).at[i, i].set(1),
        lambda w: unless(*IDS) @ w @ unless(*IDS) + sp.eye_array(N) - unless(*IDS),
    ),
    "clear block": (lambda w, v, i: w.at[10:500].set(0), lambda w: unless(*range(10, 500)) @ w),
    "segment_sum": (
        lambda w, v, i: jax.ops.segment_sum(w, i, N),
        lambda w: at(IDS, np.arange(N), 1.0) @ w,
    ),
    "one_hot": (
        lambda w, v, i: w + jax.nn.one_hot(i, N),
        lambda w: w + at(np.arange(N), IDS, 1.0),
    ),
    "kron": (lambda w, v, i: jnp.kron(w, SMALL.toarray()), lambda w: sp.kron(w, SMALL, "csr")),
    "kron with eye": (
        lambda w, v, i: jnp.kron(jnp.eye(2), w) + jnp.kron(w, jnp.eye(2)),
        lambda w: sp.kron(sp.eye_array(2), w, "csr") + sp.kron(w, sp.eye_array(2), "csr"),
    ),
    "tile": (lambda w, v, i: jnp.tile(w, (2, 3)), lambda w: sp.block_array([[w] * 3] * 2)),
    "reshape": (lambda w, v, i: w.reshape(125_000, 80_000), lambda w: w.reshape(125_000, 80_000)),
    "reshape by columns": (
        lambda w, v, i: w.reshape(80_000, 125_000, order="F"),
        lambda w: w.reshape(80_000, 125_000, order="F"),
    ),
    "centred": (lambda w, v, i: (w - w.mean(0)) @ v, lambda w: w @ V - w.mean(0) @ V),
    "centred, from the left": (
        lambda w, v, i: v @ (w - w.mean(0)),
        lambda w: V @ w - V.sum(dtype=float) * w.mean(0),
    ),
    "standardised": (lambda w, v, i: ((w - w.mean(0)) / jnp.sqrt(w.var(0) + 1)) @ v, standardised),
    "collected in a loop": (
        lambda w, v, i: lax.fori_loop(0, 3, lambda k, c: c + k * w.T, jnp.zeros((N, N))),
        lambda w: 3 * w.T,
    ),
}  # fmt: skip


def probed(out, library):
    """A random sum of its elements."""
    weights = [np.random.default_rng(n).random(n, np.float32) for n in np.shape(out)]
    for w in weights[::-1]:
        out = library(out, w)
    return out


@each_kind
@pytest.mark.parametrize("name", LINES)
def test_value_gradient_and_memory(name, kind):
    line, by_scipy = LINES[name]

    def loss(a, v, i):
        out = strict(line)(a, v, i)
        return probed(out, spbench.matmul), out

    arguments = kind(W), jnp.asarray(V), jnp.asarray(IDS)
    compiled = jax.jit(spbench.grad(loss, has_aux=True)).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1000 * W.nnz
    gradient, out = compiled(*arguments)

    w = W.astype(float)
    wanted = by_scipy(w)
    if sp.issparse(wanted):
        kept = (np.asarray(out.indices) < out.shape).all(1)
        out = sp.coo_array((np.asarray(out.data)[kept], np.asarray(out.indices)[kept].T), out.shape)
    assert abs(out - wanted).max() <= 1e-4 * abs(wanted).max()

    step = sp.csr_array((RNG.random(W.nnz) * 1e-3, W.indices, W.indptr), W.shape)
    ends = [probed(by_scipy(w + sign * step), lambda a, b: a @ b) for sign in (1, -1)]
    terms = np.asarray(gradient.data, float) * step.data
    assert abs(terms.sum() - (ends[0] - ends[1]) / 2) <= 1e-3 * abs(terms).sum() + 1e-6


def test_a_reshape_past_32_bits():
    cells = np.array([[0, 5], [89_999, 69_999], [45_678, 12_345]])
    a = BCOO((jnp.array([1.0, 2, 3]), jnp.asarray(cells)), shape=(90_000, 70_000))
    out = jax.jit(strict(lambda a: a.reshape(70_000, 90_000)))(a)
    np.testing.assert_array_equal(out.indices.T, divmod(cells @ [70_000, 1], 90_000))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("CG", spbench.prepare), ("BiCGStab", BCOO.from_scipy_sparse), ("GMRES", spbench.prepare)],
)
@jax.enable_x64(True)  # In single precision, lineax's CG gives up at this size on any operator.
def test_lineax(name, kind):
    lx = pytest.importorskip("lineax")
    matrix = sp.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(N, N)).tocsr()

    def loss(a, b):
        operator = lx.MatrixLinearOperator(a, lx.positive_semidefinite_tag)
        x = lx.linear_solve(operator, b, getattr(lx, name)(rtol=1e-5, atol=1e-5)).value
        return x @ V, x

    differentiated = spbench.grad(strict(loss), (0, 1), has_aux=True)
    (for_a, for_b), x = jax.jit(differentiated)(kind(matrix), jnp.ones(N))
    np.testing.assert_allclose(matrix @ x, 1, atol=1e-3)
    np.testing.assert_allclose(matrix @ for_b, V, atol=1e-3)
    rows, cols = matrix.tocoo().coords
    np.testing.assert_allclose(for_a.data, -for_b[rows] * x[cols], atol=1e-3)


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian])
def test_lineax_under_other_transformations(transform):
    lx = pytest.importorskip("lineax")
    a = BCOO.fromdense(jnp.array([[4.0, 1, 0], [1, 4, 0], [0, 0, 2]]))

    def loss(a, s):
        operator = lx.MatrixLinearOperator(a + jnp.diag(s), lx.positive_semidefinite_tag)
        return (lx.linear_solve(operator, s, lx.CG(1e-6, 1e-6)).value ** 2).sum()

    def directly(s):
        return (jnp.linalg.solve(a.todense() + jnp.diag(s), s) ** 2).sum()

    s = jnp.array([1.0, 2, 3])
    actual = jax.jit(transform(functools.partial(strict(loss), a)))(s)
    np.testing.assert_allclose(actual, transform(directly)(s), atol=1e-5)


@pytest.mark.filterwarnings("error:jacobian")
@pytest.mark.parametrize("adjoint", ["RecursiveCheckpointAdjoint", "ForwardMode"])
def test_a_pattern_through_diffrax(adjoint):
    diffrax = pytest.importorskip("diffrax")

    def solve(y0):
        term = diffrax.ODETerm(lambda t, y, _: -y * y.reshape(-1, 2)[:, ::-1].ravel())
        way = getattr(diffrax, adjoint)()
        return diffrax.diffeqsolve(
            term, diffrax.Heun(), 0, 1, 0.25, y0, adjoint=way, max_steps=16
        ).ys[0]

    y0 = jnp.linspace(0.5, 1.5, 12)
    out = jax.jit(spbench.jacobian(solve))(y0)
    assert out.nse == 24
    wanted = (jax.jacfwd if adjoint == "ForwardMode" else jax.jacrev)(solve)(y0)
    np.testing.assert_allclose(out.todense(), wanted, atol=1e-5)
