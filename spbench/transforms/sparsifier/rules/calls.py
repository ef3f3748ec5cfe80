"""Calls: jit, remat, shard_map and so pmap, and the iterative solvers."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from ....kernels.operands.sharded import replicated
from ...jaxprs import CALLS, Jaxpr, JaxprEqn, Shape, aval_of, called_jaxpr
from ..interpreter import Results, Sparsifier
from ..values import Held, Lazy, Sparse, Unfilled, bare
from .positions.shapes import window
from .solves import direct

_Arrays = Sequence[jax.Array]
_Values = Sequence[Unfilled]


def _inline(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    if (found := direct(interpreter, eqn, *operands)) is not NotImplemented:
        return found
    return interpreter.run(called_jaxpr(eqn), operands)


def _remat(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    def body() -> _Values:
        results = interpreter.run(eqn.params["jaxpr"], operands)
        return [
            x
            if isinstance(x, Sparse) and not (x.doubt or isinstance(x.fill, Lazy))
            else interpreter.dense(x, eqn)
            for x in results
        ]

    prevent_cse = bool(np.any(eqn.params["prevent_cse"]))
    return jax.checkpoint(body, prevent_cse=prevent_cse, policy=eqn.params["policy"])()


def _linear_solve(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    """The iterative solvers of jax.scipy.sparse.linalg, whose functions close over the matrix."""
    remaining, jaxprs = iter(operands), eqn.params["jaxprs"]

    def run(jaxpr: Jaxpr, constants: Sequence[Held], xs: _Arrays) -> _Arrays:
        return [interpreter.dense(y, eqn) for y in interpreter.run(jaxpr, [*constants, *xs])]

    def with_extras(solver: Callable[[_Arrays], _Arrays], _: object, b: _Arrays) -> object:
        out = solver(b)
        return out[: len(b)], out[len(b) :]

    matvec, _, *solvers = (
        functools.partial(run, jaxpr, [next(remaining) for _ in range(count)])
        for jaxpr, count in zip(jaxprs, eqn.params["const_lengths"], strict=True)
    )
    b = [interpreter.dense(x, eqn) for x in remaining]
    solve, transpose_solve = (functools.partial(with_extras, solver) for solver in solvers)
    transposed = None if jaxprs.transpose_solve is None else transpose_solve
    x, extras = lax.custom_linear_solve(matvec, b, solve, transposed, has_aux=True)
    return [*x, *extras]


def _shard_map(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    """How many entries fall to each device is not known while tracing, so each gets them all and
    masks the others. `shard` and `pmap` split a concrete matrix for real."""
    params, body = eqn.params, eqn.params["jaxpr"]
    shapes = [aval_of(variable).shape for variable in eqn.outvars]
    operands = tuple(bare(interpreter.dense.unfilled(x, eqn)) for x in operands)

    def corner(spec: PartitionSpec, block: Shape) -> list[jax.Array | int]:
        """Where this device's block begins in the whole array."""
        parts = [*spec, *[None] * (len(block) - len(spec))]
        return [lax.axis_index(p) * n if p else 0 for p, n in zip(parts, block, strict=True)]

    def as_whole(x: Held, spec: PartitionSpec, shape: Shape) -> object:
        """A device's result as a pair: a dense block, or else entries of the whole array."""
        x = interpreter.dense.unfilled(x, eqn)
        if not isinstance(x, Sparse):
            return x, None
        x = window(x, [-at for at in corner(spec, x.shape)], shape)
        assert isinstance(x, Sparse)
        return None, (x.values, x.indices)

    def local(*arguments: Unfilled) -> list[object]:
        blocks = [
            window(x, corner(spec, v.aval.shape), v.aval.shape) if isinstance(x, Sparse) else x
            for x, spec, v in zip(arguments, params["in_specs"], body.invars, strict=True)
        ]
        return list(map(as_whole, interpreter.run(body, blocks), params["out_specs"], shapes))

    in_specs = tuple(
        PartitionSpec() if isinstance(x, Sparse) else spec
        for x, spec in zip(operands, params["in_specs"], strict=True)
    )
    # A sparse result is the entries of all the devices that hold a part of it, end to end.
    out_specs = [
        (spec, PartitionSpec(tuple(jax.tree.leaves(tuple(spec))) or None))
        for spec in params["out_specs"]
    ]
    mapped = jax.shard_map(
        local,
        mesh=params["mesh"],
        in_specs=in_specs,
        out_specs=out_specs,
        axis_names=frozenset(params["newly_manual_axes"] or params["mesh"].axis_names),
        check_vma=params["check_vma"],
    )
    return [
        dense if entries is None else Sparse(replicated(entries[0]), replicated(entries[1]), shape)
        for (dense, entries), shape in zip(jax.jit(mapped)(*operands), shapes, strict=True)
    ]


def _placement(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    """A sparse array stays where it is: a sharding of its dense shape says nothing of entries."""
    if not all(isinstance(x, Sparse) for x in operands):
        return NotImplemented
    return operands


RULES = {
    **dict.fromkeys(CALLS, _inline),
    "custom_linear_solve": _linear_solve,
    "remat2": _remat,
    "shard_map": _shard_map,
    **dict.fromkeys(("device_put", "reshard", "sharding_constraint"), _placement),
}
