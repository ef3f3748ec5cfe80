"""Makes a reverse pass agree with forward ones where `where` hides a NaN.

Going forwards, the derivative of `where(x > 0, sqrt(x), 0)` drops the branch that is not taken. In
reverse that branch gets a zero, which is then multiplied by the NaN. Here such a zero stays zero.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..transforms import jaxprs
from ..transforms.jaxprs import Jaxpr, JaxprEqn


class _Value(NamedTuple):
    array: jax.Array
    is_cotangent: bool


def keeping_zeros(
    pull: Callable[[jax.Array], jax.Array], like: jax.Array
) -> Callable[[jax.Array], jax.Array]:
    jaxpr = jax.make_jaxpr(pull)(like)
    return lambda seed: _run(jaxpr, [_Value(seed, True)])[0].array


def _run(jaxpr: Jaxpr, arguments: Sequence[_Value]) -> list[_Value]:
    return jaxprs.interpret(jaxpr, arguments, lambda x, _: _Value(x, False), _apply)


def _apply(eqn: JaxprEqn, operands: list[_Value]) -> list[_Value]:
    name, arrays = eqn.primitive.name, [x.array for x in operands]
    flags = [x.is_cotangent for x in operands]
    if any(flags) and name in (*jaxprs.CALLS, "remat2"):
        return _run(jaxprs.called_jaxpr(eqn), operands)
    if any(flags) and name == "cond":
        branches = tuple(_rewritten(branch, flags[1:]) for branch in eqn.params["branches"])
        eqn = eqn.replace(params=eqn.params | {"branches": branches})
    elif any(flags) and name == "scan":  # It carries cotangents, and scans what was saved.
        constants, carried = jaxprs.scan_counts(eqn)
        flags[constants : constants + carried] = [True] * carried
        eqn = eqn.replace(params=eqn.params | {"jaxpr": _rewritten(eqn.params["jaxpr"], flags)})
    with eqn.ctx.manager:
        results = jaxprs.bound(eqn, arrays)
    if name in ("mul", "div") and (flags[0] or (flags[1] and name == "mul")):
        spoilt = jnp.isnan(results[0]) & (arrays[flags.index(True)] == 0)
        results = [jnp.where(spoilt, jnp.zeros_like(results[0]), results[0])]
    return [_Value(x, any(flags)) for x in results]


def _rewritten(jaxpr: Jaxpr, flags: Sequence[bool]) -> Jaxpr:
    def run(*arrays: jax.Array) -> list[jax.Array]:
        return [x.array for x in _run(jaxpr, list(map(_Value, arrays, flags)))]

    # An outer jaxpr cannot hold constants, which a rewrite has only if the original has.
    return jaxpr if jaxprs.consts_of(jaxpr) else jax.make_jaxpr(run)(*jaxpr.in_avals)
