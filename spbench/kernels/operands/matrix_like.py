"""What our own sparse operands share."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import jax

from .gradients import as_plain

_Function = Callable[..., Any]
STATIC = {"static": True}


class MatrixLike:
    """A dataclass of values, then index arrays, among which may be `STATIC` fields."""

    # Makes NumPy's `array @ matrix` defer to __rmatmul__.
    __array_ufunc__ = None
    ndim = 2

    # Set by `ops`. As for `matmul`, a product is dense or sparse, depending on the other operand.
    todense: ClassVar[Callable[["MatrixLike"], jax.Array]]
    __matmul__: ClassVar[Callable[[Any, Any], Any]]
    __rmatmul__: ClassVar[Callable[[Any, Any], Any]]

    @property
    def nbytes(self) -> int:
        """Of the values and the indices."""
        return sum(array.nbytes for array in parts(self)[0])

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} is sparse. For an array, call its todense().")


def parts(a: Any) -> tuple[list[Any], tuple[Any, ...]]:
    """Its values and then its index arrays, and all else that `assembled` needs."""
    arrays, static = _field_names(a.__class__)
    indices, structure = jax.tree.flatten([getattr(a, name) for name in arrays[1:]])
    rest = type(a), structure, *(getattr(a, name) for name in static)
    return [getattr(a, arrays[0]), *indices], rest


def assembled(rest: Sequence[Any], leaves: Sequence[Any]) -> Any:
    kind, structure, *static = rest
    values = leaves[0], *jax.tree.unflatten(structure, leaves[1:]), *static
    return kind(**dict(zip(sum(_field_names(kind), ()), values, strict=True)))


@functools.cache
def _field_names(kind: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    fields = dataclasses.fields(kind)
    static = tuple(field.name for field in fields if field.metadata == STATIC)
    return tuple(field.name for field in fields if field.name not in static), static


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class _WithIndices:
    """An operand whose index arrays are ordinary leaves."""

    operand: MatrixLike

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return parts(self.operand)

    @classmethod
    def tree_unflatten(cls, rest: Sequence[Any], leaves: Sequence[Any]) -> "_WithIndices":
        return cls(assembled(rest, leaves))


def tracing_indices(transform: _Function, **options: Any) -> Callable[[_Function], _Function]:
    """For our own jit and shard_map, which take the operands' indices as arguments.

    As static data, every pattern would stay in the cache of a function that is never freed.
    """

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            operands = (x.operand if isinstance(x, _WithIndices) else x for x in args)
            return function(*operands, **kwargs)

        transformed = transform(inside, **options)

        def outside(*args: Any, **kwargs: Any) -> Any:
            given = (_WithIndices(x) if isinstance(x, MatrixLike) else as_plain(x) for x in args)
            return transformed(*given, **kwargs)

        return outside

    return decorate
