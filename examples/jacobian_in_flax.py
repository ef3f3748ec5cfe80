"""A sparse Jacobian inside a jitted linen module: built in `setup`, or passed in."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import spbench

x = jnp.linspace(0, 1, 50)[:, None]
key = jax.random.key(0)


class Sensitivity(nn.Module):
    def setup(self):
        self.layer = nn.Conv(1, 3)
        self.jacobian = spbench.jacobian(self.layer)  # With no pattern, it is detected.

    def __call__(self, x):
        return self.jacobian(x)


model = Sensitivity()
params = jax.jit(model.init)(key, x)
found = jax.jit(model.apply)(params, x)
expected = jax.jacfwd(lambda x: nn.Conv(1, 3).apply({"params": params["params"]["layer"]}, x))(x)
assert found.nse == 148 and jnp.allclose(found.todense(), expected)
print("built in setup:", found)


class Host(nn.Module):
    @nn.compact
    def __call__(self, x, jacobian):
        return jacobian(x, nn.Conv(1, 3, name="layer"))


band = sum(np.eye(50, k=k) for k in (-1, 0, 1))
apply = jax.jit(Host().apply)
passed = apply(params, x, spbench.jacobian(lambda x, layer: layer(x), band))
assert jnp.allclose(passed.data, found.data)
print("passed as an argument:", passed)

# A false pattern gives NaN under jit, and a ValueError that names a row outside it.
false = apply(params, x, spbench.jacobian(lambda x, layer: layer(x), np.eye(50)))
assert jnp.isnan(false.data).all()
