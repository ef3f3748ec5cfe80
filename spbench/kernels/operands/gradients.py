"""The gradient of a BCOO or a BCSR, whose indices no map over its pytree can reach."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jax.interpreters import batching

from . import patterns

# JAX quotes a gradient or its class when an optimiser pairs it with the matrix itself.
_ADVICE = " <to train the matrix, optimise its .data, or prepare it>"
_METHODS = """
__add__ __getitem__ __mul__ __neg__ __pos__ __pow__ __radd__ __rmul__ __rsub__ __sub__ __truediv__
astype reshape sort_indices sum sum_duplicates to_bcoo transpose update_layout
"""


def _is_called_by_fast_dispatch() -> bool:
    """Whether jit is flattening its first result, to learn how to build the later ones."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_name == "reflatten_outputs_for_dispatch"


class _Advising(type(BCOO)):  # type: ignore[metaclass, misc]
    def __repr__(cls) -> str:
        return super().__repr__() + _ADVICE


class _Gradient(metaclass=_Advising):
    """It differs from its `stock` class only as a pytree; see patterns.py."""

    stock: ClassVar[Any]
    index_names: ClassVar[tuple[str, ...]]
    data: jax.Array
    # A gradient that leaves jit has become concrete, and so has other leaves than the program
    # returned. JAX's fast dispatch would crash on that, so it is shown the program's own. Should it
    # go unrecognised, this NumPy leaf turns it off.
    _filler = np.zeros(0, np.float32)
    _returned: tuple[patterns.Returned, Any] | None = None  # With the program's static data.

    @classmethod
    def of(cls, a: BCOO | BCSR) -> Self:
        arrays, info = a.tree_flatten()
        return cls.stock.tree_unflatten.__func__(cls, info, arrays)

    def plain(self) -> BCOO | BCSR:
        arrays, info = self.stock.tree_flatten(self)
        return self.stock(arrays, **info)

    def tree_flatten(self) -> tuple[Any, Any]:
        if self._returned and vars(self).keys().isdisjoint(self.index_names):
            returned, aux_data = self._returned
            if _is_called_by_fast_dispatch():
                return (self.data, *returned.leaves), aux_data
            return (self.data, self._filler), (patterns.Static(returned), aux_data[1])
        (data, *indices), info = self.stock.tree_flatten(self)
        leaves, static = patterns.split(indices)
        return (data, *(leaves or [self._filler])), (static, tuple(info.items()))

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        (static, info), (data, *leaves) = aux_data, children
        gradient = object.__new__(cls)
        vars(gradient).update(info, data=patterns.nan_if_filled(data, leaves))
        if returned := patterns.Returned.among(leaves, static):
            gradient._returned = returned, aux_data
        else:
            vars(gradient).update(
                zip(cls.index_names, patterns.joined(leaves, static), strict=True)
            )
        if isinstance(static, patterns.Static):
            (gradient._filler,) = leaves
        return gradient

    def __getattr__(self, name: str) -> jax.Array:
        if self._returned and name in self.index_names:
            return self._returned[0][self.index_names.index(name)]
        return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[BCOO | BCSR]]:
        return self.of, (self.plain(),)

    def __repr__(self) -> str:
        return super().__repr__() + _ADVICE


@jax.tree_util.register_pytree_node_class
class BCOOGradient(_Gradient, BCOO):  # type: ignore[metaclass, misc]
    stock, index_names = BCOO, ("indices",)


@jax.tree_util.register_pytree_node_class
class BCSRGradient(_Gradient, BCSR):  # type: ignore[metaclass, misc]
    stock, index_names = BCSR, ("indices", "indptr")


def as_gradient(a: Any) -> Any:
    """Our own operands guard their indices already."""
    if isinstance(a, _Gradient) or not isinstance(a, BCOO | BCSR):
        return a
    return (BCOOGradient if isinstance(a, BCOO) else BCSRGradient).of(a)


def as_plain(a: Any) -> Any:
    return a.plain() if isinstance(a, _Gradient) else a


def _giving_a_gradient(method: Callable[..., Any]) -> Callable[..., Any]:
    """What is made of gradients alone is one. A matrix that they update stays a matrix."""

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        has_matrix = any(as_gradient(x) is not x for x in args)
        result = method(*args, **kwargs)
        return result if has_matrix else as_gradient(result)

    return wrapped


def _rebatched(a: Any, move: Callable[[jax.Array], jax.Array], shape: Sequence[int]) -> Any:
    arrays, info = a.stock.tree_flatten(a)
    return type(a)(tuple(map(move, arrays)), **info | {"shape": tuple(shape)})


def _into_vmap(item: Callable[..., jax.Array], _: object, a: Any, axis: int | None) -> Any:
    if axis is None:
        return a
    if axis >= a.n_batch:
        raise ValueError(f"vmap cannot map axis {axis} of a sparse array with n_batch={a.n_batch}.")
    return _rebatched(a, lambda x: item(x, axis), (*a.shape[:axis], *a.shape[axis + 1 :]))


def _out_of_vmap(stacked: Callable[..., jax.Array], size: int, a: Any, axis: int | None) -> Any:
    if axis is None:
        return a
    if axis > a.n_batch:
        raise ValueError(f"vmap cannot add axis {axis} to a sparse array with n_batch={a.n_batch}.")
    return _rebatched(a, lambda x: stacked(size, x, axis), (*a.shape[:axis], size, *a.shape[axis:]))


def batch_like_stock(subclass: type) -> None:
    """As for the stock classes, vmap then adds a batch axis to the shape."""
    batching.register_vmappable(subclass, int, int, _into_vmap, _out_of_vmap, None)


for _class in (BCOOGradient, BCSRGradient):
    batch_like_stock(_class)
    for _name in filter(functools.partial(hasattr, _class.stock), _METHODS.split()):
        setattr(_class, _name, _giving_a_gradient(getattr(_class.stock, _name)))
