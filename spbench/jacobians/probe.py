"""Catches a pattern that misses entries, with a random product.

With a true pattern, the entries times a random vector equal the function's own derivative in that
direction, up to rounding. A function that cancels large terms rounds far worse than its entries
suggest, so a mismatch only makes a row a suspect. It is then seeded outside its pattern alone,
which for a true pattern gives exactly zero, or noise that does not scale with the seed. A
Hessian's suspect is also compared with its own column, since each entry is read for its mirror too.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO

from ..kernels import matmul
from .evaluation import JacobianProduct
from .pattern import Pattern

_ROUNDINGS = 16  # The mismatch that passes at once, in roundings of the sum of the terms' sizes.
# In half precision that many would hide a sizeable entry, so nearly any mismatch is examined.
_HALF_ROUNDINGS = 0.25
_SUSPECTS = 6
_SCALES = np.array([1, 0.7309, 1.3871], np.float32)
_NOISE_MARGIN = 32
_ASYMMETRY = 16  # A row and its column are summed in different orders, so they get more room.
_MISSED, _ASYMMETRIC = 1, 2
# The turn, the mismatches not yet examined, the last suspect, and its fault or 0.
_State = tuple[jax.Array | int, jax.Array, jax.Array, jax.Array]


def checked(caller: str, values: jax.Array, pattern: Pattern, by: JacobianProduct) -> jax.Array:
    """`values`, unless the pattern is false: then NaN where they are traced, or a ValueError."""
    mirrors = caller == "hessian"
    if pattern.matrix.nnz == pattern.shape[0] * pattern.shape[1] and not mirrors:
        return values
    # For a reverse probe, "rows" below are those of the transpose.
    positions = jnp.asarray(pattern.positions[:, ::-1] if by.reverse else pattern.positions)
    seed = by.seed(_random(by.like.size))
    true = by.apply(seed)
    is_half = any(jnp.finfo(x.dtype).bits < 32 for x in (values, seed, true))
    roundings = _HALF_ROUNDINGS if is_half else _ROUNDINGS
    mismatch, allowed = _compare(values, positions, seed, true, roundings)

    def examine(state: _State) -> _State:
        turn, mismatch, *_ = state
        row, outside = _suspect(turn, mismatch, allowed, positions, seed)
        scaled = jax.vmap(lambda scale: by.apply(scale * outside)[row] / scale)
        scales = jnp.asarray(_SCALES, seed.dtype)
        fault = _is_entry(scaled(scales), allowed[row]) * np.int32(_MISSED)
        if mirrors:
            room = _ASYMMETRY * _ROUNDINGS / roundings * allowed[row]
            gaps = jax.vmap(functools.partial(_asymmetry, by, seed, row))(scales)
            fault = jnp.where(_is_entry(gaps, room), _ASYMMETRIC, fault)
        return turn + 1, mismatch.at[row].set(0), row, fault

    def goes_on(state: _State) -> jax.Array:
        turn, mismatch, _, fault = state
        return (mismatch > 0).any() & (fault == 0) & (turn < _SUSPECTS)

    row = fault = jnp.zeros_like(mismatch, np.int32, shape=())
    state: _State = (0, mismatch, row, fault)
    try:
        while goes_on(state):
            state = examine(state)
        *_, row, fault = state
        if not fault:
            return values
    except jax.errors.ConcretizationTypeError:
        # Unlike a cond, a loop costs nothing under vmap either while no row is a suspect.
        fault = lax.while_loop(goes_on, examine, state)[-1]
        return values * jnp.where(fault, np.nan, 1).astype(values.dtype)
    if fault == _ASYMMETRIC:
        raise ValueError(
            f"hessian: row {row} differs from column {row}, as a custom derivative rule can make "
            "it. Use jacobian(jax.grad(f)), which does not assume symmetry."
        )
    missed = _affected_row(by, _outside(positions, seed, row), row) if by.reverse else row
    raise ValueError(
        f"{caller}: the sparsity pattern misses entries in row {missed}, so the values would be "
        "wrong. Add them, or pass no pattern to have it detected."
    )


@functools.partial(jax.jit, inline=True)
def _compare(
    values: jax.Array, positions: jax.Array, seed: jax.Array, true: jax.Array, roundings: float
) -> tuple[jax.Array, jax.Array]:
    """Each row's mismatch, or 0 if rounding explains it or it is not finite; and that limit."""
    values, seed, true = lax.stop_gradient((values, seed, true))

    def times(data: jax.Array, vector: jax.Array) -> jax.Array:
        wide = vector.astype(jnp.promote_types(vector.dtype, np.float32))
        return matmul(BCOO((data, positions), shape=(true.size, seed.size)), wide)

    types = [jnp.finfo(x.dtype) for x in (values, seed, true)]
    eps, tiny = (max(float(getattr(type_, name)) for type_ in types) for name in ("eps", "tiny"))
    allowed = roundings * (eps * times(abs(values), abs(seed)) + tiny)
    mismatch = abs(times(values, seed) - true)
    return jnp.where(mismatch > allowed, mismatch, 0), allowed


@functools.partial(jax.jit, inline=True)
def _suspect(
    turn: jax.Array, mismatch: jax.Array, allowed: jax.Array, positions: jax.Array, seed: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The row with the largest mismatch; every third turn, the largest for its own scale."""
    score = jnp.where((turn % 3 == 2) & (mismatch > 0), mismatch / allowed, mismatch)
    row = jnp.argmax(score).astype(np.int32)
    return row, _outside(positions, seed, row)


def _asymmetry(by: JacobianProduct, seed: jax.Array, row: jax.Array, scale: jax.Array) -> jax.Array:
    """A row times the seed, less its column times the seed."""
    column = by.apply(jnp.zeros_like(seed).at[row].set(scale))
    return (by.apply(scale * seed)[row] - (column * seed).sum()) / scale


def _outside(positions: jax.Array, seed: jax.Array, row: jax.Array) -> jax.Array:
    own = jnp.where(positions[:, 0] == row, positions[:, 1], seed.size)
    return seed.at[own].set(0, mode="drop")


@functools.partial(jax.jit, inline=True)
def _is_entry(readings: jax.Array, allowed: jax.Array) -> jax.Array:
    noise = abs(readings - readings[0]).max()
    # In half precision even a true entry differs from one reading to the next.
    rounding = 4 * float(jnp.finfo(readings.dtype).eps) * abs(readings[0])
    return (abs(readings[0]) > allowed) & (noise <= abs(readings[0]) / _NOISE_MARGIN + rounding)


def _affected_row(by: JacobianProduct, seed: jax.Array, column: jax.Array) -> int:
    """A reverse probe shows a column. The row is found by halving the seed that reaches it."""
    rows, low, high = np.arange(seed.size), 0, seed.size
    while high - low > 1:
        halves = (low, (low + high) // 2), ((low + high) // 2, high)
        left, right = (abs(by.apply(seed * ((rows >= a) & (rows < b)))[column]) for a, b in halves)
        low, high = halves[bool(right > left)]
    return low


def _random(size: int) -> np.ndarray:
    """Of either sign, and never so small as to hide an entry."""
    values = np.random.default_rng(0).random(size, np.float32) * 2 - 1
    return values + np.copysign(np.float32(0.5), values)
