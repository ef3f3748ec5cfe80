"""shard_map, and so pmap.

How many entries fall to each device is not known while tracing, so each gets them all and masks
the others. `shard` and `pmap` split a concrete matrix for real.
"""

import jax
from jax import lax
from jax.sharding import PartitionSpec

from ....kernels.operands.sharded import replicated
from ...jaxprs import JaxprEqn, Shape, aval_of
from ..interpreter import Results, Sparsifier
from ..values import Held, Sparse, Unfilled, bare
from .shapes import window


def _shard_map(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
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
    "shard_map": _shard_map,
    **dict.fromkeys(("device_put", "reshard", "sharding_constraint"), _placement),
}
