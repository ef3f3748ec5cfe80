"""The kernels in plain JAX, for any platform and type."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..operands.layouts import (
    Index,
    Kind,
    Layout,
    accumulator_dtype,
    added_at,
    coordinates,
    entry_slots,
    lowest,
    owners,
    placed,
    ranked,
)

# Entries are taken in chunks, so that no temporary has more elements than this.
_CHUNK_ELEMENTS = 2**20
# An accelerator needs more to be busy for longer than it takes to start a chunk's kernels.
ACCELERATOR_CHUNK_ELEMENTS = 2**24
# One slot in so many is looked at to find the long rows, which are those that come up this often.
_SAMPLED_ONE_IN, _LONG_FROM = 1024, 3


def matmul(
    values: jax.Array,
    x: jax.Array,
    *index: jax.Array,
    layout: Layout,
    transpose: bool,
    room: int = _CHUNK_ELEMENTS,
) -> jax.Array:
    to, source, size = _oriented(layout, index, transpose)
    dtype, wide, columns = values.dtype, accumulator_dtype(values.dtype), x.shape[-1]
    chunk = _chunk_size(room, to.shape[-1], columns, values.shape[:-1], x.shape[:-2], to.shape[:-1])
    # Accelerators scatter much faster to rows that ascend, so there padding adds zero in place.
    ascends = layout.kind == Kind.CSR and not transpose and room > _CHUNK_ELEMENTS
    if ascends:
        to = jnp.maximum(owners(index[1], to.shape[-1]), 0)

    def one(values: jax.Array, x: jax.Array, to: jax.Array, source: jax.Array) -> jax.Array:
        def added(to: jax.Array, size: int, is_sorted: bool = False) -> jax.Array:
            def add_chunk(out: jax.Array, start: jax.Array, length: int) -> jax.Array:
                scale, rows, cols = (
                    lax.dynamic_slice_in_dim(array, start, length) for array in (values, to, source)
                )
                terms = scale[:, None].astype(wide) * x.at[cols].get(mode="clip").astype(wide)
                if ascends:
                    terms = jnp.where(cols[:, None] < len(x), terms, jnp.zeros((), wide))
                return out.at[rows].add(terms, mode="drop", indices_are_sorted=is_sorted)

            out = jnp.zeros_like(values, wide, shape=(size, columns))
            return _fold_chunks(add_chunk, out, len(values), chunk) if x.size and size else out

        return _by_row(added, to, size, dtype, is_sorted=ascends)

    return jnp.vectorize(one, signature="(s),(n,k),(s),(s)->(m,k)")(values, x, to, source).astype(
        dtype
    )


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    to, _, size = _oriented(layout, index, transpose)

    def one(values: jax.Array, to: jax.Array) -> jax.Array:
        return _by_row(lambda to, size: added_at(to, values, (size,)), to, size, values.dtype)

    return jnp.vectorize(one, signature="(s),(s)->(m)")(values, to)


def sampled_matmul(
    u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout, room: int = _CHUNK_ELEMENTS
) -> jax.Array:
    rows, cols = coordinates(layout, index)
    batches, wide = (u.shape[:-2], v.shape[:-2], rows.shape[:-1]), accumulator_dtype(u.dtype)
    chunk = _chunk_size(room, rows.shape[-1], u.shape[-1], *batches)

    def one(u: jax.Array, v: jax.Array, rows: jax.Array, cols: jax.Array) -> jax.Array:
        def write_chunk(out: jax.Array, start: jax.Array, length: int) -> jax.Array:
            i, j = (lax.dynamic_slice_in_dim(array, start, length) for array in (rows, cols))
            terms = u.at[i].get(mode="clip").astype(wide) * v.at[j].get(mode="clip").astype(wide)
            dots = jnp.where(i < layout.rows, terms.sum(axis=1, dtype=wide), 0).astype(u.dtype)
            return lax.dynamic_update_slice_in_dim(out, dots, start, 0)

        out = jnp.zeros_like(u, shape=rows.shape)
        return _fold_chunks(write_chunk, out, len(rows), chunk) if u.size and v.size else out

    return jnp.vectorize(one, signature="(m,k),(n,k),(s),(s)->(s)")(u, v, rows, cols)


def row_major(rows: jax.Array, cols: jax.Array, carried: jax.Array) -> Sequence[jax.Array]:
    """`rows` and `carried`, sorted by row and then by column.

    A GPU has a library's radix sort for one key. For two, XLA compiles hundreds of kernels.
    """
    order = lax.sort((cols, lax.iota(cols.dtype, len(cols))), num_keys=1)[1]
    return lax.sort((rows[order], carried[order]), num_keys=1)


def canonical(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> tuple[jax.Array, ...]:
    to, source, size = _oriented(layout, index, transpose)
    width = layout.rows if transpose else layout.cols

    def one(values: jax.Array, rows: jax.Array, cols: jax.Array) -> tuple[jax.Array, ...]:
        slots = len(rows)
        rows, order = row_major(rows, cols, lax.iota(rows.dtype, slots))
        cols = cols[order]
        begins = ((rows != jnp.roll(rows, 1)) | (cols != jnp.roll(cols, 1))).at[:1].set(True)
        merged = jnp.where(rows < size, jnp.cumsum(begins, dtype=rows.dtype) - 1, slots)
        lengths = added_at(rows + 1, begins.astype(rows.dtype), (size + 1,))
        return (
            added_at(merged, values[order], values.shape),
            jnp.full_like(cols, width).at[merged].set(cols, mode="drop"),
            jnp.cumsum(lengths, dtype=rows.dtype),
            jnp.zeros_like(merged).at[order].set(merged),
        )

    return jnp.vectorize(one, signature="(s),(s),(s)->(s),(s),(m),(s)")(values, to, source)


def extreme(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, largest: bool
) -> jax.Array:
    to, _, size = _oriented(layout, index, transpose)
    width = layout.rows if transpose else layout.cols

    def one(values: jax.Array, to: jax.Array) -> jax.Array:
        # A full row starts from any one of its values, and the others from an unstored zero.
        full = added_at(to, jnp.ones_like(to), (size,)) == width
        any_value = jnp.zeros_like(values, shape=(size,)).at[to].set(values, mode="drop")
        start = jnp.where(full, any_value, 0).at[to]
        return (start.max if largest else start.min)(values, mode="drop")

    return jnp.vectorize(one, signature="(s),(s)->(m)")(values, to)


def segment_extremes(*operands: jax.Array, width: int, largest: bool) -> list[jax.Array]:
    def one(values: jax.Array, targets: jax.Array, offsets: jax.Array) -> tuple[jax.Array, ...]:
        vectors = added_at(targets, values.reshape(-1, width), (len(targets), width))
        rows, shape = owners(offsets, len(targets)), (len(offsets) - 1, width)
        start = jnp.full_like(values, lowest(values.dtype, largest), shape=shape).at[rows]
        best = (start.max if largest else start.min)(vectors, mode="drop")
        wins = vectors == best.at[rows].get(mode="clip")
        flags = wins.at[targets].get(mode="fill", fill_value=False).astype(np.uint8)
        words = jnp.pad(flags, [(0, 0), (0, -width % 4)]).reshape(-1, 4)
        ties = added_at(rows, wins.astype(np.int32), shape)
        return best.ravel(), ties.ravel(), lax.bitcast_convert_type(words, np.int32)

    return list(jnp.vectorize(one, signature="(v),(s),(o)->(m),(m),(w)")(*operands))


def softmax(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, distinct: bool = False
) -> jax.Array:
    to, _, size = _oriented(layout, index, transpose)

    if not distinct:
        values = pool_repeats(values, *index, layout=layout, to_first=True)
        firsts = _firsts(layout, index)
        to = jnp.where(
            firsts == lax.broadcasted_iota(to.dtype, firsts.shape, to.ndim - 1), to, size
        )

    def one(values: jax.Array, to: jax.Array) -> jax.Array:
        tops = jnp.full_like(values, -jnp.inf, shape=(size + 1,)).at[to].max(values)
        terms = jnp.exp(values - tops[to])
        sums = _by_row(lambda to, size: added_at(to, terms, (size,)), to, size + 1, terms.dtype)
        return jnp.where(to < size, terms / sums[to], 0)

    return jnp.vectorize(one, signature="(s),(s)->(s)")(values, to)


def pool_repeats(values: jax.Array, *index: jax.Array, layout: Layout, to_first: bool) -> jax.Array:
    def one(values: jax.Array, firsts: jax.Array) -> jax.Array:
        if to_first:
            return added_at(firsts, values, values.shape)
        return jnp.append(values, jnp.zeros(1, values.dtype))[firsts]

    return jnp.vectorize(one, signature="(s),(s)->(s)")(values, _firsts(layout, index))


def _firsts(layout: Layout, index: Index) -> jax.Array:
    """For each slot the first one at its position, and for padding the number of slots."""

    def one(rows: jax.Array, cols: jax.Array) -> jax.Array:
        slots = lax.iota(rows.dtype, len(rows))

        def by_sorting() -> jax.Array:
            ranks = ranked([rows, cols])
            return jnp.full_like(rows, len(rows)).at[ranks].min(slots)[ranks]

        if len(rows) < 2:
            return jnp.where(rows < layout.rows, slots, len(rows))
        ascends = (rows[:-1] < rows[1:]) | ((rows[:-1] == rows[1:]) & (cols[:-1] < cols[1:]))
        in_order = (ascends | (rows[1:] == layout.rows)).all()
        firsts = lax.cond(in_order, lambda: slots, by_sorting)
        return jnp.where(rows < layout.rows, firsts, len(rows))

    return jnp.vectorize(one, signature="(s),(s)->(s)")(*coordinates(layout, index))


def reorder(values: jax.Array, *index: jax.Array, layout: Layout, to_slices: bool) -> jax.Array:
    if to_slices:
        return placed(values, entry_slots(index), layout.slots, 0)
    return jnp.take_along_axis(values, entry_slots(index), -1, mode="clip")


def positions(*index: jax.Array, layout: Layout, margins: tuple[int, int]) -> jax.Array:
    pairs = jnp.stack(jnp.broadcast_arrays(*coordinates(layout, index)), axis=-1)
    return jnp.pad(pairs, [*[(0, 0)] * (pairs.ndim - 2), margins, (0, 0)])


def _oriented(layout: Layout, index: Index, transpose: bool) -> tuple[jax.Array, jax.Array, int]:
    """Each slot's row in the result and in the dense operand, and the result's row count."""
    rows, cols = coordinates(layout, index)
    return (cols, rows, layout.cols) if transpose else (rows, cols, layout.rows)


def _by_row(
    added: Callable[..., jax.Array], to: jax.Array, size: int, dtype: np.dtype, **in_order: bool
) -> jax.Array:
    """`added(to, size)`, which adds each slot's term to its row of so many.

    Added one by one, a long row's terms would lose digits. So each sampled slot of such a row gives
    it a spare row, its terms are dealt out among those, and the spare rows are added at the end.
    """
    count = len(to) // _SAMPLED_ONE_IN
    if count <= _LONG_FROM or not size or not jnp.issubdtype(dtype, jnp.inexact):
        return added(to, size, **in_order)
    # The uneven steps keep the sample from falling in with a regular pattern.
    steps = jnp.arange(count, dtype=np.int32)
    sample = jnp.sort(to[steps * _SAMPLED_ONE_IN + steps * steps // 2 % _SAMPLED_ONE_IN])
    later = sample[_LONG_FROM - 1 :]

    def with_spare_rows() -> jax.Array:
        counts = added_at(sample, jnp.ones_like(sample), (size,))
        spares, first = (x.at[to].get(mode="clip") for x in (counts, jnp.cumsum(counts) - counts))
        # The extra turn after each 1021 slots keeps a regular stride from using one spare row.
        turn = jnp.arange(len(to), dtype=np.int32)
        spare = size + first + (turn + turn // 1021) % jnp.maximum(spares, 1)
        moved = jnp.where(to >= size, size + count, jnp.where(spares > 0, spare, to))
        sums = added(moved, size + count)
        return sums[:size].at[sample].add(sums[size:], mode="drop")

    has_long_row = ((later == sample[: len(later)]) & (later < size)).any()
    return lax.cond(has_long_row, with_spare_rows, lambda: added(to, size, **in_order))


def _chunk_size(room: int, slots: int, columns: int, *batch_shapes: tuple[int, ...]) -> int:
    per_slot = columns * math.prod(jnp.broadcast_shapes(*batch_shapes))
    # With one column a temporary is no larger than the values.
    return max(slots if columns == 1 else room // max(per_slot, 1), 1)


def _fold_chunks(
    step: Callable[..., jax.Array], carry: jax.Array, total: int, chunk: int
) -> jax.Array:
    whole, rest = divmod(total, chunk)
    if whole == 1:
        carry = step(carry, 0, chunk)
    elif whole:
        carry = lax.fori_loop(0, whole, lambda i, carry: step(carry, i * chunk, chunk), carry)
    return step(carry, whole * chunk, rest) if rest else carry
