"""Rules for elementwise operations, reductions, products and windows.

A rule takes the equation and its operands as `Value`s, of which at least one has a dependence. It
gives a `Dependence` that broadcasts to the result, or NotImplemented to have everything coupled.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...transforms.jaxprs import GUARD, JaxprEqn, Shape, out_aval
from .dependence import MAX_ENTRIES, Dependence, union
from .values import Value, moved

ELEMENTWISE = """
abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj
convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag
integer_pow is_finite le lgamma log log1p logistic lt max min name ne neg nextafter not or pow real
reduce_precision rem round rsqrt shift_left shift_right_arithmetic shift_right_logical sign sin sinh
sqrt square stop_gradient sub tan tanh xor le_to lt_to eq_to
""".split()  # noqa: SIM905
# These give their operands back, and differ only in what they tell the compiler.
IDENTITIES = (
    GUARD,
    "device_put",
    "layout_constraint",
    "mesh_cast",
    "optimization_barrier",
    "pvary",
    "reshard",
    "sharding_constraint",
)


def _elementwise(eqn: JaxprEqn, *operands: Value) -> Dependence | None:
    return union(x.dependence for x in operands)


def _mul(eqn: JaxprEqn, a: Value, b: Value) -> Dependence | None:
    return union(x.dependence and x.dependence.where(y.support) for x, y in ((a, b), (b, a)))


def _select(eqn: JaxprEqn, which: Value, *cases: Value) -> Dependence | None:
    if which.known is None:
        return _elementwise(eqn, which, *cases)
    chosen = which.known.astype(np.intp)

    def choose(*ids: np.ndarray) -> np.ndarray:
        return np.select([chosen == i for i in range(len(ids))], ids, np.int32(0))

    return moved(choose, cases)


def _reduce(eqn: JaxprEqn, x: Value) -> Dependence | None:
    found = x.dependence and x.dependence.reduced(eqn.params["axes"])
    return found and found.at(found.ids.squeeze(tuple(eqn.params["axes"])))


def _cumulative(eqn: JaxprEqn, x: Value) -> Dependence | None:
    axis, found = eqn.params["axis"], x.dependence
    size, reach = x.shape[axis], 1
    while found and reach < size:  # Each round doubles how far back an element sees.
        sources = np.arange(size) + (reach if eqn.params["reverse"] else -reach)
        found, reach = union([found, _taken(found, axis, sources)]), 2 * reach
    return found


def _dot(eqn: JaxprEqn, a: Value, b: Value) -> Dependence | None:
    contracted, batch = eqn.params["dimension_numbers"]

    def grouped(array: np.ndarray, side: int) -> np.ndarray:
        """With the batch, free and contracted axes each made into one."""
        free = [axis for axis in range(array.ndim) if axis not in (*batch[side], *contracted[side])]
        groups = batch[side], free, contracted[side]
        sizes = [math.prod(array.shape[axis] for axis in group) for group in groups]
        return array.transpose([axis for group in groups for axis in group]).reshape(sizes)

    def through(side: int, own: Value, other: Value) -> Dependence | None:
        if own.dependence is None:
            return None
        found, weights = own.dependence.at(grouped(own.dependence.ids, side)), other.support
        items, lines, _ = found.ids.shape
        if weights is None or np.count_nonzero(weights) * lines > MAX_ENTRIES // 4:
            found = found.reduced([2])
            ids = found.ids
        else:
            # One block-diagonal relation serves every item of the batch.
            blocks = grouped(weights, 1 - side)
            item, row, col = np.nonzero(blocks)
            _, height, width = blocks.shape
            entries = np.ones(len(row), bool), (item * height + row, item * width + col)
            relation = csr_array(entries, (items * height, items * width))
            found = found.at(found.ids.swapaxes(0, 1).reshape(lines, items * width))
            found = found.along(1, relation)
            ids = found.ids.reshape(lines, items, height).swapaxes(0, 1)
        others = math.prod(out_aval(eqn).shape) // (items * lines)
        ids = np.broadcast_to(ids, (items, lines, others))
        return found.at((ids.swapaxes(1, 2) if side else ids).reshape(out_aval(eqn).shape))

    return union([through(0, a, b), through(1, b, a)])


def _convolution(eqn: JaxprEqn, image: Value, kernel: Value) -> Dependence | None:
    params = eqn.params
    image_axes, kernel_axes, out_axes = params["dimension_numbers"]
    shape = [out_aval(eqn).shape[axis] for axis in out_axes]
    parts: list[Dependence | None] = []
    if kernel.dependence is not None:
        filters = kernel.dependence.at(kernel.dependence.ids.transpose(kernel_axes))
        filters = filters.reduced(range(1, len(shape)))
        parts.append(filters.at(filters.ids.swapaxes(0, 1)))
    if image.dependence is not None:
        groups, ids = params["feature_group_count"], image.dependence.ids.transpose(image_axes)
        if params["batch_group_count"] > 1:  # Its groups of images act as groups of features.
            groups = params["batch_group_count"]
            ids = ids.reshape(groups, -1, *ids.shape[1:]).swapaxes(0, 1)
            ids = ids.reshape(len(ids), -1, *ids.shape[3:])
        pixels = image.dependence.at(ids.reshape(len(ids), groups, -1, *ids.shape[2:])).reduced([2])
        weights = np.broadcast_to(True, kernel.shape) if kernel.support is None else kernel.support
        taps = np.asarray(weights.transpose(kernel_axes).any(axis=(0, 1)))
        geometry = [params[key] for key in ("window_strides", "padding", "lhs_dilation")]
        windows = _windows(ids.shape[2:], shape[2:], taps.shape, *geometry, params["rhs_dilation"])
        found = _windowed(pixels.at(pixels.ids[:, :, 0]), windows, taps)
        parts.append(found and found.at(np.repeat(found.ids, shape[1] // groups, axis=1)))
    found = union(parts)
    return found and found.at(np.broadcast_to(found.ids, shape).transpose(np.argsort(out_axes)))


def _pool(eqn: JaxprEqn, *operands: Value) -> Dependence | None:
    found = _elementwise(eqn, *operands)
    windows = _pool_windows(eqn.params, operands[0].shape, out_aval(eqn).shape)
    return found and _windowed(found, windows, np.ones(eqn.params["window_dimensions"], bool))


def _unpool(eqn: JaxprEqn, source: Value, operand: Value) -> Dependence:
    if source.dependence is None or operand.dependence is not None:
        return NotImplemented
    found = source.dependence
    for axis, window in enumerate(_pool_windows(eqn.params, operand.shape, source.shape)):
        found = found.along(axis, _relation(window, operand.shape[axis]).T.tocsr())
    return found


def _pool_windows(params: dict[str, Any], sizes: Shape, out_sizes: Shape) -> list[np.ndarray]:
    geometry = [params[key] for key in ("window_dimensions", "window_strides", "padding")]
    dilations = [params.get(key, [1] * len(sizes)) for key in ("base_dilation", "window_dilation")]
    return _windows(sizes, out_sizes, *geometry, *dilations)


def _windows(*by_axis: Sequence[Any]) -> list[np.ndarray]:
    """For each axis, the element under each tap of each window, or -1 for padding."""
    found = []
    for size, out_size, width, stride, (low, _), spread, step in zip(*by_axis, strict=True):
        places = np.arange(out_size)[:, None] * stride + np.arange(width) * step - low
        hit = (places >= 0) & (places % spread == 0) & (places // spread < size)
        found.append(np.where(hit, places // spread, -1))
    return found


def _windowed(x: Dependence, windows: Sequence[np.ndarray], taps: np.ndarray) -> Dependence | None:
    """The union under the true `taps` of each window. Windows move along the last axes."""
    axes = range(x.ids.ndim - len(windows), x.ids.ndim)
    if taps.all():
        for axis, window in zip(axes, windows, strict=True):
            x = x.along(axis, _relation(window, x.ids.shape[axis]))
        return x

    def under(tap: np.ndarray) -> Dependence:
        found = x
        for axis, window, place in zip(axes, windows, tap, strict=True):
            found = _taken(found, axis, window[:, place])
        return found

    return union(map(under, np.argwhere(taps)))


def _relation(window: np.ndarray, size: int) -> csr_array:
    rows, taps = np.nonzero(window >= 0)
    return csr_array((np.ones(len(rows), bool), (rows, window[rows, taps])), (len(window), size))


def _taken(x: Dependence, axis: int, sources: np.ndarray) -> Dependence:
    """The elements at `sources` along an axis, and nothing for those out of range."""
    inside = (sources >= 0) & (sources < x.ids.shape[axis])
    mask = inside.reshape(-1, *[1] * (x.ids.ndim - axis - 1))
    return x.at(np.take(x.ids, sources, axis, mode="clip")).where(mask)


def _along_last(count: int, x: Value) -> Dependence | None:
    return x.dependence and x.dependence.reduced(range(len(x.shape) - count, len(x.shape)))


def _triangular_solve(eqn: JaxprEqn, a: Value, b: Value) -> Dependence | None:
    axis = len(b.shape) - (2 if eqn.params["left_side"] else 1)
    return union([_along_last(2, a), b.dependence and b.dependence.reduced([axis])])


RULES: dict[str, Callable[..., Dependence | None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **{f"reduce_{name}": _reduce for name in ("sum", "max", "min", "prod", "and", "or")},
    **{f"cum{name}": _cumulative for name in ("sum", "max", "min", "prod", "logsumexp")},
    **{f"reduce_window_{name}": _pool for name in ("sum", "max", "min")},
    "argmax": _reduce,
    "argmin": _reduce,
    "cholesky": lambda eqn, x: _along_last(2, x),
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "fft": lambda eqn, x: _along_last(len(eqn.params["fft_lengths"]), x),
    "mul": _mul,
    "select_and_gather_add": _pool,
    "select_and_scatter_add": _unpool,
    "select_n": _select,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": lambda eqn, *operands: (
        NotImplemented
        if any(x.dependence for x in operands[:3])
        else operands[3].dependence.reduced([len(operands[3].shape) - 2])
    ),
}
