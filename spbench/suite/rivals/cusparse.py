"""cuSPARSE as a rival: stock JAX's own program, with its cuSPARSE lowering switched on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import jax

from ...harness import Case, Implementation

_OPTION = "jax_bcoo_cusparse_lowering"


def with_cusparse(case: Case) -> Mapping[str, Implementation | Callable[..., object]]:
    """CSR is cuSPARSE's best format, but JAX gives it a transposed product only from a BCOO."""
    rival = None
    for name in filter(case.impls.__contains__, ("bcoo", "bcsr")):
        stock = case.implementation(name)
        rival = replace(stock, context=_lowering, calls="cusparse", otherwise=rival)
    return {**case.impls, "cusparse": rival} if rival else case.impls


@contextmanager
def _lowering() -> Iterator[None]:
    before = jax.config.values[_OPTION]
    jax.config.update(_OPTION, True)
    try:
        yield
    finally:
        jax.config.update(_OPTION, before)
