"""Products of a sparse matrix and dense arrays."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse
from scipy.sparse import coo_array, csr_array

from spbench_runner import Arguments, Case, Expected, Profile

from .common import references
from .common.family import family
from .common.impls import Function, Impls, our_matmul, scipy_from_triplets, standard
from .common.inputs import Source, matrices_for, rounded, seeded, single_precision
from .common.measured import spbench
from .rivals import cusparse, mkl, plain, pytorch, segment

_OVER_ROWS = (((0,), (0,)), ((), ()))
_COLUMNS = (2, 3, 4, 7, 8, 15, 16, 32, 33, 128, 256)
_TYPES = ("complex128", "bfloat16", "float64", "complex64", "float16")
_INNER = (((1,), (0,)), ((), ()))


def _right_operand(axis: int, columns: tuple[int, ...], source: Source) -> Arguments:
    a = single_precision(source)
    return a, seeded((a.shape[axis], *columns), a.dtype, seed=1)


def _shuffled(columns: tuple[int, ...], source: Source) -> Arguments:
    """Triplets in random order, with a tenth of the entries split into two exact halves."""
    a, x = _right_operand(1, columns, source)
    rng = np.random.default_rng(3)
    copies = 1 + (rng.random(a.nnz) < 0.1)
    order = rng.permutation(np.repeat(np.arange(a.nnz), copies))
    data = (a.data / copies).astype(a.dtype)[order]
    return coo_array((data, tuple(axis[order] for axis in a.tocoo().coords)), shape=a.shape), x


def _typed(name: str, columns: tuple[int, ...], source: Source) -> Arguments:
    a, dtype = single_precision(source), jnp.dtype(name)
    a.data = rounded(seeded((a.nnz,), dtype, seed=0), dtype)
    return a, seeded((a.shape[1], *columns), dtype, seed=1)


def _typed_reference(a: csr_array, x: np.ndarray) -> tuple[Expected]:
    return (references.in_type(x.dtype, references.product(a, x)),)


def _left_operand(source: Source) -> Arguments:
    a = single_precision(source)
    return a, seeded((64, a.shape[0]), a.dtype, seed=1)


def _factors(source: Source) -> Arguments:
    a = single_precision(source)
    return a, seeded((a.shape[0], 64), a.dtype, seed=1), seeded((64, a.shape[1]), a.dtype, seed=2)


def _left_reference(a: csr_array, x: np.ndarray) -> tuple[Expected]:
    transposed = references.product(a.T, x.T)
    return (Expected(transposed.value.T, transposed.tolerance.T),)


def _stock_sampled(a: sparse.BCOO, u: jax.Array, v: jax.Array) -> sparse.BCOO:
    data = sparse.bcoo_dot_general_sampled(u, v, a.indices, dimension_numbers=_INNER)
    return sparse.BCOO((data, a.indices), shape=a.shape)


_IN_JAX = dict.fromkeys(("dense", "segment", "bcoo", "bcsr"), matmul) | {"ours": our_matmul}
# The reference and implementations of a plain product, which `spbench bench` runs too.
PRODUCT = (
    lambda a, x: (references.product(a, x),),
    standard(**_IN_JAX)
    | {"scipy": scipy_from_triplets(matmul), "mkl": mkl.product(), "torch": pytorch.product()}
    | {"plain": plain.product(), "cusparse": cusparse.product()},
)
_FROM_COO = (PRODUCT[0], standard(**_IN_JAX) | {"scipy": PRODUCT[1]["scipy"]})
_TRANSPOSED = (
    lambda a, x: (references.product(a.T, x),),
    standard(
        dense=lambda a, x: lax.dot_general(a, x, _OVER_ROWS),
        segment=lambda a, x: a.T @ x,
        bcoo=lambda a, x: sparse.bcoo_dot_general(a, x, dimension_numbers=_OVER_ROWS),
        bcsr=lambda a, x: sparse.bcsr_dot_general(a, x, dimension_numbers=_OVER_ROWS),
        ours=lambda a, x: spbench.matmul(a.T, x),
        scipy=lambda a, x: a.T @ x,
    )
    | {"mkl": mkl.product(transposed=True), "torch": pytorch.product(transposed=True)}
    | {"plain": plain.product(transposed=True), "cusparse": cusparse.product(transposed=True)},
)
_LEFT = (
    _left_reference,
    standard(
        dense=lambda a, x: x @ a,
        segment=lambda a, x: (a.T @ x.T).T,
        bcoo=lambda a, x: x @ a,
        bcsr=lambda a, x: sparse.bcsr_dot_general(a, x.T, dimension_numbers=_OVER_ROWS).T,
        ours=lambda a, x: spbench.matmul(x, a),
        scipy=lambda a, x: x @ a,
    )
    | {"mkl": mkl.product(left=True), "torch": pytorch.product(left=True)}
    | {"cusparse": cusparse.product(left=True)},
)
_SAMPLED = (
    lambda a, u, v: (references.sampled_product(a, u, v),),
    standard(
        dense=lambda a, u, v: u @ v,
        segment=segment.sampled,
        bcoo=_stock_sampled,
        ours=lambda a, u, v: spbench.sampled_matmul(u, v, a),
        scipy=references.sample,
    )
    | {"torch": pytorch.sampled_product(), "cusparse": cusparse.sampled_product()}
    | {"plain": plain.sampled_product()},
)


@family
def cases(profile: Profile) -> Iterator[Case]:
    matrices = matrices_for(profile)
    every = matrices.structured | matrices.sweep
    table: dict[str, tuple[dict[str, Source], Function, tuple[Function, Impls]]] = {
        "vec": (every, partial(_right_operand, 1, ()), PRODUCT),
        "cols64": (every, partial(_right_operand, 1, (64,)), PRODUCT),
        "transposed-vec": (matrices.few, partial(_right_operand, 0, ()), _TRANSPOSED),
        "transposed-cols64": (matrices.few, partial(_right_operand, 0, (64,)), _TRANSPOSED),
        "left64": (matrices.few, _left_operand, _LEFT),
        "sampled64": (matrices.few, _factors, _SAMPLED),
    }
    for columns in _COLUMNS if profile.name == "full" else (7,):
        inputs = partial(_right_operand, 1, (columns,))
        table[f"cols{columns}"] = (matrices.variants, inputs, PRODUCT)
    for operation, shape in (("vec-shuffled", ()), ("cols64-shuffled", (64,))):
        table[operation] = (matrices.variants, partial(_shuffled, shape), _FROM_COO)
    for operation, (sources, operands, (reference, impls)) in table.items():
        for name, source in sources.items():
            yield Case(f"matmul/{operation}/{name}", partial(operands, source), reference, impls)
    yield from _in_other_types(matrices.variants, profile.name == "full")


def _in_other_types(sources: dict[str, Source], every: bool) -> Iterator[Case]:
    for dtype in _TYPES if every else _TYPES[:2]:
        scipy = None if "float16" in dtype else matmul  # It has no half precision.
        impls = standard(**_IN_JAX, scipy=scipy) | {"cusparse": cusparse.product()}
        x64 = dtype in ("float64", "complex128")
        for operation, columns in [("vec", ()), ("cols64", (64,))][: 1 + every]:
            for matrix, source in sources.items():
                name = f"matmul/{operation}-{dtype}/{matrix}"
                inputs = partial(_typed, dtype, columns, source)
                yield Case(name, inputs, _typed_reference, impls, x64=x64)
