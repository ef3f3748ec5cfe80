"""Finds a Jacobian's pattern by following a tangent through the jaxpr of the derivative."""

from .interpreter import detect

__all__ = ["detect"]
