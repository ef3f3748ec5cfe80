"""A Flax network on sparse features, in linen and in NNX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import scipy.sparse
from flax import nnx
from jax.experimental.sparse import BCOO

import spbench

x = BCOO.from_scipy_sparse(scipy.sparse.random_array((1000, 64), density=0.05, rng=0))

model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(1)])
params = model.init(jax.random.key(0), jnp.zeros((1, 64)))
apply = spbench.sparsify(model.apply, on_dense="error")
gradients = jax.jit(jax.grad(lambda params, x: (apply(params, x) ** 2).mean()))(params, x)
assert jnp.allclose(apply(params, x), model.apply(params, x.todense()), atol=1e-5)
print("linen:", jax.tree.map(jnp.shape, gradients))

rngs = nnx.Rngs(0)
network = nnx.Sequential(nnx.Linear(64, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 1, rngs=rngs))
loss, _ = nnx.value_and_grad(lambda net: (spbench.sparsify(net)(x) ** 2).mean())(network)
assert jnp.allclose(loss, (network(x.todense()) ** 2).mean())
print("NNX loss:", loss)
