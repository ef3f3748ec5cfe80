"""`solve`, `slogdet` and `factorize`."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, NoReturn, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO

from ..backends import solvers
from ..backends.solvers import SystemKind
from ..operands import patterns
from ..operands.conversion import (
    Operand,
    SparseOperand,
    arrays_of,
    as_matrix,
    checked,
    is_sparse,
    merges_first,
    to_bcoo,
    todense,
)
from ..operands.matrix_like import STATIC
from ..operands.sharded import replicated
from ..primitives.base import varying_alike
from ..promotion import lenient
from .products import matmul

AssumeA = Literal["gen", "pos"]


class Slogdet(NamedTuple):
    sign: jax.Array
    logabsdet: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factorization:
    """The result of `factorize`: a pytree with `solve(b)` and `slogdet()`."""

    _values: jax.Array
    # It only saves work. The kernels factorise again if it does not belong to these values.
    _factors: jax.Array
    # The indices, as `patterns.split` gives them.
    _index_leaves: list[Any]
    _static_indices: patterns.Static | str = dataclasses.field(metadata=STATIC)
    _kind: SystemKind = dataclasses.field(metadata=STATIC)

    @property
    def _indices(self) -> jax.Array:
        return patterns.joined(self._index_leaves, self._static_indices)[0]

    def solve(self, b: Operand) -> jax.Array:
        return solved(self, _right_side(b, self._kind.size))

    @lenient()
    def slogdet(self) -> Slogdet:
        values = self._values
        if not self._kind.size:
            return Slogdet(jnp.ones((), values.dtype), jnp.zeros((), values.real.dtype))
        found = _slogdet(self._kind, _widened(values), self._indices, self._factors)
        return Slogdet(found[0].astype(values.dtype), found[1].astype(values.real.dtype))

    def __repr__(self) -> str:
        return f"Factorization({[self._kind.size] * 2})"


def solve(a: SparseOperand, b: Operand, *, assume_a: AssumeA = "gen") -> jax.Array:
    """The `x` for which `a @ x` is `b`, from a direct factorisation.

    It has derivatives of any order in `a` and `b`, which reuse the factors. A matrix that is
    singular, or is not as `assume_a` says, gives a ValueError, or NaN under `jit` and `vmap`.
    Factors that would not fit in memory are refused with a MemoryError.

    Args:
        a: A square sparse operand, real or complex.
        b: A vector, or a matrix whose columns are right sides.
        assume_a: "gen" for any matrix, or "pos" for a Hermitian positive definite one with both
            of its triangles, which is faster.
    """
    b = _right_side(b, _size_of("solve", a))
    return solved(_unless_faulty("solve", factorized("solve", a, assume_a)), b)


def slogdet(a: SparseOperand, *, assume_a: AssumeA = "gen") -> Slogdet:
    """The determinant's `sign`, and the logarithm of its size, `logabsdet`. See `solve`.

    It has a first derivative, for which the inverse is found on the factors' pattern alone.
    """
    return _unless_faulty("slogdet", factorized("slogdet", a, assume_a)).slogdet()


def factorize(a: SparseOperand, *, assume_a: AssumeA = "gen") -> Factorization:
    """Factorises once, for many calls of the result's `solve(b)` and `slogdet()`. See `solve`.

    The result is a pytree of arrays, so it can be passed to jitted functions and carried by loops.
    """
    return _unless_faulty("factorize", factorized("factorize", a, assume_a, is_kept=True))


@lenient()
def factorized(
    caller: str, a: SparseOperand, assume_a: str, is_kept: bool = False, is_strict: bool = True
) -> Factorization:
    """A fault in the matrix shows only as NaN results."""
    size = _size_of(caller, a)
    if assume_a not in get_args(AssumeA):
        raise ValueError(f'{caller}: assume_a is {assume_a!r}. Use "gen" or "pos".')
    values, indices = _entries(a)
    if len(values) + 8 * size > solvers.MOST_SLOTS:
        raise ValueError(
            f"{caller}: the matrix is too large. Its entries and eight times its rows may add up "
            f"to {solvers.MOST_SLOTS:,} at most."
        )
    kind = solvers.kind_of(size, assume_a == "pos", is_strict, values.dtype)
    if not size:
        return Factorization(values, jnp.zeros(1, np.int32), *patterns.split([indices]), kind)
    words = solvers.words_for(caller, kind, indices, values.dtype)
    fixed = lax.stop_gradient(_widened(values))
    factors = solvers.factorize(kind, words, is_kept, fixed, indices)
    return Factorization(values, factors, *patterns.split([indices]), kind)


def fault_of(f: Factorization) -> jax.Array:
    """A place in `solvers.FAULTS`."""
    return f._factors[0]


@lenient()
def solved(f: Factorization, b: jax.Array, transpose: bool = False) -> jax.Array:
    dtype = jnp.result_type(f._values, b)
    if not b.size:
        return b.astype(dtype)
    if jnp.iscomplexobj(b) and not jnp.iscomplexobj(f._values):
        parts = solved(f, jnp.stack([b.real, b.imag], -1).reshape(len(b), -1), transpose)
        return lax.complex(parts[:, ::2], parts[:, 1::2]).reshape(b.shape)
    values, columns = (_widened(x.astype(dtype)) for x in (f._values, b.reshape(len(b), -1)))
    x = _solve(f._kind, transpose, values, f._indices, f._factors, replicated(columns))
    return x.reshape(b.shape).astype(dtype)


def _size_of(caller: str, a: object) -> int:
    if not is_sparse(a := checked(caller, a)):
        raise TypeError(
            f"{caller} needs a sparse operand. For a dense array, use jax.numpy.linalg."
        )
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(
            f"{caller} needs one square matrix, not an array of shape {a.shape}. For a stack of "
            "matrices, use jax.vmap."
        )
    if merges_first(a):
        raise TypeError(f"{caller} does not take {a.dtype}. Convert the values to float32.")
    return a.shape[0]


def _right_side(b: Operand, size: int) -> jax.Array:
    array = todense(b)
    if array.ndim not in (1, 2) or len(array) != size:
        raise ValueError(
            f"solve: the matrix has {size} rows, so b must have shape ({size},) or ({size}, k), "
            f"not {array.shape}."
        )
    return array


def _entries(a: SparseOperand) -> tuple[jax.Array, jax.Array]:
    """Inexact values, and int32 positions that are concrete if a's are."""
    is_known = all(map(patterns.is_concrete, arrays_of(a)[1:]))
    with jax.ensure_compile_time_eval() if is_known else lenient():
        matrix = as_matrix(to_bcoo(a), 0, [0], [1])
        indices = jnp.asarray(matrix.index[0])
    values = matrix.values
    return replicated(values.astype(jnp.result_type(values, 1.0))), replicated(indices)


def _widened(x: jax.Array) -> jax.Array:
    return x.astype(jnp.promote_types(x.dtype, np.float32))


def _unless_faulty(caller: str, f: Factorization) -> Factorization:
    if patterns.is_concrete(f._factors) and (fault := solvers.FAULTS[np.asarray(f._factors)[0]]):
        raise ValueError(f"{caller}: the matrix {fault}.")
    return f


@jax.jit(static_argnums=(0, 1), inline=True)
def _solve(
    kind: SystemKind,
    transpose: bool,
    values: jax.Array,
    indices: jax.Array,
    factors: jax.Array,
    b: jax.Array,
) -> jax.Array:
    # Inside shard_map, JAX's rule for a solve needs the matrix and the right side to vary alike.
    values, indices, factors, b = varying_alike(values, indices, factors, b)
    a = BCOO((values, indices), shape=(kind.size,) * 2)

    def product(x: jax.Array) -> jax.Array:
        return matmul(x.T, a).T if transpose else matmul(a, x)

    def by_factors(is_transposed: bool, _: object, b: jax.Array) -> jax.Array:
        operands = lax.stop_gradient(values), indices, factors, b
        return solvers.solve(kind, *operands, transpose=is_transposed)

    forwards, backwards = (functools.partial(by_factors, way) for way in (transpose, not transpose))
    return lax.custom_linear_solve(product, b, forwards, backwards)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_determinant(kind: SystemKind, *operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The library's results do not say over which of shard_map's axes they vary.
    sign, logarithm, *_ = varying_alike(*solvers.log_determinant(kind, *operands), *operands)
    return sign, logarithm


@_log_determinant.defjvp
@lenient()
def _log_determinant_jvp(kind: SystemKind, primals: tuple, tangents: tuple) -> tuple:
    sign, logarithm = _log_determinant(kind, *primals)
    inverse = _selected_inverse(kind, *primals)
    change = jnp.where(inverse != 0, inverse * tangents[0], 0).sum()  # Padding may hold NaN.
    turn = sign * (change - change.real) if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)
    return (sign, logarithm), (turn, change.real)


_slogdet = jax.jit(_log_determinant, static_argnums=0, inline=True)
_selected_inverse = jax.custom_jvp(solvers.selected_inverse, nondiff_argnums=(0,))


@_selected_inverse.defjvp
def _no_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError(
        "slogdet has a first derivative only. For a second, use jnp.linalg.slogdet on the dense "
        "matrix, or take differences of the gradient."
    )
