"""Random bits for a sparse array's shape, as dropout draws them, at its entries alone.

JAX's default generator makes each element from the key and its place, so the bits are the same.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from ...jaxprs import JaxprEqn, Shape, out_aval
from ..interpreter import Result, Sparsifier
from ..values import Held, Lazy, Sparse, evaluated
from .elementwise import elementwise


def _bits(interpreter: Sparsifier, eqn: JaxprEqn, key: jax.Array) -> Result:
    out = out_aval(eqn)
    is_plain = not key.shape and out.dtype == np.uint32
    if not (
        is_plain
        and interpreter.dense.stands_for_sparse(out)
        and str(jax.random.key_impl(key)) == "threefry2x32"
    ):
        return NotImplemented
    return (
        _lazy_bits(key, out.shape)
        if _agrees(jax.config.jax_threefry_partitionable)
        else NotImplemented
    )


def _lazy_bits(key: jax.Array, shape: Shape) -> Lazy:
    def at(first: jax.Array, second: jax.Array, *axes: jax.Array) -> jax.Array:
        high = low = jnp.zeros_like(axes[0])
        for place, size in zip(axes, shape, strict=True):  # A 64-bit count, in two words.
            size = np.uint32(size)  # type: ignore[assignment]
            high, low = high * size + _high_word(low, size), low * size + place
            high += (low < place).astype(np.uint32)
        return jnp.bitwise_xor(*threefry2x32_p.bind(first, second, high, low))

    sizes = np.where(np.eye(len(shape), dtype=bool), shape, 1).tolist()
    axes = [lax.broadcasted_iota(np.uint32, along, axis) for axis, along in enumerate(sizes)]
    return Lazy(shape, np.dtype(np.uint32), at, (*jax.random.key_data(key), *axes), "random_bits")


def _high_word(a: jax.Array, b: int) -> jax.Array:
    a1, a0, b1, b0 = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a1 * b0 + (a0 * b0 >> 16)
    return a1 * b1 + (middle >> 16) + ((middle & 0xFFFF) + a0 * b1 >> 16)


@functools.cache
def _agrees(_: object) -> bool:
    """Whether JAX, with this setting, draws as above."""
    with jax.ensure_compile_time_eval():
        key, shape = jax.random.key(7, impl="threefry2x32"), (3, 5)
        return bool(
            (evaluated(_lazy_bits(key, shape)) == jax.random.bits(key, shape, np.uint32)).all()
        )


def _on_bits(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    is_lazy = isinstance(operands[0], Lazy) and not any(isinstance(x, Sparse) for x in operands)
    is_alike = is_lazy and operands[0].shape == out_aval(eqn).shape
    return elementwise(interpreter, eqn, *operands) if is_alike else NotImplemented


RULES = {"random_bits": _bits, "bitcast_convert_type": _on_bits, "shift_right_logical": _on_bits}
