"""Products in other types than float32."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import jax.numpy as jnp

from ...harness import Arguments, Case, Profile
from .. import references
from ..impls import Impls, our_matmul, standard
from ..inputs import Source, matrices_for, rounded, seeded, single_precision

_HALF = ("bfloat16", "float16")
_TYPES = ("complex128", "bfloat16", "float64", "complex64", "float16")

PULL_REQUEST = ("matmul/vec-complex128/pruned",)


def _inputs(name: str, columns: tuple[int, ...], source: Source) -> Arguments:
    a, dtype = single_precision(source), jnp.dtype(name)
    a.data = rounded(seeded((a.nnz,), dtype, seed=0), dtype)
    return a, seeded((a.shape[1], *columns), dtype, seed=1)


def _impls(name: str) -> Impls:
    scipy = None if name in _HALF else matmul
    return standard(dense=matmul, bcoo=matmul, bcsr=matmul, ours=our_matmul, scipy=scipy)


def cases(profile: Profile) -> Iterator[Case]:
    full = profile.name == "full"
    for dtype in _TYPES if full else _TYPES[:2]:
        for operation, columns in [("vec", ()), ("cols64", (64,))][: 1 + full]:
            for name, source in matrices_for(profile).variants.items():
                yield Case(
                    f"matmul/{operation}-{dtype}/{name}",
                    partial(_inputs, dtype, columns, source),
                    lambda a, x: (references.in_type(x.dtype, references.product(a, x)),),
                    _impls(dtype),
                    x64=dtype in ("float64", "complex128"),
                )
