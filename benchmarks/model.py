"""Whole programs: the loss and gradients of a training step, an inner loop, and a solve.

`spbench` is the program as users write it, under our `sparsify`, and `by-hand` calls our kernels
directly. `bcoo` is the best that stock JAX can do by hand, and `stock-sparsify` what users tried.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import Any

import jax
import numpy as np
from jax.experimental import sparse
from scipy.sparse import csr_array, diags_array

from spbench import matrices
from spbench_runner import Arguments, Case, Profile, Unsupported

from .common import programs
from .common.family import family
from .common.impls import Function, Impls, Operand, our_matmul, standard, with_values
from .common.inputs import single_precision
from .common.measured import spbench


def _weights(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [programs.exact_weights(shape, seed) for seed, shape in enumerate(shapes, 1)]


def _features(rows: int, cols: int, density: float) -> csr_array:
    x = single_precision(partial(matrices.uniform, rows, cols, density))
    x.data = np.ceil(np.abs(x.data) * 2)  # Word counts.
    return x


def _network(rows: int, cols: int, density: float) -> Arguments:
    return _features(rows, cols, density), *_weights((cols, 64), (64,), (64, 1), (1,))


def _spin_chain(spins: int) -> Arguments:
    return *programs.ising(spins), *_weights((spins, 4), (4,))


def _statistics(rows: int, cols: int, density: float) -> Arguments:
    return _features(rows, cols, density), *_weights((cols,))


def _graph(nodes: int) -> Arguments:
    a = single_precision(partial(matrices.power_law, nodes, 12))
    a.data = (1 / np.repeat(np.diff(a.indptr), np.diff(a.indptr))).astype(np.float32)
    return a, *_weights((nodes, 32), (32, 32), (32, 8))


def _system(side: int) -> Arguments:
    def positive_definite() -> csr_array:
        a = abs(matrices.stencil_2d(side))
        return csr_array(diags_array(1.1 * (a + a.T).sum(1)) - a - a.T)

    return single_precision(positive_definite), *_weights((side * side,))


def _attempted(program: Function, *arguments: Operand) -> Any:
    try:
        return program(sparse.sparsify, *arguments)
    except Exception as error:
        raise Unsupported(f"{type(error).__name__}: {error}") from error


def _impls(written: Function, by_hand: Function) -> Impls:
    """`written(wrap, ...)` applies `wrap` to its sparse part. `by_hand(product, ...)` has none."""
    found = standard(
        dense=partial(written, lambda f: f),
        segment=partial(by_hand, matmul),
        bcoo=partial(by_hand, matmul),
        ours=partial(written, lambda f: spbench.sparsify(f, on_dense="error")),
    )
    return found | {
        "by-hand": replace(found["bcoo"], run=partial(by_hand, our_matmul)),
        "stock-sparsify": replace(found["bcoo"], run=partial(_attempted, written)),
    }


def _squares_times(product: Function, x: sparse.BCOO, w: jax.Array) -> jax.Array:
    return product(with_values(x, x.data**2), w).sum()


def _step_of(loss: Function, written: Function | None = None) -> Impls:
    return _impls(
        lambda wrap, *inputs: programs.step(wrap(written or partial(loss, matmul)), *inputs),
        lambda product, *inputs: programs.step(partial(loss, product), *inputs),
    )


_Program = tuple[tuple[Function, Function], Function, Impls]


def _network_in(library: Function) -> _Program:
    sizes = partial(_network, 1000, 64, 0.05), partial(_network, 8192, 100_000, 0.001)
    return sizes, programs.network_reference, _impls(library, programs.network_by_hand)


# By program: its small and large inputs, its reference, and its implementations.
_TABLE: dict[str, _Program] = {
    "linen": _network_in(programs.linen_network),
    "nnx": _network_in(programs.nnx_network),
    "spin-chain": (
        (partial(_spin_chain, 3), partial(_spin_chain, 18)),
        programs.energy_reference,
        _step_of(programs.energy),
    ),
    "inner-loop": (
        (partial(_statistics, 500, 200, 0.02), partial(_statistics, 20_000, 50_000, 0.0005)),
        programs.inner_loop_reference,
        _impls(
            lambda wrap, *inputs: wrap(partial(programs.inner_loop, lambda x, w: (x**2 * w).sum()))(
                *inputs
            ),
            lambda product, *inputs: programs.inner_loop(partial(_squares_times, product), *inputs),
        ),
    ),
    "convolution": (
        (partial(_graph, 1000), partial(_graph, 40_000)),
        programs.convolution_reference,
        _step_of(programs.convolution_loss),
    ),
    "cg": (
        (partial(_system, 32), partial(_system, 300)),
        programs.conjugate_gradients_reference,
        _impls(
            lambda wrap, *inputs: wrap(partial(programs.conjugate_gradients, matmul))(*inputs),
            programs.conjugate_gradients,
        ),
    ),
}
# At its small size the energy is written with a look-up for each pair of states.
_BY_ENTRIES = _step_of(programs.energy, programs.energy_by_entries)


@family
def cases(profile: Profile) -> Iterator[Case]:
    for name, (inputs, reference, impls) in _TABLE.items():
        for size in programs.sizes(profile):
            chosen = _BY_ENTRIES if (name, size) == ("spin-chain", "small") else impls
            yield Case(f"model/{name}/{size}", inputs[size == "large"], reference, chosen)
