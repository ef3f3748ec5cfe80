"""Measuring a user's own matrix. Only `cases` and `side`, which run in the worker, import JAX."""
