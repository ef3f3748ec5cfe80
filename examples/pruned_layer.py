"""Training pruned layers in Flax NNX with optax, and going on from an Orbax checkpoint."""

import tempfile

import jax
import optax
import orbax.checkpoint as ocp
import scipy.sparse
from flax import nnx

import spbench


class Pruned(nnx.Module):
    def __init__(self, weights):
        # A checkpoint holds values alone, so `build` makes the same patterns each time.
        self.pattern = nnx.Variable(spbench.prepare(weights))
        self.values = nnx.Param(self.pattern.data)

    def __call__(self, x):
        return x @ self.pattern.with_values(self.values[...])


def build():
    first = scipy.sparse.random_array((64, 128), density=0.1, rng=0) / 4
    second = scipy.sparse.random_array((128, 8), density=0.3, rng=1) / 4
    model = nnx.Sequential(Pruned(first), nnx.relu, Pruned(second))
    rule = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.01, weight_decay=0.01))
    return model, nnx.Optimizer(model, rule, wrt=nnx.Param)


@nnx.jit(donate_argnums=(0, 1))
def train(model, optimiser, x, y):
    loss, gradients = nnx.value_and_grad(lambda model: ((model(x) - y) ** 2).mean())(model)
    optimiser.update(model, gradients)
    return loss


x = jax.random.normal(jax.random.key(0), (256, 64))
y = x[:, :8]
trained = build()
losses = [train(*trained, x, y) for _ in range(100)]
assert losses[-1] < losses[0] / 2

with tempfile.TemporaryDirectory() as folder, ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(f"{folder}/100", nnx.state(trained))
    checkpointer.wait_until_finished()
    restored = build()
    nnx.update(restored, checkpointer.restore(f"{folder}/100", nnx.state(restored)))
for _ in range(3):
    assert train(*restored, x, y) == train(*trained, x, y)
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
