"""Finds a Jacobian's pattern by following a tangent through the jaxpr of the derivative."""
