"""JAX primitives with their shape, derivative, batching and sharding rules."""
