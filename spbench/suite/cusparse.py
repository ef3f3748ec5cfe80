"""cuSPARSE as a rival: stock JAX's own program, with its cuSPARSE lowering switched on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import jax

from .case import Implementation

_OPTION = "jax_bcoo_cusparse_lowering"


def with_cusparse(impls: Mapping[str, Implementation]) -> dict[str, Implementation]:
    """CSR is cuSPARSE's best format, so the BCSR spelling is taken where there is one."""
    stock = impls.get("bcsr") or impls.get("bcoo")
    rival = {"cusparse": replace(stock, context=_lowering, calls="cusparse")} if stock else {}
    return {**impls, **rival}


def spellings(impls: Mapping[str, Implementation], name: str) -> list[Implementation]:
    """What to try in turn. JAX gives cuSPARSE a transposed product only if it is of a BCOO."""
    if name == "cusparse" and impls.keys() >= {"bcsr", "bcoo"}:
        return [impls[name], with_cusparse({"bcoo": impls["bcoo"]})[name]]
    return [impls[name]]


@contextmanager
def _lowering() -> Iterator[None]:
    before = jax.config.values[_OPTION]
    jax.config.update(_OPTION, True)
    try:
        yield
    finally:
        jax.config.update(_OPTION, before)
