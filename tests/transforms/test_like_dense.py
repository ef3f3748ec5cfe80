"""Programs that test for NaN, infinity or the sign of zero see what the dense ones see."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from jax.experimental.sparse import BCOO

import spbench

A = np.float32([[1, 0, -2], [0, 0, 0], [0, 3, 0]])
B = np.float32([[0, 4, 1], [0, 0, 0], [2, 0, 0]])
ODD = np.float32([[1, np.inf, 2], [np.nan, 1, 3], [2, 1, -np.inf]])
SCOPE = {"jax": jax, "jnp": jnp, "lax": lax, "np": np}

TESTING = """
jnp.nan_to_num(a / a.sum(1, keepdims=True), nan=0.5)
jnp.nan_to_num(a / a.sum(1, keepdims=True), nan=0.5) @ b
jnp.nanmean(a / (a != 0))
jnp.nansum(a / b, 0) < 0
jnp.isnan(a * d)
jnp.isnan((a * d).T[1:].reshape(-1))
jnp.isfinite((a * d[0]).sum(1))
jnp.isnan((a * d[1]).max(1))
(a * d) != 0
(a * d).astype(bool)
jnp.nan_to_num(a @ d, nan=1, posinf=2, neginf=3)
jnp.nan_to_num(d @ (a + b), nan=1, posinf=2, neginf=3)
jnp.nan_to_num((a - 1) @ d, nan=1, posinf=2, neginf=3)
jnp.nan_to_num(a @ jnp.where(b > 0, d, 0), nan=1, posinf=2, neginf=3)
jnp.isnan(jnp.kron(a, jnp.where(b > 0, d, 0)))
jnp.where(a @ d > 0, 1.0, 2.0)
(a @ d).argmax(1)
jnp.isnan(jax.nn.relu(a * d[0]) + b)
jnp.isnan(a * jnp.exp(d[0, 2] * jnp.outer(jnp.arange(3.0), jnp.arange(3.0)) * 30))
jnp.isnan(lax.fori_loop(0, 2, lambda _, c: c * d[0], a))
jnp.isnan(lax.cond(d[0, 0] > 0, lambda: a * d, lambda: b))
lax.while_loop(lambda c: c[0][1] == 0, lambda c: (a @ d[1] + c[1], c[1] + 1), (b[1], 0))[1]
jnp.isnan(jax.checkpoint(lambda a: a * d)(a))
jnp.angle(-a)
jnp.nan_to_num((a + 0j) / a.sum(1, keepdims=True), nan=0.5)
jnp.signbit(a * -2)
jnp.signbit((-a).T[::-1])
jnp.signbit((-a).max(1))
jnp.copysign(1, a * b)
jnp.tanh(1 / -a)
jnp.arctan2(-a, -1)
jnp.signbit(jnp.where(a != 0, -0.0, 0.0))
jnp.take(a, jnp.array([5]), 0)
jnp.take(a, np.array([5, 0]), 1)
jnp.take(a, d[0, 0].astype(int) * 9, 0)
jnp.take(a, d[0, :1].astype(int) * jnp.array([9, 0]), 0)
jnp.take(a, d[0, :1].astype(int) * jnp.array([9, 0]), 0, unique_indices=True, fill_value=7)
"""

STAYING_SPARSE = """
jnp.nan_to_num(a / a.sum(1, keepdims=True))
jnp.nan_to_num(a / a.sum(1, keepdims=True), nan=0.5) @ x
jnp.nan_to_num((a / a.sum(1, keepdims=True)) @ x)
jnp.where(a.sum(1, keepdims=True) > 0, a / a.sum(1, keepdims=True), 0) @ x > 1
a / a.sum(1, keepdims=True) > 0.1
jnp.where(a != 0, 1 / (a * x[0, 0]), 0)
a / (abs(a) + x[0, 0])
(a * x[:, :1] * x[:, 1] @ x).argmax(1)
(jax.nn.relu(a * x[0, 0]).T @ x).argmax(1)
jax.nn.leaky_relu((a * jnp.exp(x @ x.T)) @ x)
jax.nn.logsumexp((a * jnp.exp(x[:, :1] - x[:, 1])) @ x, 1)
((a * jnp.exp(x[:, :1] - x[:, 1])) @ x).argmax(1)
(2 * a) / (2 * a).max()
jnp.isnan(a @ x.at[0, 0].set(jnp.nan)).sum()
"""


def program(text, names):
    return lambda *operands: eval(text, SCOPE | dict(zip(names, operands, strict=True)))


@pytest.mark.parametrize("text", TESTING.strip().splitlines())
def test_what_a_test_sees_is_what_it_sees_in_the_dense_program(text):
    f = program(text, "abd")
    sparse = spbench.sparsify(f, on_dense="allow")
    wanted = f(*map(jnp.asarray, (A, B, ODD)))
    for run, convert in ((jax.jit(sparse), BCOO.fromdense), (sparse, spbench.prepare)):
        found = spbench.todense(run(convert(A), convert(B), jnp.asarray(ODD)))
        np.testing.assert_allclose(found, wanted, 1e-6)


@pytest.mark.parametrize("text", STAYING_SPARSE.strip().splitlines())
def test_ordinary_tests_keep_a_large_array_sparse(text):
    n = 2100
    matrix = scipy.sparse.random_array((n, n), density=1e-3, rng=0, dtype=np.float32)
    x = np.random.default_rng(0).random((n, 4), np.float32)
    f, a = program(text, "ax"), BCOO.from_scipy_sparse(matrix)
    assert (matrix.sum(1) == 0).any()
    compiled = jax.jit(spbench.sparsify(f, on_dense="error")).lower(a, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < n * n
    wanted = np.asarray(f(jnp.asarray(matrix.toarray()), jnp.asarray(x)))
    finite = np.isfinite(wanted)
    np.testing.assert_allclose(
        np.asarray(spbench.todense(compiled(a, x)))[finite], wanted[finite], 1e-4, 1e-5
    )


def test_a_large_array_whose_nans_cannot_be_followed_is_refused():
    a = BCOO.from_scipy_sparse(scipy.sparse.eye_array(3000, dtype=np.float32))
    f = spbench.sparsify(lambda a, v: jnp.isnan((a * v[:, None] * v).sum(0)), on_dense="error")
    v = jnp.ones(3000)
    assert not jax.jit(f)(a, v).any()
    assert not jax.jit(jax.vmap(f, (None, 0)))(a, v[None]).any()
    with pytest.raises(Exception, match=r"may meet an inf.*jnp\.where\(a != 0"):
        jax.jit(f)(a, v.at[0].set(np.inf)).block_until_ready()
    with pytest.raises(ValueError, match="sparse matrix dense"):
        f(a, v.at[0].set(np.inf))
    masked = spbench.sparsify(
        lambda a, v: jnp.isnan(jnp.where(a != 0, a * v[:, None] * v, 0).sum(0)), on_dense="error"
    )
    assert not jax.jit(masked)(a, v.at[0].set(np.inf)).any()


@pytest.mark.parametrize("tested", ["cotangent", "residual"])
def test_a_backward_rule_sees_the_dense_programs_nans(tested):
    @jax.custom_vjp
    def guard(w, y):
        return w

    def backward(y, g):
        return jnp.where(jnp.isfinite(g) if tested == "cotangent" else y == y, g, 0), None

    guard.defvjp(lambda w, y: (w, y), backward)

    def f(w, a):
        w = guard(w, (a / a.sum(1, keepdims=True)).sum(1))
        return jnp.sqrt(a @ w).sum() if tested == "cotangent" else w.sum()

    a, w = jnp.float32([[1, 0], [0, 0]]), jnp.ones(2)
    found = jax.jit(jax.grad(spbench.sparsify(f, on_dense="allow")))(w, BCOO.fromdense(a))
    np.testing.assert_array_equal(found, jax.grad(f)(w, a))


def test_a_few_rows_made_dense_do_not_make_the_whole_matrix_dense():
    a = BCOO.from_scipy_sparse(scipy.sparse.eye_array(3000, dtype=np.float32))
    f = spbench.sparsify(lambda a, s: (a * s)[:4].argmax(1), on_dense="allow")
    compiled = jax.jit(f).lower(a, 2.0).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3000**2
    assert compiled(a, 2.0).tolist() == [0, 1, 2, 3]


def test_the_gradient_through_a_replaced_nan():
    def loss(s, a):
        return (jnp.where(jnp.isnan(a * ODD[0]), s, a) ** 2).sum()

    found = jax.jit(jax.grad(spbench.sparsify(loss, on_dense="allow")))(3.0, BCOO.fromdense(A))
    assert found == jax.grad(loss)(3.0, A) == 12


@pytest.mark.parametrize("text", ["a[i]", "a[:, i]", "a[i, i]", "a[i[:1]]", "a[np.array([7, 0])]"])
def test_derivatives_through_an_index_out_of_range(text):
    a = BCOO.fromdense(A + np.eye(3, dtype=np.float32))
    f, i = program(text, "ai"), jnp.array([7, 0])

    def sparse(data, i):
        given = BCOO((data, a.indices), shape=a.shape)
        return spbench.todense(spbench.sparsify(f, on_dense="allow")(given, i)).sum()

    def dense(data, i):
        return f(BCOO((data, a.indices), shape=a.shape).todense(), i).sum()

    for derivative in (jax.jacrev, jax.jacfwd):
        np.testing.assert_array_equal(
            jax.jit(derivative(sparse))(a.data, i), derivative(dense)(a.data, i)
        )


@pytest.mark.parametrize("step", ["a + b", "a + b.T", "jnp.kron(a, b)", "a @ b + b"])
def test_a_custom_rule_over_two_patterns_can_be_transposed(step):
    inner = program(step, "ab")
    g = jax.custom_jvp(lambda a, b: jnp.tanh(inner(a, b)))
    g.defjvp(lambda primals, tangents: jax.jvp(g.fun, primals, tangents))

    def loss(s, a, b):
        return g(a * s, b * s).sum()

    with warnings.catch_warnings(action="ignore"):
        found = jax.grad(spbench.sparsify(loss))(0.3, BCOO.fromdense(A), BCOO.fromdense(B))
    np.testing.assert_allclose(found, jax.grad(loss)(0.3, A, B), 1e-5)


@pytest.mark.slow
def test_the_gradient_through_diffrax():
    import diffrax

    def f(s, a):
        term = diffrax.ODETerm(lambda t, y, _: s * (a @ y))
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.1, jnp.array([1.0, 0])).ys[0, 0]

    a = BCOO.fromdense(jnp.array([[0.0, 1], [-1, 0]]))
    found = jax.jit(jax.grad(spbench.sparsify(f)))(0.7, a)
    np.testing.assert_allclose(found, -np.sin(0.7), 1e-4)
