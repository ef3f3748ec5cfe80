"""JAX's transformations, for functions of sparse operands."""

from .gradients import grad, value_and_grad

__all__ = ["grad", "value_and_grad"]
