"""Traces a function's derivative, and follows a tangent through it."""

import contextlib
import dataclasses
import warnings
from collections import OrderedDict

import jax
import numpy as np

from ...kernels.promotion import lenient
from ...transforms.jaxprs import REVERSE_ONLY, Jaxpr, shape_of, uses
from ..evaluation import NEEDS_VALUES, REFUSALS, product
from ..flat import Flat
from ..pattern import Pattern
from . import control
from .dependence import MAX_ENTRIES, Dependence, TooDense
from .fingerprint import fingerprint
from .interpreter import Detector, HiddenState
from .values import Value, coupling

# By the jaxpr and its constants, not by the function, whose closure can change between calls.
_FOUND: OrderedDict[tuple[bytes, bool], tuple[Pattern, str]] = OrderedDict()
_KEPT = 16
forget_patterns = _FOUND.clear


@lenient()
def detect(caller: str, flat: Flat) -> Pattern:
    """A pattern that holds for every value of the argument, and of `flat.others` if they trace."""
    jaxpr, reverse = _traced(caller, flat)
    key = fingerprint(jaxpr), reverse
    cached = _FOUND.pop(key, None)
    pattern, without_rule = _FOUND[key] = cached or _followed(caller, flat, jaxpr, reverse)
    if len(_FOUND) > _KEPT:
        _FOUND.popitem(last=False)
    if without_rule:
        warnings.warn(
            f"{caller}: there is no sparsity rule for {without_rule}, so each result of it is "
            "taken to depend on all its operands. The values are right, but a given pattern may "
            "need fewer passes.",
            stacklevel=5,
        )
    return pattern


def _followed(caller: str, flat: Flat, jaxpr: Jaxpr, reverse: bool) -> tuple[Pattern, str]:
    """Also names the primitives that had no rule."""
    detector = Detector(control.RULES)
    outputs, inputs = flat.shape[::-1] if reverse else flat.shape
    seed = Value((inputs,), Dependence.identity(inputs))
    x, *others = (Value(shape_of(aval)) for aval in jaxpr.in_avals[1:])
    try:
        try:
            found = detector.run(jaxpr, [seed, x, *others])[0].dependence
        except HiddenState:
            found = coupling([seed])
        if found is None:
            found = Dependence.identity(inputs).at(np.zeros((), np.int32))
        matrix = found.broadcast((outputs,)).matrix()
    except TooDense:
        blamed = ", ".join(sorted(detector.without_rule)) or detector.current
        raise ValueError(
            f"{caller}: the pattern grows past {MAX_ENTRIES:,} entries, by way of {blamed}. If the "
            "derivative is sparse, pass its pattern. Indices must not be traced to be followed."
        ) from None
    pattern = Pattern.of(matrix.T.tocsr() if reverse else matrix)
    return pattern, ", ".join(sorted(detector.without_rule))


def _traced(caller: str, flat: Flat) -> tuple[Jaxpr, bool]:
    with contextlib.suppress(*NEEDS_VALUES):
        return _derivative_jaxpr(flat)

    # Other arrays that go to NumPy, or serve as a Boolean index, can only be taken as they are.
    fixed = dataclasses.replace(flat, function=lambda x, _: flat(x))
    try:
        return _derivative_jaxpr(fixed)
    except NEEDS_VALUES as error:
        raise TypeError(
            f"{caller}: the function looks at the values of its arrays in Python, so no one "
            "pattern can be detected for them. Use jnp.where or lax.cond, or pass a pattern."
        ) from error


def _derivative_jaxpr(flat: Flat) -> tuple[Jaxpr, bool]:
    """A jaxpr of the seed, the argument and the other arrays, and whether it runs in reverse."""

    def apply(reverse: bool, seed: jax.Array, x: jax.Array, *others: jax.Array) -> jax.Array:
        by = product(dataclasses.replace(flat, x=x, others=others), reverse)
        return by.apply(by.seed(seed))

    refusal = None
    for reverse in (False, True):
        seed = jax.ShapeDtypeStruct((flat.shape[not reverse],), flat.x.dtype)
        try:
            jaxpr = jax.make_jaxpr(apply, static_argnums=0)(reverse, seed, flat.x, *flat.others)
            if reverse or not uses(jaxpr, [REVERSE_ONLY]):
                return jaxpr, reverse
        except NEEDS_VALUES:
            raise
        except REFUSALS as error:
            refusal = refusal or error
    assert refusal is not None
    raise refusal
