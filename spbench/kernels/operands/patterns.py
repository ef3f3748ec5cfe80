"""Keeps index arrays out of reach of whatever is mapped over a pytree.

An optimiser, a norm or a sum over devices treats every leaf as numbers. So indices are static data
of the pytree, and its only leaf holds the values. Indices that cannot be static, because they are
traced or lie on several machines, become leaves of a type that refuses arithmetic.
"""

import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl

_T = TypeVar("_T")
_TOP_BIT = np.uint32(2**31)  # Flipped in opaque indices, so that a fill with 0 or 1 shows.
_TRACED = "traced indices are not numbers: work on .data alone, or use spbench.prepare"


def is_concrete(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and not isinstance(x, jax.core.Tracer)


def once_for_each(function: Callable[..., _T]) -> Callable[..., _T]:
    """Unlike functools.cache, it knows arrays by their identity, and does not keep them alive."""
    results: dict[Hashable, _T] = {}

    def cached(*arguments: Any) -> _T:
        key = tuple(id(x) if is_concrete(x) else x for x in arguments)
        if key not in results:
            results[key] = function(*arguments)
            for array in filter(is_concrete, arguments):
                weakref.finalize(array, results.pop, key, None)
        return results[key]

    return cached


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Static:
    """Concrete index arrays, as static data that compares by content."""

    arrays: Sequence[Any]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or len(self.arrays) != len(other.arrays):
            return False
        return all(
            x is y or _are_equal(x, y) for x, y in zip(self.arrays, other.arrays, strict=True)
        )

    def __hash__(self) -> int:
        return hash(tuple(x.shape for x in self.arrays))

    def __repr__(self) -> str:
        return "<a fixed pattern, which combines only with the same one: use .data otherwise>"


def _are_equal(x: Any, y: Any) -> bool:
    # A jit cache may hold a pattern whose arrays were since donated.
    if any(isinstance(array, jax.Array) and array.is_deleted() for array in (x, y)):
        return False
    return (x.shape, x.dtype) == (y.shape, y.dtype) and _digest(x) == _digest(y)


@once_for_each
def _digest(x: jax.Array | np.ndarray) -> bytes:
    is_whole = isinstance(x, np.ndarray) or x.is_fully_addressable
    digest = hashlib.sha256()
    for part in [x] if is_whole else [shard.data for shard in x.addressable_shards]:  # type: ignore[union-attr]
        digest.update(np.ascontiguousarray(part))
    return digest.digest()


def _no_randomness(*_: object) -> NoReturn:
    raise TypeError("These are a sparse matrix's indices, not random keys.")


# A random key is the one public type that passes through jit and refuses arithmetic. JAX's errors
# quote its tag.
_OPAQUE = define_prng_impl(
    key_shape=(1,),
    **dict.fromkeys(("seed", "split", "random_bits", "fold_in"), _no_randomness),  # type: ignore[arg-type]
    name="spbench_indices",
    tag=_TRACED,
)


@jax.jit(inline=True)
def _opaque(x: jax.Array) -> jax.Array:
    """With a last axis for the 32-bit words of each index, whose number gives the type back."""
    if jnp.issubdtype(x.dtype, np.unsignedinteger) and x.dtype.itemsize >= 4:
        x = x.clip(max=x.dtype.type(np.iinfo(x.dtype).max // 2))  # Padding must not turn negative.
    is_narrow = x.dtype.itemsize <= 4
    words = x.astype(np.uint32) if is_narrow else lax.bitcast_convert_type(x, np.uint32)
    words = words.reshape(*x.shape, 1 if is_narrow else 2, 1)
    return jax.random.wrap_key_data(words ^ _TOP_BIT, impl=_OPAQUE)


def _is_opaque(x: object) -> bool:
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


@jax.jit(inline=True)
def _readable(x: jax.Array) -> jax.Array:
    words = jax.random.key_data(x)[..., 0] ^ _TOP_BIT
    if x.shape[-1] == 1:
        return words[..., 0].astype(np.int32)
    return lax.bitcast_convert_type(words, np.int64)


def nan_if_filled(values: Any, leaves: Sequence[Any]) -> Any:
    """JAX lets `ones_like` and its kin overwrite a leaf of any type, and so lose the pattern."""
    traced = [x for x in leaves if isinstance(x, jax.core.Tracer) and _is_opaque(x) and x.size]
    if not (traced and isinstance(values, jax.Array) and jnp.issubdtype(values.dtype, np.inexact)):
        return values
    first = jax.random.key_data(traced[0][(0,) * (traced[0].ndim - 1)])
    return jnp.where((first < 2).all(), np.nan, values)


@once_for_each
def _concrete_opaque(x: jax.Array) -> jax.Array:
    with jax.ensure_compile_time_eval():
        return _opaque(x)


def _is_index(x: object) -> bool:
    """JAX also builds pytrees of axes, shardings and empty tangents."""
    return isinstance(x, jax.Array | np.ndarray) and jnp.issubdtype(x.dtype, np.integer)


def _can_be_static(x: Any) -> bool:
    if not (is_concrete(x) and (_is_opaque(x) or _is_index(x))):
        return False
    if isinstance(x, np.ndarray) or len(x.devices()) == 1:
        return True
    # Older JAX writes a constant into the program, whole for every device.
    return x.is_fully_addressable and jax.config.jax_use_simplified_jaxpr_constants


class Returned(Sequence[jax.Array]):
    """The leaves in which a jitted function returned indices. Reading copies them, so it waits."""

    def __init__(self, leaves: Sequence[jax.Array]) -> None:
        self.leaves = leaves

    @classmethod
    def among(cls, leaves: Sequence[Any], static: Static | str) -> "Returned | None":
        is_returned = isinstance(static, str) and all(map(_can_be_static, leaves))
        return cls(leaves) if is_returned else None

    @functools.cached_property
    def _arrays(self) -> Sequence[jax.Array]:
        with jax.ensure_compile_time_eval():
            return joined(self.leaves, _TRACED)

    def __len__(self) -> int:
        return len(self.leaves)

    def __getitem__(self, position: Any) -> Any:
        return self._arrays[position]


def split(arrays: Sequence[Any]) -> tuple[list[Any], Static | str]:
    """Index arrays as a pytree's leaves, if any are needed, and its static data."""
    if all(map(_can_be_static, arrays)):
        return [], Static(arrays)
    leaves = [
        (_concrete_opaque if is_concrete(x) else _opaque)(x) if _is_index(x) else x for x in arrays
    ]
    return leaves, _TRACED


def joined(leaves: Sequence[Any], static: Static | str) -> Sequence[Any]:
    """The inverse of `split`."""
    if isinstance(static, Static):
        return static.arrays
    return [_readable(x) if _is_opaque(x) else x for x in leaves]
