"""A nonlinear PDE on 40,000 points by Newton's method, and the gradient of a loss through it."""

import jax
import jax.numpy as jnp
from jax import lax

import spbench

side = 200


def residual(u, source):
    around = jnp.pad(u.reshape(side, side), 1)
    neighbours = around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2]
    return 4 * u - neighbours.ravel() + jnp.sinh(u) / 10 - source


def newton_step(u, source):
    return u - spbench.solve(spbench.jacobian(residual)(u, source), residual(u, source))


def loss(source):
    start, fixed = jnp.zeros(side * side), lax.stop_gradient(source)
    root = lax.fori_loop(0, 5, lambda _, u: newton_step(u, fixed), start)
    # At the root, one more step has the root's own derivative, so the loop needs none.
    return (newton_step(root, source) ** 2).mean()


source = jnp.full(side * side, 0.1)
value, gradient = jax.jit(jax.value_and_grad(loss))(source)
assert jnp.allclose(value, jnp.arcsinh(1.0) ** 2, rtol=0.1)  # Away from the edges, sinh(u) is 1.
assert (gradient > 0).all()
print("The loss is", value)
