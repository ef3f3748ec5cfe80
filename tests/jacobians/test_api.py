"""`jacobian` and `hessian` as users call them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from flax import nnx
from jacobians.quick import jit
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from jax.sharding import PartitionSpec

import spbench
from spbench.jacobians import evaluation, probe

N = 8
X = jnp.linspace(0.5, 2, N)
TRUE = np.eye(N) + np.roll(np.eye(N), -1, axis=1)


def ring(x, scale=1.0):
    return scale * x**2 * jnp.roll(x, 1)


def arrowhead(x):
    return (jnp.sin(x) * x[0]).at[0].set((x**2).sum())


def on_host(a):
    if not isinstance(a, BCOO):
        return a
    dense = np.zeros((1, *a.shape), a.dtype)
    np.add.at(dense, (np.zeros(a.nse, int), *np.asarray(a.indices).T), np.asarray(a.data))
    return dense[0]


def assert_close(actual, expected):
    assert jax.tree.structure(expected) == jax.tree.structure(
        actual, is_leaf=lambda x: isinstance(x, BCOO)
    )
    dense = jax.tree.map(on_host, actual, is_leaf=lambda x: isinstance(x, BCOO))
    for got, wanted in zip(jax.tree.leaves(dense), jax.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


class InSetup(nn.Module):
    sparsity: object

    def setup(self):
        self.layer = nn.Dense(N)
        self.derivative = spbench.jacobian(self.layer, self.sparsity)

    def __call__(self, x):
        return self.derivative(x)


class AsArgument(nn.Module):
    @nn.compact
    def __call__(self, x, derivative):
        return derivative(x, nn.Dense(N, name="layer"))


@pytest.mark.parametrize("sparsity", [None, np.ones((N, N)), np.eye(N)], ids=["no", "true", "eye"])
@pytest.mark.parametrize("form", ["in setup", "as an argument"])
def test_a_linen_module(form, sparsity):
    if form == "in setup":
        model, extra = InSetup(sparsity), ()
    else:
        model, extra = AsArgument(), (spbench.jacobian(lambda x, layer: layer(x), sparsity),)
    with jax.checking_leaks():
        params = jit(model.init)(jax.random.key(0), X, *extra)
        found = jit(model.apply)(params, X, *extra)
    if sparsity is not None and not sparsity.all():
        assert np.isnan(found.data).all()
        with pytest.raises(ValueError, match=r"misses entries in row \d"):
            model.init(jax.random.key(0), X, *extra)
    else:
        assert_close(found, params["params"]["layer"]["kernel"].T)
        assert_close(model.init(jax.random.key(0), X, *extra), params)


@pytest.mark.slow
def test_an_nnx_module_holds_one_and_trains_through_it():
    class Model(nnx.Module):
        def __init__(self):
            self.layer = nnx.Conv(1, 1, 3, rngs=nnx.Rngs(0))
            self.derivative = spbench.jacobian(lambda x, layer: jnp.tanh(layer(x)))

        def __call__(self, x):
            return self.derivative(x, self.layer)

    def dense(model):
        return (jax.jacfwd(lambda x: jnp.tanh(model.layer(x)))(X[:, None]) ** 2).sum()

    model = Model()
    assert nnx.jit(lambda model: model(X[:, None]))(model).nse == 3 * N - 2
    found = nnx.jit(nnx.grad(lambda model: (model(X[:, None]).data ** 2).sum()))(model)
    assert_close(found, nnx.jit(nnx.grad(dense))(model))


@pytest.mark.slow
def test_an_nnx_module_updates_its_state_once_and_that_call_is_differentiated():
    def f(x, dropout):
        y = dropout(x)
        return y, y

    dropout, twin = (nnx.Dropout(0.5, rngs=nnx.Rngs(0)) for _ in range(2))
    for sparsity in (None, np.eye(N)):
        found, y = spbench.jacobian(f, sparsity, has_aux=True)(X, dropout)
        assert_close(y, twin(X))
        assert_close(found, np.diag(y / X))


def test_the_argument_may_be_a_numpy_array():
    found = spbench.jacobian(lambda x: x.at[0].set(1))(np.ones(N))
    assert found.data.tolist() == [1] * (N - 1)


@pytest.mark.slow
def test_the_leaves_of_a_function_stay_leaves_and_jit_traces_once():
    traces = []

    @jax.jit
    def call(derivative):
        traces.append(1)
        return derivative(X)

    for scale in (0.0, 3.0):
        f = jax.tree_util.Partial(ring, scale=jnp.array(scale))
        assert_close(call(spbench.jacobian(f, TRUE.copy())), jax.jacfwd(f)(X))
    assert len(traces) == 1
    layer = nnx.Linear(N, 2, rngs=nnx.Rngs(0))
    assert_close(call(spbench.jacobian(layer)), layer.kernel[...].T)


@pytest.mark.slow
def test_only_the_positions_of_a_pattern_count():
    m = np.array([[1, 1], [1, -1]], np.float32)
    indices = jnp.array([[1, 1], [0, 0], [2, 0], [0, -1], [-1, 0], [0, 0], [0, -3]])
    messy = BCOO((jnp.array([0.0, 1, 5, 0, np.nan, -1, 1]), indices), shape=(2, 2))
    zeros = sp.csr_array((np.zeros(4), [0, 1, 0, 1], [0, 2, 4]))
    batched = [
        BCOO((m, np.array(i, np.int32)), shape=(2, 2)) for i in ([[[0], [1]]] * 2, [[0], [1]])
    ]
    rows = BCSR((m.ravel(), zeros.indices, zeros.indptr), shape=(2, 2))
    forms = m, m.tolist(), jnp.array(m), messy, zeros, rows, spbench.prepare(sp.csr_array(m))
    for sparsity in (*forms, *batched, sp.coo_matrix(m)):
        found = spbench.jacobian(lambda x: m @ x, sparsity)(jnp.ones(2))
        assert found.indices.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
        assert found.data.tolist() == [1, 1, 1, -1]
        assert found.indices_sorted and found.unique_indices


def test_a_pattern_may_have_traced_values_but_not_traced_positions():
    pattern = BCOO.from_scipy_sparse(sp.coo_array(TRUE))

    def with_values(data):
        return spbench.jacobian(ring, BCOO((data, pattern.indices), shape=(N, N)))(X)

    assert_close(jit(with_values)(pattern.data), jax.jacfwd(ring)(X))
    for traced in (pattern, TRUE):
        with pytest.raises(TypeError, match=r"is traced.* Pass a NumPy array"):
            jit(lambda pattern: spbench.jacobian(ring, pattern))(traced)


@pytest.mark.parametrize("mode", ["auto", "fwd", "rev", "both"])
@pytest.mark.parametrize("chunk_bytes", [2**27, 3 * 4 * N], ids=["whole", "chunks"])
def test_every_mode_under_vmap_and_grad(monkeypatch, mode, chunk_bytes):
    monkeypatch.setattr(evaluation, "_CHUNK_BYTES", chunk_bytes)

    def results(derivative):
        batch = jax.vmap(lambda x: spbench.todense(derivative(x)))(jnp.stack([X, -X]))
        return batch, jax.grad(lambda x: (spbench.todense(derivative(x)) ** 2).sum())(X)

    derivatives = spbench.jacobian(arrowhead, mode=mode), jax.jacfwd(arrowhead)
    assert_close(*jit(lambda: [results(each) for each in derivatives])())


def test_inside_shard_map():
    mesh = jax.make_mesh((1,), ("x",))
    spec = PartitionSpec("x")
    mapped = jax.shard_map(
        lambda x: spbench.jacobian(arrowhead)(x).data, mesh=mesh, in_specs=spec, out_specs=spec
    )
    found = jit(mapped)(jax.device_put(X, jax.NamedSharding(mesh, spec)))
    assert_close(found, jit(spbench.jacobian(arrowhead))(X).data)


def test_the_arrowhead_takes_three_passes():
    x = jnp.linspace(1, 2, 1000)
    derivative = spbench.jacobian(arrowhead)
    assert derivative.analyse(x)[1:] == (2, 1)
    assert_close(jit(derivative)(x), jit(jax.jacfwd(arrowhead))(x))


def test_many_passes_take_bounded_memory():
    n = 30_000  # All at once, one array of passes would take 3.6 GB.
    row = sp.csr_array(np.ones((1, n)))
    derivative = spbench.jacobian(lambda x: jnp.cumsum(x**2)[-1:], row, mode="fwd")
    memory = jax.jit(derivative).lower(jnp.ones(n)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2**29


@pytest.mark.slow
def test_auto_takes_the_direction_that_the_function_has():
    @jax.jit
    def forward_only(x):
        return lax.while_loop(lambda y: y[0] < 9, lambda y: 2 * y, arrowhead(x / 9))

    compiled = jax.jit(arrowhead)
    reverse_only = jax.custom_vjp(compiled)
    reverse_only.defvjp(lambda x: jax.vjp(compiled, x), lambda pull, g: pull(g))
    for f, dense, passes in (
        (forward_only, jax.jacfwd, (N, 0)),
        (reverse_only, jax.jacrev, (0, N)),
    ):
        derivative = spbench.jacobian(f)
        assert derivative.analyse(X)[1:] == passes
        assert_close(jit(derivative)(X), jit(dense(f))(X))
    with pytest.raises(ValueError, match="Reverse-mode differentiation does not work"):
        spbench.jacobian(forward_only, mode="rev")(X)
    with pytest.raises(ValueError, match="misses entries"):
        spbench.jacobian(reverse_only, np.zeros((N, N)))(X)


@pytest.mark.slow
def test_argnums_aux_pytrees_and_shapes_are_as_in_jax():
    def f(scale, tree, *, shift):
        y = {"grid": jnp.sin(tree["u"]) * scale, "total": (tree["v"] ** 2).sum() + shift}
        return y, scale + 1

    tree = {"u": X.reshape(2, 4), "v": X[:3]}
    for argnums in (1, -2, (1, 0)):
        options = {"argnums": argnums, "has_aux": True}
        derivative = spbench.jacobian(f, **options)
        found = (derivative if argnums == -2 else jit(derivative))(2.0, tree, shift=1)
        assert found[1] == 3
        dense = jit(jax.jacfwd(lambda *a: f(*a, shift=1), **options))
        assert_close(found[0], dense(2.0, tree)[0])
    grid = X.reshape(2, 4)
    for sparsity in (np.eye(N), np.eye(N).reshape(2, 4, 2, 4)):
        assert_close(spbench.jacobian(jnp.sin, sparsity)(grid), jax.jacfwd(jnp.sin)(grid))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float64, np.complex64])
def test_other_types(dtype):
    with jax.enable_x64():
        x = X.astype(np.float32 if dtype is np.complex64 else dtype)
        f = (lambda x: 1j * ring(x)) if dtype is np.complex64 else ring
        found, expected = jit(spbench.jacobian(f))(x), jit(jax.jacfwd(f))(x)
        assert found.dtype == expected.dtype
        assert np.allclose(on_host(found).astype(complex), np.asarray(expected, complex))


@pytest.mark.slow
def test_a_hessian_is_symmetric_and_needs_one_triangle():
    def energy(x, weight):
        return weight * (jnp.diff(x) ** 4).sum() + x[0] * jnp.sin(x).sum(), 7

    expected = jit(jax.hessian(lambda x: energy(x, 2.0)[0]))(X**2)
    for sparsity in (None, np.triu(expected)):
        found, aux = jit(spbench.hessian(energy, sparsity, has_aux=True))(X**2, 2.0)
        assert_close(found, expected)
        assert aux == 7 and (on_host(found) == on_host(found).T).all()
    with pytest.raises(ValueError, match="hessian: the sparsity pattern misses entries in row"):
        spbench.hessian(lambda x: ring(x).sum(), np.eye(N))(X)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_one_missed_entry_is_caught_and_its_row_named(mode):
    n, scales = 500, np.logspace(-6, 6, 500, dtype=np.float32)

    @jax.jit
    def f(x):
        y = ring(x).at[123].add(0.01 * x[400])
        return y * scales if mode == "fwd" else y

    x = jnp.linspace(0.5, 2, n)
    derivative = spbench.jacobian(f, np.eye(n) + np.roll(np.eye(n), -1, 1), mode=mode)
    with pytest.raises(ValueError, match="in row 123,"):
        derivative(x)
    data, slope = jit(lambda x: jax.jvp(lambda x: derivative(x).data, (x,), (x,)))(x)
    assert np.isnan(data).all() and np.isnan(slope).all()
    assert np.isfinite(jit(spbench.jacobian(f, np.eye(n), check=False))(x).data).all()


def test_missed_entries_that_cancel_in_a_forward_probe_are_caught_among_reverse_passes():
    sparsity = np.hstack([np.kron(np.eye(40), np.ones(10)), np.ones((40, 1))])
    weights = sparsity.astype(np.float32)
    weights[0, 10:400:10] = np.r_[np.resize([1, -1], 38), 0] / probe._random(401)[10:400:10]
    derivative = spbench.jacobian(lambda x: weights @ x, sparsity)
    assert derivative.analyse(jnp.ones(401))[1:] == (1, 1)
    assert np.isnan(jit(derivative)(jnp.ones(401)).data).all()


NOISY = {
    "cancellation": lambda x: (1e4 * x + jnp.roll(x, 1)) - 1e4 * jnp.sin(x - x + 1) / np.sin(1) * x,
    "zero rows": lambda x: jnp.sin(3 * x) ** 2 + jnp.cos(3 * x) ** 2,
    "half precision inside": lambda x: ring(x.astype(jnp.bfloat16)).astype(np.float32),
    "softmax": lambda x: jax.nn.softmax(30 * x.reshape(-1, 4)).ravel(),
    "norm": lambda x: jax.nn.standardize(x.reshape(-1, 2) + 100).ravel(),
    "long row": lambda x: jnp.append(x, jnp.cos(x).sum()),
    "underflow": lambda x: jnp.exp(-45 * x) * jnp.roll(x, 1),
    "infinite": lambda x: jnp.sqrt(x.at[0].mul(0.0)),
}


@pytest.mark.parametrize("name", NOISY)
@pytest.mark.parametrize("mode", ["auto", "rev"])
def test_rounding_raises_no_false_alarm(name, mode):
    x = np.random.default_rng(0).uniform(0.1, 2.5, 20_000).astype(np.float32)
    found = jax.jit(spbench.jacobian(NOISY[name], mode=mode))(x)
    assert np.isfinite(found.data[2:]).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: spbench.jacobian(3), TypeError, "needs a function"),
        (lambda: spbench.jacobian(ring, mode="up"), ValueError, "no mode 'up'"),
        (lambda: spbench.jacobian(ring, "band"), TypeError, "not str"),
        (lambda: spbench.jacobian(ring, np.eye(3))(X), ValueError, r"\(3, 3\).* needs \(8, 8\)"),
        (lambda: spbench.jacobian(ring)(jnp.arange(3)), TypeError, "not int32"),
        (lambda: spbench.jacobian(ring)(X * 1j), TypeError, "real floating-point"),
        (lambda: spbench.jacobian(jnp.argmax)(X), TypeError, "the result must be"),
        (lambda: spbench.jacobian(ring, argnums=1)(X), TypeError, "has 1 positional"),
        (lambda: spbench.jacobian(ring, has_aux=True)(X), TypeError, "return a pair"),
        (lambda: spbench.hessian(ring)(X), TypeError, r"real scalar, not float32\[8\]"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_empty_pattern_is_checked_under_jit():
    x, empty = jnp.ones(3), np.zeros((3, 3))
    with pytest.raises(ValueError, match="misses entries in row 0"):
        jax.jit(spbench.jacobian(lambda x: x**2, empty))(x)
    assert jax.jit(spbench.jacobian(jnp.ones_like, empty))(x).nse == 0


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_a_small_missed_entry_is_noticed_in_half_precision(dtype):
    x = jnp.linspace(1, 2, 50, dtype=dtype)
    missing = spbench.jacobian(lambda x: (x * x).at[7].add(0.1 * x[30]), np.eye(50))
    with pytest.raises(ValueError, match="misses entries in row 7"):
        missing(x)
    assert jnp.isnan(jax.jit(missing)(x).data).all()
    assert jnp.isfinite(spbench.jacobian(lambda x: jnp.sin(x) * x, np.eye(50))(x).data).all()
