"""Compositions of JAX's transformations, against the same ones on the dense matrix."""

import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from oracle import FORMATS, assert_same, convert, messy, numbers, with_data
from target import HANDLER, OURS, TARGET

import spbench
from spbench.kernels.operands.conversion import arrays_of


def total(f):
    return lambda *args: jnp.real(f(*args) ** 2).sum()


def stacked(x):
    return jnp.stack([x, 2 * x, -x], axis=-1)


COMPOSITIONS = {
    "jvp": lambda f, v, x: jax.jvp(f, (v, x), (v[::-1], x[::-1])),
    "grad": lambda f, v, x: jax.grad(total(f), (0, 1))(v, x),
    "vmap_values": lambda f, v, x: jax.vmap(f, (1, None))(stacked(v), x),
    "vmap_both": lambda f, v, x: jax.vmap(f, (1, -1))(stacked(v), stacked(x)),
    "vmap_vmap": lambda f, v, x: jax.vmap(jax.vmap(f, (None, -1)), (1, None))(
        stacked(v), stacked(x)
    ),
    "grad_vmap": lambda f, v, x: jax.grad(total(jax.vmap(f, (None, -1))), (0, 1))(v, stacked(x)),
    "grad_vmap_values": lambda f, v, x: jax.grad(total(jax.vmap(f, (1, None))), (0, 1))(
        stacked(v), x
    ),
    "vmap_grad": lambda f, v, x: jax.vmap(jax.grad(total(f)), (None, -1))(v, stacked(x)),
    "grad_grad": lambda f, v, x: jax.grad(total(jax.grad(total(f))), (0, 1))(v, x),
    "hessian": lambda f, v, x: jax.jacfwd(jax.grad(lambda x: total(f)(v, x)))(x.real),
}


@pytest.mark.parametrize("composition", COMPOSITIONS)
@pytest.mark.parametrize(
    ("name", "backend", "dtype"),
    [
        ("bcoo", OURS, np.complex64 if TARGET == "cpu" else np.float32),
        ("bcsr", OURS, np.float32),
        ("prepared", OURS, np.float32),
        ("bcoo", "xla", np.float32),
        ("blocks", "pallas", np.float32),
    ],
)
def test_compositions(rng, composition, name, backend, dtype):
    a = convert(messy(rng, (64, 6), 500, dtype), name)
    v, x = numbers(rng, a.nse, dtype) / 4, numbers(rng, (6, 2), dtype) / 4

    def program(a, x, matmul, sum):
        y = matmul(a, x)
        return matmul(y.T, a).T + sum(a, 0)[:, None] + matmul(sum(a, 1), a)[:, None]

    def ours(v, x):
        return program(
            with_data(a, v),
            x,
            lambda a, b: spbench.matmul(a, b, backend=backend),
            lambda a, axis: spbench.sum(a, axis, backend=backend),
        )

    def theirs(v, x):
        return program(spbench.todense(with_data(a, v)), x, jnp.matmul, jnp.sum)

    transform = jax.jit(COMPOSITIONS[composition], static_argnums=0)
    results = (jax.tree.leaves(transform(f, v, x)) for f in (ours, theirs))
    for actual, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("backend", ["native", "xla"])
@pytest.mark.parametrize("axes", [(None, 0, None), (None, 0, 0), (0, 0, None), (0, 0, 0)])
def test_vmap_over_indices(rng, backend, axes):
    batches = numbers(rng, (3, 9)), rng.integers(-5, 7, (3, 9, 2)), numbers(rng, (3, 4))
    args = [x[0] if axis is None else x for x, axis in zip(batches, axes, strict=True)]

    def gradient(matmul):
        def f(data, indices, x):
            return matmul(BCOO((data, indices), shape=(5, 4)), x)

        return jax.jit(jax.value_and_grad(total(jax.vmap(f, axes)), (0, 2)))(*args)

    actual = gradient(lambda a, x: spbench.matmul(a, x, backend=backend))
    jax.tree.map(assert_same, actual, gradient(lambda a, x: spbench.todense(a) @ x))


@pytest.mark.slow
def test_gradient_of_the_sampled_product(rng):
    a = messy(rng, (7, 5), 30)
    u, v = numbers(rng, (7, 3)), numbers(rng, (3, 5))
    copies = BCOO((jnp.ones(30), a.indices), shape=a.shape).todense()
    actual = jax.grad(total(lambda u, v: spbench.sampled_matmul(u, v, a).data), (0, 1))(u, v)
    wanted = jax.grad(lambda u, v: (copies * (u @ v) ** 2).sum(), (0, 1))(u, v)
    jax.tree.map(assert_same, actual, wanted)


def test_gradient_of_a_sum_stays_small_on_a_huge_matrix():
    indices = jnp.array([[0, 5], [1, 10**9], [2, 0], [0, 2 * 10**9]])
    a = BCOO((jnp.ones(4), indices), shape=(2, 2 * 10**9))
    gradient = jax.jit(spbench.grad(lambda a: spbench.sum(a, 1) @ jnp.array([2.0, 3.0])))
    assert gradient.lower(a).compile().memory_analysis().temp_size_in_bytes < 10_000
    assert_same(gradient(a).data, [2, 3, 0, 0])


@pytest.mark.native
def test_a_vmapped_vector_product_is_one_matrix_product(rng):
    a = messy(rng, (7, 5), 30)
    text = jax.jit(jax.vmap(lambda x: spbench.matmul(a, x))).lower(jnp.ones((9, 5))).as_text()
    (call,) = [line for line in text.splitlines() if f"custom_call @{HANDLER}matmul" in line]
    assert "tensor<1x5x9xf32>" in call


@pytest.mark.parametrize("name", FORMATS)
def test_grad_keeps_the_type_and_pattern(rng, name):
    a, x = convert(messy(rng, (40, 6), 300), name), numbers(rng, 6)

    def loss(params, scale):
        return scale * (spbench.matmul(params["a"], params["x"]) ** 2).sum(), "aux"

    (_, aux), gradient = spbench.value_and_grad(loss, has_aux=True)({"a": a, "x": x}, scale=2)
    wanted = jax.grad(lambda v, x: 2 * ((spbench.todense(with_data(a, v)) @ x) ** 2).sum(), (0, 1))(
        a.data, x
    )
    assert aux == "aux"
    assert isinstance(gradient["a"], type(a))
    jax.tree.map(assert_same, arrays_of(gradient["a"])[1:], arrays_of(a)[1:])
    jax.tree.map(assert_same, (gradient["a"].data, gradient["x"]), wanted)


@pytest.mark.slow
@pytest.mark.cpu_only
def test_gradients_over_several_devices():
    program = """
        import jax, jax.numpy as jnp, numpy as np, spbench
        from jax.experimental.sparse import BCOO
        from jax.sharding import NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.make_mesh((2,), ("d",))
        m = np.arange(16, dtype=np.float32).reshape(4, 4) % 5
        a = BCOO.fromdense(m)
        x = jax.device_put(np.ones((4, 6), np.float32), NamedSharding(mesh, P(None, "d")))
        wanted = jax.grad(lambda m, x: ((m @ x) ** 2).sum(), (0, 1))(m, np.ones((4, 6)))
        for backend in ("native", "xla"):
            def plain(a, x):
                return spbench.matmul(a, x, backend=backend)
            mapped = jax.shard_map(
                plain, mesh=mesh, in_specs=(P(), P(None, "d")), out_specs=P(None, "d"))
            for f in (mapped, plain):
                with jax.set_mesh(mesh):
                    da, dx = jax.jit(spbench.grad(lambda a, x: (f(a, x) ** 2).sum(), (0, 1)))(a, x)
                np.testing.assert_array_equal(da.data, np.asarray(wanted[0])[m != 0])
                np.testing.assert_array_equal(dx, wanted[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
