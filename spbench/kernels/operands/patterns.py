"""Finds the concrete pattern behind a `Prepared` whose leaves are being traced.

A `Prepared` carries only a hash of its pattern as static data. To carry the pattern itself would
keep it alive for as long as any jit cache does.
"""

import weakref

import jax
import numpy as np

from .. import native

_ALIVE: weakref.WeakValueDictionary[tuple[int, int], jax.Array] = weakref.WeakValueDictionary()


def is_concrete(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and not isinstance(x, jax.core.Tracer)


def hash_of(positions: jax.Array | np.ndarray) -> int:
    pairs = np.ascontiguousarray(positions, np.int32)
    return native.call("spbench_hash_positions", pairs.size // 2, pairs)


def remember(pattern_hash: int, positions: jax.Array) -> None:
    if is_concrete(positions):
        _ALIVE[pattern_hash, id(positions)] = positions


def recall(pattern_hash: int) -> jax.Array | None:
    """Positions with this hash, if a `Prepared` that holds them is still alive."""
    for key in [key for key in _ALIVE.copy() if key[0] == pattern_hash]:
        positions = _ALIVE.get(key)
        if positions is None or getattr(positions, "is_deleted", bool)():
            continue
        # A tree map may have put other arrays under the same static data.
        if positions.dtype == np.int32 and positions.ndim == 2 and hash_of(positions) == key[0]:
            return positions
    return None
