"""Inputs that once gave a wrong number, a crash or a silent cost, each with its right value."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from jax.experimental import sparse
from jax.experimental.sparse import BCOO
from oracle import FORMATS, assert_same, convert, dense, messy

import spbench
from spbench import jacobian, prepare, todense
from spbench.kernels.operands.conversion import arrays_of

allowing = functools.partial(spbench.sparsify, on_dense="allow")
strict = functools.partial(spbench.sparsify, on_dense="error")
both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def identity(n=2, dtype=np.float32, times=1):
    return BCOO.fromdense(times * np.eye(n, dtype=dtype))


def scratch_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


@jax.custom_vjp
def masked(w, m):
    return w * m


masked.defvjp(lambda w, m: (w * m, m), lambda m, g: (g, jnp.zeros_like(m)))


@both_ways
def test_a_counter_that_starts_at_zero(wrap):
    f = allowing(lambda a: lax.fori_loop(0, 3, lambda i, a: a + i, a))
    assert_same(todense(wrap(f)(identity())), [[4, 3], [3, 4]])


@both_ways
def test_a_cotangent_that_passes_straight_through(wrap):
    loss = allowing(lambda w, m: (masked(w, m) @ jnp.array([1.0, 2])).sum())
    assert_same(wrap(jax.grad(loss))(jnp.ones((2, 2)), identity()), [[1, 2], [1, 2]])


def test_a_rule_that_leaves_the_pattern_is_refused_only_when_it_is_used():
    loss = strict(lambda w, m: masked(w, m).sum())
    assert jax.jit(loss)(jnp.ones((2, 2)), identity()) == 2
    with pytest.raises(ValueError, match=r"custom derivative rule needs.*test_known_faults.py"):
        jax.grad(loss)(jnp.ones((2, 2)), identity())


@both_ways
def test_a_tangent_where_the_primal_is_zero(wrap):
    plus = jax.custom_jvp(lambda x, s: x + s)
    plus.defjvp(lambda primals, tangents: (plus(*primals), tangents[0] + tangents[1]))
    f = allowing(lambda s, x: plus(x, s).sum())
    assert wrap(jax.grad(f))(0.0, identity()) == 4


def test_unsigned_numbers_wrap_before_they_are_widened():
    x, y = identity(2, np.uint8, 100), identity(2, np.uint8, 30)
    assert_same(strict(lambda x, y: (x - y) @ jnp.ones(2))(x, y), [70, 70])


def test_a_sampled_product_keeps_its_preferred_type():
    def f(x, u):
        return x * jnp.matmul(u, u.T, preferred_element_type=np.int32)

    out = strict(f)(identity(40, np.int32), jnp.full((40, 2), 100, np.int8))
    assert_same(todense(out), 20000 * np.eye(40))


def test_a_weakly_typed_result_stays_weak():
    out = allowing(lambda x: jnp.where(x > 0, 2.0, 1.0))(identity())
    assert (out * jnp.ones(2, jnp.bfloat16)).dtype == jnp.bfloat16


@pytest.mark.parametrize("name", ["bcoo", "bcsr"])
@pytest.mark.parametrize(
    "use", [lambda a: spbench.matmul(a, jnp.ones(2)), todense, spbench.sum, strict(jnp.sum)]
)
def test_a_tangent_has_no_indices(name, use):
    f = jax.custom_jvp(use)
    f.defjvp(lambda primals, tangents: (use(*primals), use(*tangents)))
    with pytest.raises(TypeError, match=r"float0.*primal's indices"):
        spbench.grad(lambda a: f(a).sum())(convert(identity(), name))


@both_ways
@pytest.mark.parametrize("branch", [jnp.sqrt, lambda x: jnp.log(x + 1)])
@pytest.mark.parametrize("inside", ["plain", "cond", "scan"])
def test_a_reverse_pass_ignores_the_branch_not_taken(wrap, branch, inside):
    def g(x):
        return jnp.where(x > 0, branch(x), 0)

    def f(x):
        if inside == "cond":
            return lax.cond(x[0] > 0, g, jnp.sin, x).reshape(-1, 2).sum(1)
        return (g(x) if inside == "plain" else lax.map(g, x)).reshape(-1, 2).sum(1)

    x = jnp.array([1.0, -1, 4, 9])
    assert jacobian(f).analyse(x).reverse
    np.testing.assert_allclose(
        todense(wrap(jacobian(f))(x)), jax.jacfwd(f)(x), 1e-6, equal_nan=False
    )


def test_a_true_nan_stays_in_a_reverse_pass():
    f = jacobian(lambda x: jnp.sqrt(x).reshape(-1, 2).sum(1))
    assert np.isnan(todense(f(jnp.array([1.0, -1, 4, 9])))[0, 1])


@pytest.mark.parametrize("n", [2, 7])
def test_an_asymmetric_hessian_is_reported(n):
    skewed = jax.custom_jvp(lambda a, b: a * b)
    skewed.defjvp(lambda p, t: (p[0] * p[1], 3 * t[0] * p[1] + p[0] * t[1]))
    f, x = lambda x: skewed(x[1:], x[:-1]).sum() + (x**3).sum(), jnp.arange(1.0, n + 1)
    with pytest.raises(ValueError, match=r"differs from column.*jacobian\(jax.grad"):
        spbench.hessian(f)(x)
    assert np.isnan(jax.jit(spbench.hessian(f))(x).data).all()
    assert_same(todense(jacobian(jax.grad(f))(x)), jax.hessian(f)(x))


def test_an_optimisers_zeros_are_no_other_pattern():
    p = prepare(np.eye(9, k=2, dtype=np.float32))
    before = jax.tree.map(jnp.zeros_like, p)
    assert_same(todense(jax.jit(lambda p: p @ p)(p)), np.eye(9, k=4))
    after = jax.tree.map(jnp.zeros_like, p)
    assert jax.tree.structure(before) == jax.tree.structure(after) == jax.tree.structure(p)


@pytest.mark.parametrize("backend", ["auto", "xla"])
@pytest.mark.parametrize("donated", [0, 1])
def test_prepare_shares_no_buffer(backend, donated):
    a = identity(64)
    pair = a, prepare(a, backend=backend)
    pointers = [x.unsafe_buffer_pointer() for b in pair for x in arrays_of(b) if x.size]
    assert len(set(pointers)) == len(pointers)
    jax.jit(lambda a: jax.tree.map(lambda x: x + 1, a), donate_argnums=0)(pair[donated])
    assert_same(todense(pair[1 - donated]), np.eye(64))


def test_the_gradient_of_a_softmax():
    def f(w, x):
        return jax.nn.softmax(w * x)[0, 0]

    wanted = jax.grad(f)(0.5, jnp.eye(2))
    np.testing.assert_allclose(jax.grad(allowing(f))(0.5, identity()), wanted, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", [*FORMATS, "xla", "blocks"])
def test_strict_promotion(name, x64):
    def everything(a, x):
        def loss(a, x):
            parts = [
                spbench.matmul(a, x),
                spbench.matmul(x.T, a),
                spbench.max(a, 0),
                spbench.mean(a),
            ]
            parts += [spbench.sampled_matmul(x, x.T, a).data, todense(strict(jnp.tanh)(a))]
            return sum(part.sum() for part in parts)

        derivative = jacobian(lambda u: spbench.matmul(a, u) ** 2)(x[:, 0])
        curvature = spbench.hessian(lambda u: (u[1:] * u[:-1]).sum())(x[:, 0])
        gradient = spbench.grad(loss, (0, 1))(a, x)
        return [todense(y) for y in (*gradient, derivative, curvature)]

    source, x = messy(np.random.default_rng(0), (6, 6), 20), jnp.ones((6, 2), np.float32)
    wanted = everything(prepare(source), x)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.enable_x64(x64),
    ):
        a = prepare(source, backend="xla") if name == "xla" else convert(source, name)
        if name == "blocks":
            assert_same(spbench.matmul(a, x), dense(source) @ np.asarray(x))
            return
        assert_same(todense(spbench.matmul(a, a)), dense(source) @ dense(source))
        actual = jax.jit(functools.partial(everything, a))(x)
    for got, want in zip(actual[1:], wanted[1:], strict=True):
        assert got.shape == want.shape and np.isfinite(got).all()
    np.testing.assert_allclose(actual[2], wanted[2], 1e-5)


def test_scalars_and_empty_slices():
    scalar = BCOO((jnp.array([1.0, 2]), jnp.zeros((2, 0), int)), shape=())
    assert strict(lambda x: x + 1)(scalar) == 4
    gradient = spbench.grad(lambda a: todense(strict(lambda x: x[:0])(a)).sum())(identity())
    assert_same(gradient.data, [0, 0])


@pytest.mark.parametrize(
    ("f", "wanted"),
    [(spbench.max, 5), (spbench.min, -2), (strict(jnp.max), 5), (strict(jnp.any), True),
     (strict(jnp.all), False), (strict(jnp.count_nonzero), 2)],
)  # fmt: skip
def test_totals_of_a_vast_matrix(f, wanted):
    indices = jnp.array([[7, 10**9 - 1], [10**9 - 1, 0], [7, 10**9 - 1]])
    a = BCOO((jnp.array([1.0, -2, 4]), indices), shape=(10**9, 10**9))
    assert scratch_bytes(f, a) < 10_000
    assert jax.jit(f)(a) == wanted


def test_maxima_down_a_vast_axis():
    a = BCOO((jnp.array([1.0, -2]), jnp.array([[10**9 - 1, 0], [5, 1]])), shape=(10**9, 2))
    assert scratch_bytes(lambda a: spbench.max(a, 0), a) < 10_000
    assert_same(spbench.max(a, 0), [1, 0])


def test_kron_stores_each_entry_by_each():
    a = np.eye(120, k=1, dtype=np.float32)
    out = strict(lambda a: jnp.kron(a, a))(BCOO.fromdense(a))
    assert out.nse == 14_161
    assert_same(out.indices, np.stack(scipy.sparse.kron(a, a, "coo").coords, 1))


def test_an_outer_product_is_reshaped_inside_a_loop():
    def f(a):
        pairs = a[:, None, :, None] * a[None, :, None, :]
        return lax.map(lambda s: pairs.reshape(9, 9) @ (s * jnp.arange(9.0)), jnp.ones(2))

    a = messy(np.random.default_rng(0), (3, 3), 20)
    assert_same(strict(f)(a), f(todense(a)))


def test_a_traced_prepared_matrix_gives_a_jacobian_its_pattern():
    matrix = scipy.sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(50, 50))
    f, u = jax.jit(jacobian(lambda u, p: p @ u + u**3)), jnp.ones(50)
    out = f(u, prepare(matrix))
    assert out.nse == matrix.nnz
    assert_same(todense(out), matrix.toarray() + 3 * np.eye(50))
    with pytest.warns(UserWarning, match="indices are traced"):
        jax.jit(jacobian(lambda u, a: spbench.matmul(a, u)))(u, BCOO.from_scipy_sparse(matrix))


def test_a_matrix_assembled_inside_stays_sparse():
    def f(r, c, v, b):
        return jnp.zeros((len(b), len(b))).at[r, c].add(v) @ b

    arguments = jnp.array([3, 3, 9]), jnp.array([1, 1, 2]), jnp.array([1.0, 2, 5]), jnp.arange(2e4)
    assert scratch_bytes(strict(f), *arguments) < 10**6
    assert_same(strict(f)(*arguments)[np.array([3, 9, 0])], [3, 10, 0])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: lambda v: lax.map(f, v[None])])
def test_a_huge_array_built_inside_is_an_error(wrap):
    def f(v):
        return jnp.cumsum(jnp.outer(v, v), 0) @ v

    with pytest.raises(ValueError, match=r"cumsum needs a dense 20000 x 20000.*test_known_faults"):
        strict(wrap(f))(jnp.ones(20_000))


def test_a_message_names_what_the_user_wrote():
    def f(x):
        return jnp.linalg.cholesky(x), jax.nn.softmax(x)

    with pytest.warns(UserWarning) as caught:
        spbench.sparsify(f)(identity())
    assert [str(warning.message).split()[1] for warning in caught] == ["cholesky", "softmax"]
    assert "jnp.linalg.solve" in str(caught[0].message)
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, f.__code__.co_firstlineno + 1)}


@pytest.mark.slow
def test_an_exported_product_runs_in_a_new_process(tmp_path):
    allowed = [jax.export.DisabledSafetyCheck.custom_call("spbench_matmul")]
    product = jax.jit(functools.partial(spbench.matmul, identity(times=3)))
    exported = jax.export.export(product, disabled_checks=allowed)(jnp.ones(2))
    (tmp_path / "product").write_bytes(exported.serialize())
    script = (
        "import jax, pathlib; from spbench import matmul\n"
        "print(jax.export.deserialize(pathlib.Path('product').read_bytes()).call(jax.numpy.ones(2)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"[3. 3.]\n"


def test_axes_made_by_mapping_over_an_operand():
    a = BCOO.fromdense(jnp.array([[[1.0, 0], [2, 3]]]), n_batch=1)
    axes = jax.tree.map(lambda _: 0, a)
    assert_same(spbench.pmap(spbench.sum, in_axes=(axes,))(a), [6])
    axes.indices = None
    with pytest.raises(ValueError, match="takes one axis"):
        spbench.pmap(spbench.sum, in_axes=(axes,))(a)


@pytest.mark.parametrize("kind", [sparse.CSR, sparse.CSC, sparse.COO])
def test_the_older_formats_can_be_prepared(kind):
    matrix = jnp.array([[0.0, 1, 0], [2, 0, 3]])
    assert_same(todense(prepare(kind.fromdense(matrix, nse=5))), matrix)


def test_an_axis_past_32_bits_is_named():
    a = BCOO((jnp.ones(1), jnp.zeros((1, 2), int)), shape=(2**30 + 5, 2))
    with pytest.raises(ValueError, match="concatenate makes an axis of 2,147,483,658"):
        strict(lambda a: jnp.concatenate([a, a]))(a)
