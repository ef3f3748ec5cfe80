import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from jax.experimental.sparse import BCOO, BCSR
from oracle import FORMATS, convert, dense, messy, stored, with_data

import spbench
from spbench.kernels.operands.conversion import arrays_of

BACKENDS = [pytest.param("native", marks=pytest.mark.cpu_only), "xla"]


def expected(scores, mask, axis=-1):
    with np.errstate(invalid="ignore"):
        return np.where(mask, scipy.special.softmax(np.where(mask, scores, -np.inf), axis), 0)


def mask_of(a):
    return dense(with_data(a, jnp.ones(a.nse))) > 0


def in_order(rng, lengths, dtype=np.float32, scale=5):
    offsets = np.append(0, np.cumsum(lengths))
    cols = np.concatenate([np.arange(n) for n in lengths])
    values = (rng.normal(size=offsets[-1]) * scale).astype(dtype)
    return scipy.sparse.csr_array((values, cols, offsets), (len(lengths), max(lengths)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", FORMATS)
def test_values_and_gradients_with_repeats_and_padding(rng, name, backend):
    source = messy(rng, (30, 12), 150)
    a, mask = convert(source, name), mask_of(source)
    weights = rng.normal(size=a.shape).astype(np.float32)

    def results(softmax):
        def loss(values):
            shares = [softmax(with_data(a, values), axis) for axis in (1, 0, None)]
            return sum((x * weights).sum() for x in shares), shares

        return jax.jit(jax.grad(loss, has_aux=True))(a.data)

    def densely(a, axis):
        scores = jnp.where(mask, spbench.todense(a), -1e30)
        return jax.nn.softmax(scores, axis) * mask

    actual = results(lambda a, axis: spbench.todense(spbench.softmax(a, axis, backend=backend)))
    for got, want in zip(*map(jax.tree.leaves, (actual, results(densely))), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    out = spbench.softmax(a, backend=backend)
    assert jax.tree.structure(out) == jax.tree.structure(a)
    jax.tree.map(np.testing.assert_array_equal, *(arrays_of(x)[1:] for x in (out, a)))
    if name == "bcoo":
        assert not out.data[~stored(a.indices, a.shape)].any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_in_rows_of_every_length(rng, x64, each_isa, dtype):
    lengths = [0, *rng.permutation(70), *rng.integers(0, 9, 9000), 20_001, 0, 4096, 3, 0]
    source = in_order(rng, lengths, dtype)
    rows = np.split(source.data.astype(np.longdouble), source.indptr[1:-1])
    wanted = np.concatenate([scipy.special.softmax(row) for row in rows if len(row)])
    padded = BCOO.from_scipy_sparse(source).sum_duplicates(source.nnz + 5)
    for _ in each_isa():
        for a in (padded, BCSR.from_scipy_sparse(source), spbench.prepare(source)):
            got = spbench.softmax(a).data
            np.testing.assert_allclose(got[: source.nnz], wanted, rtol=30 * np.finfo(dtype).eps)
            assert not got[source.nnz :].any()
        by_columns = spbench.softmax(spbench.prepare(source.T), 0).T.todense()[-5]
        np.testing.assert_allclose(by_columns.sum(), 1, rtol=30 * np.finfo(dtype).eps)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["bcoo", "bcsr"])
def test_one_flaw_anywhere_in_ordered_entries_is_noticed(rng, each_isa, name):
    source = BCOO.from_scipy_sparse(in_order(rng, [5, 0, 19, 1, 16, 3]))
    for _ in each_isa():
        for slot in range(source.nse):
            for col in (source.indices[slot - 1, 1], -1, 19):
                flawed = BCOO((source.data, source.indices.at[slot, 1].set(col)), shape=(6, 19))
                got = spbench.todense(spbench.softmax(convert(flawed, name)))
                np.testing.assert_allclose(got, expected(dense(flawed), mask_of(flawed)), atol=1e-6)


@pytest.mark.cpu_only
def test_corrupt_offsets_stay_in_bounds(rng, each_isa):
    a = BCSR.from_scipy_sparse(in_order(rng, rng.integers(0, 30, 4000)))
    for _ in each_isa():
        for place in (0, 1, 2000, -2, -1):
            for offset in (-(2**31), -1, 7, a.nse + 1, 2**31 - 1):
                corrupt = BCSR((a.data, a.indices, a.indptr.at[place].set(offset)), shape=a.shape)
                shares = spbench.softmax(corrupt).data
                assert ((shares >= 0) & (shares <= 1)).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_extreme_scores_as_in_jax(backend):
    inf, nan = np.inf, np.nan
    scores = np.array([[3e38, -3e38], [-1e30, -1e30], [-inf, 1], [-inf, -inf], [inf, 1], [1, nan]])
    a = BCOO((jnp.asarray(scores.ravel()), np.argwhere(np.ones((6, 2)))), shape=(7, 3))
    for got in (spbench.softmax(a, backend=backend), spbench.softmax(a.T, 0, backend=backend)):
        np.testing.assert_array_equal(got.data.reshape(6, 2), jax.nn.softmax(jnp.asarray(scores)))


@pytest.mark.parametrize(
    ("shape", "n_batch", "n_dense"),
    [((2, 3, 4), 1, 0), ((2, 3, 4), 0, 1), ((3, 4), 2, 0), ((5,), 0, 0), ((0, 3), 0, 0)],
)
def test_any_layout_and_axis(rng, shape, n_batch, n_dense):
    scores = (rng.normal(size=shape) * (rng.random(shape) < 0.6)).astype(np.float32)
    a = BCOO.fromdense(scores, n_batch=n_batch, n_dense=n_dense)
    mask = np.asarray(with_data(a, jnp.ones_like(a.data)).todense()) > 0
    for axis in range(len(shape)):
        wanted = expected(scores, mask, axis) if scores.size else scores
        np.testing.assert_allclose(spbench.softmax(a, axis).todense(), wanted, atol=1e-6)


def test_heads_and_second_derivatives(rng):
    a = messy(rng, (6, 5), 20)
    heads, mask = rng.normal(size=(3, 20)).astype(np.float32), mask_of(a)

    def results(softmax):
        hessian = jax.hessian(lambda values: (softmax(with_data(a, values)) ** 2).sum())
        return jax.jit(jax.vmap(hessian))(heads)

    got = results(lambda a: spbench.todense(spbench.softmax(a)))
    wanted = results(lambda a: jax.nn.softmax(jnp.where(mask, spbench.todense(a), -1e30)) * mask)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_memory_follows_the_entries_not_the_rows():
    indices = np.array([[10**9, 1], [7, 0], [10**9, 0]], np.int32)
    a = BCOO((jnp.ones(3), indices), shape=(2 * 10**9, 2))
    compiled = jax.jit(spbench.softmax).lower(a).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10**6
    np.testing.assert_array_equal(compiled(a).data, [0.5, 1, 0.5])


def test_types():
    a = BCOO.fromdense(jnp.ones((1, 4096), jnp.bfloat16))
    assert spbench.softmax(a).data.tolist() == [2**-12] * 4096
    assert spbench.softmax(a).dtype == jnp.bfloat16
    assert spbench.softmax(a.astype(np.int32)).dtype == np.float32
    np.testing.assert_array_equal(spbench.softmax(np.zeros(2)), [0.5, 0.5])
    with pytest.raises(TypeError, match="does not take complex64"):
        spbench.softmax(a.astype(np.complex64))
    with pytest.raises(ValueError, match="axis 2 is out of bounds"):
        spbench.softmax(a, 2)
