"""A linear function with a given transpose, as JAX's `linear_call`, but under vmap and jvp too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .jaxprs import LINEAR

_Arrays = Sequence[jax.Array]
_Map = Callable[[Any, _Arrays], _Arrays]  # Of a pytree that stays fixed, and the linear operands.

linear_p = Primitive(LINEAR)
linear_p.multiple_results = True


def linear_call(push: _Map, pull: _Map, fixed: Any, xs: _Arrays) -> _Arrays:
    leaves, structure = jax.tree.flatten(fixed)

    def on_leaves(function: _Map) -> _Map:
        return lambda leaves, xs: function(jax.tree.unflatten(structure, leaves), xs)

    return linear_p.bind(
        *leaves, *xs, push=on_leaves(push), pull=on_leaves(pull), fixed=len(leaves)
    )


@linear_p.def_impl
def _apply(*operands: jax.Array, push: _Map, pull: _Map, fixed: int) -> list[jax.Array]:
    return list(push(list(operands[:fixed]), list(operands[fixed:])))


@linear_p.def_abstract_eval
def _types(*operands: jax.core.ShapedArray, **params: Any) -> list[jax.core.AbstractValue]:
    return jax.make_jaxpr(functools.partial(_apply, **params))(*operands).out_avals


def _jvp(primals: _Arrays, tangents: _Arrays, **params: Any) -> tuple[_Arrays, _Arrays]:
    moved = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}

    def of_moved(given: dict[int, jax.Array]) -> list[jax.Array]:
        return _apply(*(given.get(i, x) for i, x in enumerate(primals)), **params)

    changes = jax.jvp(of_moved, [{i: primals[i] for i in moved}], [moved])[1]
    return linear_p.bind(*primals, **params), changes


def _transpose(
    cotangents: _Arrays, *operands: jax.Array, push: _Map, pull: _Map, fixed: int
) -> list[jax.Array | None]:
    given = map(ad.instantiate_zeros, cotangents)
    results = linear_p.bind(*operands[:fixed], *given, push=pull, pull=push, fixed=fixed)
    pairs = zip(operands[fixed:], results, strict=True)
    return [*[None] * fixed, *(y if ad.is_undefined_primal(x) else None for x, y in pairs)]


def _batch(
    operands: _Arrays, axes: Sequence[int | None], *, push: _Map, pull: _Map, fixed: int
) -> tuple[_Arrays, list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    xs = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs[fixed:]
    ]
    push, pull = (jax.vmap(function, (list(axes[:fixed]), 0)) for function in (push, pull))
    results = linear_p.bind(*operands[:fixed], *xs, push=push, pull=pull, fixed=fixed)
    return results, [0] * len(results)


ad.primitive_jvps[linear_p] = _jvp
ad.primitive_transposes[linear_p] = _transpose
batching.primitive_batchers[linear_p] = _batch
mlir.register_lowering(linear_p, mlir.lower_fun(_apply, multiple_results=True))
