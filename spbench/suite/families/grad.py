"""The product `a @ x`, with the gradients of `sum(w * (a @ x))` for `a`'s values and for `x`.

`w` is an argument and the product is an output, so no compiler can fold or drop any of the three.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax
from jax.experimental import sparse

from .. import references
from ..case import Case
from ..check import Expected
from ..impls import standard
from ..inputs import Source, matrices_for, seeded, single_precision
from ..profiles import Profile
from ..under_test import spbench


def _inputs(source: Source) -> tuple[Any, ...]:
    a = single_precision(source)
    return a, seeded((a.shape[1], 64), a.dtype, seed=1), seeded((a.shape[0], 64), a.dtype, seed=2)


def _reference(a: Any, x: Any, w: Any) -> tuple[Expected, ...]:
    # Nothing is conjugated: JAX's gradient of Re(c z) is c.
    da = references.sampled_product(a, w, x.T)
    return references.product(a, x), da, references.product(a.T, w)


def _step(grad: Callable[..., Any], product: Callable[..., Any], a: Any, x: Any, w: Any) -> Any:
    def loss(a: Any, x: Any) -> tuple[Any, Any]:
        y = product(a, x)
        return (w * y).real.sum(), y

    (da, dx), y = grad(loss, argnums=(0, 1), has_aux=True)(a, x)
    return y, da, dx


_IMPLS = standard(
    dense=partial(_step, jax.grad, matmul),
    bcoo=partial(_step, sparse.grad, matmul),
    bcsr=partial(_step, sparse.grad, matmul),
    ours=lambda a, x, w: _step(spbench.grad, spbench.matmul, a, x, w),
    scipy=lambda a, x, w: (a @ x, references.sample(a, w, x.T), a.T @ w),
)

PULL_REQUEST = tuple(
    f"grad/cols64/{name}" for name in ("stencil-small", "powerlaw-small", "pruned", "blocks")
)


def cases(profile: Profile) -> Iterator[Case]:
    for name, source in matrices_for(profile).structured.items():
        yield Case(f"grad/cols64/{name}", partial(_inputs, source), _reference, _IMPLS)
