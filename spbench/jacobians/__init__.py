"""Sparse Jacobians and Hessians: pattern detection, colouring and evaluation."""

from .api import hessian, jacobian

__all__ = ["hessian", "jacobian"]
