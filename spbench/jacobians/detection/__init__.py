"""Finds a Jacobian's pattern by following a tangent through the jaxpr of the derivative."""

from .tracing import detect, forget_patterns

__all__ = ["detect", "forget_patterns"]
