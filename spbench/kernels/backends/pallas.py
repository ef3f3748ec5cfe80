"""The Pallas back end: block-sparse products for a TPU's matrix unit.

The grid runs over the stored blocks. Their coordinates are prefetched as scalars, and steer which
tiles of the dense operands each step gets. Off a TPU the same kernels are interpreted.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..operands.layouts import BLOCK, Layout
from . import shapes, xla

if TYPE_CHECKING:
    from jax.experimental import pallas as pl

DTYPES = (np.dtype(np.float32), np.dtype(jnp.bfloat16))
_MAX_PANEL = 512  # Columns of the dense operand in one step. Its tiles take under 2 MiB of VMEM.
_ONE_BLOCK = (None, BLOCK, BLOCK)
_FIRST = np.int32(0)  # Under x64 a plain 0 is 64 bits wide, which an index map may not return.


def matmul(
    values: jax.Array,
    x: jax.Array,
    stored: jax.Array,
    *blocks: jax.Array,
    layout: Layout,
    transpose: bool,
    interpret: bool,
) -> jax.Array:
    shape = shapes.product(values, x, stored, *blocks, layout=layout, transpose=transpose)
    if 0 in (*shape, values.size, x.size):
        return jnp.zeros_like(values, shape=shape)
    one = functools.partial(_product, rows=shape[-2], transpose=transpose, interpret=interpret)
    by_blocks = jnp.vectorize(one, signature="(s),(n,k),(b),(b),(b)->(m,k)")
    # The matrix unit takes every element of a block, and an unstored one must not meet an inf.
    return lax.cond(
        jnp.isfinite(x).all(),
        lambda: by_blocks(jnp.where(stored, values, 0), x, *blocks),
        lambda: xla.matmul(values, x, stored, *blocks, layout=layout, transpose=transpose),
    )


def sum(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, interpret: bool
) -> jax.Array:
    size = layout.rows if transpose else layout.cols
    ones = jnp.ones_like(values, shape=(*[1] * (values.ndim - 1), size, 1))
    out = matmul(values, ones, *index, layout=layout, transpose=transpose, interpret=interpret)
    return out[..., 0]


def sampled_matmul(
    u: jax.Array,
    v: jax.Array,
    stored: jax.Array,
    *blocks: jax.Array,
    layout: Layout,
    interpret: bool,
) -> jax.Array:
    shape = shapes.sampled(u, v, stored, *blocks, layout=layout)
    if 0 in (*shape, u.size, v.size):
        return jnp.zeros_like(u, shape=shape)
    one = functools.partial(_sampled, interpret=interpret)
    products = jnp.vectorize(one, signature="(m,k),(n,k),(b),(b)->(s)")(u, v, *blocks[:2])
    return jnp.where(stored, products, 0)


def _product(
    values: jax.Array,
    x: jax.Array,
    block_rows: jax.Array,
    block_cols: jax.Array,
    by_column: jax.Array,
    *,
    rows: int,
    transpose: bool,
    interpret: bool,
) -> jax.Array:
    from jax.experimental import pallas as pl  # Slow to import, and most programs never need it.

    count, height = len(block_rows), _whole_blocks(rows)
    padded, panel = _in_tiles(x)
    # A tile of the result stays in VMEM only while the steps that add to it follow each other.
    order = _within(by_column, count) if transpose else jnp.arange(count, dtype=np.int32)
    to, source = (block_cols[order], block_rows[order]) if transpose else (block_rows, block_cols)
    to, source = _within(to, height), _within(source, len(padded) // BLOCK)
    # Each half of the blocks can have a core. Where a block row lies in both, the second half adds
    # to a spare one instead.
    half = -(-count // 2)
    shared = to[half - 1]
    to = jnp.where((jnp.arange(count) >= half) & (to == shared), np.int32(height), to)
    panels = padded.shape[1] // panel

    def block_at(j: jax.Array, i: jax.Array) -> jax.Array:
        return jnp.minimum(lax.div(j, np.int32(panels)) * np.int32(half) + i, np.int32(count - 1))

    def tile_at(rows: jax.Ref, j: jax.Array, i: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rows[block_at(j, i)], lax.rem(j, np.int32(panels))

    def kernel(
        to: jax.Ref,
        source: jax.Ref,
        order: jax.Ref,
        block: jax.Ref,
        x: jax.Ref,
        out: jax.Ref,
        total: jax.Ref,
    ) -> None:
        j, i = pl.program_id(0), pl.program_id(1)
        step = block_at(j, i)
        is_first = (step == 0) | (to[jnp.maximum(step - 1, 0)] != to[step])
        is_last = (step == count - 1) | (to[jnp.minimum(step + 1, count - 1)] != to[step])

        @pl.when((j < panels) | (i < count - half))  # The second half may be one short.
        def add() -> None:
            a = block[...]
            if transpose:  # Every generation can transpose 32-bit tiles.
                a = a.astype(np.float32).T.astype(a.dtype)
            _accumulate(total, out, _dot(a, x[...], 0), is_first, is_last)

    out = _call(
        kernel,
        grid=(min(count, 2) * panels, half),
        scalars=(to, source, order),
        operands=(values.reshape(count, BLOCK, BLOCK), padded),
        in_specs=[
            pl.BlockSpec(
                _ONE_BLOCK, lambda j, i, to, source, order: (order[block_at(j, i)], _FIRST, _FIRST)
            ),
            pl.BlockSpec((BLOCK, panel), lambda j, i, to, source, order: tile_at(source, j, i)),
        ],
        out_spec=pl.BlockSpec((BLOCK, panel), lambda j, i, to, source, order: tile_at(to, j, i)),
        tile=(BLOCK, panel),
        result=jax.ShapeDtypeStruct(((height + 1) * BLOCK, padded.shape[1]), np.float32),
        interpret=interpret,
    )
    # No step writes a block row that has no block.
    written = jnp.zeros(height + 1, bool).at[to].set(True)
    out = jnp.where(written[:, None, None], out.reshape(height + 1, BLOCK, -1), 0)
    out = out[:-1] + jnp.where((jnp.arange(height) == shared)[:, None, None], out[-1], 0)
    return out.reshape(height * BLOCK, -1)[:rows, : x.shape[1]].astype(values.dtype)


def _sampled(
    u: jax.Array, v: jax.Array, block_rows: jax.Array, block_cols: jax.Array, *, interpret: bool
) -> jax.Array:
    from jax.experimental import pallas as pl

    (u, panel), (v, _) = _in_tiles(u), _in_tiles(v)
    panels = u.shape[1] // panel

    def kernel(
        rows: jax.Ref, cols: jax.Ref, u: jax.Ref, v: jax.Ref, out: jax.Ref, total: jax.Ref
    ) -> None:
        step = pl.program_id(1)
        _accumulate(total, out, _dot(u[...], v[...], 1), step == 0, step == panels - 1)

    return _call(
        kernel,
        grid=(len(block_rows), panels),
        scalars=(_within(block_rows, len(u) // BLOCK), _within(block_cols, len(v) // BLOCK)),
        operands=(u, v),
        in_specs=[
            pl.BlockSpec((BLOCK, panel), lambda i, j, rows, cols: (rows[i], j)),
            pl.BlockSpec((BLOCK, panel), lambda i, j, rows, cols: (cols[i], j)),
        ],
        out_spec=pl.BlockSpec(_ONE_BLOCK, lambda i, j, rows, cols: (i, _FIRST, _FIRST)),
        tile=(BLOCK, BLOCK),
        result=jax.ShapeDtypeStruct((len(block_rows), BLOCK, BLOCK), u.dtype),
        interpret=interpret,
    ).ravel()


def _call(
    kernel: Callable[..., None],
    *,
    grid: tuple[int, int],
    scalars: Sequence[jax.Array],
    operands: Sequence[jax.Array],
    in_specs: Sequence["pl.BlockSpec"],
    out_spec: "pl.BlockSpec",
    result: jax.ShapeDtypeStruct,
    tile: tuple[int, int],
    interpret: bool,
) -> jax.Array:
    """Runs a kernel that sums along the grid's second axis, in a float32 tile of scratch."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu

    varying = jax.typeof(operands[0]).manual_axis_type
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(result.shape, result.dtype, manual_axis_type=varying),
        grid_spec=tpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=len(scalars),
            grid=grid,
            in_specs=in_specs,
            out_specs=out_spec,
            scratch_shapes=[tpu.VMEM(tile, np.dtype(np.float32))],
        ),
        compiler_params=tpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=interpret,
        name="spbench_blocks",
    )(*scalars, *operands)


def _accumulate(
    total: jax.Ref, out: jax.Ref, term: jax.Array, is_first: jax.Array, is_last: jax.Array
) -> None:
    from jax.experimental import pallas as pl

    @pl.when(is_first)
    def clear() -> None:
        total[...] = jnp.zeros_like(total)

    total[...] += term

    @pl.when(is_last)
    def write() -> None:
        out[...] = total[...].astype(out.dtype)


def _dot(a: jax.Array, b: jax.Array, b_axis: int) -> jax.Array:
    # By default the matrix unit would round float32 operands to bfloat16.
    precision = lax.Precision.HIGHEST if a.dtype == np.float32 else lax.Precision.DEFAULT
    axes = (((1,), (b_axis,)), ((), ()))
    return lax.dot_general(a, b, axes, precision=precision, preferred_element_type=np.float32)


def _in_tiles(x: jax.Array) -> tuple[jax.Array, int]:
    """`x` padded to whole tiles, and the width of one."""
    lanes = _whole_blocks(x.shape[1])
    panels = -(-lanes * BLOCK // _MAX_PANEL)
    panel = -(-lanes // panels) * BLOCK
    padding = (0, -len(x) % BLOCK), (0, panels * panel - x.shape[1])
    return jnp.pad(x, padding), panel


def _whole_blocks(size: int) -> int:
    return -(-size // BLOCK)


def _within(indices: jax.Array, size: int) -> jax.Array:
    """A TPU does not check the addresses that it copies from."""
    return jnp.clip(indices, 0, size - 1)
