"""A convolution of a sparse array with a dense kernel: each entry by each tap."""

import math

import jax.numpy as jnp

from ...jaxprs import JaxprEqn, out_aval
from ..entries import every_position, fits, placed
from ..interpreter import Result, Sparsifier
from ..values import Held, Sparse, index_work
from .products import in_type


def _convolution(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, kernel: Held) -> Result:
    params, out = eqn.params, out_aval(eqn)
    is_plain = params["feature_group_count"] == params["batch_group_count"] == 1
    if not (
        is_plain and isinstance(x, Sparse) and x.fill is None and out.size and all(kernel.shape)
    ):
        return NotImplemented
    (batch, feature, *space), order, out_order = params["dimension_numbers"]
    sizes = [kernel.shape[axis] for axis in order]
    each = sizes[0] * math.prod(sizes[2:])
    if isinstance(kernel, Sparse) or x.nse * each > 8 * out.size or not fits(x.nse * each, out):
        return NotImplemented
    x = in_type(x, out.dtype)
    assert isinstance(x, Sparse)
    weights = jnp.asarray(interpreter.dense(kernel, eqn), out.dtype).transpose(order).swapaxes(0, 1)
    features, *taps = every_position(weights.shape[1:])
    with index_work(x.indices):
        axes, stored = x.coordinates()
        places, stored = [axes[batch][:, None], features[None]], stored[:, None]
        for i, (axis, tap) in enumerate(zip(space, taps, strict=True)):
            at = axes[axis][:, None] * params["lhs_dilation"][i] + int(params["padding"][i][0])
            at, rest = jnp.divmod(at - tap * params["rhs_dilation"][i], params["window_strides"][i])
            stored &= (rest == 0) & (at >= 0) & (at < out.shape[out_order[i + 2]])
            places.append(at)
        stored, *places = (jnp.broadcast_to(at, (x.nse, each)).ravel() for at in (stored, *places))
    terms = x.values[:, None] * weights.reshape(len(weights), each).at[axes[feature]].get(
        mode="clip"
    )
    places = [places[out_order.index(axis)] for axis in range(out.ndim)]
    how = tuple(
        params[name] for name in ("padding", "lhs_dilation", "rhs_dilation", "window_strides")
    )
    with index_work(x.indices):
        key = x.key, "convolved", params["dimension_numbers"], kernel.shape, *how
        return placed(terms.ravel(), places, stored, out.shape, key)


RULES = {"conv_general_dilated": _convolution}
