"""JAX's transformations, for functions of sparse operands."""

from .devices import pmap, shard
from .gradients import grad, value_and_grad
from .sparsifier.api import sparsify

__all__ = ["grad", "pmap", "shard", "sparsify", "value_and_grad"]
