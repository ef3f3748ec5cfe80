"""What the interpreter holds in place of large dense arrays."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from ...kernels import Prepared, SparseOperand, sampled_matmul
from ...kernels.operands.layouts import wrapped
from ...kernels.operands.sharded import replicated
from ..jaxprs import Shape, Site

_STATIC = {"static": True}
_H = TypeVar("_H", bound="Held")


@dataclasses.dataclass(frozen=True, eq=False)
class Doubt:
    """How a sparse array may differ from the dense program's. See nonfinite/doubts.py."""

    arises: Any  # A Boolean scalar, which may be traced.
    # Makes the dense program's array, given a record of what has been made so far.
    exact: Callable[[dict[object, Any]], jax.Array]
    size: int  # Of the largest array that this takes.
    blame: Site
    # Whether a test has seen it. Until then, it lies only in NaNs and in the signs of zeros.
    shows: bool
    # If the stored entries are right, what may be known of the others: their small array, and the
    # constant that those of them hold which differ.
    entries_hold: bool = False
    background: jax.Array | None = None
    if_nan: jax.Array | None = None
    origin: object = None  # Arrays with the same one differ at the same places.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Sparse:
    """Entries as in a BCOO, with repeats and padding, over a background.

    The background is `fill`, which broadcasts to the shape, or zero if that is None. It is a
    small array or a lazy one, so `x - x.mean(0)` and `x - u @ v` are never formed. With a fill,
    the entries are `merged`.
    """

    values: jax.Array
    indices: jax.Array
    shape: Shape = dataclasses.field(metadata=_STATIC)
    # See keys.py.
    key: Hashable = dataclasses.field(default_factory=object, metadata=_STATIC)
    # Sorted, without repeats or negative indices, and with all padding at the end.
    merged: bool = dataclasses.field(default=False, metadata=_STATIC)
    # No index is negative.
    wrapped: bool = dataclasses.field(default=False, metadata=_STATIC)
    fill: "Dense | None" = None
    # The place that brought the fill, which is to blame if the array is ever made dense.
    blame: Site = dataclasses.field(default=(), metadata=_STATIC)
    # The fill was added to the entries, and then at most scaled. See nonfinite/cancellation.py.
    is_added: bool = dataclasses.field(default=False, metadata=_STATIC)
    # The same array in the caller's format, perhaps transposed, which the kernels prefer.
    source: SparseOperand | None = None
    transposed: bool = dataclasses.field(default=False, metadata=_STATIC)
    # Two patterns whose positions, each added to each, give this one's. See `outer`.
    factors: "tuple[Sparse, Sparse] | None" = None
    # No sparse argument went into it, as for `eye(n)`. So to make it dense is no news.
    built: bool = dataclasses.field(default=False, metadata=_STATIC)
    doubt: Doubt | None = dataclasses.field(default=None, metadata=_STATIC)
    # If the entries are whole vectors along the last axis, one after another: where those lie.
    leading: jax.Array | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nse(self) -> int:
        return self.values.shape[0]

    def holding(self, values: jax.Array) -> "Sparse":
        """Other values on the same pattern."""
        pattern = self.indices, self.shape, self.key, self.merged, self.wrapped
        return Sparse(values, *pattern, built=self.built, leading=self.leading)

    def vectors(self) -> jax.Array:
        assert self.leading is not None
        return self.values.reshape(len(self.leading), self.shape[-1])

    def computed(self, apply: Callable[..., jax.Array], *values: jax.Array) -> jax.Array:
        """An elementwise step on values. XLA vectorises it only if vectors keep their own axis."""
        if self.leading is None:
            return apply(*values)
        return apply(*(x.reshape(len(self.leading), self.shape[-1]) for x in values)).ravel()

    def of_vectors(self) -> "Sparse":
        """The pattern of the vectors, whose values number them."""
        assert self.leading is not None
        numbers = jnp.arange(len(self.leading), dtype=np.int32)
        return Sparse(
            numbers, self.leading, self.shape[:-1], ("vectors", self.key), self.merged, wrapped=True
        )

    def prepared(self) -> Prepared | None:
        """The source, if it is a `Prepared` that has the entries in this order."""
        a = self.source
        in_order = self.merged and not self.transposed
        return a if isinstance(a, Prepared) and in_order and not a._transposed else None

    def mapped(self, values: jax.Array) -> "Sparse":
        """As `holding`, but a `Prepared` stays one, so that no kernel needs its positions."""
        x, a = self.holding(values), self.prepared()
        if a is None or not jnp.issubdtype(values.dtype, jnp.inexact):
            return x
        # A back end that was chosen for `a` may not take this layout or type.
        return dataclasses.replace(
            x, source=dataclasses.replace(a._by_rows(values), _backend="auto")
        )

    def bcoo(self) -> BCOO:
        return BCOO((self.values, self.indices), shape=self.shape)

    def operand(self) -> BCOO:
        """As `bcoo`, but vectors are a dense axis."""
        return (
            self.bcoo()
            if self.leading is None
            else BCOO((self.vectors(), self.leading), shape=self.shape)
        )

    def coordinates(self) -> tuple[list[jax.Array], jax.Array]:
        """Each entry's position along each axis, and which entries are not padding."""
        with index_work(self.indices):
            return _coordinates(self.indices, self.shape, self.merged or self.wrapped)


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _coordinates(
    indices: jax.Array, shape: Shape, is_wrapped: bool
) -> tuple[list[jax.Array], jax.Array]:
    axes = [indices[:, axis] for axis in range(len(shape))]
    axes = axes if is_wrapped else list(map(wrapped, axes, shape))
    stored = jnp.ones(len(indices), bool)
    for positions, size in zip(axes, shape, strict=True):
        stored &= positions < size
    return axes, stored


@dataclasses.dataclass(frozen=True, eq=False)
class Lazy:
    """A dense array that is much larger than what it is made from, such as a broadcast.

    Where it only scales a sparse array, just the elements at the stored positions are computed.
    `apply` is an elementwise function of `operands`, or None for the broadcast of one array.
    """

    shape: Shape
    dtype: np.dtype
    apply: Callable[..., jax.Array] | None
    operands: tuple["Dense", ...]
    name: str = ""  # Of the primitive that `apply` binds.


@dataclasses.dataclass(frozen=True, eq=False)
class LazyProduct(Lazy):
    """`operands[0] @ operands[1]`, for matrices with any batch axes. `apply` computes all of it."""


# A constant of the jaxpr may stand in for an Array as a NumPy array, or as a number with no shape.
Dense = jax.Array | Lazy
Held = Dense | Sparse
Unfilled = jax.Array | Sparse  # Can cross a boundary: it is not lazy, and has no fill or doubt.


def broadcast(compact: jax.Array, shape: Shape) -> Dense:
    """`compact` has the rank of `shape`, or is a scalar."""
    return compact if compact.shape == shape else Lazy(shape, compact.dtype, None, (compact,))


def compact(x: Dense) -> jax.Array | None:
    """The smallest array known that broadcasts to a dense or lazy `x`, or None if that is work."""
    if isinstance(x, Lazy):
        return compact(x.operands[0]) if x.apply is None else None
    return x


def bare(x: Unfilled) -> Unfilled:
    """`x` without its source, so that its only arrays are its values and indices."""
    return x.holding(x.values) if isinstance(x, Sparse) else x


def certain(x: _H) -> _H:
    """`x` as the sparse steps have made it."""
    return dataclasses.replace(x, doubt=None) if isinstance(x, Sparse) and x.doubt else x


def unless_shown(x: _H) -> _H:
    """For a use that tests nothing, `x` without a doubt that makes no difference there."""
    return x if isinstance(x, Sparse) and x.doubt and x.doubt.shows else certain(x)


def is_concrete(x: object) -> bool:
    return not isinstance(x, Sparse | Lazy | jax.core.Tracer)


def index_work(*arrays: object) -> AbstractContextManager[None]:
    """A context in which work on concrete indices stays concrete, so that sizes can be exact."""
    return jax.ensure_compile_time_eval() if all(map(is_concrete, arrays)) else nullcontext()


def is_zero(x: Held) -> bool:
    """Whether `x` is known to be zero wherever it stores no entry."""
    if isinstance(x, Sparse):
        return x.fill is None
    small = compact(x)
    return small is not None and is_concrete(small) and not np.asarray(small).any()


def padded_with(value: int, x: jax.Array, stored: jax.Array) -> jax.Array:
    """`x`, whose first axis is along the slots, with `value` in those that are not stored."""
    if is_concrete(stored) and np.asarray(stored).all():
        return x
    return jnp.where(stored.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.full_like(x, value))


def unless_hidden(x: jax.Array, hidden: jax.Array | None) -> jax.Array:
    """Ones where an entry hides a background, whose derivative there may be NaN."""
    return x if hidden is None or not hidden.size else jnp.where(hidden, jnp.ones_like(x), x)


def elements_at(
    x: Dense,
    pattern: Sparse,
    hidden: jax.Array | None = None,
    known: dict[int, jax.Array] | None = None,
) -> jax.Array:
    """The elements of a dense or lazy array, which may broadcast, at a pattern's entries."""
    known = {} if known is None else known
    if id(x) in known:
        return known[id(x)]
    if isinstance(x, LazyProduct):
        u, v = (evaluated(factor).astype(x.dtype) for factor in x.operands)
        indices = pattern.indices
        if x.shape != pattern.shape:  # It is broadcast itself.
            axes, stored = pattern.coordinates()
            own = jnp.stack(axes, axis=1) * (np.array(x.shape) > 1)
            indices = jnp.where(stored[:, None], own, np.array(x.shape, np.int32))
        out = sampled_matmul(u, v, BCOO((pattern.values, indices), shape=x.shape)).data
    elif isinstance(x, Lazy):
        operands = [
            unless_hidden(elements_at(y, pattern, hidden, known), hidden) for y in x.operands
        ]
        out = pattern.computed(x.apply, *operands) if x.apply else operands[0]
    else:
        array = replicated(jnp.asarray(x))  # An entry may need any element.
        along = [axis for axis, size in enumerate(array.shape) if size != 1]
        places, width = (
            (pattern, ()) if pattern.leading is None else (pattern.of_vectors(), pattern.shape[-1:])
        )
        axes, stored = places.coordinates()
        picked = [axis for axis in along if axis < len(axes)]
        if not along or not array.size:
            out = array.sum(dtype=array.dtype)
        else:
            array = array.reshape(
                [array.shape[axis] for axis in picked] + [*array.shape[len(axes) :]]
            )
            out = array.at[tuple(axes[axis] for axis in picked)].get(
                mode="clip", wrap_negative_indices=False
            )
        out = jnp.broadcast_to(out, (places.nse, *width))
        if along or not is_concrete(x):
            # Padding gets ones: they are safe to divide by, and carry no derivative.
            out = padded_with(1, out, stored)
        out = out.ravel()
    known[id(x)] = out
    return out


def evaluated(
    x: Dense, hidden: jax.Array | None = None, known: dict[int, jax.Array] | None = None
) -> jax.Array:
    """A lazy array in full. Any other is returned as it is."""
    known = {} if known is None else known
    if not isinstance(x, Lazy):
        return x
    if id(x) not in known:
        if isinstance(x, LazyProduct):
            operands = list(map(evaluated, x.operands))
        else:
            shared = [axis for axis, size in enumerate(x.shape) if size == 1]
            own = None if hidden is None else hidden.all(shared, keepdims=True)
            wholes = (jnp.broadcast_to(evaluated(y, hidden, known), x.shape) for y in x.operands)
            operands = [unless_hidden(whole, own) for whole in wholes]
        known[id(x)] = x.apply(*operands) if x.apply else operands[0]
    return known[id(x)]
