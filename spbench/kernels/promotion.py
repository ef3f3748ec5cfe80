"""JAX's strict modes are for the user's code. Ours broadcasts and promotes on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def lenient() -> Iterator[None]:
    """Wraps every way into our code, including the rules that JAX calls later."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
