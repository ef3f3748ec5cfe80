"""Primitives that only rearrange elements, in NumPy. They serve both constants and dependence."""

from collections.abc import Callable, Sequence

import numpy as np

Ints = Sequence[int]


def _broadcast(
    x: np.ndarray, *, shape: Ints, broadcast_dimensions: Ints, **_: object
) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    ordered = x.transpose(np.argsort(broadcast_dimensions).tolist())
    return np.broadcast_to(ordered.reshape([sizes.get(i, 1) for i in range(len(shape))]), shape)


def _reshape(x: np.ndarray, *, new_sizes: Ints, dimensions: Ints | None, **_: object) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(
    x: np.ndarray, *, start_indices: Ints, limit_indices: Ints, strides: Ints | None
) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: np.ndarray, fill: np.ndarray, *, padding_config: Sequence[Ints]) -> np.ndarray:
    for axis, (low, high, interior) in enumerate(padding_config):
        places = low + np.arange(x.shape[axis]) * (interior + 1)
        size = low + high + max(x.shape[axis] * (interior + 1) - interior, 0)
        inside = (places >= 0) & (places < size)
        padded = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), fill)
        np.moveaxis(padded, axis, 0)[places[inside]] = np.moveaxis(x, axis, 0)[inside]
        x = padded
    return x


MOVES: dict[str, Callable[..., np.ndarray | list[np.ndarray]]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
