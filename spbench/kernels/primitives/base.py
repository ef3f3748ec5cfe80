"""What all of the primitives share: types under a mesh, batching and lowering."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.interpreters.xla import apply_primitive
from jax.sharding import NamedSharding

from ..backends import table
from ..operands.layouts import Backend, Shape
from ..operands.sharded import replicated
from ..promotion import lenient
from .partitioning import (
    Columns,
    Division,
    explicit_mesh,
    is_partitioned,
    on_auto_axes,
    on_explicit_axes,
)

Tangent = jax.Array | ad.Zero  # A symbolic zero stands for what does not vary.
# By name, the primitives that stand for a function of others.
PARTS: dict[str, Callable[..., Any]] = {}
# By name, how a call can be split over devices, from its operands and parameters.
DIVISIONS: dict[str, Callable[..., Division]] = {}
_NO_COLUMNS = Columns()


def define(
    name: str,
    shape_rule: Callable[..., Shape | list[Shape]],
    *,
    rebind: Callable[..., jax.Array] | None = None,
    multiple_results: bool = False,
    parts: Callable[..., Any] | None = None,
    columns: Columns = _NO_COLUMNS,
) -> Primitive:
    """A primitive over operands with leading batch axes. Its result has the first one's type.

    Any results after the first are int32 indices. `name` is that of its kernels in the table.
    `rebind` applies it to batched operands, where `bind` is not the best way.

    With `parts`, it stands for that function of other primitives, which a back end may fuse. All
    its results then have the first operand's type.
    """
    primitive = Primitive(f"spbench_{name}")
    apply = rebind or parts or functools.partial(bind, primitive)
    primitive.multiple_results = multiple_results
    primitive.def_impl(functools.partial(apply_primitive, primitive))

    def result_shapes(*operands: ShapedArray, **params: object) -> list[Shape]:
        shapes = shape_rule(*operands, **params)
        return shapes if isinstance(shapes, list) else [shapes]

    def divide(*operands: ShapedArray, **params: object) -> Division:
        return Division(columns, [x.shape for x in operands], result_shapes(*operands, **params))

    @primitive.def_abstract_eval
    def result_type(*operands: ShapedArray, **params: object) -> ShapedArray | list[ShapedArray]:
        specs = divide(*operands, **params).as_typed(operands).results
        first, *rest = (
            operands[0].update(
                shape=shape, weak_type=False, sharding=operands[0].sharding.update(spec=spec)
            )
            for shape, spec in zip(result_shapes(*operands, **params), specs, strict=True)
        )
        rest = rest if parts else [x.update(dtype=np.dtype(np.int32)) for x in rest]
        return [first, *rest] if multiple_results else first

    @lenient()
    def batch(
        operands: Sequence[jax.Array], axes: Sequence[int | None], **params: object
    ) -> tuple[jax.Array | list[jax.Array], int | list[int]]:
        leading = (
            operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
            for operand, axis in zip(operands, axes, strict=True)
        )
        out = apply(*leading, **params)
        return out, [0] * len(out) if multiple_results else 0

    DIVISIONS[primitive.name] = divide
    batching.primitive_batchers[primitive] = batch
    for platform in {entry.platform for entry in table.KERNEL_SETS}:
        rule = functools.partial(_lower, name, platform, parts)
        mlir.register_lowering(primitive, rule, platform=platform)
    if parts:
        PARTS[primitive.name] = parts
        ad.primitive_jvps[primitive] = functools.partial(_jvp_of_parts, parts)
    return primitive


@lenient()
def _jvp_of_parts(
    parts: Callable[..., Any],
    primals: Sequence[jax.Array],
    tangents: Sequence[Tangent],
    **params: object,
) -> tuple[Any, Any]:
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def of_moving(changed: dict[int, jax.Array]) -> object:
        return parts(*(changed.get(i, x) for i, x in enumerate(primals)), **params)

    return jax.jvp(of_moving, [{i: primals[i] for i in moving}], [moving])


def define_multilinear(
    primitive: Primitive,
    arity: int,
    transpose_rule: Callable[..., Sequence[jax.Array | None]],
    joint_tangent: Primitive | None = None,
) -> None:
    """Derivatives of a primitive that is linear in each of its first `arity` operands.

    `joint_tangent` takes the tangents of all of those, and then the operands.
    """

    @lenient()
    def jvp(
        primals: Sequence[jax.Array], tangents: Sequence[Tangent], **params: object
    ) -> tuple[jax.Array, Tangent]:
        out = primitive.bind(*primals, **params)
        moving = [x for x in tangents[:arity] if not isinstance(x, ad.Zero)]
        if joint_tangent and len(moving) == arity:
            return out, bind(joint_tangent, *moving, *primals, **params)
        terms = [
            bind(primitive, *primals[:i], tangent, *primals[i + 1 :], **params)
            for i, tangent in enumerate(tangents[:arity])
            if not isinstance(tangent, ad.Zero)
        ]
        return out, sum(terms[1:], start=terms[0]) if terms else zero_tangent(out)

    ad.primitive_jvps[primitive] = jvp
    define_transpose(primitive, transpose_rule)


def define_transpose(
    primitive: Primitive, transpose_rule: Callable[..., Sequence[jax.Array | None]]
) -> None:
    """The rule gives cotangents for the leading operands, for the whole batch."""

    @lenient()
    def transpose(
        cotangent: Tangent, *operands: jax.Array, **params: object
    ) -> list[jax.Array | None]:
        results: list[jax.Array | None] = [None] * len(operands)
        if not isinstance(cotangent, ad.Zero):
            for i, result in enumerate(transpose_rule(cotangent, *operands, **params)):
                if result is not None and ad.is_undefined_primal(operands[i]):
                    results[i] = _unbroadcast(result, operands[i].aval.shape)
        return results

    ad.primitive_transposes[primitive] = transpose


def _unbroadcast(cotangent: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    shared = tuple(axis for axis, size in enumerate(shape) if size != cotangent.shape[axis])
    return cotangent.sum(shared, keepdims=True) if shared else cotangent


def zero_tangent(x: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def bind(primitive: Primitive, *operands: jax.Array, **params: object) -> Any:
    """Binds operands that were first made alike under the current mesh.

    Inside shard_map, the transpose of each cast is the sum over devices that a gradient needs.
    """
    types = [jax.typeof(operand) for operand in operands]
    if (mesh := explicit_mesh(types)) and primitive.name in DIVISIONS:
        specs = DIVISIONS[primitive.name](*types, **params).as_typed(types).operands
        placed = jax.sharding.reshard(list(operands), [NamedSharding(mesh, x) for x in specs])
    else:
        placed = map(replicated, operands)
    return primitive.bind(*varying_alike(*placed), **params)


def varying_alike(*arrays: jax.Array) -> list[jax.Array]:
    axes = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))
    return [varying_over(x, axes) for x in arrays]


def varying_over(x: jax.Array, axes: frozenset[Hashable]) -> jax.Array:
    missing = axes - jax.typeof(x).manual_axis_type.varying
    return lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


@lenient()
def _lower(
    name: str,
    platform: str | None,
    parts: Callable[..., Any] | None,
    context: mlir.LoweringRuleContext,
    *operands: mlir.ir.Value,
    backend: Backend,
    **params: object,
) -> Sequence[mlir.ir.Value | Sequence[mlir.ir.Value]]:
    if platform == "tpu" and backend == "auto" and is_partitioned(context):
        backend = "xla"  # JAX refuses a Pallas kernel there.
    avals = cast(Sequence[ShapedArray], context.avals_in)
    choice = name, platform, backend, avals[0].dtype, params
    if parts is None:
        kernel = table.choose(*choice)
    else:
        is_empty = any(0 in aval.shape for aval in avals if aval.dtype == avals[0].dtype)
        fused = None if is_empty else table.fused(*choice)
        if fused is None:
            whole = functools.partial(parts, backend=backend, **params)
            return _inline(lambda *arrays: jax.tree.leaves(whole(*arrays)), context, operands)
        kernel = fused
    division = DIVISIONS[f"spbench_{name}"](*avals, **params)
    function = division.flattening(table.with_params(kernel, params))
    if mesh := explicit_mesh(avals):
        function = on_explicit_axes(function, division.as_typed(avals), mesh)
    elif table.is_native(kernel) or not division.has_flat_columns:
        function, context = on_auto_axes(function, division, context)
    return _inline(function, context, operands)


def _inline(
    function: Callable[..., list[jax.Array]],
    context: mlir.LoweringRuleContext,
    operands: Sequence[mlir.ir.Value],
) -> Sequence[mlir.ir.Value | Sequence[mlir.ir.Value]]:
    # A kernel sees one device's arrays, and Pallas cannot mix varying ones with its own counters.
    avals = map(_invariant, cast(Sequence[ShapedArray], context.avals_in))
    return mlir.lower_fun(function)(context.replace(avals_in=list(avals)), *operands)


def _invariant(aval: ShapedArray) -> ShapedArray:
    return aval.update(manual_axis_type=aval.manual_axis_type.update(varying=frozenset()))
