"""Makes a watched step give what the dense program gives, NaNs and signed zeros included.

The step runs sparsely as always. Its result carries a `Doubt`: a flag, known at run time, of
whether an unstored zero has met something that would have changed it. Later sparse steps hand that
on. Where a dense result is made and the flag is set, small arrays take the dense program's way, and
large ones are refused.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....kernels.primitives.entries import transposable
from ... import jaxprs
from ...jaxprs import JaxprEqn, aval_of, out_aval
from ..blame import culprit
from ..densify import SMALL, Densifier, exactly
from ..entries import merge
from ..idioms import MASKED_SOFTMAX
from ..interpreter import Sparsifier, conformed
from ..keys import merged_key
from ..rules import elementwise
from ..values import (
    Dense,
    Doubt,
    Held,
    Lazy,
    Sparse,
    certain,
    compact,
    elements_at,
    index_work,
    is_concrete,
    is_zero,
)
from .bounds import may_be_zero_or_nan, may_not_be_finite
from .infinities import only_if, with_infinities
from .watching import has_one_term, tests_nans, tests_signs


def watched_step(interpreter: Sparsifier, eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
    """For an equation with a sparse operand."""
    name, is_signed = eqn.primitive.name, eqn.outvars[0] in interpreter.watched.for_signs
    is_dense_anyway = all(_size(x) <= _size(certain(x)) for x in operands)
    if name not in interpreter.rules and is_dense_anyway:
        return interpreter.applied(eqn, operands)
    if name in elementwise.RULES:
        return _elementwise(interpreter, eqn, operands, is_signed)
    if name == "dot_general":  # Its check for infinities takes small backgrounds only.
        operands = [
            interpreter.dense(x, eqn) if isinstance(getattr(x, "fill", None), Lazy) else x
            for x in operands
        ]
        if not any(isinstance(x, Sparse) for x in operands):
            return interpreter.applied(eqn, operands)
    if name in ("dot_general", "reduce_sum") and not _are_small(operands):
        operands = [_filled(x, interpreter.dense.site(eqn)) for x in operands]
    plain = list(map(certain, operands))
    results = interpreter.applied(eqn, plain)
    flags = [doubt.arises for doubt in _doubts(operands)]
    if name in ("dot_general", "conv_general_dilated") and _is_float(out := out_aval(eqn)):
        is_mixed = not all(isinstance(x, Sparse) for x in plain)
        if is_mixed and out.dtype.kind != "c" and not isinstance(results[0], Sparse):
            if name == "dot_general":
                results = [with_infinities(interpreter.dense, eqn, plain, jnp.asarray(results[0]))]
        else:
            flags += [_may_spoil(x, may_not_be_finite) for x in plain]
    has_other_zeros = any(
        x.fill is not None if isinstance(x, Sparse) else _is_float(x) for x in operands
    )
    keeps_signs = has_one_term(eqn) or any(isinstance(x, Sparse) for x in results)
    if is_signed and has_other_zeros and keeps_signs:
        flags.append(np.True_)
    return _settled(interpreter.dense, eqn, operands, results, _any(flags))


def _elementwise(
    interpreter: Sparsifier, eqn: JaxprEqn, operands: list[Held], is_signed: bool
) -> Sequence[Held]:
    name, out = eqn.primitive.name, out_aval(eqn)
    scales = name in ("mul", "div") and _is_float(out)
    if not (scales or is_signed or _doubts(operands) or tests_signs(eqn)):
        return interpreter.applied(eqn, operands)
    sees_signs = is_signed or bool(tests_signs(eqn))
    operands = [_tidied(x, sees_signs) for x in operands]
    plain, doubts = list(map(certain, operands)), _doubts(operands)
    (result,) = interpreter.applied(eqn, plain)
    flags = [doubt.arises for doubt in doubts]
    if scales and isinstance(result, Sparse) and result.fill is None:
        tests = may_not_be_finite, may_not_be_finite if name == "mul" else may_be_zero_or_nan
        flags += [_may_spoil(x, test, result) for x, test in zip(plain, tests, strict=True)]
    if not isinstance(result, Sparse):
        return _settled(interpreter.dense, eqn, operands, [result], _any(flags))

    # On one pattern, the entries stay right whatever happens around them.
    sparse = [x for x in operands if isinstance(x, Sparse)]
    hold = all(_shares_pattern(x, result) for x in sparse) and all(x.entries_hold for x in doubts)
    background = _background(eqn, operands) if hold else None
    if background is not None:
        flags = [_differs(background, result.fill)]
    if_nan = _if_nan(eqn, operands, scales) if hold else None
    is_masked = name == "select_n" and all(_is_surely_zero(x) for x in operands[:2])
    is_cleared = (
        if_nan is not None and is_concrete(result.fill) and not _differs(if_nan, result.fill)
    )
    if (is_masked and hold) or (is_cleared and not sees_signs):
        flags = []
    if is_signed and (doubts or result.fill is None or not hold):
        flags = [np.True_]
    arises = _any(flags)
    if is_masked and not is_concrete(arises) and _shares_pattern(operands[0], result):
        return _settled(interpreter.dense, eqn, operands, [result], arises, at_entries=True)
    (result,) = _settled(interpreter.dense, eqn, operands, [result], arises)
    if not isinstance(result, Sparse) or not result.doubt:
        return [result]
    origins = {doubt.origin for doubt in doubts}
    doubt = dataclasses.replace(
        result.doubt,
        entries_hold=hold,
        background=background,
        if_nan=if_nan,
        origin=origins.pop() if len(origins) == 1 and not scales else object(),
    )
    if scales and hold and result.fill is None:  # Zero over either zero is NaN.
        doubt = dataclasses.replace(doubt, shows=any(x.shows for x in doubts))
    return [dataclasses.replace(result, doubt=doubt)]


def _settled(
    dense: Densifier,
    eqn: JaxprEqn,
    operands: list[Held],
    results: Sequence[Held],
    arises: Any,
    at_entries: bool = False,
) -> Sequence[Held]:
    """Dense results are put right. Sparse ones get the doubt, unless it lies `at_entries` alone."""
    if is_concrete(arises) and not arises:
        return results

    def dense_results(known: dict[object, Any]) -> Sequence[jax.Array]:
        if dense_results not in known:
            known[dense_results] = _dense_step(eqn, [exactly(x, known) for x in operands])
        return known[dense_results]

    steps = jaxprs.with_inner(eqn)
    shows = any(x.shows for x in _doubts(operands)) or any(map(tests_nans, steps))
    shows |= any(_doubts(operands[i : i + 1]) for i in tests_signs(eqn))
    site = next((x.blame for x in _doubts(operands)), dense.site(eqn))

    def settled(place: int, x: Held) -> Held:
        def exact(known: dict[object, Any]) -> jax.Array:
            return dense_results(known)[place]

        if not isinstance(x, Sparse):
            return put_right(jnp.asarray(dense(x, eqn)), lambda: exact({}))
        if at_entries:
            return x.mapped(put_right(x.values, lambda: elements_at(exact({}), x)))
        size = max(map(_size, (x, *operands)))
        return dataclasses.replace(x, doubt=Doubt(arises, exact, size, site, shows))

    def put_right(out: jax.Array, exact: Callable[[], jax.Array]) -> jax.Array:
        size = max(map(_size, operands))
        is_small = size <= max(SMALL, out.size)
        if is_concrete(arises):
            for operand in () if is_small else operands:
                dense.announce(operand, eqn)
            return exact()
        if is_small:
            return lax.cond(arises, lambda: jnp.asarray(exact(), out.dtype), lambda: out)
        return jnp.where(_refused(arises, site), jnp.zeros_like(out), out)

    return [
        settled(place, x) if jaxprs.is_plain(aval_of(v)) else x
        for place, (x, v) in enumerate(zip(results, eqn.outvars, strict=True))
    ]


def _refused(arises: jax.Array, site: jaxprs.Site) -> jax.Array:
    """False, or an error at run time. A NaN would not do, since the program tests for it."""
    blamed = culprit(site)

    def refuse(_: np.ndarray) -> np.ndarray:
        raise ValueError(
            f"sparsify: in {blamed.operation}{blamed.at}, unstored zeros may meet an inf, a NaN or "
            "a division by zero, and the program goes on to test the NaN that this gives. Keep "
            "those values finite, or mask the step's result with jnp.where(a != 0, ..., 0)."
        )

    flag = jax.ShapeDtypeStruct((), np.bool_)
    call = functools.partial(jax.pure_callback, refuse, flag, vmap_method="broadcast_all")
    return only_if(arises, call, arises)


def _dense_step(eqn: JaxprEqn, arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    if eqn.primitive is MASKED_SOFTMAX:
        return jaxprs.interpret(eqn.params["of"].original, arrays, lambda x, _: x, jaxprs.bound)
    return jaxprs.bound(
        eqn, [conformed(x, aval_of(v)) for x, v in zip(arrays, eqn.invars, strict=True)]
    )


def _tidied(x: Held, sees_signs: bool) -> Held:
    """With its repeats added, since 2 * inf - inf is not inf. A stored -0 adds up to 0 too."""
    if not isinstance(x, Sparse) or x.doubt or x.fill is not None:
        return x
    x = merge(x)
    if not (sees_signs and _is_float(x)) or transposable.value:  # A tangent has to stay linear.
        return x
    return x.mapped(x.values - lax.stop_gradient(jnp.where(x.values == 0, x.values, 0)))


def _may_spoil(x: Held, test: Callable[..., jax.Array], result: Sparse | None = None) -> Any:
    """Whether a factor has something that would make an unstored zero of the result NaN."""
    if not isinstance(x, Sparse):
        return test(x)
    stored = jnp.where(x.coordinates()[1], x.values, jnp.ones_like(x.values))
    flags = [] if result and _shares_pattern(x, result) else [test(stored)]
    return _any([*flags, test(np.zeros((), x.dtype) if x.fill is None else x.fill)])


def _background(eqn: JaxprEqn, operands: Sequence[Held]) -> jax.Array | None:
    """What the dense program has where nothing is stored, if that is a small array."""

    def of(x: Held) -> jax.Array | None:
        if not isinstance(x, Sparse):
            return compact(x)
        return x.doubt.background if x.doubt else elementwise.fill_of(x)

    smalls = [x for x in map(of, operands) if x is not None]
    size = math.prod(np.broadcast_shapes(*map(np.shape, smalls)))
    if len(smalls) < len(operands) or 1 < size == out_aval(eqn).size:
        return None
    with index_work(*smalls):
        return elementwise.applied(eqn, *smalls)


def _if_nan(eqn: JaxprEqn, operands: Sequence[Held], scales: bool) -> jax.Array | None:
    """The constant that takes the place of a zero which should have been NaN, if there is one."""
    doubts = _doubts(operands)
    if any(doubt.if_nan is None for doubt in doubts):
        return None
    if scales:
        stays_nan = all(np.isnan(np.asarray(doubt.if_nan)) for doubt in doubts)
        dtype = out_aval(eqn).dtype
        nan = complex(np.nan, np.nan) if jnp.issubdtype(dtype, jnp.complexfloating) else np.nan
        return cast(jax.Array, np.array(nan, dtype)) if stays_nan else None
    constants = [
        x.doubt.if_nan if isinstance(x, Sparse) and x.doubt else elementwise.fill_of(x)
        for x in operands
    ]
    are_known = all(x is not None and is_concrete(x) and np.size(x) == 1 for x in constants)
    if not are_known or len({doubt.origin for doubt in doubts}) != 1:
        return None
    with index_work():
        return elementwise.applied(eqn, *(jnp.asarray(x).reshape(()) for x in constants))


def _filled(x: Held, site: jaxprs.Site) -> Held:
    """Sums and products can take a small background as it is."""
    if not isinstance(x, Sparse) or not x.doubt or x.doubt.background is None:
        return x
    return dataclasses.replace(merge(certain(x)), fill=x.doubt.background, blame=site)


def _differs(background: jax.Array, fill: Dense | None) -> jax.Array:
    with index_work(background, fill):
        held = jnp.zeros_like(background) if fill is None else jnp.asarray(fill)
        return ((background != held) & ~(jnp.isnan(background) & jnp.isnan(held))).any()


def _any(flags: Sequence[Any]) -> Any:
    if any(is_concrete(flag) and flag for flag in flags):
        return np.True_
    traced = [flag for flag in flags if not is_concrete(flag)]
    return functools.reduce(jnp.logical_or, traced) if traced else np.False_


def _doubts(operands: Sequence[Held]) -> list[Doubt]:
    return [x.doubt for x in operands if isinstance(x, Sparse) and x.doubt]


def _shares_pattern(x: Held, result: Sparse) -> bool:
    return isinstance(x, Sparse) and (x.shape, merged_key(x)) == (result.shape, merged_key(result))


def _is_surely_zero(x: Held) -> bool:
    return is_zero(x) and not _doubts([x])


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", type(x)), jnp.inexact)


def _size(x: Held) -> int:
    """The elements of the largest dense array that its exact value needs."""
    return x.doubt.size if isinstance(x, Sparse) and x.doubt else math.prod(jaxprs.shape_of(x))


def _are_small(operands: Sequence[Held]) -> bool:
    return max(map(_size, operands)) <= SMALL
