"""What is made of `Prepared` matrices has a pattern that is known while tracing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from oracle import assert_same, dense, messy, numbers

import spbench
from spbench import matrices

LAYOUTS = {
    "sliced": lambda: spbench.prepare(matrices.stencil_2d(8)),
    "wide": lambda: spbench.prepare(matrices.fem_3d(3)),
    "csr": lambda: spbench.prepare(matrices.uniform(40, 30, 0.1), backend="xla"),
    "dense": lambda: spbench.prepare(matrices.uniform(128, 130, 0.6)),
    "transposed": lambda: spbench.prepare(matrices.power_law(60, 3)).T,
    "empty": lambda: spbench.prepare(sp.csr_array((20, 5), dtype=np.float32)),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def filled(rng, layout):
    """As it leaves a jitted function, so that its values are laid out."""
    p = LAYOUTS[layout]()
    return jax.jit(p.with_values)(numbers(rng, p.nse))


@pytest.mark.parametrize(
    "f",
    [
        lambda p, q: p @ p @ p,
        lambda p, q: p + p.T,
        lambda p, q: (p - q) @ (2 * (q @ p)).T,
        lambda p, q: p @ q + q @ p - p,
        lambda p, q: p[2:9].astype(np.float32) @ q,
    ],
)
def test_operators_compose_under_jit(rng, f):
    p, q = (spbench.prepare(messy(rng, (12, 12), 30)) for _ in range(2))

    def results(cast):
        def loss(values):
            out = spbench.todense(f(cast(p.with_values(values)), cast(q)))
            return (out * np.arange(12)).sum(), out

        return jax.jit(jax.grad(loss, has_aux=True))(p.data)

    for got, want in zip(results(lambda a: a), results(spbench.todense), strict=True):
        assert_same(got, want)


def test_a_jacobian_can_be_multiplied_under_jit():
    def f(x):
        return jnp.diff(x) ** 2

    @jax.jit
    def both(x):
        j = spbench.jacobian(f)(x)
        return j.T @ j, spbench.sparsify(lambda j: jnp.diag(j.T @ j), on_dense="error")(j)

    x = jnp.arange(9.0) ** 2
    (whole, diagonal), j = both(x), jax.jacfwd(f)(x)
    assert_same(whole.todense(), j.T @ j)
    assert_same(diagonal, jnp.diag(j.T @ j))


@every_layout
def test_rows_are_those_of_the_dense_matrix(rng, layout):
    p = filled(rng, layout)
    whole, mask = np.asarray(p.todense()), rng.random(p.shape[0]) < 0.3
    keys = 3, -1, [4, 4, -2], [], mask, slice(2, 11), slice(None, None, -3), slice(5, 5)
    for key in (*keys, np.ix_([1, 7, 1], [0, -1]), (slice(3), [2, 0]), (mask, slice(None))):
        assert_same(spbench.todense(p[key]), whole[key])
    assert_same(p.toscipy().toarray(), whole)
    for offset in (-200, -3, 2, 200):
        assert_same(p.diagonal(offset), whole.diagonal(offset))


@every_layout
def test_traced_rows_are_picked_as_jax_picks_them(rng, layout):
    p, rows = filled(rng, layout), jnp.array([5, 0, 5, -3, 999, -999])

    def results(cast):
        def loss(values, rows):
            out = spbench.todense(cast(p.with_values(values))[rows])
            return (out[:4] ** 2).sum(), out

        return jax.jit(jax.grad(loss, has_aux=True))(p.data, rows)

    for got, want in zip(results(lambda a: a), results(spbench.todense), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("long_rows", [0, 5, 64])
def test_there_is_room_for_the_longest_row_however_often_it_is_picked(rng, long_rows):
    whole = numbers(rng, (100, 1000)) * (rng.random((100, 1000)) < 0.005)
    whole[7] = 1
    rows = np.where(np.arange(64) < long_rows, 7, rng.integers(8, 100, 64))
    assert_same(
        jax.jit(lambda p, rows: p[rows])(spbench.prepare(whole), rows).todense(), whole[rows]
    )


def test_picks_that_cannot_be_held_are_refused():
    p, first = spbench.prepare(np.ones((1, 1))), np.zeros(200_000, int)
    with pytest.raises(ValueError, match="40,000,000,000 entries"):
        p[np.ix_(first, first)]


def test_bad_rows_are_refused():
    p = LAYOUTS["csr"]()
    with pytest.raises(IndexError, match="out of range for a matrix of 40 rows"):
        p[[1, 40]]
    for key in (1.5, np.ones(3, bool), np.zeros((2, 2), int), ([1], [2])):
        with pytest.raises(TypeError, match="A Prepared takes"):
            p[key]
    with pytest.raises(TypeError, match="concrete values"):
        jax.jit(lambda p: p.toscipy())(p)


@pytest.mark.parametrize("backend", ["auto", "xla"])
@pytest.mark.parametrize("width", [None, 1, 7])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["max", "min", "mean"])
def test_reductions_over_the_entries_alone(rng, name, axis, width, backend):
    a, tail = messy(rng, (9, 6), 25), () if width is None else (width,)
    stored = dense(BCOO((np.ones(a.nse), a.indices), shape=a.shape)) > 0
    stored = stored.reshape(*a.shape, *[1] * len(tail))
    has_entries = stored.any(axis)

    def ours(data):
        e = BCOO((data, a.indices), shape=a.shape + tail)
        return getattr(spbench, name)(e, axis, where="stored", backend=backend)

    def densely(data):
        whole = jnp.zeros(a.shape + tail).at[tuple(a.indices.T)].add(data, mode="drop")
        if name == "mean":
            return whole.sum(axis) / stored.sum(axis)
        return getattr(jnp, name)(
            whole, axis, where=stored, initial=np.inf * (-1) ** (name == "max")
        )

    data = numbers(rng, (a.nse, *tail))
    np.testing.assert_allclose(jax.jit(ours)(data), densely(data), 1e-6)
    got, want = (
        jax.jit(jax.grad(lambda x, f=f: jnp.sin(jnp.where(has_entries, f(x), 0)).sum()))(data)
        for f in (ours, densely)
    )
    np.testing.assert_allclose(got, np.nan_to_num(want), 0, 1e-6)
