"""Reading jaxprs, the same way on every supported JAX."""

from collections.abc import Collection, Sequence
from typing import Any

from jax.extend import core

# Primitives that only run the jaxpr which they hold.
CALLS = ("jit", "call", "closed_call", "eval_jaxpr")


def called_jaxpr(eqn: Any) -> Any:
    return eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]


def live_equations(jaxpr: Any) -> list[tuple[Any, set[Any]]]:
    """The equations that the results need, each with the variables that it is the last to read."""
    needed = {v for v in jaxpr.outvars if not isinstance(v, core.Literal)}
    live = []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or needed.intersection(eqn.outvars):
            reads = {v for v in eqn.invars if not isinstance(v, core.Literal)}
            live.append((eqn, reads - needed))
            needed |= reads
    return live[::-1]


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""

    # The parameters that give these counts differ between JAX versions. The ranks do not.
    def scanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(v.aval.shape != aval.shape for v, aval in zip(outer, inner, strict=True))

    body = eqn.params["jaxpr"]
    carried = len(eqn.outvars) - scanned(eqn.outvars, body.out_avals)
    return len(eqn.invars) - scanned(eqn.invars, body.in_avals) - carried, carried


def uses(jaxpr: Any, names: Collection[str]) -> bool:
    """Whether one of these primitives appears in it, at any depth."""
    return any(
        eqn.primitive.name in names
        or any(uses(inner, names) for inner in core.jaxprs_in_params(eqn.params))
        for eqn in jaxpr.eqns
    )
