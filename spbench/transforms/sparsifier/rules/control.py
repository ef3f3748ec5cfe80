"""Loops and branches. Operands that do not change are closed over, and stay as they are."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...jaxprs import Jaxpr, JaxprEqn, ShapedArray, aval_of, scan_counts
from ..densify import Densifier
from ..entries import merge, nothing, placed, union, values_on
from ..interpreter import Results, Sparsifier, conformed
from ..keys import covers
from ..rehearsal import arrays_of, holding, rehearsed
from ..values import Held, Lazy, Sparse, Unfilled, bare, is_zero
from .positions.shapes import item_at

_Turn = Callable[[Sequence[Held], jax.Array], Sequence[Held]]  # Of the state and the step.
_Arrays = list[jax.Array]
_WIDENINGS = 2  # A pattern that still grows after these is taken to grow on every turn.


class _Carry:
    """A loop's state. An array stays sparse in it if its pattern comes to a fixed point."""

    def __init__(self, dense: Densifier, eqn: JaxprEqn, state: Sequence[Held], turn: _Turn) -> None:
        self._dense = functools.partial(dense, eqn=eqn)
        self._types = [aval_of(variable) for variable in eqn.outvars]

        def entering(x: Held) -> Unfilled:
            if isinstance(x, Lazy) and is_zero(x) and len(x.shape) > 1:  # It may collect entries.
                return nothing(x.shape, x.dtype)
            x = dense.unfilled(x, eqn)
            return merge(x) if isinstance(x, Sparse) else x

        def unfilled_turn(inputs: Sequence[Any]) -> list[Unfilled]:
            return [bare(dense.unfilled(x, eqn)) for x in turn(inputs[:-1], inputs[-1])]

        self._state = list(map(entering, state))
        widenings = 0 if eqn.effects else _WIDENINGS
        # One array that grows or goes dense can take others with it.
        while any(isinstance(x, Sparse) for x in self._state):
            results = rehearsed(dense, unfilled_turn, self._inputs())
            pairs = {
                i: (old, results[i]) for i, old in enumerate(self._state) if isinstance(old, Sparse)
            }
            lost = [i for i, (_, new) in pairs.items() if not isinstance(new, Sparse)]
            grown = [i for i in pairs if i not in lost and not covers(*pairs[i])]
            if lost or (grown and not widenings):
                for i in lost or grown:
                    self._state[i] = self._dense(self._state[i])
            elif grown:
                widenings -= 1
                with dense.rehearsal():
                    self._widen(grown, unfilled_turn)
            else:
                for i, (old, new) in pairs.items():
                    self._state[i] = dataclasses.replace(old, built=old.built and new.built)
                break
        self.initial = self.packed(self._state)

    def _inputs(self) -> list[Unfilled]:
        return [*self._state, jnp.int32(0)]

    def _widen(
        self, grown: Sequence[int], turn: Callable[[Sequence[Unfilled]], Sequence[Any]]
    ) -> None:
        """Makes room for the positions that a turn adds. Under jit, only they are computed."""

        def patterns(arrays: _Arrays) -> list[Sparse]:
            results = turn(holding(self._inputs(), arrays))
            return [results[i].holding(jnp.zeros(results[i].nse, np.float32)) for i in grown]

        for i, new in zip(grown, jax.jit(patterns)(arrays_of(self._inputs())), strict=True):
            old = cast(Sparse, self._state[i])
            wider = union([old, new])
            self._state[i] = dataclasses.replace(
                wider.holding(values_on(old, wider)), built=old.built
            )

    def packed(self, values: Sequence[Held]) -> _Arrays:
        return [
            conformed(old.holding(values_on(new, old)), aval).values
            if isinstance(old, Sparse)
            else conformed(self._dense(new), aval)
            for old, new, aval in zip(self._state, values, self._types, strict=False)
        ]

    def unpacked(self, arrays: _Arrays) -> list[Unfilled]:
        return holding(self._state, arrays)


def _merged(x: Held) -> Held:
    """Merged once before a loop, and not on every turn. Under jit it is dropped if unused."""
    return merge(x) if isinstance(x, Sparse) else x


def _while(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    if eqn.params["cond_jaxpr"].out_avals[0].shape:  # Under vmap, items stop at different turns.
        return NotImplemented
    split = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
    constants = [_merged(x) for x in operands[: split[1]]]

    def turn(state: Sequence[Held]) -> list[Held]:
        return interpreter.run(eqn.params["body_jaxpr"], [*constants[split[0] :], *state])

    def goes_on(arrays: _Arrays) -> jax.Array:
        arguments = [*constants[: split[0]], *carry.unpacked(arrays)]
        return interpreter.dense(interpreter.run(eqn.params["cond_jaxpr"], arguments)[0], eqn)

    carry = _Carry(interpreter.dense, eqn, operands[split[1] :], lambda state, _: turn(state))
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
    carry = _Carry(interpreter.dense, eqn, initial, lambda s, step: turn(s, step)[:n_carry])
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
    axes, stored = Sparse(
        y.values, y.indices.reshape(length * nse, len(y.shape)), y.shape
    ).coordinates()
    steps = jnp.repeat(jnp.arange(length), nse)
    stacked = placed(y.values.ravel(), [steps, *axes], stored, (length, *y.shape))
    return dataclasses.replace(stacked, built=y.built)


def _cond(interpreter: Sparsifier, eqn: JaxprEqn, index: jax.Array, *operands: Held) -> Results:
    if platforms := eqn.params.get("branches_platforms"):
        # lax.switch would lower every platform's branch. Mosaic's is for Pallas kernels alone.
        pairs = zip(eqn.params["branches"], platforms, strict=True)
        usable = [branch for branch, names in pairs if names != ("mosaic",)]
        return interpreter.run(usable[0], operands) if len(usable) == 1 else NotImplemented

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
            key, merged = (column[0].key, column[0].merged) if same else (object(), False)
            built = all(item.built for item in column)
            x = Sparse(x[0], x[1], aval_of(variable).shape, key, merged, built=built)
        outputs.append(x)
    return outputs


RULES = {"cond": _cond, "scan": _scan, "while": _while}
