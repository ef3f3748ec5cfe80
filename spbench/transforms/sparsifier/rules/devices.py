"""shard_map, and so pmap.

How many entries fall to each device is not known while tracing, so each gets them all and masks
the others. `shard` and `pmap` split a concrete matrix for real.
"""

from typing import Any

import jax
from jax import lax
from jax.sharding import PartitionSpec

from ....kernels.operands.sharded import replicated
from ..values import Sparse, bare
from .shapes import window


def _shard_map(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    params, body = eqn.params, eqn.params["jaxpr"]
    mesh = params["mesh"]
    manual = params.get("manual_axes") or params.get("newly_manual_axes") or mesh.axis_names
    operands = tuple(bare(interpreter.dense.unfilled(x, eqn)) for x in operands)

    def corner(spec: Any, block: tuple[int, ...]) -> list[Any]:
        """Where this device's block begins in the whole array."""
        parts = [*spec, *[None] * (len(block) - len(spec))]
        return [lax.axis_index(p) * n if p else 0 for p, n in zip(parts, block, strict=True)]

    def local(*arguments: Any) -> list[Any]:
        blocks = [
            window(x, corner(spec, v.aval.shape), v.aval.shape) if isinstance(x, Sparse) else x
            for x, spec, v in zip(arguments, params["in_specs"], body.invars, strict=True)
        ]
        results: list[Any] = []
        for x, spec, variable in zip(
            interpreter.run(body, blocks), params["out_specs"], eqn.outvars, strict=True
        ):
            x = interpreter.dense.unfilled(x, eqn)
            if isinstance(x, Sparse):
                x = window(x, [-at for at in corner(spec, x.shape)], variable.aval.shape)
                results.append((None, (x.values, x.indices)))
            else:
                results.append((x, None))
        return results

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
        mesh=mesh,
        in_specs=in_specs,
        out_specs=out_specs,
        axis_names=frozenset(manual),
        check_vma=params["check_vma"],
    )
    return [
        dense
        if entries is None
        else Sparse(replicated(entries[0]), replicated(entries[1]), variable.aval.shape)
        for (dense, entries), variable in zip(jax.jit(mapped)(*operands), eqn.outvars, strict=True)
    ]


def _placement(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    """A sparse array stays where it is: a sharding of its dense shape says nothing of entries."""
    if not all(isinstance(x, Sparse) for x in operands):
        return NotImplemented
    return list(operands) if eqn.primitive.multiple_results else operands[0]


RULES = {
    "shard_map": _shard_map,
    **dict.fromkeys(("device_put", "reshard", "sharding_constraint"), _placement),
}
