"""A loop that takes gradients, sparsified as a whole."""

import jax
import jax.numpy as jnp
import scipy.sparse
from jax.experimental.sparse import BCOO

import spbench


def fit(params, x):
    def loss(params):
        return jnp.sum(x**2 * jax.nn.softplus(params))

    return jax.lax.fori_loop(
        0, 10, lambda _, params: params - 0.01 * jax.grad(loss)(params), params
    )


x = BCOO.from_scipy_sparse(scipy.sparse.random_array((500, 200), density=0.02, rng=0))
fitted = jax.jit(spbench.sparsify(fit, on_dense="error"))(jnp.zeros(200), x)
assert jnp.allclose(fitted, fit(jnp.zeros(200), x.todense()), atol=1e-6)
print(fitted[:5])
