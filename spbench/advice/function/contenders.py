"""The ways in which a user's function is run."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax
import scipy.sparse as sp
from jax.experimental import sparse

from spbench_runner import Arguments

from ...kernels import Prepared, prepare
from ...transforms import sparsify
from .program import Program


def contenders(
    f: Callable[..., Any] | Mapping[str, Callable[..., Any]], args: Arguments
) -> dict[str, Program]:
    matrices = list(filter(is_sparse, jax.tree.leaves(args, is_leaf=is_sparse)))
    if isinstance(f, Mapping) or not matrices:
        named = f if isinstance(f, Mapping) else {_name(f): f}
        return {name: Program([g], lambda: args, may_be_eager=True) for name, g in named.items()}
    as_bcoo = cache(partial(_converted, to_bcoo, *args))
    dense_bytes = sum(math.prod(a.shape) * a.dtype.itemsize for a in matrices)
    return {
        "dense": Program([f], lambda: _converted(_to_dense, *as_bcoo()), load_bytes=dense_bytes),
        "bcoo": Program([f, _stock_sparsify(f)], as_bcoo, is_stock=True),
        "spbench": Program([sparsify(f)], as_bcoo),
        "prepared": Program([sparsify(f)], as_bcoo, partial(_converted, prepare)),
    }


def is_sparse(x: object) -> bool:
    return sp.issparse(x) or isinstance(x, sparse.JAXSparse | Prepared)


def to_bcoo(a: Any) -> sparse.BCOO:
    if isinstance(a, sparse.BCOO):
        return a
    if sp.issparse(a):
        (a := a.tocsr(copy=True)).sum_duplicates()
        found = sparse.BCOO.from_scipy_sparse(a)
        buffers = found.data, found.indices
        return sparse.BCOO(buffers, shape=a.shape, indices_sorted=True, unique_indices=True)
    return a.to_bcoo() if isinstance(a, sparse.BCSR) else prepare(a).tobcoo()


def _name(f: Callable[..., Any]) -> str:
    name = getattr(f, "__name__", "")
    return name if name.isidentifier() else "f"


def _converted(convert: Callable[[Any], Any], *args: object) -> Arguments:
    return jax.tree.map(lambda x: convert(x) if is_sparse(x) else x, args, is_leaf=is_sparse)


def _to_dense(a: sparse.BCOO) -> jax.Array:
    return a.todense()


def _stock_sparsify(f: Callable[..., Any]) -> Callable[..., Any]:
    """It would trace every argument, where `measure` leaves numbers and strings as they are."""

    def run(*args: object) -> object:
        leaves, structure = jax.tree.flatten(args, is_leaf=is_sparse)

        def of_matrices(matrices: list[object]) -> object:
            given = iter(matrices)
            filled = [next(given) if is_sparse(x) else x for x in leaves]
            return f(*jax.tree.unflatten(structure, filled))

        return sparse.sparsify(of_matrices)(list(filter(is_sparse, leaves)))

    return run
