"""Whether an array may hold something that turns a zero into NaN, without forming a lazy one."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from ..values import Dense, Lazy, LazyProduct, compact, index_work

_Bounds = tuple[jax.Array, jax.Array]
# Every other elementwise step is monotone in each operand, on either side of zero.
_UNEVEN = ("sin", "cos", "sinpi", "tan", "tanpi", "rem", "and", "or", "xor")


def may_not_be_finite(x: Dense) -> jax.Array:
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return np.False_  # type: ignore[return-value]
    arrays = _bounds(x, {}) if (small := compact(x)) is None else [small]
    with index_work(*arrays):
        return ~jnp.stack([jnp.isfinite(array).all() for array in arrays]).all()


def may_be_zero_or_nan(x: Dense) -> jax.Array:
    if (small := compact(x)) is not None:
        with index_work(small):
            return ((small == 0) | jnp.isnan(small)).any()
    low, high = _bounds(x, {})
    return ~((low > 0) | (high < 0))


def _bounds(x: Dense, known: dict[int, _Bounds]) -> _Bounds:
    """Real numbers below and above all the elements, or NaN if one may be NaN."""
    if id(x) not in known:
        small = compact(x)
        known[id(x)] = _of_lazy(x, known) if small is None else _of_array(jnp.asarray(small))  # type: ignore[arg-type]
    return known[id(x)]


def _of_array(x: jax.Array) -> _Bounds:
    if not x.size:
        return jnp.ones(()), jnp.ones(())
    return (-abs(x).max(), abs(x).max()) if jnp.iscomplexobj(x) else (x.min(), x.max())


def _of_lazy(x: Lazy, known: dict[int, _Bounds]) -> _Bounds:
    if x.dtype == np.bool_:
        return jnp.array(False), jnp.array(True)
    if isinstance(x, LazyProduct):
        pairs = zip(x.operands, (-1, -2), strict=True)
        u, v = (jnp.linalg.norm(factor, axis=axis).max(initial=0) for factor, axis in pairs)  # type: ignore[arg-type]
        return -u * v, u * v
    if x.name in ("custom_jvp_call", "bitcast_convert_type", "random_bits"):
        return jnp.array(np.nan), jnp.array(np.nan)
    ranges = [_bounds(operand, known) for operand in x.operands]
    if x.name in _UNEVEN or any(y.dtype.kind == "c" for y in (x, *x.operands)):
        # All that is known is whether the operands are finite, and that the result may be zero.
        reach = 1 + sum(0 * end.astype(np.float32) for ends in ranges for end in ends)
        return -jnp.asarray(reach), jnp.asarray(reach)
    corners = [(low, jnp.clip(jnp.zeros_like(low), low, high), high) for low, high in ranges]
    grid = zip(*itertools.product(*corners), strict=True)
    assert x.apply
    typed = (jnp.stack(ends).astype(y.dtype) for ends, y in zip(grid, x.operands, strict=True))
    return _of_array(x.apply(*typed))
