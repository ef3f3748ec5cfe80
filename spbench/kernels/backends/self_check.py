"""Runs a kernel on small, awkward matrices, and compares its results with NumPy's."""

import concurrent.futures
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ..operands.layouts import BLOCK, LANES, Kind, Layout, accumulator_dtype
from ..operands.preparing.blocks import Blocks
from ..operands.preparing.tiling import tiles_of

_ROWS, _COLS, _ENTRIES = 3 * LANES, 37, 601
# These reach the vector kernels, narrow and wide loads, and a second panel of columns.
_COLUMNS = (1, 3, 132)


class Example(NamedTuple):
    operands: tuple[np.ndarray, ...]
    params: dict[str, object]
    # The leading results. All numbers are small integers, whose sums are exact in any order.
    expected: tuple[np.ndarray, ...]


Kernel = Callable[..., jax.Array | Sequence[jax.Array]]
Examples = Callable[[str, np.dtype], Iterable[Example]]


class _Matrix(NamedTuple):
    values: np.ndarray
    arrays: tuple[np.ndarray, ...]
    layout: Layout
    # Of each slot. Padding has the column _COLS.
    rows: np.ndarray
    cols: np.ndarray

    def dense(self) -> np.ndarray:
        dense = np.zeros((_ROWS, _COLS + 1), self.values.dtype)
        np.add.at(dense, (self.rows, self.cols), np.nan_to_num(self.values))
        return dense[:, :_COLS]


def run(
    kernel: Kernel, examples: Examples, name: str, dtype: np.dtype, device: jax.Device
) -> str | None:
    """What went wrong on `device`, or None.

    JAX keeps its trace, mesh and settings for each thread. A new thread therefore runs for real,
    even while the caller is tracing or lowering.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(lambda: _compare(kernel, list(examples(name, dtype)), dtype, device))
        if error := outcome.exception():
            return f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(".")
        return outcome.result()


def _compare(
    kernel: Kernel, cases: list[Example], dtype: np.dtype, device: jax.Device
) -> str | None:
    def run_all(operands: list[tuple[jax.Array, ...]]) -> list[object]:
        return [kernel(*given, **case.params) for given, case in zip(operands, cases, strict=True)]

    # These undo what may have been set for the whole process.
    with (
        jax.enable_x64(dtype in (np.float64, np.complex128)),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        operands = jax.device_put([case.operands for case in cases], device)
        results = jax.device_get(jax.jit(run_all)(operands))
    for case, result in zip(cases, results, strict=True):
        pairs = zip(jax.tree.leaves(result), case.expected, strict=False)
        if not all(np.array_equal(actual, expected) for actual, expected in pairs):
            shapes = ", ".join(str(operand.shape) for operand in case.operands)
            return f"a wrong result for operands of shapes {shapes}"
    return None


def examples(kernel: str, dtype: np.dtype) -> Iterator[Example]:
    """Examples in the layouts of layouts.py, for any of the primitives."""
    rng = np.random.default_rng(0)

    def numbers(*shape: int) -> np.ndarray:
        real, imaginary = rng.integers(-3, 4, (2, *shape))
        return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    matrices = list(_matrices(rng, numbers))
    if kernel in ("reorder", "positions"):
        yield from _layout_examples(kernel, numbers(2 * LANES))
        return
    if kernel in ("softmax", "pool_repeats"):
        yield from _repeat_examples(kernel, dtype)
        return
    if kernel == "segment_extremes":
        runs = numbers(3, 4, 5)
        best, offsets = runs.max(1), np.arange(0, 13, 4, dtype=np.int32)
        expected = best.ravel(), (runs == best[:, None]).sum(1).ravel()
        operands = runs.ravel(), np.arange(12, dtype=np.int32), offsets
        yield Example(operands, {"width": 5, "largest": True}, expected)
        return
    if kernel not in ("matmul", "matmul_gradients", "sampled_matmul", "sum"):
        yield _canonical_example(kernel, matrices[0])
        return
    for a in matrices:
        # COO meets every width. The other layouts differ from it only in how they are read.
        widths = _COLUMNS if a.layout.kind == Kind.COO else (1, 8)
        for k in widths if kernel == "sampled_matmul" else ():
            u, v = numbers(_ROWS, k), numbers(_COLS, k)
            products = np.pad(u @ v.T, ((0, 0), (0, 1)))[a.rows, a.cols]
            yield Example((u, v, *a.arrays), {"layout": a.layout}, (products,))
        for transpose, dense in ((False, a.dense()), (True, a.dense().T)):
            params = {"layout": a.layout, "transpose": transpose}
            if kernel == "sum":
                yield Example((a.values, *a.arrays), params, (dense.sum(1),))
            for k in widths if kernel == "matmul" else ():
                x = numbers(dense.shape[1], k)
                yield Example((a.values, x, *a.arrays), params, (dense @ x,))
            for k in widths if kernel == "matmul_gradients" else ():
                dy, x = (numbers(size, k) for size in dense.shape)
                outer = x @ dy.T if transpose else dy @ x.T
                expected = np.pad(outer, ((0, 0), (0, 1)))[a.rows, a.cols], dense.T @ dy
                yield Example((dy, a.values, x, *a.arrays), params, expected)


def gpu_examples(kernel: str, dtype: np.dtype) -> Iterator[Example]:
    """Also in tiles, with a row and a column long enough to be cut into pieces."""
    if dtype == accumulator_dtype(dtype) or kernel == "sampled_matmul":
        for operands, params, expected in examples(kernel, accumulator_dtype(dtype)):
            typed = (x if x.dtype == np.int32 else x.astype(dtype) for x in operands)
            yield Example(tuple(typed), params, (expected[0].astype(dtype),))
    if kernel == "sampled_matmul":
        return
    rng, size = np.random.default_rng(0), 1100
    stored = rng.random((size, size)) < 0.1 * rng.random((size, 1)) ** 6
    stored[5] = stored[:, 7] = True
    dense = (stored * rng.integers(-3, 4, stored.shape)).astype(float)
    csr = stored.nonzero()[1].astype(np.int32), np.append(0, stored.sum(1).cumsum())
    index = csr[0], csr[1].astype(np.int32), *tiles_of(*csr, (size, size))
    values = dense[stored].astype(dtype)
    for transpose, a in ((False, dense), (True, dense.T)):
        params = {"layout": Layout(Kind.TILED, size, size), "transpose": transpose}
        if kernel == "sum":
            yield Example((values, *index), params, (a.sum(1).astype(dtype),))
        for k in ((1, 3, 8) if transpose else (1, 3, 136)) if kernel == "matmul" else ():
            x = rng.integers(-3, 4, (size, k))
            yield Example((values, x.astype(dtype), *index), params, ((a @ x).astype(dtype),))


def block_examples(kernel: str, dtype: np.dtype) -> Iterator[Example]:
    """A matrix with ragged edges, an empty block row and an empty block column."""
    rng = np.random.default_rng(0)
    stored = rng.random((3 * BLOCK + 5, 3 * BLOCK + 9)) < 0.02
    stored[BLOCK : 2 * BLOCK] = stored[:, :BLOCK] = False
    dense, positions = stored * rng.integers(-3, 4, stored.shape), np.argwhere(stored)
    blocks = Blocks.covering(positions)
    values, index, _ = blocks.filled(positions, dense[stored].astype(dtype))
    layout = Layout(Kind.BLOCKS, *dense.shape)
    for k in (1, 4 * BLOCK + 3):  # One panel of columns, and two.
        u, v = (rng.integers(-1, 2, (size, k)).astype(float) for size in dense.shape)
        if kernel == "sampled_matmul":
            expected = blocks.filled(positions, (u @ v.T)[stored].astype(dtype))[0]
            yield Example(
                (u.astype(dtype), v.astype(dtype), *index), {"layout": layout}, (expected,)
            )
        for transpose, a, x in ((False, dense, v), (True, dense.T, u)):
            params = {"layout": layout, "transpose": transpose}
            if kernel == "matmul":
                yield Example((values, x.astype(dtype), *index), params, ((a @ x).astype(dtype),))
            elif kernel == "sum" and k == 1:
                yield Example((values, *index), params, (a.sum(1).astype(dtype),))


def _matrices(rng: np.random.Generator, numbers: Callable[..., np.ndarray]) -> Iterator[_Matrix]:
    """One as COO and one as CSR, with repeats and NaN padding. Rows go from empty to very long."""

    def matrix(kind: Kind, rows: np.ndarray, cols: np.ndarray, *arrays: np.ndarray) -> _Matrix:
        values = numbers(len(cols))
        values[cols == _COLS] = np.nan
        index = tuple(array.astype(np.int32) for array in arrays)
        return _Matrix(values, index, Layout(kind, _ROWS, _COLS), rows, cols)

    rows = np.sort(rng.random(_ENTRIES) ** 4 * _ROWS).astype(int) // 2 * 2
    cols = rng.integers(0, _COLS + 1, _ENTRIES)
    mixed = np.concatenate([rows[: _ENTRIES // 2], rng.permutation(rows[_ENTRIES // 2 :])])
    yield matrix(Kind.COO, mixed, cols, np.stack([mixed - _ROWS * (cols % 2), cols], axis=1))
    yield matrix(Kind.CSR, rows, cols, cols, np.searchsorted(rows, np.arange(_ROWS + 1)))


def _layout_examples(kernel: str, in_slices: np.ndarray) -> Iterator[Example]:
    """One slice of two steps, whose rows have one or two entries in turn."""
    lanes = np.arange(LANES, dtype=np.int32)
    stored = np.stack([lanes >= 0, lanes % 2 == 1], axis=1)
    rows, cols = np.array(stored.nonzero(), np.int32)
    starts = np.searchsorted(rows, np.arange(LANES + 1)).astype(np.int32)
    if kernel == "positions":
        layout, pairs = Layout(Kind.CSR, LANES, 2), np.pad(np.argwhere(stored), [(1, 2), (0, 0)])
        yield Example((cols, starts), {"layout": layout, "margins": (1, 2)}, (pairs,))
        return
    one_slice = np.array([1, 0, 0, 1, 0, 8, 0, 0], np.int32)  # Of consecutive rows; see plan.h.
    index = cols, starts, lanes, one_slice
    in_rows = in_slices[cols * LANES + rows]
    params = {"layout": Layout(Kind.SLICED, LANES, 2, len(in_slices))}
    yield Example((in_slices, *index), params | {"to_slices": False}, (in_rows,))
    padded = in_slices * stored.T.ravel()
    yield Example((in_rows, *index), params | {"to_slices": True}, (padded,))


def _repeat_examples(kernel: str, dtype: np.dtype) -> Iterator[Example]:
    """Slots 0 and 3 share a position, and the last is padding. Equal scores give exact shares."""
    indices = np.array([[2, 1], [0, 1], [2, 0], [2, 1], [3, 2]], np.int32)
    operands = np.array([300, 500, 500, 200, np.nan], dtype), indices
    flag, results = {
        "softmax": ("transpose", ([0.5, 1, 0.5, 0, 0], [0.5, 0.5, 1, 0, 0])),
        "pool_repeats": ("to_first", ([300, 500, 500, 300, 0], [500, 500, 500, 0, 0])),
    }[kernel]
    for value, result in zip((False, True), results, strict=True):
        yield Example(
            operands, {"layout": Layout(Kind.COO, 3, 2), flag: value}, (np.array(result),)
        )


def _canonical_example(kernel: str, a: _Matrix) -> Example:
    """For the kernels that make or take sorted CSR without repeats."""

    def compress(dense: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, ...]:
        offsets = np.append(0, stored.sum(1).cumsum())
        return dense[stored], stored.nonzero()[1].astype(np.int32), offsets.astype(np.int32)

    dense, stored = a.dense(), a._replace(values=np.ones(len(a.values))).dense() > 0
    values, *index = compress(dense, stored)
    if kernel == "canonical":
        spare = (0, len(a.values) - len(values))
        expected = np.pad(values, spare), np.pad(index[0], spare, constant_values=_COLS), index[1]
        return Example((a.values, *a.arrays), {"layout": a.layout, "transpose": False}, expected)
    if kernel == "extreme":
        params = {"layout": Layout(Kind.CSR, _ROWS, _COLS), "transpose": False, "largest": True}
        return Example((values, *index), params, (dense.max(1),))

    other, *other_index = compress(dense.T, stored.T)
    reached = stored @ stored.T
    product, *product_index = compress(dense @ dense.T, reached)
    operands, sizes = (values, other, *index, *other_index), (_ROWS, _COLS, _ROWS)
    if kernel == "masked_matmul":
        return Example((*operands, *product_index), {"sizes": sizes, "result": 2}, (product,))
    return Example(
        (*operands, np.zeros(0, np.int32)),
        {"sizes": sizes, "nse": len(product)},
        (product, np.argwhere(reached), product_index[1]),
    )
