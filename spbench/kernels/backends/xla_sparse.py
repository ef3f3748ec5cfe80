"""Sparse times sparse in plain JAX.

The terms a[i,k] b[k,j] are numbered, and taken a chunk at a time by a loop whose length is known
only at run time, so memory does not grow with their number.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..operands.layouts import Index, Kind, Layout, coordinates
from .xla import row_major

LEAST_CHUNK = 2**16
# Terms are numbered in 32 bits. A product with more is reported like too small an `nse`.
_MOST_TERMS = 2**30

Sizes = tuple[int, int, int]
_Carry = TypeVar("_Carry")


class _Terms(NamedTuple):
    """A chunk of terms. Those past the last lie in the row past the last."""

    rows: jax.Array
    cols: jax.Array
    a_slots: jax.Array
    b_slots: jax.Array


def sparse_matmul(*operands: jax.Array, sizes: Sizes, nse: int) -> tuple[jax.Array, ...]:
    signature = "(a),(b),(a),(i),(b),(k)->(c),(c,two),(i)"
    product = jnp.vectorize(functools.partial(_product, sizes, nse), signature=signature)
    return product(*operands[:-1])  # Known offsets would save nothing here.


def masked_matmul(*operands: jax.Array, sizes: Sizes, result: int) -> jax.Array:
    first, second = (name for place, name in enumerate("abc") if place != result)
    signature = f"({first}),({second}),(a),(i),(b),(k),(c),(i)->({'abc'[result]})"
    return jnp.vectorize(functools.partial(_masked, sizes, result), signature=signature)(*operands)


def _product(
    sizes: Sizes, nse: int, a: jax.Array, b: jax.Array, *index: jax.Array
) -> tuple[jax.Array, ...]:
    height, _, width = sizes

    def merge(known: Index, terms: _Terms) -> Index:
        both = jnp.concatenate([known[0], terms.rows]), jnp.concatenate([known[1], terms.cols])
        rows, cols = row_major(*both, both[1])
        begins = (rows != jnp.roll(rows, 1)) | (cols != jnp.roll(cols, 1))
        to = jnp.cumsum(begins.at[0].set(False))
        return none[0].at[to].set(rows, mode="drop"), none[1].at[to].set(cols, mode="drop")

    # One position more than fits shows whether any is left over.
    none = tuple(jnp.full_like(index[0], size, shape=(nse + 1,)) for size in (height, width))
    (rows, cols), complete = _fold_terms(merge, none, sizes, index, nse)
    offsets = jnp.searchsorted(rows, jnp.arange(height + 1)).astype(np.int32)
    offsets = offsets.at[-1].max(jnp.where(complete, 0, nse + 1).astype(np.int32))
    values = _masked(sizes, 2, a, b, *index, cols[:nse], offsets)
    positions = jnp.stack([rows[:nse], cols[:nse]], axis=1)
    if jnp.issubdtype(a.dtype, jnp.inexact) and height and width:
        spread = jnp.arange(nse, dtype=np.int32)[:, None] % np.array([height, width], np.int32)
        values = jnp.where(offsets[-1] > nse, jnp.nan, values)
        positions = jnp.where(offsets[-1] > nse, spread, positions)
    return values, positions, offsets


def _masked(
    sizes: Sizes, result: int, first: jax.Array, second: jax.Array, *index: jax.Array
) -> jax.Array:
    c_cols, c_offsets = index[4:]
    out = jnp.zeros_like(first, shape=index[2 * result].shape)
    if not len(c_cols):
        return out

    def add(out: jax.Array, terms: _Terms) -> jax.Array:
        def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bounds
            middle = low + (high - low) // 2
            above = (low < high) & (_at(c_cols, middle) < terms.cols)
            return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

        row = _at(c_offsets, terms.rows), _at(c_offsets, terms.rows + 1)
        c_slots, _ = lax.fori_loop(0, min(sizes[2], len(c_cols)).bit_length(), halve, row)
        slots = [terms.a_slots, terms.b_slots, c_slots]
        to = jnp.where(terms.rows < sizes[0], slots.pop(result), len(out))
        return out.at[to].add(_at(first, slots[0]) * _at(second, slots[1]), mode="drop")

    return _fold_terms(add, out, sizes, index[:4], 0)[0]


def _fold_terms(
    step: Callable[[_Carry, _Terms], _Carry],
    carry: _Carry,
    sizes: Sizes,
    index: tuple[jax.Array, ...],
    least_chunk: int,
) -> tuple[_Carry, jax.Array | bool]:
    """Returns the last carry, and whether every term was visited."""
    a_cols, a_offsets, b_cols, b_offsets = index
    if not (len(a_cols) and len(b_cols) and all(sizes)):
        return carry, True
    rows, inner = coordinates(Layout(Kind.CSR, *sizes[:2]), (a_cols, a_offsets))
    lengths = _at(b_offsets, inner + 1) - _at(b_offsets, inner)
    ends = jnp.cumsum(lengths, dtype=np.int32)
    complete = lengths.sum(dtype=np.float32) <= _MOST_TERMS
    total = jnp.where(complete, ends[-1], 0)
    chunk = min(max(least_chunk, LEAST_CHUNK), len(a_cols) * len(b_cols), _MOST_TERMS // 2)

    def body(number: jax.Array, carry: _Carry) -> _Carry:
        terms = (number * chunk + jnp.arange(chunk)).astype(np.int32)
        a_slots = jnp.searchsorted(ends, terms, side="right")
        b_slots = _at(b_offsets, _at(inner, a_slots) + 1) - (_at(ends, a_slots) - terms)
        term_rows = jnp.where(terms < total, _at(rows, a_slots), sizes[0])
        term_cols = jnp.where(terms < total, _at(b_cols, b_slots), sizes[2])
        return step(carry, _Terms(term_rows, term_cols, a_slots, b_slots))

    return lax.fori_loop(jnp.zeros_like(total), -(-total // chunk), body, carry), complete


def _at(array: jax.Array, indices: jax.Array) -> jax.Array:
    return array.at[indices].get(mode="clip")
