"""Loops and branches. Operands that do not change are closed over, and stay as they are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...jaxprs import scan_counts
from ..entries import merge, merged_key, placed
from ..values import Sparse, bare, is_zero
from .shapes import window, with_axes


class _Carry:
    """A loop's state. An array stays sparse in it if each turn keeps its pattern."""

    def __init__(
        self, interpreter: Any, eqn: Any, initial: Sequence[Any], turn: Callable[..., Sequence[Any]]
    ) -> None:
        self._dense = functools.partial(interpreter.dense, eqn=eqn)
        self._unfilled = functools.partial(interpreter.dense.unfilled, eqn=eqn)
        self._types = [variable.aval for variable in eqn.outvars]
        self._conformed = interpreter.conformed
        self._state = [_merged(self._unfilled(x)) for x in initial]
        # One array going dense can take others with it.
        while any(isinstance(x, Sparse) for x in self._state):
            with interpreter.dense.rehearsal():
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

    def packed(self, values: Sequence[Any]) -> list[Any]:
        return [
            self._conformed(merge(new), aval).values
            if isinstance(old, Sparse)
            else self._conformed(self._dense(new), aval)
            for old, new, aval in zip(self._state, values, self._types, strict=False)
        ]

    def unpacked(self, arrays: Sequence[Any]) -> list[Any]:
        return [
            old.holding(array) if isinstance(old, Sparse) else array
            for old, array in zip(self._state, arrays, strict=True)
        ]


def _merged(x: Any) -> Any:
    """Merged once before a loop, and not on every turn. Under jit it is dropped if unused."""
    return merge(x) if isinstance(x, Sparse) else x


def _while(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    split = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
    constants = [_merged(x) for x in operands[: split[1]]]

    def turn(state: Sequence[Any]) -> list[Any]:
        return interpreter.run(eqn.params["body_jaxpr"], [*constants[split[0] :], *state])

    def goes_on(arrays: Sequence[Any]) -> Any:
        arguments = [*constants[: split[0]], *carry.unpacked(arrays)]
        return interpreter.dense(interpreter.run(eqn.params["cond_jaxpr"], arguments)[0], eqn)

    carry = _Carry(interpreter, eqn, operands[split[1] :], turn)
    if eqn.params["cond_jaxpr"].out_avals[0].shape:  # Under vmap, items stop at different turns.
        return NotImplemented
    final = lax.while_loop(goes_on, lambda s: carry.packed(turn(carry.unpacked(s))), carry.initial)
    return carry.unpacked(final)


def _scan(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    n_constants, n_carry = scan_counts(eqn)
    first_x = n_constants + n_carry
    constants = [_merged(x) for x in operands[:n_constants]]
    xs = [interpreter.dense.unfilled(x, eqn) for x in operands[first_x:]]
    if not length:
        return NotImplemented

    def turn(state: Sequence[Any], step: Any) -> list[Any]:
        return interpreter.run(body, [*constants, *state, *(_item(x, step) for x in xs)])

    def body_of_arrays(arrays: Sequence[Any], step: Any) -> tuple[Any, Any]:
        results = turn(carry.unpacked(arrays), step)
        ys = [interpreter.dense.unfilled(y, eqn) for y in results[n_carry:]]
        return carry.packed(results[:n_carry]), [bare(y) for y in ys]

    initial = operands[n_constants:first_x]
    carry = _Carry(interpreter, eqn, initial, lambda state: turn(state, jnp.int32(0))[:n_carry])
    options = {name: eqn.params[name] for name in ("reverse", "unroll")}
    final, ys = lax.scan(body_of_arrays, carry.initial, jnp.arange(length), **options)
    return [*carry.unpacked(final), *map(_stacked, ys)]


def _item(x: Any, step: Any) -> Any:
    if not isinstance(x, Sparse):
        return lax.dynamic_index_in_dim(x, step, keepdims=False)
    slab = window(x, [step, *[0] * (len(x.shape) - 1)], (1, *x.shape[1:]))
    return with_axes(slab, range(1, len(x.shape)))


def _stacked(y: Any) -> Any:
    if not isinstance(y, Sparse):
        return y
    length, nse = y.values.shape
    axes, stored = Sparse(
        y.values.ravel(), y.indices.reshape(-1, len(y.shape)), y.shape
    ).coordinates()
    steps = jnp.repeat(jnp.arange(length), nse)
    return placed(y.values.ravel(), [steps, *axes], stored, (length, *y.shape))


def _cond(interpreter: Any, eqn: Any, index: Any, *operands: Any) -> Any:
    if eqn.params.get("branches_platforms"):  # lax.switch would lower every platform's branch.
        return NotImplemented

    def results(branch: Any) -> list[Any]:
        found = interpreter.run(branch, operands)
        return [
            None if is_zero(x) and not isinstance(x, Sparse) else interpreter.dense.unfilled(x, eqn)
            for x in found
        ]

    with interpreter.dense.rehearsal():
        forms = [jax.eval_shape(functools.partial(results, b)) for b in eqn.params["branches"]]
    # A result is sparse if it is sparse or zero on every branch. Shorter ones are padded.
    given = [[x for x in column if x is not None] for column in zip(*forms, strict=True)]
    rooms = [
        max(x.nse for x in column)
        if column and all(isinstance(x, Sparse) for x in column)
        else None
        for column in given
    ]

    def alike(x: Any, room: int | None, aval: Any) -> Any:
        if room is None:
            x = jnp.zeros(aval.shape, aval.dtype) if x is None else interpreter.dense(x, eqn)
            return interpreter.conformed(x, aval)
        values = jnp.zeros(room, aval.dtype)
        indices = jnp.broadcast_to(np.array(aval.shape, np.int32), (room, aval.ndim))
        if x is not None:
            values, indices = values.at[: x.nse].set(x.values), indices.at[: x.nse].set(x.indices)
        return [
            interpreter.conformed(Sparse(array, indices, ()), aval).values
            for array in (values, indices)
        ]

    def run(branch: Any) -> list[Any]:
        triples = zip(results(branch), rooms, eqn.outvars, strict=True)
        return [alike(x, room, variable.aval) for x, room, variable in triples]

    chosen = lax.switch(index, [functools.partial(run, b) for b in eqn.params["branches"]])
    outputs = []
    for place, (x, column, variable) in enumerate(zip(chosen, given, eqn.outvars, strict=True)):
        if rooms[place] is not None:
            same = len(column) == len(forms) and len({item.key for item in column}) == 1
            pattern = (column[0].key, column[0].merged) if same else ()
            x = Sparse(x[0], x[1], variable.aval.shape, *pattern)
        outputs.append(x)
    return outputs


RULES = {"cond": _cond, "scan": _scan, "while": _while}
