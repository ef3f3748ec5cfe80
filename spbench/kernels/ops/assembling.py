"""`assembler`."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..operands import patterns
from ..operands.assembly import concrete_matrix, triplets
from ..operands.conversion import is_sparse, to_bcoo
from ..operands.layouts import Shape, accumulator_dtype
from ..operands.prepared import Prepared
from ..operands.sharded import replicated
from ..operands.values import fitted
from ..promotion import lenient
from .preparation import prepare


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Assembler:
    """The result of `assembler`. Call it with values."""

    _pattern: Prepared  # Without its values.
    # Each value's slot in the pattern's layout, or `_slots` for padding.
    _targets: patterns.Static = dataclasses.field(metadata={"static": True})
    _slots: int = dataclasses.field(metadata={"static": True})
    _shape: Shape = dataclasses.field(metadata={"static": True})

    @lenient()
    def __call__(self, values: ArrayLike) -> Prepared:
        values = jnp.asarray(fitted(values))
        if values.shape != self._shape:
            raise ValueError(
                f"assembler: the values have shape {values.shape}, but the matrix that it was "
                f"made from has {self._shape}. Pass one for each, in the order of its `data`."
            )
        sums = _summed(values, *self._targets.arrays, slots=self._slots)
        return dataclasses.replace(self._pattern, _values=sums)

    def __repr__(self) -> str:
        return f"Assembler({list(self._shape)} values into {list(self._pattern.shape)})"


@lenient()
def assembler(a: object) -> Assembler:
    """Sorts a matrix's triplets once, so that new values for them can be summed quickly.

    The result is a pytree. Call it with values in the order of `a.data`, also under `jit`, `grad`
    and `vmap`, to get a `Prepared` in which the repeats are summed.

    Args:
        a: A concrete 2-D sparse operand or SciPy matrix, usually with repeats. Only its positions
            are used.
    """
    matrix: Any = concrete_matrix("assembler", a, ", and pass its result into them")
    if not (is_sparse(matrix) or hasattr(matrix, "tocoo")):
        raise TypeError(
            f"assembler needs a sparse operand or SciPy matrix, not {type(a).__name__}: a dense "
            "array has no triplets. Use BCOO((values, positions), shape=shape)."
        )
    with jax.ensure_compile_time_eval():
        pattern, (_, rows, cols) = prepare(matrix), triplets(matrix)
        slots = len(pattern._values)
        # Laying the entries' numbers out shows where each one goes.
        numbers = np.asarray(pattern.with_values(np.arange(1, pattern.nse + 1))._values)
        slot_of = np.empty(pattern.nse + 1, np.int32)
        slot_of[numbers] = np.arange(slots)
        slot_of[0] = slots
        targets = jnp.asarray(slot_of[_entry_numbers(pattern, rows, cols)])
        pattern = dataclasses.replace(pattern, _values=jnp.zeros(0, pattern.dtype))
        shape = rows.shape
        if is_sparse(matrix):  # Shared batch axes count in full.
            bcoo = to_bcoo(matrix)
            shape = (*bcoo.shape[: bcoo.n_batch], *bcoo.data.shape[bcoo.n_batch :])
    return Assembler(pattern, patterns.Static([targets]), slots, shape)


def _entry_numbers(pattern: Prepared, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """For each triplet its entry, counted from 1, or 0 for padding."""
    m, n = pattern.shape
    stored = (rows >= -m) & (rows < m) & (cols >= -n) & (cols < n)
    keys = rows.astype(np.int64) % max(m, 1) * n + cols % max(n, 1)
    positions = np.asarray(pattern._positions((0, 0)))
    return np.searchsorted(positions @ np.array([n, 1]), keys, side="right") * stored


@functools.partial(jax.jit, static_argnames="slots", inline=True)
def _summed(values: jax.Array, targets: jax.Array, slots: int) -> jax.Array:
    wide = replicated(values).ravel().astype(accumulator_dtype(values.dtype))
    sums = jnp.zeros_like(wide, shape=(slots,))
    if slots:
        sums = sums.at[targets].add(wide, mode="drop", wrap_negative_indices=False)
    return sums.astype(values.dtype)
