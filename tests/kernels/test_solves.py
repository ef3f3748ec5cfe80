"""`solve`, `slogdet` and `factorize`, against dense JAX and SciPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from oracle import FORMATS, convert, dense, messy, with_data
from scipy.sparse.linalg import splu

import spbench
from spbench import matrices
from spbench.kernels.backends import solvers

SHARED = Path(__file__).parents[3] / "shared/data/matrices"
pytestmark = pytest.mark.cpu_only
KINDS = ["positive", "diagonal pivots", "shuffled", "saddle"]


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64():
        yield


def system(rng, kind, n=30, dtype=np.float64):
    """A well-conditioned matrix. All but the first two kinds need pivoting."""
    a = sp.random_array((n, n), density=min(3 / n, 1), rng=rng, dtype=np.result_type(dtype, float))
    if kind == "positive":
        a = a @ a.conj().T + sp.eye_array(n)
    elif kind == "diagonal pivots":
        a = a + 0.5 * a.T + sp.diags_array(abs(a).sum(0) + abs(a).sum(1) + 1)
    elif kind == "shuffled":
        a = sp.csr_array(a + sp.diags_array(abs(a).sum(1) + 1))[rng.permutation(n)]
    else:  # Its diagonal is stored, and tiny.
        a = a + sp.diags_array(abs(a).sum(1) + 1)
        a = sp.block_array([[1e-13 * sp.eye_array(n), a], [-a.T, 1e-13 * sp.eye_array(n)]])
    return sp.coo_array(a, dtype=dtype)


def untidy(rng, a):
    """With each entry in two parts, in any order, and with negative indices and NaN padding."""
    indices = np.stack(a.coords, 1)
    indices = np.concatenate([indices, indices - a.shape[0], [[a.shape[0], 0], [1, -(2**31)]]])
    data = np.concatenate([a.data / 4, a.data * 0.75, np.full(2, np.nan, a.dtype)])
    order = rng.permutation(len(data))
    return BCOO((jnp.asarray(data[order]), jnp.asarray(indices[order], np.int32)), shape=a.shape)


def assumed(kind):
    return {"assume_a": "pos" if kind == "positive" else "gen"}


def assert_close(actual, expected, digits=9):
    for got, want in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.isfinite(want).all()
        np.testing.assert_allclose(got, want, 0, 10.0**-digits * np.abs(want).max(initial=1))


def grid(side, shift=0.0):
    line = sp.diags_array([-1.0, -1.0], offsets=[-1, 1], shape=(side, side))
    edges = sp.kronsum(line, line)
    return sp.csr_array(edges + sp.diags_array(shift - edges.sum(1)))


@pytest.mark.parametrize("dtype", [np.float64, np.complex128, np.float32, np.complex64])
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_derivatives_are_those_of_dense_jax(rng, kind, dtype):
    a = untidy(rng, system(rng, kind, dtype=dtype))
    b = rng.standard_normal((a.shape[0], 3)).astype(dtype)

    def results(solve, slogdet):
        def loss(values, b):
            m = with_data(a, values)
            x, (sign, logarithm) = solve(m, b), slogdet(m)
            return jnp.sin(x).sum().real + logarithm + sign.imag, (x, sign, logarithm)

        def everything(values, b):
            tangents = jnp.nan_to_num(values) ** 2, b[::-1]
            return jax.grad(loss, (0, 1), has_aux=True)(values, b), jax.jvp(
                loss, (values, b), tangents
            )

        return jax.jit(everything)(a.data, b)

    found = results(
        lambda m, b: spbench.solve(m, b, **assumed(kind)),
        lambda m: spbench.slogdet(m, **assumed(kind)),
    )
    expected = results(
        lambda m, b: jnp.linalg.solve(spbench.todense(m), b),
        lambda m: jnp.linalg.slogdet(spbench.todense(m)),
    )
    assert [x.dtype for x in jax.tree.leaves(found)] == [x.dtype for x in jax.tree.leaves(expected)]
    assert_close(found, expected, 9 if np.finfo(dtype).bits == 64 else 3)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_any_small_matrix_is_solved_or_refused(rng, dtype):
    """Most have no diagonal to speak of, and many are singular."""
    outcomes = set()
    for nse in [0, *[10, 30, 60] * 60]:
        a = messy(rng, (12, 12), nse, dtype)
        whole, b = dense(a), rng.standard_normal(12)
        if np.linalg.matrix_rank(whole) < 12:
            with pytest.raises(ValueError, match="is singular"):
                spbench.solve(a, b)
            outcomes.add("refused")
            continue
        assert_close(spbench.solve(a, b), np.linalg.solve(whole, b))
        assert_close(tuple(spbench.slogdet(a)), tuple(np.linalg.slogdet(whole)))
        gradient = spbench.grad(lambda a: spbench.slogdet(a).logabsdet)(a)
        rows, cols = np.asarray(a.indices).T
        stored = ~np.isnan(np.asarray(a.data))
        assert_close(gradient.data[stored], np.linalg.inv(whole)[cols[stored], rows[stored]])
        outcomes.add("solved")
    assert outcomes == {"solved", "refused"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_inverse_on_the_pattern_of_a_larger_matrix(rng, kind):
    p = spbench.prepare(system(rng, kind, 400))
    gradient = jax.grad(lambda p: spbench.slogdet(p, **assumed(kind))[1])(p)
    whole = np.asarray(p.todense())
    assert_close(gradient.todense(), np.linalg.inv(whole).T * (whole != 0))


@pytest.mark.parametrize("name", [*FORMATS, "transposed", "batched"])
def test_every_kind_of_operand_as_an_argument_of_jit(rng, name):
    a, b = untidy(rng, system(rng, "shuffled")), rng.standard_normal(30)
    whole = dense(a)
    if name in FORMATS:
        a = convert(a, name)
    else:
        a = spbench.prepare(whole.T).T if name == "transposed" else BCOO.fromdense(whole, n_batch=1)
    assert_close(jax.jit(spbench.solve)(a, b), np.linalg.solve(whole, b))


def test_a_solve_has_higher_derivatives_and_a_determinant_says_that_it_has_none(rng):
    p, b = spbench.prepare(system(rng, "shuffled", 6)), rng.standard_normal(6)

    def third(solve):
        loss = lambda s: jnp.sin(solve(p.with_values(p.data**2 * s[0] + s[1]), b * s[1])).sum()  # noqa: E731
        return jax.jit(jax.jacrev(jax.hessian(loss)))(jnp.array([1.0, 0.1]))

    assert_close(third(spbench.solve), third(lambda m, b: jnp.linalg.solve(m.todense(), b)))
    with pytest.raises(NotImplementedError, match="first derivative only"):
        jax.hessian(lambda s: spbench.slogdet(s * p)[1])(1.0)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_vmap(rng, axes, columns):
    p = spbench.prepare(system(rng, "saddle", 10))
    stacks = p.data * rng.uniform(1, 2, (11, p.nse)), rng.standard_normal((11, 20, *columns))
    arguments = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]

    def ours(values, b):
        f = spbench.factorize(p.with_values(values))
        return (f.solve(b) ** 2).sum() + f.slogdet()[1]

    def densely(values, b):
        m = p.with_values(values).todense()
        return (jnp.linalg.solve(m, b) ** 2).sum() + jnp.linalg.slogdet(m)[1]

    both = (jax.vmap(jax.value_and_grad(f, (0, 1)), axes) for f in (ours, densely))
    assert_close(*(jax.jit(f)(*arguments) for f in both))


def test_the_way_that_an_accelerator_takes(rng, monkeypatch):
    stand_in = SimpleNamespace(**vars(jax) | {"default_backend": lambda: "gpu"})
    monkeypatch.setattr(solvers, "jax", stand_in)
    by_default = SimpleNamespace(platform_dependent=lambda *arrays, cpu, default: default(*arrays))
    monkeypatch.setattr(solvers, "lax", by_default)
    p, b = spbench.prepare(system(rng, "shuffled", 7, np.float32)), np.ones((2, 7), np.float32)

    def gradients(loss):
        return jax.jit(jax.vmap(jax.grad(loss, 1), (None, 0)))

    ours = gradients(lambda p, b: spbench.solve(b[0] * p, b)[1] + spbench.slogdet(b[1] * p)[1])
    assert "callback" in ours.lower(p, b).as_text()
    theirs = gradients(lambda a, b: jnp.linalg.solve(b[0] * a, b)[1] + 7 * jnp.log(b[1]))
    assert_close(ours(p, b), theirs(p.todense(), b), 4)


def test_the_gradient_of_a_solve_reuses_its_factors():
    p = spbench.prepare(grid(5, 1))
    gradient = jax.jit(jax.grad(lambda p: (spbench.solve(p, jnp.ones(25)) ** 2).sum()))
    program = gradient.lower(p).compile().as_text()
    counts = [program.count(f'target="spbench_{name}"') for name in ("factorize", "solve")]
    assert counts == [1, 2] and "callback" not in program


def test_a_factorisation_is_a_pytree_that_no_map_can_make_wrong(rng):
    a, b = untidy(rng, system(rng, "shuffled")), rng.standard_normal(30)
    f, x = spbench.factorize(a), np.linalg.solve(dense(a), b)
    solve = jax.jit(lambda f: f.solve(b))
    assert_close(solve(jax.jit(spbench.factorize)(a)), x)
    assert_close(solve(pickle.loads(pickle.dumps(f))), x)
    assert_close(solve(jax.tree.map(lambda leaf: 2 * leaf, f)), x / 2)
    values, factors = jax.tree.leaves(f)
    assert_close(solve(jax.tree.structure(f).unflatten([2 * values, factors])), x / 2)
    for fill in (-1, 2**31 - 1, 31):  # All but the header.
        assert_close(solve(jax.tree.structure(f).unflatten([values, factors.at[12:].set(fill)])), x)


@pytest.mark.parametrize("kind", ["positive", "shuffled"])
def test_factors_that_outgrow_their_room_are_computed_again(rng, kind, monkeypatch):
    monkeypatch.setattr(solvers, "words_for", lambda *_: 16)
    a, b = BCOO.from_scipy_sparse(system(rng, kind)), rng.standard_normal(30)
    f = spbench.factorize(a, **assumed(kind))
    assert_close(
        (f.solve(b), *f.slogdet()), (np.linalg.solve(dense(a), b), *np.linalg.slogdet(dense(a)))
    )


def test_types_promote_as_for_dense_arrays():
    a = BCOO.fromdense(jnp.array([[2, 1], [0, 4]], np.int32))
    types = (np.int32, np.int32), (np.float32, np.complex64), (np.float32, np.float64)
    for own, other in (*types, (jnp.bfloat16, jnp.bfloat16)):
        b = jnp.array([3, 4], other) * (1j if other == np.complex64 else 1)
        x = spbench.solve(a.astype(own), b)
        assert x.dtype == jnp.result_type(own, other, 1.0)
        np.testing.assert_array_equal(x.astype(complex), jnp.full(2, b[1] / 4, complex))
    empty = BCOO.fromdense(jnp.zeros((0, 0)))
    assert spbench.solve(empty, jnp.zeros((0, 2))).shape == (0, 2)
    assert spbench.slogdet(empty) == (1, 0)


@pytest.mark.parametrize(
    ("matrix", "assume_a", "message"),
    [
        (grid(3), "gen", "is singular"),
        (grid(100) * 0.1, "gen", "is singular"),
        (grid(100) * 0.1, "pos", "is singular|not positive definite"),
        (grid(77) * 0.3, "pos", "is singular|not positive definite"),
        (sp.diags_array([1.0, 0, 1]), "gen", "is singular"),
        (sp.eye_array(500, k=499), "gen", "is singular"),
        (grid(5, -0.5), "pos", "not positive definite"),
        (sp.triu(grid(5, 1)), "pos", "not Hermitian"),
        (grid(5, 1) * (1 + 0.1j), "pos", "not Hermitian"),
        (sp.diags_array([1, np.inf]), "gen", "an inf or a NaN"),
    ],
)
def test_a_faulty_matrix_is_an_error_or_nan(matrix, assume_a, message):
    p, b = spbench.prepare(matrix), jnp.ones(matrix.shape[0])
    for f in (
        lambda p: spbench.solve(p, b, assume_a=assume_a).sum().real,
        lambda p: spbench.slogdet(p, assume_a=assume_a)[1],
    ):
        for eager in (f, jax.grad(f)):
            with pytest.raises(ValueError, match=message):
                eager(p)
        value, gradient = jax.jit(jax.value_and_grad(f))(p)
        assert np.isnan(value) and np.isnan(gradient.data).all()


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_neither_scaling_nor_a_small_shift_is_taken_for_singularity(rng, assume_a):
    scales = sp.diags_array(10.0 ** rng.integers(-60, 60, 400))
    for a in (scales @ grid(20, 1) @ scales, grid(20, 1e-11)):
        expected = np.linalg.slogdet(grid(20, 1).toarray())[1] + 2 * np.log(scales.data).sum()
        expected = expected if a.max() > 9 else np.linalg.slogdet(a.toarray())[1]
        assert_close(spbench.slogdet(spbench.prepare(a), assume_a=assume_a)[1], expected, 6)


@pytest.mark.parametrize("side", ["rows", "columns"])
def test_scaling_rows_or_columns_costs_no_digits(rng, side):
    a = grid(20, 1)
    a.data, exponents = rng.standard_normal(a.nnz), rng.integers(-160, 160, 400)
    scales, b = 2.0**exponents, rng.standard_normal(400)
    p = spbench.prepare(a * scales[:, None] if side == "rows" else a * scales)
    x = spbench.solve(p, b * scales) if side == "rows" else spbench.solve(p, b) * scales
    assert_close(x, np.linalg.solve(a.toarray(), b))
    logarithm = spbench.slogdet(p)[1] - exponents.sum() * np.log(2)
    assert_close(logarithm, np.linalg.slogdet(a.toarray())[1])


def test_products_of_low_rank_are_singular(rng):
    everywhere = BCOO.fromdense(jnp.ones((8, 8)))
    for _ in range(500):
        u, v = rng.integers(-9, 10, (2, 8, 7)) * (rng.random((2, 8, 7)) < 0.5)
        with pytest.raises(ValueError, match="is singular"):
            spbench.factorize(with_data(everywhere, jnp.asarray(u @ v.T, float).ravel()))


def test_a_shared_matrix_has_a_gradient_inside_shard_map():
    p, mesh = (
        spbench.prepare(np.array([[2.0, 1], [1, 3]])),
        jax.sharding.Mesh(jax.devices()[:1], "i"),
    )

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("i")), out_specs=jax.P("i"))
    def solutions(values, b):
        return spbench.solve(p.with_values(values), b[0])[None]

    gradient = jax.jit(jax.grad(lambda values: solutions(values, jnp.ones((1, 2))).sum()))(p.data)
    assert_close(gradient, np.array([-0.16, -0.08, -0.08, -0.04]))


def test_bad_arguments_are_named():
    p = spbench.prepare(grid(2, 1))
    with pytest.raises(ValueError, match=r"shape \(4,\) or \(4, k\), not \(3,\)"):
        spbench.solve(p, jnp.ones(3))
    with pytest.raises(ValueError, match="one square matrix"):
        spbench.slogdet(p[:3])
    with pytest.raises(ValueError, match="assume_a is 'sym'"):
        spbench.factorize(p, assume_a="sym")
    with pytest.raises(TypeError, match="needs a sparse operand"):
        spbench.solve(jnp.eye(2), jnp.ones(2))


@pytest.mark.parametrize("kind", KINDS)
def test_fill_that_would_not_fit_is_refused(rng, kind, monkeypatch):
    a = BCOO.from_scipy_sparse(system(rng, kind, 2000))
    monkeypatch.setattr(solvers, "MOST_ENTRIES", 2 * a.nse)
    with pytest.raises(MemoryError, match="Use an iterative solver"):
        spbench.factorize(a, **assumed(kind))
    with pytest.raises(jax.errors.JaxRuntimeError, match="more than memory can hold"):
        jax.block_until_ready(jax.jit(lambda a: spbench.slogdet(a, **assumed(kind)))(a))


def test_the_count_of_choleskys_factor_is_exact(rng):
    a = BCOO.from_scipy_sparse(system(rng, "positive", 300))
    words = np.asarray(jax.tree.leaves(spbench.factorize(a, assume_a="pos"))[1])
    has_factors, entries = words[1], words[4]
    assert has_factors and 0 <= 4 * len(words) - (56 + 44 * 300 + 12 * entries) <= 32


def test_threads_can_solve_at_once(rng):
    systems = [spbench.prepare(grid(side, 1)) for side in range(3, 23)]  # More than are kept.
    solves = [jax.jit(spbench.solve).lower(p, jnp.ones(p.shape[0])).compile() for p in systems]

    def worst_error(first):
        with jax.enable_x64():
            order = [(first + 3 * step) % 20 for step in range(60)]
            return max(
                abs(np.asarray(solves[i](systems[i], np.ones(systems[i].shape[0]))) - 1).max()
                for i in order
            )

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(worst_error, range(4))) < 1e-12


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_a_thousand_solves_do_not_grow_the_process(assume_a):
    if "libasan" in "".join(part.path for part in psutil.Process().memory_maps()):
        pytest.skip("AddressSanitizer holds on to freed memory")
    p, b = spbench.prepare(grid(20, 1)), jnp.ones(400)
    step = jax.jit(lambda s: spbench.solve(s * p, b, assume_a=assume_a))

    def size_after(count):
        for i in range(count):
            step(1.0 + i).block_until_ready()
        return psutil.Process().memory_info().rss

    before = size_after(100)
    assert size_after(1000) - before < 10e6  # Their factors would take 60 MB or more.


@pytest.mark.parametrize("name", ["bcsstk16", "mhd1280b", "qc324"])
def test_real_matrices_leave_no_larger_residual_than_splu(name):
    if not (path := SHARED / f"{name}.mtx.gz").exists():
        pytest.skip("the shared matrices are not beside this checkout")
    a = sp.csc_array(matrices.read_matrix(path))
    b = a @ np.ones(a.shape[0])
    ours, theirs = np.asarray(spbench.solve(spbench.prepare(a), b)), splu(a).solve(b)
    assert abs(a @ ours - b).max() <= 10 * abs(a @ theirs - b).max()
