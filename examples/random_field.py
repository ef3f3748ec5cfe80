"""The likelihood of a Gaussian random field on 40,000 points, with its gradient."""

import jax
import jax.numpy as jnp
import scipy.sparse as sp

import spbench

side = 200
line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
laplacian = spbench.prepare(sp.kronsum(line, line))
identity = spbench.prepare(sp.eye_array(side * side))


def log_likelihood(parameters, x):
    smoothness, shift = jnp.exp(parameters)
    precision = smoothness * laplacian + shift * identity
    return (spbench.slogdet(precision, assume_a="pos").logabsdet - x @ (precision @ x)) / 2


noise = jax.random.normal(jax.random.key(0), (side * side,))
value, gradient = jax.jit(jax.value_and_grad(log_likelihood))(jnp.zeros(2), noise)
assert gradient[0] < 0  # White noise is likelier in a field that is less smooth.
print("The log-likelihood is", value)
