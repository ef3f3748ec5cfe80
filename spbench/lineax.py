"""spbench's direct solvers for lineax, and so for optimistix and diffrax. It needs lineax."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from jax.flatten_util import ravel_pytree

from .jacobians import jacobian
from .kernels import Factorization, SparseOperand, is_sparse, matmul, todense
from .kernels.ops.solves import factorized, solved
from .transforms import sparsify

__all__ = ["Direct", "SparseOperator"]


class SparseOperator(lx.AbstractLinearOperator):
    """A sparse operand as a lineax operator, for `Direct` or any other solver.

    Args:
        a: A 2-D sparse operand of floats.
        tags: As for lineax's own operators, such as `lineax.positive_semidefinite_tag`.
    """

    a: SparseOperand
    tags: frozenset[object] = eqx.field(static=True)
    # A flag leaves the operand's pytree as it is, which transposing a BCSR could not.
    is_transposed: bool = eqx.field(static=True)

    def __init__(self, a: SparseOperand, tags: Any = (), *, is_transposed: bool = False) -> None:
        if not (is_sparse(a) and a.ndim == 2 and jnp.issubdtype(a.dtype, jnp.inexact)):
            raise TypeError(f"SparseOperator needs a 2-D sparse operand of floats, not {a!r}.")
        self.a, self.is_transposed = a, is_transposed
        self.tags = frozenset(tags if isinstance(tags, tuple | list | set | frozenset) else [tags])

    def mv(self, vector: jax.Array) -> jax.Array:
        return matmul(vector, self.a) if self.is_transposed else matmul(self.a, vector)

    def as_matrix(self) -> jax.Array:
        return todense(self.a).T if self.is_transposed else todense(self.a)

    def transpose(self) -> "SparseOperator":
        tags = lx.transpose_tags(self.tags)
        return SparseOperator(self.a, tags, is_transposed=not self.is_transposed)

    def in_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.a.shape[not self.is_transposed],), self.a.dtype)

    def out_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.a.shape[self.is_transposed],), self.a.dtype)


def _conjugated(operator: SparseOperator) -> SparseOperator:
    return jax.tree.map(lambda x: x.conj() if jnp.iscomplexobj(x) else x, operator)


def _diagonal(operator: SparseOperator, offset: int = 0) -> jax.Array:
    own = -offset if operator.is_transposed else offset
    return sparsify(lambda a: jnp.diagonal(a, own))(operator.a)


def _is_symmetric(operator: SparseOperator) -> bool:
    is_definite = operator.tags & {lx.positive_semidefinite_tag, lx.negative_semidefinite_tag}
    is_real = operator.a.dtype.kind != "c"
    return bool(operator.tags & {lx.symmetric_tag, lx.diagonal_tag} or (is_definite and is_real))


for _function, _rule in {
    lx.linearise: lambda operator: operator,
    lx.materialise: lambda operator: operator,
    lx.conj: _conjugated,
    lx.diagonal: _diagonal,
    lx.tridiagonal: lambda operator: tuple(_diagonal(operator, k) for k in (0, -1, 1)),
    lx.is_symmetric: _is_symmetric,
    lx.is_diagonal: lambda operator: lx.diagonal_tag in operator.tags,
    lx.is_tridiagonal: lambda operator: lx.tridiagonal_tag in operator.tags,
    lx.has_unit_diagonal: lambda operator: lx.unit_diagonal_tag in operator.tags,
    lx.is_lower_triangular: lambda operator: lx.lower_triangular_tag in operator.tags,
    lx.is_upper_triangular: lambda operator: lx.upper_triangular_tag in operator.tags,
    lx.is_positive_semidefinite: lambda operator: lx.positive_semidefinite_tag in operator.tags,
    lx.is_negative_semidefinite: lambda operator: lx.negative_semidefinite_tag in operator.tags,
}.items():
    _function.register(SparseOperator)(_rule)


class _State(eqx.Module):
    factors: Factorization
    # The flattened structures of the operator's input and output.
    structures: tuple[Any, Any] = eqx.field(static=True)
    is_transposed: bool = eqx.field(static=True)
    is_conjugated: bool = eqx.field(static=True, default=False)


class Direct(lx.AbstractLinearSolver[_State]):
    """A lineax solver that uses `factorize`.

    Given any operator but a `SparseOperator`, such as the Jacobian that optimistix and diffrax
    pass, it finds the sparse matrix with `spbench.jacobian`. One that is tagged as positive
    semidefinite is taken to be "pos".
    """

    def init(self, operator: lx.AbstractLinearOperator, options: dict[str, Any]) -> _State:
        is_given = isinstance(operator, SparseOperator)
        a = operator.a if is_given else _matrix_of(operator)  # type: ignore[attr-defined]
        assume_a = "pos" if lx.is_positive_semidefinite(operator) else "gen"
        flat = map(jax.tree.flatten, (operator.in_structure(), operator.out_structure()))
        inputs, outputs = ((tuple(leaves), tree) for leaves, tree in flat)
        is_transposed = is_given and operator.is_transposed  # type: ignore[attr-defined]
        return _State(factorized("Direct", a, assume_a, True), (inputs, outputs), is_transposed)

    def compute(self, state: _State, vector: Any, options: dict[str, Any]) -> tuple[Any, Any, dict]:
        conjugated = jnp.conj if state.is_conjugated else jnp.asarray
        b = conjugated(ravel_pytree(vector)[0])
        x = conjugated(solved(state.factors, b, state.is_transposed))
        # lineax itself reports a solution that is NaN as singular.
        return _unravelled(x, *state.structures[0]), lx.RESULTS.successful, {}

    def transpose(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        flags = not state.is_transposed, state.is_conjugated
        return _State(state.factors, state.structures[::-1], *flags), {}

    def conj(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        flags = state.is_transposed, not state.is_conjugated
        return _State(state.factors, state.structures, *flags), {}

    def assume_full_rank(self) -> bool:
        return True


def _unravelled(flat: jax.Array, leaves: Any, tree: Any) -> Any:
    parts = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return tree.unflatten(
        x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in zip(parts, leaves, strict=True)
    )


def _matrix_of(operator: lx.AbstractLinearOperator) -> SparseOperand:
    leaves, tree = jax.tree.flatten(operator.in_structure())

    def product(x: jax.Array) -> jax.Array:
        return ravel_pytree(operator.mv(_unravelled(x, leaves, tree)))[0]

    # It is linear, so real inputs show a complex operator whole.
    real = jnp.finfo(jnp.result_type(*leaves)).dtype
    return jacobian(product)(jnp.zeros(operator.in_size(), real))
