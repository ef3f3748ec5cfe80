"""Finds the concrete pattern behind a `Prepared` whose leaves are being traced.

A `Prepared` carries only a hash of its pattern as static data. To carry the pattern itself would
keep it alive for as long as any jit cache does.
"""

import weakref
from typing import Any

import jax
import numpy as np

from .. import native

_ALIVE: weakref.WeakValueDictionary[tuple[int, int], jax.Array] = weakref.WeakValueDictionary()
_HOLDERS: weakref.WeakSet[Any] = weakref.WeakSet()
# A compiled program may have these patterns built in, so their hashes must stay true.
_RELIED_ON: set[int] = set()


def is_concrete(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and not isinstance(x, jax.core.Tracer)


def hash_of(positions: jax.Array | np.ndarray) -> int:
    pairs = np.ascontiguousarray(positions, np.int32)
    return native.call("spbench_hash_positions", pairs.size // 2, pairs)


def remember(holder: Any) -> None:
    """For a new `Prepared`. Unflattening may have put other arrays under its static data."""
    positions = holder._positions
    if not is_concrete(positions):
        return
    claim = holder._pattern_hash, id(positions)
    if claim[0] in _RELIED_ON and claim not in _ALIVE and _is_another(positions, claim[0]):
        object.__setattr__(holder, "_pattern_hash", hash_of(positions))
    _ALIVE[holder._pattern_hash, id(positions)] = positions
    _HOLDERS.add(holder)


def recall(pattern_hash: int) -> jax.Array | None:
    """Positions with this hash, if a `Prepared` that holds them is still alive."""
    claims = {key: positions for key, positions in _ALIVE.copy().items() if key[0] == pattern_hash}
    if pattern_hash not in _RELIED_ON:
        _RELIED_ON.add(pattern_hash)
        if false := [key for key, x in claims.items() if _is_another(x, pattern_hash)]:
            for key in false:
                del _ALIVE[key]
            for holder in _holders(pattern_hash):
                remember(holder)
            raise ValueError(
                "A Prepared holds the arrays of another pattern than it was made for, as when "
                "they are restored into the wrong template. Pass it through `prepare` again."
            )
    return next((x for x in claims.values() if _has_hash(x, pattern_hash)), None)


def twin(traced: Any) -> Any:
    """A concrete `Prepared` with the pattern and layout of this one, or None."""
    recall(traced._pattern_hash)
    for holder in _holders(traced._pattern_hash):
        pairs = zip(*(jax.tree.leaves(x)[1:] for x in (holder, traced)), strict=False)
        is_like = holder._layout == traced._layout and all(_is_like(*pair) for pair in pairs)
        if is_like and _has_hash(holder._positions, traced._pattern_hash):
            return holder
    return None


def _holders(pattern_hash: int) -> list[Any]:
    return [holder for holder in list(_HOLDERS) if holder._pattern_hash == pattern_hash]


def _is_like(array: jax.Array, traced: jax.Array) -> bool:
    return _is_readable(array) and (array.shape, array.dtype) == (traced.shape, traced.dtype)


def _has_hash(positions: jax.Array, pattern_hash: int) -> bool:
    return _are_positions(positions) and hash_of(positions) == pattern_hash


def _is_another(positions: jax.Array, pattern_hash: int) -> bool:
    """Whether it is a true pattern, unlike the zeros of an optimiser's state, but not this one."""
    if not _are_positions(positions) or hash_of(positions) == pattern_hash:
        return False
    cells = np.asarray(positions) @ np.array([2**31, 1])
    return bool(cells.any() and (np.diff(cells) > 0).all())


def _are_positions(positions: jax.Array) -> bool:
    return positions.dtype == np.int32 and positions.shape[1:] == (2,) and _is_readable(positions)


def _is_readable(x: object) -> bool:
    return is_concrete(x) and not getattr(x, "is_deleted", bool)()
