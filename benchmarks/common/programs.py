"""The programs of the `model` family, as users write them, with NumPy references.

Each takes the sparse matrix first. `product` is how it is multiplied: `@` in what users write, and
a kernel where the program is adapted by hand.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.sparse import csr_array

from spbench_runner import Expected, Profile

from .impls import Function, Operand
from .inputs import seeded

CG_STEPS = 20
INNER_STEPS = 10


def sizes(profile: Profile) -> tuple[str, ...]:
    default = "small" if profile.platform == "cpu" else "large"
    return {"smoke": ("small",), "default": (default,), "full": ("small", "large")}[profile.name]


def exact_weights(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Multiples of 1/64 sum exactly, so rounding cannot flip which side of zero a relu sees."""
    return np.round(seeded(shape, np.float32, seed) * 8) / 64


def within(*values: ArrayLike, share: float = 2e-4) -> tuple[Expected, ...]:
    """Errors pass through several layers, so they are held to a share of each array's largest."""
    arrays = map(np.asarray, values)
    return tuple(Expected(x, np.full(x.shape, share * np.abs(x).max())) for x in arrays)


def _mean_square(y: jax.Array) -> jax.Array:
    return (y**2).mean()


def _with_gradients(loss: Function, *params: jax.Array) -> tuple[jax.Array, ...]:
    value, gradients = jax.value_and_grad(lambda params: loss(*params))(params)
    return value, *gradients


def step(loss: Function, a: Operand, x: jax.Array, *params: jax.Array) -> tuple[jax.Array, ...]:
    return _with_gradients(partial(loss, a, x), *params)


def network_by_hand(product: Function, x: Operand, *params: jax.Array) -> tuple[jax.Array, ...]:
    def loss(w1: jax.Array, b1: jax.Array, w2: jax.Array, b2: jax.Array) -> jax.Array:
        return _mean_square(jax.nn.relu(product(x, w1) + b1) @ w2 + b2)

    return _with_gradients(loss, *params)


def linen_network(wrap: Function, x: Operand, *params: jax.Array) -> tuple[jax.Array, ...]:
    import flax.linen as nn  # Slow to import, and few cases need it.

    model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(1)])

    def loss(w1: jax.Array, b1: jax.Array, w2: jax.Array, b2: jax.Array) -> jax.Array:
        layers = {"layers_0": {"kernel": w1, "bias": b1}, "layers_2": {"kernel": w2, "bias": b2}}
        return _mean_square(wrap(model.apply)({"params": layers}, x))

    return _with_gradients(loss, *params)


def nnx_network(wrap: Function, x: Operand, *params: jax.Array) -> tuple[jax.Array, ...]:
    from flax import nnx

    def layer(kernel: jax.Array, bias: jax.Array) -> nnx.Linear:
        given = {"kernel_init": lambda *_: kernel, "bias_init": lambda *_: bias}
        return nnx.Linear(*kernel.shape, **given, rngs=nnx.Rngs(0))  # type: ignore[arg-type]

    def loss(w1: jax.Array, b1: jax.Array, w2: jax.Array, b2: jax.Array) -> jax.Array:
        model = nnx.Sequential(layer(w1, b1), nnx.relu, layer(w2, b2))
        return _mean_square(wrap(lambda x: model(x))(x))

    return _with_gradients(loss, *params)


def network_reference(x: csr_array, *params: np.ndarray) -> tuple[Expected, ...]:
    w1, b1, w2, b2 = (p.astype(float) for p in params)
    hidden = np.maximum(x @ w1 + b1, 0)
    y = hidden @ w2 + b2
    dy = 2 * y / y.size
    dh = (dy @ w2.T) * (hidden > 0)
    return within(_mean_square(y), x.T @ dh, dh.sum(0), hidden.T @ dy, dy.sum(0))


def ising(spins: int) -> tuple[csr_array, np.ndarray]:
    """The Hamiltonian of a transverse-field ring, and each basis state's spins."""
    states = np.arange(2**spins, dtype=np.int32)
    signs = (1 - 2 * ((states[:, None] >> np.arange(spins)) & 1)).astype(np.float32)
    values = np.full((len(states), spins + 1), -0.5, np.float32)
    values[:, 0] = (signs * np.roll(signs, 1, axis=1)).sum(1)
    cols = states[:, None] ^ np.array([0, *(1 << np.arange(spins))], np.int32)
    offsets = np.arange(0, cols.size + 1, spins + 1, dtype=np.int32)
    return csr_array((values.ravel(), cols.ravel(), offsets)).sorted_indices(), signs


def energy(
    product: Function, h: Operand, spins: jax.Array, w: jax.Array, b: jax.Array
) -> jax.Array:
    p = jnp.exp(jnp.tanh(spins @ w + b).sum(1))
    return p @ product(h, p) / (p**2).sum()


def energy_by_entries(h: Operand, spins: jax.Array, w: jax.Array, b: jax.Array) -> jax.Array:
    p, states = jnp.exp(jnp.tanh(spins @ w + b).sum(1)), jnp.arange(len(spins))
    terms = jax.vmap(lambda i: jax.vmap(lambda j: h[i, j] * p[i] * p[j])(states))(states)
    return terms.sum() / (p**2).sum()


def energy_reference(
    h: csr_array, spins: np.ndarray, w: np.ndarray, b: np.ndarray
) -> tuple[Expected, ...]:
    t = np.tanh(spins @ w.astype(float) + b)
    p = np.exp(t.sum(1))
    value = p @ (h @ p) / (p @ p)
    dt = (2 * p * (h @ p - value * p) / (p @ p))[:, None] * (1 - t**2)
    return within(value, spins.T @ dt, dt.sum(0), share=2e-3)


def inner_loop(weighted_sum: Function, x: Operand, params: jax.Array) -> jax.Array:
    gradient = jax.grad(lambda params: weighted_sum(x, jax.nn.softplus(params)))
    return jax.lax.fori_loop(0, INNER_STEPS, lambda _, p: p - 0.01 * gradient(p), params)


def inner_loop_reference(x: csr_array, params: np.ndarray) -> tuple[Expected, ...]:
    squares, p = x.astype(float).power(2).sum(0), params.astype(float)
    for _ in range(INNER_STEPS):
        p = p - 0.01 * squares / (1 + np.exp(-p))
    return within(p)


def convolution_loss(
    product: Function, a: Operand, x: jax.Array, w1: jax.Array, w2: jax.Array
) -> jax.Array:
    return _mean_square(product(a, jnp.tanh(product(a, x @ w1)) @ w2))


def convolution_reference(
    a: csr_array, x: np.ndarray, w1: np.ndarray, w2: np.ndarray
) -> tuple[Expected, ...]:
    hidden = np.tanh(a @ (x @ w1.astype(float)))
    y = a @ (hidden @ w2)
    back = a.T @ (2 * y / y.size)
    return within(_mean_square(y), x.T @ (a.T @ (back @ w2.T * (1 - hidden**2))), hidden.T @ back)


def conjugate_gradients(product: Function, a: Operand, b: jax.Array) -> jax.Array:
    return jax.scipy.sparse.linalg.cg(partial(product, a), b, tol=0, maxiter=CG_STEPS)[0]


def conjugate_gradients_reference(a: csr_array, b: np.ndarray) -> tuple[Expected, ...]:
    from scipy.sparse.linalg import cg

    return within(cg(a.astype(float), b.astype(float), rtol=0, maxiter=CG_STEPS)[0])
