"""Products in other types than float32."""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax.numpy as jnp
import numpy as np

from .. import references
from ..case import Case
from ..impls import standard
from ..inputs import Source, matrices_for, seeded, single_precision
from ..profiles import Profile
from ..under_test import spbench

_HALF = ("bfloat16", "float16")
_TYPES = ("complex128", "bfloat16", "float64", "complex64", "float16")

PULL_REQUEST = ("matmul/vec-complex128/pruned",)


def _inputs(name: str, columns: tuple[int, ...], source: Source) -> tuple[Any, ...]:
    a, dtype = single_precision(source), jnp.dtype(name)
    single = np.complex64 if dtype.kind == "c" else np.float32
    a.data = seeded((a.nnz,), single, seed=0).astype(dtype).astype(np.result_type(single, dtype))
    return a, seeded((a.shape[1], *columns), single, seed=1).astype(dtype)


def _impls(name: str) -> Any:
    return standard(
        dense=matmul,
        bcoo=matmul,
        bcsr=matmul,
        ours=lambda a, x: spbench.matmul(a, x),
        scipy=None if name in _HALF else matmul,
    )


def cases(profile: Profile) -> Iterator[Case]:
    full = profile.name == "full"
    for dtype in _TYPES if full else _TYPES[:2]:
        for operation, columns in [("vec", ()), ("cols64", (64,))][: 1 + full]:
            for name, source in matrices_for(profile).variants.items():
                yield Case(
                    f"matmul/{operation}-{dtype}/{name}",
                    partial(_inputs, dtype, columns, source),
                    lambda a, x: (references.product_in(x.dtype, a, x),),
                    _impls(dtype),
                )
