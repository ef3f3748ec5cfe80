"""Direct solves under `sparsify`, and through lineax, optimistix and diffrax."""

import functools

import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from oracle import FORMATS, convert, with_data
from sparse_cases import FULL, cases

import spbench
from spbench.lineax import Direct, SparseOperator

strict = functools.partial(spbench.sparsify, on_dense="error")
N = 12


def matrix(dtype=np.float32):
    """It is not Hermitian, but either triangle makes one that is positive definite."""
    a = sp.random_array((N, N), density=0.2, rng=1, dtype=dtype) + 5 * sp.eye_array(N, dtype=dtype)
    return BCOO.from_scipy_sparse(a)


def assert_close(actual, expected):
    for got, want in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.isfinite(want).all()
        np.testing.assert_allclose(got, want, 0, 1e-4 * np.abs(want).max(initial=1))


def with_gradients(f, a, b):
    def loss(values, b):
        results = jax.tree.leaves(f(with_data(a, values), b))
        return sum(jnp.sin(x).sum().real for x in results), results

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(a.data, b)


PROGRAMS = {
    "solve": jnp.linalg.solve,
    "columns": lambda a, b: jnp.linalg.solve(a.T + jnp.eye(N), jnp.outer(b, b[:2])),
    "slogdet": lambda a, b: jnp.linalg.slogdet(b[0] * a - jnp.diag(b)),
    "stack": lambda a, b: jnp.linalg.solve(a, jnp.outer(b, b**2)[..., None] * b[:2]),
    "scipy": jax.scipy.linalg.solve,
    "upper": lambda a, b: jax.scipy.linalg.solve(a, b, assume_a="pos"),
    "lower": lambda a, b: jax.scipy.linalg.solve(a, b[:, None], lower=True, assume_a="pos"),
}


@pytest.mark.parametrize(("form", "dtype"), [("bcoo", np.float32), ("prepared", np.complex64)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_sparsify_solves_as_the_dense_program_does(name, form, dtype):
    f, a, b = PROGRAMS[name], convert(matrix(dtype), form), jnp.linspace(1, 2, N)
    expected = with_gradients(lambda a, b: f(spbench.todense(a), b), a, b)
    assert_close(with_gradients(strict(f), a, b), expected)


def test_under_sparsify_a_singular_matrix_has_the_dense_determinant():
    assert strict(jnp.linalg.slogdet)(BCOO.fromdense(jnp.ones((2, 2)))) == (0, -np.inf)
    with jax.enable_x64():
        nearly = jnp.array([[1, 1], [1, 1 + 2.0**-52]])
        assert_close(strict(jnp.linalg.slogdet)(BCOO.fromdense(nearly)), jnp.linalg.slogdet(nearly))


def test_another_use_of_a_factorisation_goes_dense_and_is_right():
    def f(a, b):
        return jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(a), b, trans=1)

    a, b = matrix(), jnp.ones(N)
    with pytest.warns(UserWarning, match="jnp.linalg.solve or slogdet"):
        assert_close(spbench.sparsify(jax.jit(f))(a, b), f(a.todense(), b))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("form", FORMATS)
def test_lineax_solves_with_an_operator(form, dtype):
    a, b = convert(matrix(dtype), form), jnp.linspace(1, 2, N, dtype=dtype)

    def solutions(operator, solver, b):
        operators = operator, operator.T, lx.conj(operator), operator @ operator - 2 * operator
        return [lx.linear_solve(x, b, solver).value for x in operators[: 3 + (form == "prepared")]]

    found = with_gradients(lambda a, b: solutions(SparseOperator(a), Direct(), b), a, b)
    expected = with_gradients(
        lambda a, b: solutions(lx.MatrixLinearOperator(spbench.todense(a)), lx.LU(), b), a, b
    )
    assert_close(found, expected)


def test_lineax_reports_a_singular_matrix_and_takes_its_own_solvers():
    singular = SparseOperator(BCOO.fromdense(jnp.ones((2, 2))))
    assert (
        lx.linear_solve(singular, jnp.ones(2), Direct(), throw=False).result == lx.RESULTS.singular
    )
    whole, b = matrix().todense(), jnp.ones(N)
    whole += whole.T
    operator = SparseOperator(spbench.prepare(whole), lx.positive_semidefinite_tag)
    for solver in (Direct(), lx.CG(1e-6, 1e-6), lx.Cholesky()):
        assert_close(lx.linear_solve(operator, b, solver).value, jnp.linalg.solve(whole, b))
    assert_close(lx.diagonal(operator), whole.diagonal())


def reaction(y, rate):
    u, v = y["u"], y["v"]
    return {
        "u": jnp.diff(jnp.pad(u, 1), 2) - rate * u**3 + v.ravel(),
        "v": 1 - v - u.reshape(2, -1),
    }


START = {"u": jnp.zeros(N), "v": jnp.ones((2, N // 2))}


@pytest.mark.parametrize("method", [optx.Newton, optx.Chord])
def test_optimistix_finds_a_root_and_its_gradient(method):
    def loss(rate, solver):
        finder = method(1e-5, 1e-5, linear_solver=solver)
        adjoint = optx.ImplicitAdjoint(solver)
        return optx.root_find(reaction, finder, START, rate, adjoint=adjoint).value["u"].sum()

    assert_close(*(jax.value_and_grad(loss)(jnp.float32(0.1), x) for x in (Direct(), lx.LU())))


@pytest.mark.slow
def test_diffrax_takes_implicit_steps():
    def loss(rate, solver):
        stepper = diffrax.Kvaerno3(root_finder=diffrax.VeryChord(1e-4, 1e-4, linear_solver=solver))
        term = diffrax.ODETerm(lambda t, y, rate: reaction(y, rate))
        return diffrax.diffeqsolve(term, stepper, 0, 1, 0.1, START, rate).ys["u"].sum()

    assert_close(*(jax.value_and_grad(loss)(jnp.float32(0.1), x) for x in (Direct(), lx.LU())))


@pytest.mark.parametrize("name", ["newton", "random-field"])
def test_a_program_on_40000_unknowns_takes_under_a_gibibyte(name):
    case = cases(FULL)[f"model/{name}/large"]
    impl = case.implementation("prepared")
    with jax.enable_x64():
        compiled = jax.jit(impl.run).lower(*impl.prepare(*impl.load(*case.inputs()))).compile()
    # The factors are among XLA's buffers. While they are made, Eigen holds as much again.
    assert 2 * compiled.memory_analysis().temp_size_in_bytes < 2**30
