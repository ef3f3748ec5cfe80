"""Functions with derivative rules of their own, and the primitives of Equinox and lineax.

A rule is reached by differentiating the dense call, and is then itself run sparsely. It need not
keep to the function's pattern, so it is rehearsed first, to see which results may stay sparse.
"""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values, zero_from_primal

from ....kernels.primitives.entries import transposable
from ....kernels.promotion import lenient
from ... import jaxprs
from ...jaxprs import Jaxpr, JaxprEqn, Shape, ShapedArray, Site, aval_of, bound, shape_of
from ...linear import linear_call
from ..blame import culprit
from ..entries import merge, values_on
from ..interpreter import Results, Sparsifier
from ..keys import covers
from ..lazy import leaves_of, with_leaves
from ..rehearsal import arrays_of, holding, rehearsed
from ..values import (
    Dense,
    Held,
    Lazy,
    Sparse,
    Unfilled,
    bare,
    evaluated,
    is_concrete,
    is_zero,
    unless_shown,
)
from .elementwise import fill_of
from .pointwise import pointwise

_Arrays = Sequence[jax.Array]
_Values = Sequence[Unfilled]
# A rule may call its own function, whose rule would be rehearsed in turn.
_rehearsing = contextvars.ContextVar("rehearsing", default=False)


class _Custom:
    """A call, as a function of those operands that are traced or sparse."""

    def __init__(
        self,
        interpreter: Sparsifier,
        eqn: JaxprEqn,
        body: Jaxpr,
        operands: Sequence[Held],
        keeps_fills: bool = False,
    ) -> None:
        self._interpreter, self._eqn, self._body = interpreter, eqn, body
        self._site = interpreter.dense.site(eqn)
        self._keeps_fills = keeps_fills
        self.operands = [x if keeps_fills and _has_parts(x) else self._plain(x) for x in operands]
        parts = list(map(_parts, self.operands))
        self._counts, self.arguments = list(map(len, parts)), [x for own in parts for x in own]
        self._types = [
            _type_of(x) if _has_parts(whole) else aval_of(v)
            for whole, v, own in zip(self.operands, eqn.invars, parts, strict=True)
            for x in own
        ]
        self._out_types = [aval_of(v) for v in eqn.outvars]
        self._keys: dict[int, Hashable] = {}
        self._made_dense: set[int] = set()
        self._fills: dict[int, tuple[Shape, Site]] = {}
        # The arguments and results that a derivative can reach.
        arrays = arrays_of(self.arguments)
        self.inputs = [i for i in _floats(self._types) if not is_concrete(arrays[i])]
        self.outputs = _floats(self._out_types)

    def sparsely(self, *arguments: Unfilled) -> _Values:
        results = list(map(self._result, self._run(self._body, self._all(arguments))))
        for i, x in enumerate(results):
            if i in self._made_dense:
                results[i] = self._interpreter.dense(x, self._eqn)
            elif isinstance(x, Sparse):  # JAX wants the same pytree from every trace.
                if i in self._fills:  # One that is zero this time may still have a tangent.
                    shape, blame = self._fills[i]
                    fill = jnp.broadcast_to(jnp.asarray(fill_of(x)), shape)
                    x = dataclasses.replace(x, fill=fill, blame=blame)
                results[i] = dataclasses.replace(x, key=self._keys.setdefault(i, x.key))
        return results

    def plan(self, strays: Callable[[_Values, _Values], Sequence[int]]) -> Sequence[int]:
        """Makes dense the results whose derivatives leave their pattern, and gives the rest."""
        if not self.inputs or _rehearsing.get() or not any(t.ndim for t in self._out_types):
            return ()
        dense = self._interpreter.dense
        stranded: list[int] = []

        def rehearse(arguments: _Values) -> None:
            results = self.sparsely(*arguments)
            sparse = {i: x for i in self.outputs if isinstance(x := results[i], Sparse)}
            stray = strays(arguments, results) if sparse else ()
            self._fills = {
                i: (x.fill.shape, x.blame) for i, x in sparse.items() if x.fill is not None
            }
            stranded.extend(i for i in stray if not dense.allows(sparse[i]))
            self._made_dense = {i for i in self.outputs if i not in sparse or i in stray}
            self._made_dense.difference_update(stranded)

        token = _rehearsing.set(True)
        try:
            rehearsed(dense, rehearse, self.arguments)
        finally:
            _rehearsing.reset(token)
            self._keys.clear()
        return stranded

    def pushed(self, primals: _Values, inputs: Sequence[int], changes: _Arrays) -> list[Held]:
        """The tangents of `outputs`, given those of the arrays of `inputs`."""

        def densely(primals: _Arrays, changes: _Arrays) -> _Arrays:
            chosen = [primals[i] for i in inputs]
            return jax.jvp(self._of(primals, inputs, self.outputs), chosen, list(changes))[1]

        jaxpr = jax.make_jaxpr(densely)(self._types, [self._types[i] for i in inputs])
        return self._run_rule(jaxpr, [*primals, *holding([primals[i] for i in inputs], changes)])

    def pulled(
        self, primals: _Values, inputs: Sequence[int], changes: Mapping[int, Held]
    ) -> _Arrays:
        """The cotangents of the arrays of `inputs`, given those of some results, by place."""
        outputs = list(changes)

        def densely(primals: _Arrays, changes: _Arrays) -> _Arrays:
            chosen = [primals[i] for i in inputs]
            return jax.vjp(self._of(primals, inputs, outputs), *chosen)[1](list(changes))

        jaxpr = jax.make_jaxpr(densely)(self._types, [self._out_types[i] for i in outputs])
        pairs = zip(inputs, self._run_rule(jaxpr, [*primals, *changes.values()]), strict=True)
        return [self.on(primals[i], change) for i, change in pairs]

    def on(self, primal: Unfilled, change: Held) -> Any:
        """A tangent or cotangent, as that of its primal's array."""
        if isinstance(primal, Sparse):
            values = values_on(change, primal)
            if primal.fill is None:
                return values
            return values, jnp.broadcast_to(
                jnp.asarray(fill_of(change), primal.dtype), primal.fill.shape
            )
        return self._interpreter.dense(change, self._eqn)

    def refusal(self) -> ValueError:
        return ValueError(
            "sparsify: a custom derivative rule needs the elements that its function's sparse "
            f"result does not store{culprit(self._site).at}. That result cannot be made dense, "
            'for want of memory or under on_dense="error". Keep the rule to its pattern.'
        )

    def _of(
        self, primals: _Arrays, inputs: Sequence[int], outputs: Sequence[int]
    ) -> Callable[..., _Arrays]:
        def call(*chosen: jax.Array) -> _Arrays:
            given = dict(zip(inputs, chosen, strict=True))
            # The sparse operands are all among the arguments, and so have been replaced.
            operands = map(evaluated, self._all([given.get(i, x) for i, x in enumerate(primals)]))  # type: ignore[arg-type]
            results = bound(self._eqn, list(operands))
            return [results[i] for i in outputs]

        return call

    def _run(self, jaxpr: Jaxpr, arguments: Sequence[Held]) -> list[Held]:
        with self._interpreter.dense.inside(*self._site):  # JAX calls a rule long after.
            return self._interpreter.run(jaxpr, arguments)

    def _run_rule(self, jaxpr: Jaxpr, arguments: Sequence[Held]) -> list[Held]:
        dense = self._interpreter.dense
        with dense.inside(*self._site):
            results = map(unless_shown, self._interpreter.watching(jaxpr).run(jaxpr, arguments))
            return [
                dense(x, self._eqn) if isinstance(x, Sparse) and x.doubt else x for x in results
            ]

    def _plain(self, x: Held) -> Unfilled:
        x = self._interpreter.dense.unfilled(x, self._eqn)
        return bare(merge(x)) if isinstance(x, Sparse) else x

    def _result(self, x: Held) -> Unfilled:
        x = x if self._eqn.outvars[0] in self._interpreter.watched else unless_shown(x)
        if (
            self._keeps_fills
            and isinstance(x, Sparse)
            and not x.doubt
            and isinstance(x.fill, jax.Array | np.ndarray)
        ):
            return dataclasses.replace(x.holding(x.values), fill=jnp.asarray(x.fill), blame=x.blame)
        return self._plain(x)

    def _all(self, arguments: _Values) -> list[Held]:
        rest = iter(arguments)
        pairs = zip(self.operands, self._counts, strict=True)
        return [_from_parts(x, list(itertools.islice(rest, count))) for x, count in pairs]


def _has_parts(x: Held) -> bool:
    return isinstance(x, Lazy) or (isinstance(x, Sparse) and x.fill is not None and not x.doubt)


def _parts(x: Held) -> list[Unfilled]:
    """What is traced or sparse in it. With a background: its values, where they lie, and that."""
    if not isinstance(x, Sparse):
        return [*leaves_of(x)]
    if x.fill is None:
        return [x]
    return [x.holding(x.values), x.holding(np.ones(x.nse, bool)), *leaves_of(x.fill)]  # type: ignore[arg-type]


def _from_parts(x: Held, parts: _Values) -> Held:
    """The inverse of `_parts`, for the same parts again or for dense arrays in their place."""
    if not isinstance(x, Sparse):
        given = {id(old): new for old, new in zip(leaves_of(x), parts, strict=True)}
        return with_leaves(x, lambda leaf: given.get(id(leaf), leaf))  # type: ignore[arg-type, return-value]
    if x.fill is None:
        return parts[0]
    values, is_stored, *rest = parts
    fill = cast(Dense, _from_parts(x.fill, rest))
    if isinstance(values, Sparse):
        return dataclasses.replace(values, fill=fill, blame=x.blame)
    whole = evaluated(fill)
    whole = np.asarray(whole).reshape(()) if is_concrete(whole) and np.size(whole) == 1 else whole  # type: ignore[assignment]
    return jnp.where(is_stored, values, jnp.asarray(whole, x.dtype))  # type: ignore[arg-type]


def _type_of(x: Unfilled) -> ShapedArray:
    return jax.typeof(x.values).update(shape=x.shape) if isinstance(x, Sparse) else jax.typeof(x)


def _floats(xs: Sequence[ShapedArray]) -> list[int]:
    return [i for i, x in enumerate(xs) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _no_tangent(x: jax.Array) -> jax.Array:
    if isinstance(x, jax.Array):  # Inside shard_map, its type must vary as x's does.
        return zero_from_primal(x)
    return cast(jax.Array, np.zeros(shape_of(x), jax.dtypes.float0))


def _shaped_as(primals: _Values, changes: dict[int, Any]) -> list[Unfilled]:
    """Tangents with their primals' pytrees, from those of their arrays. Others are zero.

    That of a primal with a fill is a pair.
    """
    found = []
    for i, primal in enumerate(primals):
        (array, *indices), structure = jax.tree.flatten(primal)
        change = changes[i] if i in changes else _no_tangent(array)
        change, *fill = change if isinstance(change, tuple) else (change,)
        tangent = jax.tree.unflatten(structure, [change, *map(_no_tangent, indices)])
        found.append(dataclasses.replace(tangent, fill=fill[0]) if fill else tangent)
    return found


def _leaves_pattern(result: Unfilled, change: Held) -> bool:
    if not isinstance(result, Sparse):
        return False
    if isinstance(change, Sparse) and not covers(result, change):
        return True
    if result.fill is None:
        return not is_zero(change)
    fill = fill_of(change)
    return (
        fill is None or np.broadcast_shapes(np.shape(fill), result.fill.shape) != result.fill.shape
    )


def _forwards(custom: _Custom, opaque: bool = False) -> Results:
    """With `opaque`, JAX cannot transpose the rule's sparse program, and is given its transpose."""
    function = jax.custom_jvp(custom.sparsely)

    def strays(primals: _Values, results: _Values) -> list[int]:
        # A rule that fails here fails again if it is ever used.
        with contextlib.suppress(Exception):
            arrays = arrays_of([primals[i] for i in custom.inputs])
            changes = custom.pushed(primals, custom.inputs, arrays)
            pairs = zip(custom.outputs, changes, strict=True)
            return [i for i, change in pairs if _leaves_pattern(results[i], change)]
        return []

    @lenient()
    def rule(primals: _Values, tangents: _Values) -> tuple[_Values, _Values]:
        results, arrays = function(*primals), arrays_of(tangents)
        inputs = [i for i in custom.inputs if not isinstance(arrays[i], SymbolicZero)]
        outputs = [results[i] for i in custom.outputs]

        def push(saved: tuple[_Values, _Values], changes: _Arrays) -> _Arrays:
            with transposable(True):
                pairs = list(zip(saved[1], custom.pushed(saved[0], inputs, changes), strict=True))
                if any(_leaves_pattern(*pair) for pair in pairs):
                    raise custom.refusal()
                return [custom.on(*pair) for pair in pairs]

        def pull(saved: tuple[_Values, _Values], changes: _Arrays) -> _Arrays:
            given = dict(zip(custom.outputs, holding(saved[1], changes), strict=True))
            return custom.pulled(saved[0], inputs, given)

        linear = functools.partial(linear_call, push, pull) if opaque else push
        changes = linear((primals, outputs), [arrays[i] for i in inputs])
        return results, _shaped_as(results, dict(zip(custom.outputs, changes, strict=True)))

    custom.plan(strays)
    function.defjvp(rule, symbolic_zeros=True)
    return function(*custom.arguments)


def _custom_jvp(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    if (found := pointwise(interpreter, eqn, *operands)) is not NotImplemented:
        return [found]
    body = jaxprs.called_jaxpr(eqn)
    return _forwards(_Custom(interpreter, eqn, body, operands, keeps_fills=True))


def _foreign(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    if (body := jaxprs.implementation(eqn)) is None:
        return NotImplemented
    return _forwards(_Custom(interpreter, eqn, body, operands), jaxprs.uses(body, ["while"]))


def _custom_vjp(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    custom = _Custom(interpreter, eqn, jaxprs.called_jaxpr(eqn), operands)
    function = jax.custom_vjp(custom.sparsely)
    # JAX refuses to differentiate what a custom_vjp function closes over.
    closed = sum(not is_concrete(x) for x in custom.operands[: eqn.params["num_consts"]])
    inputs, is_rehearsed = [i for i in custom.inputs if i >= closed], True

    def strays(primals: _Values, results: _Values, inputs: Sequence[int] = inputs) -> list[int]:
        """A sparse result's cotangent is known on its pattern alone. Does the rule read more?"""
        outputs = {i: results[i] for i in custom.outputs}

        def pull(backgrounds: _Arrays) -> _Arrays:
            changes = {
                i: dataclasses.replace(x, fill=fill, blame=(eqn,)) if isinstance(x, Sparse) else x
                for (i, x), fill in zip(outputs.items(), backgrounds, strict=True)
            }
            return custom.pulled(primals, inputs, changes)

        try:
            zeros = [jnp.zeros((), x.dtype) for x in outputs.values()]
            read = jaxprs.read_arguments(jax.make_jaxpr(pull)(zeros))
        except MemoryError:
            read = [isinstance(x, Sparse) for x in outputs.values()]
        return [i for i, is_read in zip(outputs, read, strict=True) if is_read]

    def strays_if_known(primals: _Values, results: _Values) -> list[int]:
        """A rule may refuse to be differentiated by all of its operands, as Equinox's do."""
        nonlocal is_rehearsed
        try:
            return strays(primals, results)
        except Exception:
            is_rehearsed = False
            return []

    def forward(*given: Any) -> tuple[_Values, tuple[_Values, _Values, dict[int, None]]]:
        primals = custom_vjp_primal_tree_values(given)
        results, arrays = function(*primals), arrays_of(given)
        # As keys, the places of the operands that vary stay static.
        varying = dict.fromkeys(i for i in inputs if cast(Any, arrays[i]).perturbed)
        return results, (primals, results, varying)

    @lenient()
    def backward(saved: Any, cotangents: _Values) -> tuple[Unfilled, ...]:
        (primals, results, varying), arrays = saved, arrays_of(cotangents)
        if stranded or (not is_rehearsed and strays(primals, results, list(varying))):
            raise custom.refusal()
        outputs = [i for i in custom.outputs if not isinstance(arrays[i], SymbolicZero)]
        changes = holding([results[i] for i in outputs], [arrays[i] for i in outputs])
        found = custom.pulled(primals, list(varying), dict(zip(outputs, changes, strict=True)))
        return tuple(_shaped_as(primals, dict(zip(varying, found, strict=True))))

    stranded = custom.plan(strays_if_known)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*custom.arguments)


RULES = {
    "custom_jvp_call": _custom_jvp,
    "custom_vjp_call": _custom_vjp,
    jaxprs.GUARD: lambda interpreter, eqn, x: x,
    **dict.fromkeys(jaxprs.FOREIGN, _foreign),
}
