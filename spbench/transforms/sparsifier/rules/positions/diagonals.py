"""Comparisons with an iota, by which JAX makes identity matrices and one-hot codes."""

import jax
import jax.numpy as jnp
import numpy as np

from ....jaxprs import JaxprEqn, Shape, out_aval
from ...entries import every_position, placed
from ...interpreter import Result, Sparsifier
from ...keys import Diagonal
from ...values import Held, Sparse, compact, index_work, is_concrete
from ..elementwise import elementwise


def _equal(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    out = out_aval(eqn)
    compacts = (compact(x) for x in operands if not isinstance(x, Sparse))
    smalls = [x for x in compacts if x is not None]
    if len(smalls) == 2:
        ramps = [_ramp(x, out.shape) for x in smalls]
        firsts = dict(filter(None, ramps))
        if out.ndim == len(firsts) == 2:
            return _diagonal(out.shape, firsts[0] - firsts[1])
        # The comparison's own bytes are a quarter of those of the floats made from it.
        is_huge = interpreter.dense.is_huge(out.update(dtype=np.dtype(np.float32)))
        for ramp, codes in zip(ramps, smalls[::-1], strict=True):
            if is_huge and ramp and np.ndim(codes) and codes.shape[ramp[0]] == 1:
                return _one_hot(codes, *ramp, out.shape)
    return elementwise(interpreter, eqn, *operands)


def _ramp(x: jax.Array, shape: Shape) -> tuple[int, int] | None:
    """The axis along which `x` counts upwards, and its first element."""
    long = [axis for axis, size in enumerate(np.shape(x)) if size != 1]
    if len(long) != 1 or not is_concrete(x) or not jnp.issubdtype(x.dtype, jnp.integer):
        return None
    counts = np.asarray(x).ravel()
    if not shape[long[0]] or (np.diff(counts) != 1).any() or counts[-1] < counts[0]:
        return None
    return (long[0], int(counts[0])) if int(counts[-1]) - int(counts[0]) < len(counts) else None


def _diagonal(shape: Shape, offset: int) -> Sparse:
    rows = range(max(-offset, 0), min(shape[0], shape[1] - offset))
    pairs = np.array([rows, [row + offset for row in rows]], np.int32).T
    with index_work():
        values, indices = jnp.ones(len(rows), bool), jnp.asarray(pairs)
    return Sparse(values, indices, shape, Diagonal(shape, offset), merged=True)


def _one_hot(codes: jax.Array, axis: int, first: int, shape: Shape) -> Sparse:
    across = (*shape[:axis], 1, *shape[axis + 1 :])
    codes, axes = jnp.broadcast_to(codes, across).ravel(), every_position(across)
    low, high = (np.array(end, codes.dtype) for end in (first, first + shape[axis] - 1))
    axes[axis] = codes.astype(np.int32) - low.astype(np.int32)
    return placed(jnp.ones(len(codes), bool), axes, (codes >= low) & (codes <= high), shape)


RULES = {"eq": _equal}
