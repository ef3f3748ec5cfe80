"""Rules for slices, gathers and scatters. An index that is not known may point anywhere."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax
from scipy.sparse import csr_array

from ...transforms.jaxprs import JaxprEqn, Shape
from .dependence import Dependence, union
from .values import Value, moved

_MODES = lax.GatherScatterMode
_Starts = Sequence[np.ndarray | None]


def dynamic_window(shape: Shape, sizes: Shape, starts: _Starts) -> tuple[slice, ...]:
    """An axis whose start is None is taken whole."""
    firsts = (
        None if start is None else min(max(int(start), 0), full - size)
        for start, full, size in zip(starts, shape, sizes, strict=True)
    )
    pairs = zip(firsts, sizes, strict=True)
    return tuple(slice(first, None if first is None else first + size) for first, size in pairs)


def _free_axes(shape: Shape, sizes: Shape, starts: Sequence[Value]) -> list[int]:
    return [i for i, start in enumerate(starts) if start.known is None and sizes[i] < shape[i]]


def _dynamic_slice(eqn: JaxprEqn, x: Value, *starts: Value) -> Dependence | None:
    assert x.dependence is not None
    sizes = eqn.params["slice_sizes"]
    window = dynamic_window(x.shape, sizes, [start.known for start in starts])
    return x.dependence.at(x.dependence.ids[window]).reduced(_free_axes(x.shape, sizes, starts))


def _dynamic_update(eqn: JaxprEqn, x: Value, update: Value, *starts: Value) -> Dependence | None:
    window = dynamic_window(x.shape, update.shape, [start.known for start in starts])
    free = _free_axes(x.shape, update.shape, starts)

    def write(target: np.ndarray, source: np.ndarray) -> np.ndarray:
        target = target.copy()
        target[window] = source
        return target

    if not free:
        return moved(write, [x, update])
    anywhere = update.dependence and update.dependence.reduced(free)
    return union([x.dependence, moved(write, [Value(x.shape), Value(update.shape, anywhere)])])


def _gather(eqn: JaxprEqn, x: Value, indices: Value) -> Dependence | None:
    assert x.dependence is not None
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    found = x.dependence
    if indices.known is None:
        found = found.reduced(i for i in numbers.start_index_map if sizes[i] < x.shape[i])
    drops = eqn.params["mode"] == _MODES.FILL_OR_DROP
    return found.at(_gathered(found.broadcast(x.shape).ids, indices, numbers, sizes, drops))


def _scatter(eqn: JaxprEqn, x: Value, indices: Value, updates: Value) -> Dependence | None:
    if 0 in updates.shape:
        return x.dependence
    numbers = eqn.params["dimension_numbers"]
    # The gather that undoes this scatter shows where each update lands.
    unsliced = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    widths = (updates.shape[axis] for axis in numbers.update_window_dims)
    sizes = tuple(1 if axis in unsliced else next(widths) for axis in range(len(x.shape)))
    inverse = lax.GatherDimensionNumbers(
        offset_dims=numbers.update_window_dims,
        collapsed_slice_dims=numbers.inserted_window_dims,
        start_index_map=numbers.scatter_dims_to_operand_dims,
        operand_batching_dims=numbers.operand_batching_dims,
        start_indices_batching_dims=numbers.scatter_indices_batching_dims,
    )
    places = np.arange(1, np.prod(x.shape, dtype=int) + 1, dtype=np.int32).reshape(x.shape)
    targets = _gathered(places, indices, inverse, sizes, eqn.params["mode"] != _MODES.CLIP).ravel()
    landed = np.flatnonzero(targets)
    entries = np.ones(len(landed), bool), (targets[landed] - 1, landed)
    relation = csr_array(entries, (places.size, targets.size))

    kept, added = x.dependence, updates.dependence
    if added is not None:
        added = added.at(added.ids.ravel()).along(0, relation)
        added = added.at(added.ids.reshape(x.shape))
        if indices.known is None:
            added = added.reduced(i for i in inverse.start_index_map if sizes[i] < x.shape[i])
    if kept is not None and indices.known is not None and eqn.params["update_jaxpr"] is None:
        kept = kept.where((np.diff(relation.indptr) == 0).reshape(x.shape))
    return union([kept, added])


def _gathered(
    ids: np.ndarray, indices: Value, numbers: lax.GatherDimensionNumbers, sizes: Shape, drops: bool
) -> np.ndarray:
    """Unknown indices are taken as zeros. An index out of range gives 0 if it `drops`."""
    starts = np.zeros(indices.shape, np.int32) if indices.known is None else indices.known
    mode = _MODES.FILL_OR_DROP if drops else _MODES.CLIP
    with jax.ensure_compile_time_eval():
        return np.asarray(lax.gather(ids, starts, numbers, sizes, mode=mode, fill_value=0))


RULES: dict[str, Callable[..., Dependence | None]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    **{f"scatter{kind}": _scatter for kind in ("", "-add", "-sub", "-mul", "-min", "-max")},
}
