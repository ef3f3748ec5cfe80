"""Awkward sparse operands, and their dense meaning worked out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR

import spbench
from spbench.kernels.operands.matrix_like import assembled, parts

FORMATS = ["bcoo", "bcsr", "prepared"]
ORDERS = ["rows", "cols", "random", "nearly"]


def numbers(rng, shape, dtype=np.float32):
    """Small integers, whose sums are exact in any order, so that results can be compared by ==."""
    values = rng.integers(-3, 4, shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(dtype)


def messy(rng, shape, nse, dtype=np.float32, order="random"):
    """A BCOO with uneven rows, repeats, negative indices, NaN padding and false flags."""
    rows = (rng.random(nse) ** 3 * shape[0]).astype(np.int32)
    indices = np.stack([rows, rng.integers(0, max(shape[1], 1), nse, np.int32)], axis=1)
    if order != "random":
        keys = indices.T if order == "cols" else indices.T[::-1]
        indices = indices[np.lexsort(keys)]
    if order == "nearly" and nse:
        picks = rng.integers(0, nse, 5)
        indices[picks] = indices[picks[::-1]]
    data = numbers(rng, nse, dtype)
    for axis, size in enumerate(shape if nse else ()):
        indices[rng.integers(0, nse, 3), axis] -= size
        indices[rng.integers(0, nse, 4), axis] = [size, -size - 1, 2**31 - 1, -(2**31)]
    if jnp.issubdtype(dtype, jnp.inexact):
        data[~stored(indices, shape)] = np.nan
    arrays = jnp.asarray(data), jnp.asarray(indices)
    return BCOO(arrays, shape=shape, indices_sorted=True)


def stored(indices, shape):
    indices, shape = np.asarray(indices).astype(np.int64), np.asarray(shape, np.int64)
    return ((indices >= -shape) & (indices < shape)).all(axis=-1)


def dense(a):
    """The matrix that a 2-D BCOO without batch or dense axes stands for, in double precision."""
    keep = stored(a.indices, a.shape)
    data = np.asarray(a.data)
    out = np.zeros(a.shape, np.complex128 if data.dtype.kind == "c" else np.float64)
    np.add.at(out, tuple(np.asarray(a.indices)[keep].T), data[keep].astype(out.dtype))
    return out


def at_positions(matrix, a):
    """The elements of a dense matrix at a BCOO's positions, and 0 for its padding."""
    keep = stored(a.indices, a.shape)
    out = np.zeros(a.nse, matrix.dtype)
    out[keep] = np.asarray(matrix)[tuple(np.asarray(a.indices)[keep].T)]
    return out


def convert(a, name):
    """A 2-D BCOO in another format. The BCSR keeps repeats, bad columns and unused entries."""
    if name == "blocks":
        return spbench.prepare(a, backend="pallas")
    if name != "bcsr":
        return spbench.prepare(a) if name == "prepared" else a
    rows, cols = np.asarray(a.indices).astype(np.int64).T
    m = a.shape[0]
    rows = np.where((rows >= -m) & (rows < m), rows % max(m, 1), m)
    order = np.argsort(rows, kind="stable")
    indptr = np.searchsorted(rows[order], np.arange(m + 1))
    arrays = np.asarray(a.data)[order], cols[order].astype(np.int32), indptr.astype(np.int32)
    return BCSR(tuple(map(jnp.asarray, arrays)), shape=a.shape)


def with_arrays(a, arrays):
    """With other values and index arrays, which nothing checks."""
    if isinstance(a, spbench.Prepared):
        return assembled(parts(a)[1], arrays)
    return jax.tree.structure(a).unflatten(arrays)


def with_data(a, data):
    if isinstance(a, spbench.Prepared):
        return a.with_values(data)
    leaves, structure = jax.tree.flatten(a)
    return structure.unflatten([data, *leaves[1:]])


def assert_same(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(np.asarray(actual).astype(np.asarray(expected).dtype), expected)
