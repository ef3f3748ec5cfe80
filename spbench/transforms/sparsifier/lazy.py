"""What can be done with a lazy array without forming it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from .values import Dense, Lazy, LazyProduct, compact, is_concrete

Factors = tuple[jax.Array, jax.Array]
_MOST_STEPS = 8  # Each can double the rank.


def leaves_of(x: Dense) -> list[jax.Array]:
    """The traced arrays that it is made from."""
    found: dict[int, jax.Array] = {}
    with_leaves(x, lambda leaf: leaf if is_concrete(leaf) else found.setdefault(id(leaf), leaf))
    return list(found.values())


def with_leaves(
    x: Dense,
    change: Callable[[jax.Array], jax.Array],
    node: Callable[[Lazy, tuple[Dense, ...]], Lazy] = lambda x, new: dataclasses.replace(
        x, operands=new
    ),
) -> Dense:
    """The same steps on other arrays. `node` makes a step from the old one and its new operands."""
    known: dict[int, Dense] = {}

    def changed(x: Dense) -> Dense:
        if id(x) not in known:
            known[id(x)] = (
                node(x, tuple(map(changed, x.operands))) if isinstance(x, Lazy) else change(x)
            )
        return known[id(x)]

    return changed(x)


def is_elementwise(x: Dense) -> bool:
    """Whether there is no product in it, so that to move its leaves' axes moves its own."""
    steps: list[Lazy] = []
    with_leaves(x, lambda leaf: leaf, lambda step, _: steps.append(step) or step)  # type: ignore[func-returns-value]
    return not any(isinstance(step, LazyProduct) for step in steps)


def product_of(u: jax.Array, v: jax.Array, precision: object = None) -> LazyProduct:
    shape = (*u.shape[:-1], v.shape[-1])
    whole = functools.partial(jnp.matmul, precision=precision, preferred_element_type=u.dtype)  # type: ignore[arg-type]
    return LazyProduct(shape, u.dtype, whole, (u, v))


def factors_of(x: Dense, steps: int = _MOST_STEPS) -> Factors | None:
    """Thin matrices whose product is the matrix `x`, if it is a sum of scaled products."""
    if not isinstance(x, Lazy) or len(x.shape) != 2 or not steps:
        return None
    if x.dtype not in (np.float32, np.float64, np.complex64, np.complex128):
        return None

    def of(operand: Dense) -> Factors | None:
        if (small := compact(operand)) is None:
            return factors_of(operand, steps - 1) if operand.shape == x.shape else None
        small = jnp.reshape(jnp.asarray(small, x.dtype), np.shape(small) or (1, 1))
        ones = jnp.ones((1, 1), x.dtype)
        pair = (small, ones) if small.shape[1] == 1 else (ones, small) if len(small) == 1 else None
        return pair and (
            jnp.broadcast_to(pair[0], (x.shape[0], 1)),
            jnp.broadcast_to(pair[1], (1, x.shape[1])),
        )

    if isinstance(x, LazyProduct):
        return cast(Factors, tuple(jnp.asarray(factor, x.dtype) for factor in x.operands))
    if x.name == "div" and (divisor := compact(x.operands[1])) is not None:
        parts = [of(x.operands[0]), of(1 / jnp.asarray(divisor))]
    elif x.name in ("", "add", "add_any", "sub", "neg", "mul"):
        parts = list(map(of, x.operands))
    else:
        return None
    return None if None in parts else _combined(x.name, cast(list[Factors], parts))


def _combined(name: str, parts: Sequence[Factors]) -> Factors | None:
    us, vs = map(list, zip(*parts, strict=True))
    if name in ("mul", "div"):
        # A square of a difference, multiplied out, would lose the digits that the terms share.
        return (us[0] * us[1], vs[0] * vs[1]) if 1 in (len(vs[0]), len(vs[1])) else None
    if name in ("sub", "neg"):
        us[-1] = -us[-1]
    return jnp.concatenate(us, axis=1), jnp.concatenate(vs)
