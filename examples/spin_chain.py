"""The variational energy of a transverse-field Ising ring, lowered with Adam."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.experimental.sparse import BCOO

import spbench

SPINS = 3
states = jnp.arange(2**SPINS)
spins = 1.0 - 2 * ((states[:, None] >> jnp.arange(SPINS)) & 1)
matrix = jnp.diag((spins * jnp.roll(spins, 1, axis=1)).sum(1))
for site in range(SPINS):
    matrix = matrix.at[states, states ^ (1 << site)].add(-0.5)
hamiltonian = BCOO.fromdense(matrix)


def energy(model, h):
    p = jnp.exp(jnp.tanh(model(spins)).sum(1))
    terms = jax.vmap(lambda i: jax.vmap(lambda j: h[i, j] * p[i] * p[j])(states))(states)
    return spbench.sum(terms) / (p**2).sum()


model = nnx.Linear(SPINS, 4, rngs=nnx.Rngs(0))
optimiser = nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)


@nnx.jit
def step(model, optimiser, h):
    value, gradients = nnx.value_and_grad(spbench.sparsify(energy, on_dense="error"))(model, h)
    optimiser.update(model, gradients)
    return value


start = energy(model, matrix)
energies = [step(model, optimiser, hamiltonian) for _ in range(100)]
assert jnp.allclose(energies[0], start, atol=1e-5)
assert jnp.linalg.eigvalsh(matrix)[0] <= energies[-1] < energies[0]
print(f"The energy fell from {energies[0]:.3f} to {energies[-1]:.3f}.")
