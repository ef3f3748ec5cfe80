"""Keys say how a pattern was made, so equal keys mean equal indices, whatever the values."""

from collections.abc import Hashable
from dataclasses import dataclass

import jax
import numpy as np

from ..jaxprs import Shape
from .values import Sparse, is_concrete


@dataclass(frozen=True)
class Merged:
    key: Hashable


@dataclass(frozen=True)
class Joined:
    keys: tuple[Hashable, ...]


@dataclass(frozen=True)
class Diagonal:
    shape: Shape
    offset: int


def merged_key(x: Sparse) -> Hashable:
    return x.key if x.merged else Merged(x.key)


def steered(starts: jax.Array, *how: Hashable) -> Hashable | None:
    """The key of a pattern that an array of indices decides, if that is concrete."""
    if not is_concrete(starts):
        return None
    array = np.asarray(starts)
    return array.tobytes(), array.shape, array.dtype.name, *how


def covers(x: Sparse, other: Sparse) -> bool:
    """Whether `x` is sure to store every position that the other does."""
    return not other.nse or _parts(other.key) <= _parts(x.key)


def is_square_diagonal(x: object) -> bool:
    return isinstance(x, Sparse) and x.fill is None and x.key == Diagonal((x.shape[0],) * 2, 0)


def _parts(key: Hashable) -> set[Hashable]:
    if isinstance(key, Joined):
        return set().union(*map(_parts, key.keys))
    return _parts(key.key) if isinstance(key, Merged) else {key}
