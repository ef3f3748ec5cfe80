"""A digest of all that detection can read from a jaxpr."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from .control import expansion, is_expandable
from .values import Value


def fingerprint(jaxpr: Any) -> bytes:
    digest = hashlib.sha256()
    for part in _parts(jaxpr):
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()


def _parts(closed: Any) -> Iterator[Any]:
    consts, jaxpr = getattr(closed, "consts", ()), getattr(closed, "jaxpr", closed)
    numbers: dict[Any, int] = {}

    def variables(listed: Any) -> Iterator[Any]:
        yield f"{len(listed)} variables"
        for v in listed:
            if isinstance(v, core.Literal):
                yield from _constant(v.val, v.aval)
            else:
                yield f"{numbers.setdefault(v, len(numbers))} {v.aval}"

    yield from variables([*jaxpr.constvars, *jaxpr.invars])
    for v, x in zip(jaxpr.constvars, consts, strict=False):
        yield from _constant(x, v.aval)
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        yield from variables([*eqn.invars, *eqn.outvars])
        if is_expandable(eqn):
            yield from _parts(expansion(eqn))
        for key, value in eqn.params.items():
            # A custom rule has been applied by now, and its functions are new in every trace.
            if key == "call_jaxpr" or "call_jaxpr" not in eqn.params:
                yield key
                yield from _parameter(value)
    yield from variables(jaxpr.outvars)


def _parameter(value: Any) -> Iterator[Any]:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        yield from _parts(value)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _parameter(item)
    elif isinstance(value, np.ndarray | jax.Array):
        yield from _constant(value, jax.typeof(value))
    else:
        yield repr(value)


def _constant(array: Any, aval: Any) -> Iterator[Any]:
    known = Value.of(array, aval).known
    yield str(aval)
    yield "unknown" if known is None else np.ascontiguousarray(known).reshape(-1).view(np.uint8)
