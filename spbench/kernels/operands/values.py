"""Refuses values that JAX's narrower types would change, or that memory cannot hold."""

import functools
from typing import Any

import jax
import numpy as np
import psutil


def fitted(values: Any) -> Any:
    """A NumPy array in the type that JAX gives it. Anything else is returned as it is."""
    if not isinstance(values, np.ndarray):
        return values
    dtype = jax.dtypes.canonicalize_dtype(values.dtype)
    if dtype == values.dtype:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    lost = narrow != values if dtype.kind in "iu" else np.isinf(narrow) & ~np.isinf(values)
    if lost.any():
        raise ValueError(
            f"The value {values[lost][0]} does not fit in {dtype}, which JAX uses for "
            f"{values.dtype}. Set jax_enable_x64, or scale the values."
        )
    return narrow


@functools.cache
def memory() -> int:
    """In bytes, of all the devices together."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit * jax.device_count() if limit else psutil.virtual_memory().total
