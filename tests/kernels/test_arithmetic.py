"""A `Prepared` as a matrix, and `assembler`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from oracle import FORMATS, assert_same, at_positions, convert, dense, messy, numbers, with_data

import spbench
from spbench import matrices

LAYOUTS = {
    "sliced": lambda: spbench.prepare(matrices.stencil_2d(8)),
    "csr": lambda: spbench.prepare(matrices.uniform(20, 30, 0.2), backend="xla"),
    "dense": lambda: spbench.prepare(matrices.uniform(128, 130, 0.6)),
    "blocks": lambda: spbench.prepare(matrices.uniform(20, 30, 0.2), backend="pallas").T,
}


def pair(rng, layout, dtype=np.float32):
    a = LAYOUTS[layout]()
    return [a.with_values(numbers(rng, a.nse, dtype)) for _ in range(2)]


@pytest.mark.cpu_only
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arithmetic_keeps_the_analysis(rng, layout):
    m, k = pair(rng, layout)
    x = numbers(rng, (m.shape[1], 2))

    def results(dt, m, k):
        a = -(m + dt * k - k * np.float32(2)) / 4
        return (a @ x).sum() + a.diagonal().sum(), a

    step = jax.jit(jax.grad(results, has_aux=True))
    (slope, a), wanted = step(0.5, m, k), step(0.5, m.todense(), k.todense())
    assert f"layout={layout}" in repr(a)
    assert jax.tree.structure(a) == jax.tree.structure(m)
    jax.tree.map(assert_same, (slope, a.todense()), wanted)
    assert_same(a.diagonal(), np.diagonal(wanted[1]))
    # What is not stored stays zero.
    infinite = m.with_values(jnp.ones(m.nse)) / 0
    assert_same(spbench.sum(infinite, 1), jnp.where(infinite.todense().any(1), np.inf, 0))


def test_types_promote_as_for_arrays(rng):
    a, b = pair(rng, "sliced", np.complex64)
    assert_same(a.conj().T.todense(), np.asarray(a.todense()).conj().T)
    half = b.with_values(b.data.real).astype(jnp.bfloat16)
    whole = spbench.prepare(half.tobcoo().astype(np.int32))  # In another layout.
    assert (2.5 * half).dtype == (half + whole).dtype == half.diagonal().dtype == jnp.bfloat16
    assert_same((whole / 2 + a).todense(), whole.todense() / 2 + a.todense())


def test_what_has_no_known_pattern_is_refused():
    a = spbench.prepare(np.eye(3, k=1, dtype=np.float32), backend="xla")
    with pytest.raises(TypeError, match="indices are concrete"):
        jax.jit(lambda a, b: a + b)(a, a.tobcoo())
    with pytest.raises(ValueError, match=r"shapes \(3, 3\) and \(1, 1\)"):
        a + spbench.prepare(np.ones((1, 1)))
    for wrong in (
        lambda: 1 - a,
        lambda: a + jnp.ones((3, 3)),
        lambda: a * a,
        lambda: np.ones(3) * a,
    ):
        with pytest.raises(TypeError, match=r"A Prepared takes . only with"):
            wrong()


def test_a_matrix_and_its_data_can_be_donated_together():
    a = LAYOUTS["csr"]()
    wanted = 2 * a.todense()
    doubled = jax.jit(lambda a, v: (a, 2 * v), donate_argnums=(0, 1))(a, a.data)
    assert_same(doubled[0].with_values(doubled[1]).todense(), wanted)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("shape", "nse"), [((40, 30), 500), ((130, 130), 30_000), ((0, 3), 0)])
def test_assembly_and_its_gradient(rng, name, shape, nse):
    source = messy(rng, shape, nse)
    a, weights = convert(source, name), numbers(rng, shape)

    def loss(values, assemble):
        matrix = assemble(values)
        return ((matrix @ np.eye(shape[1], dtype=np.float32)) * weights).sum(), matrix

    gradient, matrix = jax.jit(jax.grad(loss, has_aux=True))(a.data, spbench.assembler(a))
    assert_same(matrix.todense(), dense(source))
    assert_same((matrix - spbench.prepare(a)).data, np.zeros(matrix.nse))
    assert_same(gradient, at_positions(weights, spbench.kernels.operands.conversion.to_bcoo(a)))


def test_assembly_from_scipy_in_batches_and_in_half_precision(rng):
    coo = scipy.sparse.coo_array((np.zeros(4097), ([1] * 4096 + [0], [1] * 4097)), shape=(2, 3))
    assemble = spbench.assembler(coo)
    assert assemble(jnp.ones(4097, jnp.bfloat16)).data.tolist() == [1, 4096]
    values = numbers(rng, (3, 4097))
    sums = jax.vmap(lambda v: assemble(v).data)(values)
    assert_same(sums, np.stack([values[:, -1], values[:, :-1].sum(1)], 1))
    batched = BCOO.fromdense(numbers(rng, (4, 5)), n_batch=1)
    doubled = with_data(batched, 2 * batched.data)
    assert_same(spbench.assembler(batched)(doubled.data).todense(), doubled.todense())

    with pytest.raises(ValueError, match=r"shape \(3, 4097\).*\(4097,\)"):
        assemble(values)
    with pytest.raises(TypeError, match="dense array has no triplets"):
        spbench.assembler(np.eye(2))
    with pytest.raises(TypeError, match="needs a concrete matrix"):
        jax.jit(spbench.assembler)(batched)
