"""Assembly on a fixed pattern, alone and with an implicit step of the heat equation.

The first input holds the triplets of linear triangles on a square grid, with their repeats.
"""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import coo_array, csr_array

from spbench_runner import Arguments, Case, Expected, Implementation, Profile

from .common import programs
from .common.check import tolerance
from .common.family import family
from .common.impls import Function
from .common.inputs import seeded
from .common.measured import spbench
from .rivals.segment import OnPattern, Triplets

_SIDES = {"small": 24, "large": 300}
# Of a triangle whose first corner is a right angle.
_STIFFNESS = np.array([[2, -1, -1], [-1, 1, 0], [-1, 0, 1]], np.float32) / 2
_MASS = (1 + np.eye(3, dtype=np.float32)) / 24
_TIME_STEP = 0.25


def _triplets(side: int) -> coo_array:
    nodes = np.arange(side * side, dtype=np.int32).reshape(side, side)
    nw, ne, sw, se = nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, :-1], nodes[1:, 1:]
    corners = np.stack([nw, ne, sw, se, sw, ne], axis=-1).reshape(-1, 3)
    positions = np.repeat(corners, 3, axis=1).ravel(), np.tile(corners, 3).ravel()
    return coo_array((seeded((3 * corners.size,), np.float32, 0), positions))


def _assembly_inputs(side: int) -> Arguments:
    a = _triplets(side)
    return a, a.data


def _heat_inputs(side: int) -> Arguments:
    """With each triangle's conductivity, and the temperatures."""
    a = _triplets(side)
    return a, abs(a.data[::9]), seeded(a.shape[:1], np.float32, 1)


def _summed(a: coo_array, values: np.ndarray) -> csr_array:
    return coo_array((values, a.coords), shape=a.shape).tocsr()


def _assembly_reference(a: coo_array, values: np.ndarray) -> tuple[Expected]:
    value, squares = (_summed(a, values.astype(float) ** power) for power in (1, 2))
    return (Expected(value, tolerance(value.data, squares.data, 6)),)


def _mass(a: coo_array) -> np.ndarray:
    return np.tile(_MASS.ravel(), a.nnz // 9)


def _heat_reference(a: coo_array, conductivity: np.ndarray, u: np.ndarray) -> tuple[Expected, ...]:
    m = _summed(a, _mass(a).astype(float))
    k = _summed(a, np.outer(conductivity, _STIFFNESS).ravel())
    return programs.conjugate_gradients_reference(m + _TIME_STEP * k, m @ u)


def _heat_step(assemble: Function, plan: Any, m: Any, conductivity: jax.Array, u: jax.Array) -> Any:
    k = assemble(plan, jnp.outer(conductivity, jnp.asarray(_STIFFNESS)).ravel())
    by_hand = isinstance(k, Triplets)
    system = k.with_values(m.data + _TIME_STEP * k.data) if by_hand else m + _TIME_STEP * k
    return programs.conjugate_gradients(matmul, system, m @ u)


# Each way to assemble makes a plan from the triplets once, and a matrix from a plan and values.


def _bcoo(a: coo_array) -> BCOO:
    return BCOO(jax.device_put((a.data, np.column_stack(a.coords))), shape=a.shape)


def _densely(plan: BCOO, values: jax.Array) -> jax.Array:
    return jnp.zeros(plan.shape, values.dtype).at[tuple(plan.indices.T)].add(values)


def _segment_plan(a: coo_array) -> tuple[Triplets, jax.Array]:
    keys = a.row.astype(np.int64) * a.shape[1] + a.col
    targets = np.unique(keys, return_inverse=True)[1].astype(np.int32)
    return Triplets.of(a.tocsr(), a.dtype), jax.device_put(targets)


def _by_segments(plan: tuple[Triplets, jax.Array], values: jax.Array) -> Triplets:
    pattern, targets = plan
    sums = jax.ops.segment_sum(values, targets, len(pattern.data), mode="promise_in_bounds")
    return pattern.with_values(sums)


_WAYS: dict[str, tuple[Function, Function]] = {
    "dense": (_bcoo, _densely),
    "segment": (_segment_plan, _by_segments),
    "prepared": (lambda a: spbench.assembler(a), lambda plan, values: plan(values)),
}


def _assembly(name: str, plan: Function, assemble: Function) -> Implementation:
    def run(planned: Any, values: jax.Array) -> Any:
        matrix = assemble(planned, values)
        # Ours is laid out for products, so its time includes putting the values back in order.
        return matrix if name == "dense" else OnPattern(matrix.data)

    return Implementation(
        lambda a, values: (a, jax.device_put(values)),
        run,
        prepare=lambda a, values: (plan(a), values),
        load_bytes=_dense_bytes if name == "dense" else None,
    )


def _heat(name: str, plan: Function, assemble: Function) -> Implementation:
    def load(a: coo_array, *arrays: np.ndarray) -> Arguments:
        planned = plan(a)
        return planned, assemble(planned, jax.device_put(_mass(a))), *jax.device_put(arrays)

    load_bytes = _dense_bytes if name == "dense" else None
    return Implementation(load, partial(_heat_step, assemble), load_bytes=load_bytes)


def _dense_bytes(a: coo_array, *arrays: np.ndarray) -> int:
    return 4 * int(a.shape[0]) ** 2


_ASSEMBLY = {name: _assembly(name, *way) for name, way in _WAYS.items()}
_ASSEMBLY["scipy"] = Implementation(lambda a, values: (a,), coo_array.tocsr, jit=False)
_HEAT = {name: _heat(name, *way) for name, way in _WAYS.items()}


@family
def cases(profile: Profile) -> Iterator[Case]:
    for size in programs.sizes(profile):
        inputs = partial(_assembly_inputs, _SIDES[size])
        yield Case(f"build/assemble/{size}", inputs, _assembly_reference, _ASSEMBLY)
        inputs = partial(_heat_inputs, _SIDES[size])
        yield Case(f"model/heat/{size}", inputs, _heat_reference, _HEAT)
