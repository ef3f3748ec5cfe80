"""Loops and branches. Operands that do not change are closed over, and stay as they are."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...jaxprs import Jaxpr, JaxprEqn, ShapedArray, aval_of, scan_counts
from ..densify import Densifier
from ..entries import merge, merged_key, placed
from ..interpreter import Results, Sparsifier, conformed
from ..values import Held, Sparse, Unfilled, bare, is_zero
from .shapes import item_at

_Turn = Callable[[Sequence[Held]], Sequence[Held]]
_Arrays = list[jax.Array]


class _Carry:
    """A loop's state. An array stays sparse in it if each turn keeps its pattern."""

    def __init__(self, dense: Densifier, eqn: JaxprEqn, state: Sequence[Held], turn: _Turn) -> None:
        self._dense = functools.partial(dense, eqn=eqn)
        self._unfilled = functools.partial(dense.unfilled, eqn=eqn)
        self._types = [aval_of(variable) for variable in eqn.outvars]
        self._state = [_merged(self._unfilled(x)) for x in state]
        # One array going dense can take others with it.
        while any(isinstance(x, Sparse) for x in self._state):
            with dense.rehearsal():
                results = jax.eval_shape(lambda: [self._unfilled(x) for x in turn(self._state)])
            lost = [
                isinstance(old, Sparse)
                and not (isinstance(new, Sparse) and merged_key(new) == old.key)
                for old, new in zip(self._state, results, strict=True)
            ]
            if not any(lost):
                break
            self._state = [
                self._dense(x) if gone else x for x, gone in zip(self._state, lost, strict=True)
            ]
        self.initial = self.packed(self._state)

    def packed(self, values: Sequence[Held]) -> _Arrays:
        return [
            conformed(merge(cast(Sparse, new)), aval).values
            if isinstance(old, Sparse)
            else conformed(self._dense(new), aval)
            for old, new, aval in zip(self._state, values, self._types, strict=False)
        ]

    def unpacked(self, arrays: _Arrays) -> list[Held]:
        return [
            old.holding(array) if isinstance(old, Sparse) else array
            for old, array in zip(self._state, arrays, strict=True)
        ]


def _merged(x: Held) -> Held:
    """Merged once before a loop, and not on every turn. Under jit it is dropped if unused."""
    return merge(x) if isinstance(x, Sparse) else x


def _while(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    split = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
    constants = [_merged(x) for x in operands[: split[1]]]

    def turn(state: Sequence[Held]) -> list[Held]:
        return interpreter.run(eqn.params["body_jaxpr"], [*constants[split[0] :], *state])

    def goes_on(arrays: _Arrays) -> jax.Array:
        arguments = [*constants[: split[0]], *carry.unpacked(arrays)]
        return interpreter.dense(interpreter.run(eqn.params["cond_jaxpr"], arguments)[0], eqn)

    carry = _Carry(interpreter.dense, eqn, operands[split[1] :], turn)
    if eqn.params["cond_jaxpr"].out_avals[0].shape:  # Under vmap, items stop at different turns.
        return NotImplemented
    final = lax.while_loop(goes_on, lambda s: carry.packed(turn(carry.unpacked(s))), carry.initial)
    return carry.unpacked(final)


def _scan(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    n_constants, n_carry = scan_counts(eqn)
    first_x = n_constants + n_carry
    constants = [_merged(x) for x in operands[:n_constants]]
    xs = [interpreter.dense.unfilled(x, eqn) for x in operands[first_x:]]
    if not length:
        return NotImplemented

    def turn(state: Sequence[Held], step: jax.Array) -> list[Held]:
        return interpreter.run(body, [*constants, *state, *(_item(x, step) for x in xs)])

    def on_arrays(arrays: _Arrays, step: jax.Array) -> tuple[_Arrays, list[Unfilled]]:
        results = turn(carry.unpacked(arrays), step)
        ys = [interpreter.dense.unfilled(y, eqn) for y in results[n_carry:]]
        return carry.packed(results[:n_carry]), [bare(y) for y in ys]

    initial = operands[n_constants:first_x]
    carry = _Carry(interpreter.dense, eqn, initial, lambda s: turn(s, jnp.int32(0))[:n_carry])
    options = {name: eqn.params[name] for name in ("reverse", "unroll")}
    final, ys = lax.scan(on_arrays, carry.initial, jnp.arange(length), **options)
    return [*carry.unpacked(final), *map(_stacked, ys)]


def _item(x: Unfilled, step: jax.Array) -> Held:
    if isinstance(x, Sparse):
        return item_at(x, 0, step)
    return lax.dynamic_index_in_dim(x, step, keepdims=False)


def _stacked(y: Unfilled) -> Unfilled:
    if not isinstance(y, Sparse):
        return y
    length, nse = y.values.shape
    axes, stored = Sparse(y.values, y.indices.reshape(-1, len(y.shape)), y.shape).coordinates()
    steps = jnp.repeat(jnp.arange(length), nse)
    return placed(y.values.ravel(), [steps, *axes], stored, (length, *y.shape))


def _cond(interpreter: Sparsifier, eqn: JaxprEqn, index: jax.Array, *operands: Held) -> Results:
    if eqn.params.get("branches_platforms"):  # lax.switch would lower every platform's branch.
        return NotImplemented

    def results(branch: Jaxpr) -> list[Unfilled | None]:
        found = interpreter.run(branch, operands)
        return [
            None if is_zero(x) and not isinstance(x, Sparse) else interpreter.dense.unfilled(x, eqn)
            for x in found
        ]

    with interpreter.dense.rehearsal():
        forms = [jax.eval_shape(functools.partial(results, b)) for b in eqn.params["branches"]]
    # A result is sparse if it is sparse or zero on every branch. Shorter ones are padded.
    given = [[x for x in column if x is not None] for column in zip(*forms, strict=True)]
    sparse = [bool(column) and all(isinstance(x, Sparse) for x in column) for column in given]
    rooms = [max(x.nse for x in column) if sparse[i] else None for i, column in enumerate(given)]

    def alike(x: Unfilled | None, room: int | None, aval: ShapedArray) -> jax.Array | _Arrays:
        if room is None:
            x = jnp.zeros(aval.shape, aval.dtype) if x is None else interpreter.dense(x, eqn)
            return conformed(x, aval)
        values = jnp.zeros(room, aval.dtype)
        indices = jnp.broadcast_to(np.array(aval.shape, np.int32), (room, aval.ndim))
        if isinstance(x, Sparse):
            values, indices = values.at[: x.nse].set(x.values), indices.at[: x.nse].set(x.indices)
        return [conformed(Sparse(array, indices, ()), aval).values for array in (values, indices)]

    def run(branch: Jaxpr) -> list[jax.Array | _Arrays]:
        triples = zip(results(branch), rooms, eqn.outvars, strict=True)
        return [alike(x, room, aval_of(variable)) for x, room, variable in triples]

    chosen = lax.switch(index, [functools.partial(run, b) for b in eqn.params["branches"]])
    outputs = []
    for place, (x, column, variable) in enumerate(zip(chosen, given, eqn.outvars, strict=True)):
        if sparse[place]:
            same = len(column) == len(forms) and len({item.key for item in column}) == 1
            pattern = (column[0].key, column[0].merged) if same else ()
            x = Sparse(x[0], x[1], aval_of(variable).shape, *pattern)
        outputs.append(x)
    return outputs


RULES = {"cond": _cond, "scan": _scan, "while": _while}
