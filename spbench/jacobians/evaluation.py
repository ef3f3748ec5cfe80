"""Makes a plan's passes, and reads the entries from their results."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from ..kernels.primitives.base import varying_over
from ..transforms.jaxprs import Jaxpr, shape_of
from .flat import Flat
from .masking import keeping_zeros
from .plans import Passes, Plan

# How JAX refuses a direction: forward through a custom_vjp, or in reverse through a while loop.
REFUSALS = (TypeError, ValueError, NotImplementedError)
# How JAX refuses to trace Python, or NumPy, that looks at an array's values.
NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
# Passes are batched until one intermediate array of the batch would be this large.
_CHUNK_BYTES = 2**27
# Up to this many numbers, seeds are a constant of the program, and are not made on each call.
_MAX_CONSTANT_SEEDS = 2**21


@dataclasses.dataclass(frozen=True)
class JacobianProduct:
    """`apply(seed)` is J seed, or J' seed if `reverse`, for a seed of the type of `like`."""

    apply: Callable[[jax.Array], jax.Array]
    like: jax.Array
    reverse: bool

    def seed(self, values: jax.Array | np.ndarray) -> jax.Array:
        # Inside shard_map, a seed must vary over the same axes as what it perturbs.
        axes = jax.typeof(self.like).manual_axis_type.varying
        return varying_over(jnp.asarray(values, self.like.dtype), axes)


def product(flat: Flat, reverse: bool, as_forward: bool = False) -> JacobianProduct:
    """With `as_forward`, a reverse pass is finite wherever forward ones would be."""
    if not reverse:
        return JacobianProduct(lambda seed: jax.jvp(flat, (flat.x,), (seed,))[1], flat.x, False)
    if jnp.issubdtype(flat.dtype, jnp.complexfloating):
        raise TypeError('jacobian: a complex result needs forward mode. Use mode="auto" or "fwd".')
    y, pull = jax.vjp(flat, flat.x)

    def apply(seed: jax.Array) -> jax.Array:
        return pull(seed)[0]

    with contextlib.suppress(*NEEDS_VALUES):
        return JacobianProduct(keeping_zeros(apply, y) if as_forward else apply, y, True)
    return JacobianProduct(apply, y, True)


def evaluate(flat: Flat, plan: Plan, products: dict[bool, JacobianProduct]) -> jax.Array:
    """The entries, in the order of the pattern. `products` are by `Passes.reverse`."""
    values, first = jnp.zeros(len(plan.colour), flat.dtype), 0
    total = sum(passes.size for passes in plan.passes)
    for passes in plan.passes:
        by = products[passes.reverse]
        chunk = _chunk_size(flat, passes)
        if chunk == total:
            results = _results(by, passes, np.arange(total))
            # One index for each entry is the fastest gather. It fits, since the chunk is small.
            index = plan.colour * np.int32(results.shape[1]) + plan.place
            return _read(results.ravel(), index).astype(flat.dtype)
        values = _fill(values, by, passes, plan, first, chunk)
        first += passes.size
    return values


def _results(by: JacobianProduct, passes: Passes, colours: jax.Array | np.ndarray) -> jax.Array:
    """A row for each colour. The barriers keep XLA from fusing the passes into slow gathers."""
    if isinstance(colours, np.ndarray) and colours.size * by.like.size <= _MAX_CONSTANT_SEEDS:
        seeds = (passes.colours == colours[:, None]).astype(by.like.dtype)
    else:
        chosen = jnp.asarray(passes.colours) == jnp.asarray(colours)[:, None]
        seeds = lax.optimization_barrier(chosen.astype(by.like.dtype))
    return lax.optimization_barrier(jax.vmap(lambda seed: by.apply(by.seed(seed)))(seeds))


def _fill(
    values: jax.Array, by: JacobianProduct, passes: Passes, plan: Plan, first: int, chunk: int
) -> jax.Array:
    """Sets the entries whose colour is one of these passes', a chunk of passes at a time."""
    own = plan.colour - np.int32(first)
    colour, place = jnp.asarray(np.where(own < passes.size, own, -1)), jnp.asarray(plan.place)

    def step(values: jax.Array, start: jax.Array | np.ndarray | int) -> tuple[jax.Array, None]:
        results = _results(by, passes, start + np.arange(chunk))
        here = (colour >= start) & (colour < start + chunk)
        index = jnp.where(here, (colour - start) * results.shape[1] + place, 0)
        return jnp.where(here, _read(results.ravel(), index).astype(values.dtype), values), None

    if chunk == passes.size:
        return step(values, 0)[0]
    varying = jnp.zeros_like(by.like, values.dtype, shape=values.shape) + values
    return lax.scan(step, varying, np.arange(0, passes.size, chunk, dtype=np.int32))[0]


def _read(results: jax.Array, index: jax.Array | np.ndarray) -> jax.Array:
    return results.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _chunk_size(flat: Flat, passes: Passes) -> int:
    largest = max(flat.shape)
    if passes.size > 16:  # With few passes, a trace costs more than it can save.
        try:
            largest = max(largest, *_sizes(jax.make_jaxpr(flat)(flat.x)))
        except NEEDS_VALUES:
            return passes.size  # Python that branches on x cannot be put in a loop.
    most = max(_CHUNK_BYTES // (largest * flat.dtype.itemsize), 1)
    return math.ceil(passes.size / math.ceil(passes.size / most))


def _sizes(jaxpr: Jaxpr) -> Iterator[int]:
    """The sizes of the arrays that a jaxpr computes from its arguments."""
    reached = set(jaxpr.invars)
    yield 1
    for eqn in jaxpr.eqns:
        if any(v in reached for v in eqn.invars if not isinstance(v, core.Literal)):
            reached.update(eqn.outvars)
            yield from (math.prod(shape_of(v.aval)) for v in eqn.outvars)
            for inner in core.jaxprs_in_params(eqn.params):
                yield from _sizes(inner)
