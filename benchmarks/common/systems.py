"""The functions of the `jacobian` family, each with its derivative worked out by hand in SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from .inputs import seeded


class System(NamedTuple):
    """`derivative(x)` is the Jacobian of `f` in double precision, or the Hessian if f is scalar."""

    f: Callable[[jax.Array], jax.Array]
    derivative: Callable[[np.ndarray], sp.sparray]


def banded(size: int) -> System:
    weights = seeded((7,), np.float32, seed=4)

    def f(x: jax.Array) -> jax.Array:
        padded = jnp.pad(jnp.tanh(x), 3)
        return x**2 + sum(weight * padded[k : k + size] for k, weight in enumerate(weights))

    band = _band(weights, size)
    return System(f, lambda x: sp.diags_array(2 * x) + band @ sp.diags_array(np.cosh(x) ** -2))


def reaction_diffusion(size: int) -> System:
    """The Brusselator: two species on a periodic square grid."""
    side = round((size / 2) ** 0.5)

    def spread(u: jax.Array) -> jax.Array:
        return sum(jnp.roll(u, step, axis) for step in (1, -1) for axis in (0, 1)) - 4 * u

    def f(x: jax.Array) -> jax.Array:
        u, v = x.reshape(2, side, side)
        reaction = u**2 * v
        du, dv = 1 + reaction - 4.4 * u + 0.5 * spread(u), 3.4 * u - reaction + 0.5 * spread(v)
        return jnp.concatenate([du.ravel(), dv.ravel()])

    def derivative(x: np.ndarray) -> sp.sparray:
        u, v = x.reshape(2, -1)
        offsets = [1 - side, -1, 0, 1, side - 1]
        ring = sp.diags_array([0.5, 0.5, -1, 0.5, 0.5], offsets=offsets, shape=(side, side))
        diffusion, diagonal = sp.kronsum(ring, ring), sp.diags_array
        return sp.block_array(
            [
                [diffusion + diagonal(2 * u * v - 4.4), diagonal(u**2)],
                [diagonal(3.4 - 2 * u * v), diffusion - diagonal(u**2)],
            ]
        )

    return System(f, derivative)


def graph(size: int) -> System:
    """Kuramoto oscillators, each pulled by six others on average."""
    rng = np.random.default_rng(5)
    targets = np.sort(rng.integers(0, size, 6 * size, np.int32))
    sources = (targets + rng.integers(1, size, targets.size, np.int32)) % size

    def f(x: jax.Array) -> jax.Array:
        pulls = jnp.sin(x[sources] - x[targets])
        return jax.ops.segment_sum(pulls, targets, size, indices_are_sorted=True) - x

    def derivative(x: np.ndarray) -> sp.sparray:
        pulls = sp.csr_array((np.cos(x[sources] - x[targets]), (targets, sources)), (size, size))
        return pulls - sp.diags_array(pulls.sum(1) + 1)

    return System(f, derivative)


def arrowhead(size: int) -> System:
    """Diagonal, but for one full row and one full column."""

    def f(x: jax.Array) -> jax.Array:
        return jnp.concatenate([(x**2).sum(keepdims=True), x[0] * jnp.sin(x[1:])])

    def derivative(x: np.ndarray) -> sp.sparray:
        rest = [sp.csr_array(np.sin(x[1:, None])), sp.diags_array(x[0] * np.cos(x[1:]))]
        return sp.vstack([sp.csr_array(2 * x[None]), sp.hstack(rest)])

    return System(f, derivative)


def flax(size: int) -> System:
    """A linen network: two convolutions of width 3, with four channels between them."""
    import flax.linen as nn  # Slow to import, and few cases need it.

    first, second = seeded((3, 1, 4), np.float32, seed=6), seeded((3, 4, 1), np.float32, seed=7)
    model = nn.Sequential([nn.Conv(4, 3, use_bias=False), nn.tanh, nn.Conv(1, 3, use_bias=False)])
    params = {"params": {"layers_0": {"kernel": first}, "layers_2": {"kernel": second}}}

    def derivative(x: np.ndarray) -> sp.sparray:
        bands = [(_band(first[:, 0, c], size), _band(second[:, c, 0], size)) for c in range(4)]
        return sum(out @ sp.diags_array(np.cosh(into @ x) ** -2) @ into for into, out in bands)

    return System(lambda x: jnp.ravel(model.apply(params, x[:, None])), derivative)  # type: ignore[arg-type]


def membrane(size: int) -> System:
    """The energy of a square net of springs, for its Hessian."""
    side = round(size**0.5)

    def f(x: jax.Array) -> jax.Array:
        steps = (jnp.diff(x.reshape(side, side), axis=axis) for axis in (0, 1))
        return (x**4).sum() + sum(jnp.sqrt(1 + step**2).sum() for step in steps)

    def derivative(x: np.ndarray) -> sp.sparray:
        step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
        edges = sp.vstack([sp.kron(step, sp.eye_array(side)), sp.kron(sp.eye_array(side), step)])
        stiffness = sp.diags_array((1 + (edges @ x) ** 2) ** -1.5)
        return sp.diags_array(12 * x**2) + edges.T @ stiffness @ edges

    return System(f, derivative)


def _band(weights: np.ndarray, size: int) -> sp.sparray:
    offsets = np.arange(len(weights)) - len(weights) // 2
    return sp.diags_array(weights.astype(float).tolist(), offsets=offsets, shape=(size, size))
