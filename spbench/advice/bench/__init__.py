"""Measuring a user's own matrix. Only `cases`, which runs in the worker, imports JAX."""
