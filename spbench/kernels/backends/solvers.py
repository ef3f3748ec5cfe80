"""Calls into the library of direct solvers, which runs on the host. None has a derivative."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import lax

from .. import native
from ..operands.layouts import Shape
from ..operands.patterns import is_concrete
from . import ffi

HANDLERS = tuple(
    f"spbench_{name}" for name in ("factorize", "solve", "log_determinant", "selected_inverse")
)
# By the first word of the factors' buffer.
FAULTS = (
    "",
    "is singular",
    'is not Hermitian, as assume_a="pos" claims. It must hold both of its triangles',
    'is not positive definite, as assume_a="pos" claims',
    "holds an inf or a NaN",
)
SINGULAR = 1
MOST_ENTRIES = 2**30  # Eigen counts them in 32 bits, and grows its arrays by half.
MOST_SLOTS = 2**29 - 2  # With eight for each unknown. See `checked` in native/solvers/handlers.cc.
_COPIES = 3  # Of the factors at the peak: Eigen's as they grow, and ours.
# Room for the factors, as a multiple of the entries. Any that do not fit are computed again.
_ROOM_FOR_PIVOTS = 3  # Of LU's estimate.
_ROOM_FOR_UNKNOWN_PATTERN = 24  # Of the matrix.


class SystemKind(NamedTuple):
    """What is static about a system."""

    size: int
    is_hermitian: bool
    is_strict: bool  # Whether a matrix that rounding cannot tell from a singular one is singular.
    most_entries: int


@functools.cache
def register() -> None:
    ffi.register(native.solver_library(), HANDLERS, "cpu")


def kind_of(size: int, is_hermitian: bool, is_strict: bool, dtype: np.dtype) -> SystemKind:
    fitting = psutil.virtual_memory().total // (_COPIES * _bytes_each(dtype))
    return SystemKind(size, is_hermitian, is_strict, min(fitting, MOST_ENTRIES))


def words_for(caller: str, kind: SystemKind, indices: jax.Array, dtype: np.dtype) -> int:
    """The length of the factors' buffer. A concrete pattern is analysed here, once."""
    size, is_hermitian, _, most = kind
    if is_concrete(indices):
        pairs = np.ascontiguousarray(indices)
        arguments = size, len(pairs), pairs, is_hermitian, most
        entries = native.call("spbench_count_factors", *arguments, within=native.solver_library())
        if entries > most:
            raise MemoryError(
                f"{caller}: the factors of this matrix would have about {entries:,} entries, and "
                f"there is room for {most:,}. Use an iterative solver, such as "
                "jax.scipy.sparse.linalg.cg or gmres."
            )
        entries *= 1 if is_hermitian else _ROOM_FOR_PIVOTS
    else:
        entries = _ROOM_FOR_UNKNOWN_PATTERN * len(indices)
    entries = min(entries, size * size // (1 + is_hermitian), most)
    # See Factors::bytes_for in native/solvers/factors.h.
    return (64 + 32 * size + (size + entries) * _bytes_each(dtype)) // 16 * 4 + 4


def _bytes_each(dtype: np.dtype) -> int:
    return 20 if dtype.kind == "c" else 12


@jax.jit(static_argnums=(0, 1, 2), inline=True)
def factorize(
    kind: SystemKind, words: int, is_kept: bool, values: jax.Array, indices: jax.Array
) -> jax.Array:
    return _call("factorize", kind, (words,), np.int32, values, indices, is_kept=is_kept)


def solve(kind: SystemKind, *operands: jax.Array, transpose: bool) -> jax.Array:
    """Takes the values, indices, factors and a matrix of right sides."""
    b = operands[-1]
    return _call("solve", kind, b.shape, b.dtype, *operands, transpose=transpose)


def log_determinant(kind: SystemKind, *operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    sign, logarithm = _call("log_determinant", kind, (2,), operands[0].dtype, *operands)
    return sign, jnp.real(logarithm)


def selected_inverse(kind: SystemKind, *operands: jax.Array) -> jax.Array:
    """The transposed inverse, at each slot's position."""
    values = operands[0]
    return _call("selected_inverse", kind, values.shape, values.dtype, *operands)


def _call(
    name: str, kind: SystemKind, shape: Shape, dtype: Any, *operands: jax.Array, **flags: bool
) -> jax.Array:
    register()
    attributes = {
        "size": np.int32(kind.size),
        "hermitian": kind.is_hermitian,
        "strict": kind.is_strict,
        "most_entries": np.int64(kind.most_entries),
    }

    def on_cpu(*arrays: jax.Array) -> jax.Array:
        batch = np.broadcast_shapes(*(x.shape[: arrays[0].ndim - 1] for x in arrays))
        result = jax.ShapeDtypeStruct((*batch, *shape), dtype)
        call = jax.ffi.ffi_call(f"spbench_{name}", result, vmap_method="expand_dims")
        return call(*arrays, **attributes, **flags)

    if jax.default_backend() == "cpu":
        return on_cpu(*operands)
    by_callback = functools.partial(_by_callback, on_cpu, jax.ShapeDtypeStruct(shape, dtype))
    return lax.platform_dependent(*operands, cpu=on_cpu, default=by_callback)


def _by_callback(
    on_cpu: Callable[..., jax.Array], result: jax.ShapeDtypeStruct, *operands: jax.Array
) -> jax.Array:
    """An accelerator's plug-in cannot be given a host handler, so `compute_on` would abort."""
    jitted, has_x64 = jax.jit(on_cpu), jax.config.jax_enable_x64

    def call(*arrays: jax.Array) -> np.ndarray:
        with jax.enable_x64(has_x64):  # It runs in another thread.
            return np.asarray(jitted(*jax.device_put(arrays, jax.local_devices(backend="cpu")[0])))

    return jax.pure_callback(call, result, *operands, vmap_method="expand_dims")
