"""Reading and running jaxprs. Whatever differs between the supported versions of JAX is here."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeGuard, TypeVar, cast

import jax
import numpy as np
from jax.core import AbstractValue, Atom, ShapedArray
from jax.extend import core
from jax.extend.core import JaxprEqn

from ..kernels.operands.layouts import Shape

# Open or closed. Newer JAX has one class for both.
Jaxpr = core.Jaxpr | core.ClosedJaxpr
Site = tuple[JaxprEqn, ...]  # An equation, and then those that called it.
_T = TypeVar("_T")

# Primitives that only run the jaxpr which they hold.
CALLS = ("jit", "call", "closed_call", "eval_jaxpr")
STOCK_PRODUCTS = ("bcoo_dot_general", "bcsr_dot_general")
# Newer JAX holds some operations, such as searchsorted, as one equation until it lowers.
UNEXPANDED = "call_hi_primitive"
# JAX traces a custom_vjp forwards, and refuses only to run this primitive.
REVERSE_ONLY = "custom_lin"
LINEAR = "spbench_linear"
# Equinox's guard against transformations, which are safe once the primitive around it is opened.
GUARD = "nontraceable"
# Primitives of Equinox and lineax, and one of ours, which are written in terms of JAX's own.
FOREIGN = (
    LINEAR,
    "linear_solve",
    "nonbatchable",
    "nondifferentiable_backward",
    "select_if_vmap",
    "unvmap_all",
    "unvmap_any",
    "unvmap_max",
    "maybe_set",
)


class Body(NamedTuple):
    """What `interpret` reads of a jaxpr, for equations that were changed or picked out."""

    invars: Sequence[core.Var]
    outvars: Sequence[Atom]
    eqns: Sequence[JaxprEqn]
    constvars: Sequence[core.Var] = ()
    consts: Sequence[jax.Array] = ()


def called_jaxpr(eqn: JaxprEqn) -> Jaxpr:
    return eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]


def lasting_params(eqn: JaxprEqn) -> dict[str, object]:
    """Leaves out the functions of a custom derivative rule, which are new in every trace."""
    return {"call_jaxpr": eqn.params["call_jaxpr"]} if "call_jaxpr" in eqn.params else eqn.params


def consts_of(jaxpr: Jaxpr | Body) -> Sequence[jax.Array]:
    return getattr(jaxpr, "consts", ())


def aval_of(v: Atom) -> ShapedArray:
    """For a variable that holds an array. JAX's annotation also allows tokens and references."""
    return cast(ShapedArray, v.aval)


def out_aval(eqn: JaxprEqn) -> ShapedArray:
    return aval_of(eqn.outvars[0])


def shape_of(x: object) -> Shape:
    """Of a value or its type. Tokens and Python's numbers count as scalars."""
    return getattr(x, "shape", ())


def is_plain(aval: AbstractValue) -> TypeGuard[ShapedArray]:
    """Whether NumPy can hold it, unlike a random key, a reference or an integer's tangent."""
    dtype = aval.dtype if isinstance(aval, ShapedArray) else None
    return isinstance(dtype, np.dtype) and dtype != jax.dtypes.float0


def interpret(
    jaxpr: Jaxpr | Body,
    arguments: Sequence[_T],
    constant: Callable[[jax.Array, AbstractValue], _T],
    apply: Callable[[JaxprEqn, list[_T]], Sequence[_T]],
) -> list[_T]:
    """Applies the equations that the results need, and drops each value after its last use."""
    scope = {v: constant(x, v.aval) for v, x in zip(jaxpr.constvars, consts_of(jaxpr), strict=True)}
    scope.update(zip(jaxpr.invars, arguments, strict=True))

    def read(v: Atom) -> _T:
        return constant(v.val, v.aval) if isinstance(v, core.Literal) else scope[v]

    for eqn, last_uses in _live_equations(jaxpr):
        scope.update(zip(eqn.outvars, apply(eqn, [read(v) for v in eqn.invars]), strict=True))
        for variable in last_uses:
            del scope[variable]
    return [read(v) for v in jaxpr.outvars]


def _live_equations(jaxpr: Jaxpr | Body) -> list[tuple[JaxprEqn, set[core.Var]]]:
    """The equations that the results need, each with the variables that it is the last to read."""
    needed = {v for v in jaxpr.outvars if not isinstance(v, core.Literal)}
    live = []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or needed.intersection(eqn.outvars):
            reads = {v for v in eqn.invars if not isinstance(v, core.Literal)}
            live.append((eqn, reads - needed))
            needed |= reads
    return live[::-1]


def bound(eqn: JaxprEqn, operands: Sequence[jax.typing.ArrayLike]) -> list[jax.Array]:
    """The results of the equation as it stands, on ordinary arrays."""
    out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def traced_as(eqn: JaxprEqn, function: Callable[..., object]) -> Jaxpr:
    """The jaxpr of a function that takes the equation's operands."""
    return jax.make_jaxpr(function)(*(v.aval for v in eqn.invars))


def expansion(eqn: JaxprEqn) -> Jaxpr | None:
    """What the equation stands for, if it is UNEXPANDED and has only plain arrays."""
    variables = (*eqn.invars, *eqn.outvars)
    if eqn.primitive.name != UNEXPANDED or not all(is_plain(v.aval) for v in variables):
        return None
    return traced_as(eqn, functools.partial(eqn.primitive.to_lojax, **eqn.params))


def implementation(eqn: JaxprEqn) -> Jaxpr | None:
    """What the primitive does outside jit, unless that only binds it again."""
    jaxpr = traced_as(eqn, functools.partial(eqn.primitive.impl, **eqn.params))
    bound_again = (e.params == eqn.params for e in equations(jaxpr) if e.primitive is eqn.primitive)
    return None if any(bound_again) else jaxpr


def read_arguments(jaxpr: Jaxpr) -> list[bool]:
    """Whether the results may depend on each argument."""
    read = {v for _, last_uses in _live_equations(jaxpr) for v in last_uses}
    return [v in read or any(v is out for out in jaxpr.outvars) for v in jaxpr.invars]


def scan_counts(eqn: JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""

    # The parameters that give these counts differ between JAX versions. The ranks do not.
    def scanned(outer: Sequence[Atom], inner: Sequence[ShapedArray]) -> int:
        return sum(aval_of(v).shape != aval.shape for v, aval in zip(outer, inner, strict=True))

    body = eqn.params["jaxpr"]
    carried = len(eqn.outvars) - scanned(eqn.outvars, body.out_avals)
    return len(eqn.invars) - scanned(eqn.invars, body.in_avals) - carried, carried


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """All of them, at any depth."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def with_inner(eqn: JaxprEqn) -> list[JaxprEqn]:
    """The equation, and those inside it at any depth."""
    return [eqn, *(e for inner in core.jaxprs_in_params(eqn.params) for e in equations(inner))]


def uses(jaxpr: Jaxpr, names: Collection[str]) -> bool:
    return any(eqn.primitive.name in names for eqn in equations(jaxpr))
