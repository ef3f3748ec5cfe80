"""What all of the primitives share: types under a mesh, batching and the choice of back end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.interpreters.xla import apply_primitive
from jax.sharding import PartitionSpec

from . import native
from .formats import Backend

Kernel = Callable[..., Any]


def define(
    name: str,
    shape_rule: Callable[..., tuple[int, ...]],
    rebind: Kernel,
    *,
    on_cpu: Kernel,
    in_xla: Kernel,
) -> Primitive:
    """A primitive over operands with leading batch axes. Its result has the first one's type.

    `rebind` takes the primitive's operands and parameters, and applies it.
    """
    primitive = Primitive(name)
    primitive.def_impl(functools.partial(apply_primitive, primitive))

    @primitive.def_abstract_eval
    def result_type(*operands: Any, **params: Any) -> Any:
        return like(operands[0], shape_rule(*operands, **params))

    def batch(
        operands: Sequence[jax.Array], axes: Sequence[int | None], **params: Any
    ) -> tuple[jax.Array, int]:
        leading = (
            operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
            for operand, axis in zip(operands, axes, strict=True)
        )
        return rebind(*leading, **params), 0

    batching.primitive_batchers[primitive] = batch
    register_backends(primitive, on_cpu, in_xla)
    return primitive


def like(operand: Any, shape: tuple[int, ...], **changes: Any) -> Any:
    """An abstract array that varies over the same mesh axes as `operand`."""
    sharding = operand.sharding.update(spec=PartitionSpec(*[None] * len(shape)))
    return operand.update(shape=shape, weak_type=False, sharding=sharding, **changes)


def bind(primitive: Primitive, *operands: jax.Array, **params: Any) -> Any:
    """Binds operands that were first made alike under the current mesh.

    Inside shard_map, the transpose of each cast is the sum over devices that a gradient needs.
    """
    types = [jax.typeof(operand) for operand in operands]
    varying = frozenset().union(*(type_.manual_axis_type.varying for type_ in types))
    alike = []
    for operand, type_ in zip(operands, types, strict=True):
        if any(type_.sharding.spec):
            operand = jax.sharding.reshard(operand, type_.sharding.update(spec=PartitionSpec()))
        if missing := varying - type_.manual_axis_type.varying:
            operand = lax.pcast(operand, tuple(sorted(missing, key=str)), to="varying")
        alike.append(operand)
    return primitive.bind(*alike, **params)


def register_backends(primitive: Primitive, on_cpu: Kernel, in_xla: Kernel) -> None:
    """Lowers by the `backend` parameter. Only "auto" may fall back."""

    def lower(cpu: bool, context: Any, *operands: Any, backend: Backend, **params: Any) -> Any:
        dtype = context.avals_in[0].dtype
        has_native = cpu and dtype in native.DTYPES
        if backend == "native" and not has_native:
            lack = f"kernel for {dtype}" if cpu else "kernels for this platform"
            raise ValueError(f'The native back end has no {lack}. Use backend="auto" or "xla".')
        kernel = on_cpu if has_native and backend != "xla" else in_xla
        rule = mlir.lower_fun(kernel, multiple_results=primitive.multiple_results)
        return rule(context, *operands, **params)

    mlir.register_lowering(primitive, functools.partial(lower, False))
    mlir.register_lowering(primitive, functools.partial(lower, True), platform="cpu")
