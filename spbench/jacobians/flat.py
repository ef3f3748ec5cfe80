"""A call of the user's function, seen as a map from one vector to another."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.flatten_util import ravel_pytree

from ..kernels import is_sparse
from ..kernels.operands.known import KnownBCOO
from ..kernels.promotion import lenient
from .pattern import Pattern

ArgNums = int | Sequence[int]
_Span = tuple[jax.ShapeDtypeStruct, int]  # A leaf, and where it starts in the flat vector.


@dataclasses.dataclass(frozen=True)
class Flat:
    """`function(x, others)` maps a vector to a vector. `others` are the call's remaining arrays."""

    function: Callable[[jax.Array, Sequence[jax.Array]], jax.Array]
    x: jax.Array
    others: Sequence[jax.Array]
    # What is differentiated and by what, as pytrees of shapes and types.
    inputs: Any
    outputs: Any

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function(x, self.others)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(leaf.size for leaf in jax.tree.leaves(self.outputs)), self.x.size

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(self.x, *jax.tree.leaves(self.outputs))


def flatten(
    caller: str,
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: ArgNums,
    has_aux: bool,
) -> tuple[Flat, Any]:
    """Also returns the auxiliary result, if there is one."""
    places = _places(caller, argnums, len(args))
    inputs = args[places[0]] if isinstance(argnums, int) else tuple(args[i] for i in places)
    _check_leaves(caller, "argument", inputs, jnp.floating)
    inputs = jax.tree.map(jnp.asarray, inputs)
    context = f, [None if i in places else arg for i, arg in enumerate(args)], kwargs

    def call(context: Any, inputs: Any) -> Any:
        called, rest, keywords = context
        chosen = dict(zip(places, (inputs,) if isinstance(argnums, int) else inputs, strict=True))
        return called(*(chosen.get(i, arg) for i, arg in enumerate(rest)), **keywords)

    leaves = _leaves(context)
    before = _rebuilt(context, iter(leaves))
    with lenient():
        x, unravel = ravel_pytree(inputs)
    input_types = _types(inputs)
    # A plain call comes first, so that a Flax module makes its parameters outside our traces.
    outputs, aux = call(context, inputs), None
    if has_aux:
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise TypeError(f"{caller}: with has_aux=True the function must return a pair.")
        outputs, aux = outputs
    _check_leaves(caller, "result", outputs, jnp.inexact)

    # An NNX module may have updated its state. Every trace then gets a copy of the earlier state.
    is_stateful = list(map(id, _leaves(context))) != list(map(id, leaves))
    # Integers are left in place, where detection can use them as indices.
    free = [i for i, leaf in enumerate(leaves) if _is_float_or_mask(leaf)]

    def function(x: jax.Array, others: Sequence[jax.Array]) -> jax.Array:
        given, used = dict(zip(free, others, strict=True)), context
        if is_stateful or any(given[i] is not leaves[i] for i in free):
            used = _rebuilt(before, (given.get(i, leaf) for i, leaf in enumerate(leaves)))
        result = call(used, unravel(x))
        return ravel_pytree(result[0] if has_aux else result)[0]

    others = [leaves[i] for i in free]
    return Flat(function, x, others, input_types, _types(outputs)), aux


def gradient(flat: Flat) -> Flat:
    """The function whose Jacobian is the Hessian."""
    if getattr(flat.outputs, "shape", None) != () or jnp.iscomplexobj(flat.outputs):
        found = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", flat.outputs)
        raise TypeError(f"hessian: the function must return a real scalar, not {found}.")
    function = jax.grad(lambda x, others: flat.function(x, others)[0])
    return dataclasses.replace(flat, function=function, outputs=flat.inputs)


def blocks(flat: Flat, pattern: Pattern, values: jax.Array) -> Any:
    """A BCOO for each pair of an output and an input, nested and shaped as by `jax.jacfwd`."""
    outputs, inputs = _spans(flat.outputs), _spans(flat.inputs)

    def block(row: _Span, column: _Span) -> BCOO:
        (output, top), (input_, left) = row, column
        data, positions = values, pattern.positions
        if (output.size, input_.size) != pattern.shape:
            positions = positions - np.array([top, left], np.int32)
            inside = ((positions >= 0) & (positions < (output.size, input_.size))).all(axis=1)
            data, positions = values[np.flatnonzero(inside)], positions[inside]
        if (output.ndim, input_.ndim) != (1, 1):
            parts = zip(positions.T, (output.shape, input_.shape), strict=True)
            positions = np.concatenate([_unravelled(*part) for part in parts], axis=1)
        with jax.ensure_compile_time_eval():
            indices = jnp.asarray(positions)
        arrays = data.astype(jnp.result_type(output, input_)), indices
        shape = (*output.shape, *input_.shape)
        return KnownBCOO(arrays, shape=shape, indices_sorted=True, unique_indices=True)

    inner = jax.tree.structure(flat.inputs)
    rows = [jax.tree.unflatten(inner, [block(row, column) for column in inputs]) for row in outputs]
    return jax.tree.unflatten(jax.tree.structure(flat.outputs), rows)


def _unravelled(flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)
    return flat[:, None] // strides % np.array(shape, np.int32)


def _spans(tree: Any) -> list[_Span]:
    leaves = jax.tree.leaves(tree)
    return list(zip(leaves, np.cumsum([0, *(leaf.size for leaf in leaves)]).tolist(), strict=False))


def _leaves(tree: Any) -> list[Any]:
    """Unlike JAX's own, this and `_rebuilt` keep a dict in its order, which `f` may rely on."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=_is_dict):
        found += _leaves(list(node.values())) if _is_dict(node) else [node]
    return found


def _rebuilt(tree: Any, leaves: Iterator[object]) -> Any:
    def replaced(node: Any) -> Any:
        if _is_dict(node):
            return {key: _rebuilt(value, leaves) for key, value in node.items()}
        return next(leaves)

    return jax.tree.map(replaced, tree, is_leaf=_is_dict)


def _is_dict(node: object) -> bool:
    return type(node) is dict


def _places(caller: str, argnums: ArgNums, count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= number < count for number in numbers):
        raise TypeError(
            f"{caller}: argnums is {argnums}, but the call has {count} positional arguments."
        )
    places = [number % count for number in numbers]
    if len(set(places)) != len(places):
        raise ValueError(f"{caller}: argnums {argnums} names an argument twice.")
    return places


def _check_leaves(caller: str, what: str, tree: Any, kind: type) -> None:
    leaves = jax.tree.leaves(tree, is_leaf=is_sparse)
    for leaf in leaves or [tree]:
        is_array = isinstance(leaf, jax.Array | np.ndarray | np.number | int | float | complex)
        if not is_array or not jnp.issubdtype(jnp.result_type(leaf), kind):
            wanted = "real floating-point" if kind is jnp.floating else "floating-point"
            found = jnp.result_type(leaf) if is_array else type(leaf).__name__
            raise TypeError(f"{caller}: the {what} must be dense {wanted} arrays, not {found}.")


def _is_float_or_mask(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray) and (
        leaf.dtype == np.bool_ or jnp.issubdtype(leaf.dtype, jnp.inexact)
    )


def _types(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)), tree)
