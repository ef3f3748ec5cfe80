"""Operations that treat each element by itself."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from ....kernels.primitives.base import bind
from ...jaxprs import JaxprEqn, Shape, ShapedArray, Site, out_aval
from ..entries import each_by_each, fits, joined, merge, outer, placed, union, unstored, values_on
from ..interpreter import Result, Sparsifier
from ..keys import merged_key
from ..values import (
    Dense,
    Held,
    Lazy,
    Sparse,
    broadcast,
    compact,
    index_work,
    is_concrete,
    is_zero,
    unless_hidden,
)
from .positions.shapes import stretched

Apply = Callable[..., jax.Array]

# These can stay sparse. The background goes through the operation too, and counts as zero
# only if it comes out as a constant zero.
_SPARSE = """
abs add add_any and asin asinh atan atanh cbrt ceil clamp complex conj convert_element_type copy
div eq erf erf_inv expm1 floor ge gt imag integer_pow is_finite le log1p lt max min mul ne neg not
one_minus_square or pow pvary real rem round select_n sign sin sinh sqrt square stop_gradient sub
tan tanh xor reduce_precision asinpi atanpi exp2m1 log2p1 sinpi tanpi
"""
# These never do. The result is dense unless a sparse factor or mask follows, as in x * sigmoid(x).
DENSE = ("cos", "cosh", "exp", "exp2", "log", "log2", "logistic", "rsqrt")
# These are linear in all their operands together, so repeats need not be merged first.
_LINEAR = "add add_any conj copy imag neg pvary real stop_gradient sub"


def elementwise(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    if eqn.primitive.name == "pvary":  # The interpreter casts every result as its type requires.
        return operands[0]
    return stepped(interpreter, eqn, functools.partial(applied, eqn), operands)


def stepped(
    interpreter: Sparsifier, eqn: JaxprEqn, apply: Apply, operands: Sequence[Held]
) -> Result:
    """For an equation that `apply` carries out on arrays of any shapes that broadcast."""
    name, out = eqn.primitive.name, out_aval(eqn)
    dense = [x for x in operands if not isinstance(x, Sparse)]
    if len(dense) == len(operands):
        return _lazily(name, apply, dense, out)
    if name == "convert_element_type" and casts_linearly(operands[0].dtype, out.dtype):
        name = "copy"
    step, watched = eqn.outvars[0], interpreter.watched
    absorbs = step in watched.absorbing and step not in watched.for_nans
    return combine(name, apply, operands, out.shape, interpreter.dense.site(eqn), absorbs)


def casts_linearly(*dtypes: np.dtype) -> bool:
    """Whether repeats may be cast before they are added. Integers wrap, and short floats round."""
    return all(jnp.issubdtype(dtype, jnp.inexact) and dtype.itemsize >= 4 for dtype in dtypes)


def combine(
    name: str,
    apply: Apply,
    operands: Sequence[Held],
    shape: Shape,
    site: Site,
    absorbs: bool = False,
) -> Result:
    """An elementwise operation of which at least one operand is sparse.

    If it `absorbs`, an infinite background stays so whatever is added, though that may give NaN.
    """
    scalable = _scalable(name, operands)
    if name == "select_n" and (found := _masked(apply, operands, scalable, shape, site)):
        return found
    if scalable:
        return _scaled(apply, operands, scalable, shape)
    operands = [stretched(x, shape) if isinstance(x, Sparse) else x for x in operands]
    if any(x is NotImplemented for x in operands):
        return NotImplemented
    sparse = [x for x in operands if isinstance(x, Sparse)]
    zero = [is_zero(x) for x in operands]

    if name in _LINEAR.split() and all(zero) and len(sparse) == len(operands):
        if len({x.key for x in sparse}) == 1:
            return sparse[0].mapped(apply(*(x.values for x in sparse)))
        if len({merged_key(x) for x in sparse}) > 1:
            left, right = sparse
            return joined([left, right.mapped(apply(jnp.zeros_like(right.values), right.values))])

    pattern = union(sparse)
    infinite = _absorbed(apply, operands) if absorbs else None
    fill = _background(name, apply, operands, zero, pattern) if infinite is None else infinite
    if fill is NotImplemented:
        return NotImplemented
    blame = (
        site
        if name == "select_n" and isinstance(fill, Lazy)
        else next((x.blame for x in sparse if x.blame), site)
    )
    out = _over(pattern, apply, operands, fill, blame)
    return out if fill is None else dataclasses.replace(out, is_added=_keeps_added(name, operands))


def _keeps_added(name: str, operands: Sequence[Held]) -> bool:
    sparse = [isinstance(x, Sparse) for x in operands]
    is_scaled = (name == "mul" and sum(sparse) == 1) or (name == "div" and not sparse[1])
    were_added = all(x.fill is None or x.is_added for x in operands if isinstance(x, Sparse))
    return were_added and (is_scaled or name in _LINEAR.split())


def _over(
    pattern: Sparse, apply: Apply, operands: Sequence[Held], fill: Dense | None, blame: Site
) -> Sparse:
    values = pattern.computed(apply, *(values_on(x, pattern) for x in operands))
    if fill is None or is_zero(fill):
        return pattern.mapped(values)
    return dataclasses.replace(pattern.holding(values), fill=fill, blame=blame)


def _masked(
    apply: Apply, operands: Sequence[Held], scalable: dict[int, Sparse], shape: Shape, site: Site
) -> Sparse | None:
    """A sparse mask's background chooses one case. The other counts at its entries alone."""
    mask = operands[0]
    choice = fill_of(mask) if isinstance(mask, Sparse) and mask.dtype == np.bool_ else None
    if choice is None or not is_concrete(choice) or np.size(choice) != 1:
        return None
    other = operands[1 + bool(np.asarray(choice))]
    parts = [cast(Sparse, stretched(x, shape)) for x in (mask, other) if isinstance(x, Sparse)]
    if any(x is NotImplemented for x in parts) or any(
        4 * x.nse < parts[0].nse for x in scalable.values()
    ):
        return None
    if isinstance(other, Sparse):
        fill, site = other.fill, other.blame
    else:
        fill = other if (small := compact(other)) is None else small
        if isinstance(other, jax.Array | np.ndarray) and 1 < other.size == math.prod(shape):
            return None
    return _over(union(parts), apply, (parts[0], *operands[1:]), fill, site)


def _absorbed(apply: Apply, operands: Sequence[Held]) -> jax.Array | None:
    for place, fill in enumerate(map(fill_of, operands)):
        if (
            fill is not None
            and is_concrete(fill)
            and np.size(fill) == 1
            and np.isinf(np.asarray(fill))
        ):
            with index_work():
                zero = jnp.zeros_like(fill)
                return apply(*(fill if i == place else zero for i in range(len(operands))))
    return None


def _scaled(
    apply: Apply, operands: Sequence[Held], scalable: dict[int, Sparse], shape: Shape
) -> Result:
    """Keeps the pattern of whichever scalable operand has the fewest entries, once broadcast."""

    def entries(x: Sparse) -> int:
        return x.nse * math.prod(n for n, own in zip(shape, x.shape, strict=True) if own != n)

    place, lead = min(scalable.items(), key=lambda item: entries(item[1]))
    if len(scalable) == 2:
        a, b = scalable.values()
        are_apart = all(1 in sizes for sizes in zip(a.shape, b.shape, strict=True))
        if are_apart and a.nse * b.nse <= entries(lead) and fits(a.nse * b.nse, a):
            return _outer(apply, a, b, shape)
    if not isinstance(whole := stretched(lead, shape), Sparse):
        return NotImplemented
    lead = whole
    if sum(isinstance(x, Sparse) and merged_key(x) == merged_key(lead) for x in operands) > 1:
        lead = merge(lead)  # Cheaper than looking its own entries up.
    others = (lead.values if i == place else values_on(x, lead) for i, x in enumerate(operands))
    return lead.mapped(lead.computed(apply, *others))


def _outer(apply: Apply, a: Sparse, b: Sparse, shape: Shape) -> Sparse:
    """The product of arrays that run along different axes, as in `kron`: each entry by each."""
    with index_work(a.indices, b.indices):
        a, b = (placed(x.values, *x.coordinates(), shape, x.key) for x in (a, b))
    return outer(each_by_each(apply, a.values, b.values), a, b)


def _scalable(name: str, operands: Sequence[Held]) -> dict[int, Sparse]:
    """By place, the sparse operands in which the operation is linear, so that a pattern stays."""
    dtype = next(x.dtype for x in operands if isinstance(x, Sparse))
    # A choice between one array and zeros is linear in that array.
    cases = list(enumerate(operands))[1:] if name == "select_n" else []
    shown = [i for i, x in cases if isinstance(x, Sparse) or not is_zero(x)]
    places = {
        "select_n": shown if len(shown) == 1 else (),
        "mul": (0, 1),
        "and": (0, 1) if dtype == np.bool_ else (),
        "div": (0,) if jnp.issubdtype(dtype, jnp.inexact) else (),
    }.get(name, ())
    return {i: x for i in places if isinstance(x := operands[i], Sparse) and x.fill is None}


def _background(
    name: str, apply: Apply, operands: Sequence[Held], zero: Sequence[bool], pattern: Sparse
) -> Dense | NotImplementedType | None:
    """The result where nothing is stored: None for zero, NotImplemented if an operand is dense."""
    if name == "select_n" and (zero[1] if zero[0] else all(zero[1:])):
        return None
    if name == "mul" and any(zero):
        return None
    wholes = [x.fill if isinstance(x, Sparse) else x for x in operands]
    pairs = zip(wholes, map(fill_of, operands), strict=True)
    fills: list[Any] = [whole if small is None else small for whole, small in pairs]
    size = math.prod(pattern.shape)
    if any(not isinstance(x, Lazy) and 1 < np.size(x) == size for x in fills):
        return NotImplemented
    shape = np.broadcast_shapes(*map(np.shape, fills))
    scalars = (ShapedArray((), jnp.result_type(x)) for x in fills)
    dtype = jax.eval_shape(apply, *scalars).dtype
    if any(isinstance(x, Lazy) for x in fills) or 1 < size == math.prod(shape):
        return Lazy(pattern.shape, dtype, apply, tuple(fills), name)
    is_smooth = name in (*_LINEAR.split(), "select_n") or not jnp.issubdtype(dtype, jnp.inexact)
    if not is_smooth and not all(map(is_concrete, fills)):
        shared = [axis for axis in range(len(pattern.shape)) if not shape or shape[axis] == 1]
        hidden = (unstored(pattern, shared) == 0).squeeze(() if shape else shared)
        fills = [x if is_concrete(x) else unless_hidden(x, hidden) for x in fills]
    with index_work(*fills):
        return apply(*fills)


def fill_of(x: Held) -> jax.Array | None:
    """The background, if it is a small array."""
    if not isinstance(x, Sparse):
        return compact(x)
    return cast(jax.Array, np.zeros((), x.dtype)) if x.fill is None else compact(x.fill)


def _lazily(name: str, apply: Apply, operands: Sequence[Dense], out: ShapedArray) -> Result:
    smalls = [x for x in map(compact, operands) if x is not None]
    if any(np.shape(x) == out.shape for x in smalls):
        return NotImplemented
    if len(smalls) == len(operands):
        size = math.prod(np.broadcast_shapes(*map(np.shape, smalls)))
        if size <= max(map(np.size, smalls)):
            with index_work(*smalls):
                return broadcast(apply(*smalls), out.shape)
    return Lazy(out.shape, out.dtype, apply, tuple(operands), name)


def applied(eqn: JaxprEqn, *operands: jax.Array) -> jax.Array:
    shape = np.broadcast_shapes(*map(np.shape, operands))
    params = {key: None if "sharding" in key else value for key, value in eqn.params.items()}
    arrays = (jnp.broadcast_to(x, shape) for x in operands)
    if all(map(is_concrete, operands)):
        return eqn.primitive.bind(*arrays, **params)
    return bind(eqn.primitive, *arrays, **params)


RULES = dict.fromkeys([*_SPARSE.split(), *DENSE], elementwise)
