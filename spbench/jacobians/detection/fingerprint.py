"""A digest of all that detection can read from a jaxpr."""

import hashlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.extend import core

from ...transforms.jaxprs import AbstractValue, Atom, Jaxpr, consts_of, expansion, lasting_params
from .values import Value


def fingerprint(jaxpr: Jaxpr) -> bytes:
    digest = hashlib.sha256()
    for part in _parts(jaxpr):
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()


def _parts(jaxpr: Jaxpr) -> Iterator[str | memoryview]:
    numbers: dict[core.Var, int] = {}

    def variables(listed: Sequence[Atom]) -> Iterator[str | memoryview]:
        yield f"{len(listed)} variables"
        for v in listed:
            if isinstance(v, core.Literal):
                yield from _constant(v.val, v.aval)
            else:
                yield f"{numbers.setdefault(v, len(numbers))} {v.aval}"

    yield from variables([*jaxpr.constvars, *jaxpr.invars])
    for v, x in zip(jaxpr.constvars, consts_of(jaxpr), strict=False):
        yield from _constant(x, v.aval)
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        yield from variables([*eqn.invars, *eqn.outvars])
        if expanded := expansion(eqn):
            yield from _parts(expanded)
        for key, value in lasting_params(eqn).items():  # A custom rule has been applied by now.
            yield key
            yield from _parameter(value)
    yield from variables(jaxpr.outvars)


def _parameter(value: object) -> Iterator[str | memoryview]:
    if isinstance(value, Jaxpr):
        yield from _parts(value)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _parameter(item)
    elif isinstance(value, np.ndarray | jax.Array):
        yield from _constant(value, jax.typeof(value))
    else:
        yield repr(value)


def _constant(array: jax.Array | np.ndarray, aval: AbstractValue) -> Iterator[str | memoryview]:
    known = Value.of(array, aval).known
    yield str(aval)
    yield "unknown" if known is None else np.ravel(known).view(np.uint8).data
