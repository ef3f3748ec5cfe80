"""The implementations that a case gains on an NVIDIA GPU."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from spbench_runner import Arguments, Case, Implementation, Skipped

from ..common.check import InTf32

_LOWERING = "jax_bcoo_cusparse_lowering"
_KERNELS = "SPBENCH_CUDA_KERNELS"


def impls_of(case: Case, on_gpu: bool) -> Mapping[str, Implementation | Callable[..., object]]:
    """A family names `cusparse` where it can do the work. Both kinds of our kernels meet it."""
    impls = dict(case.impls)
    if not on_gpu:
        impls.pop("cusparse", None)
        return impls
    if "cusparse" in impls:
        impls["by-entries"] = replace(case.implementation("prepared"), context=_by_entries)
        # These cases are single products, for which TF32's error has a bound.
        if "dense" in impls and not case.x64:
            impls["dense-tf32"] = _in_tf32(case.implementation("dense"))
    # CSR is cuSPARSE's best format, but JAX gives it a transposed product only from a BCOO.
    through_jax = None
    for name in filter(impls.__contains__, ("bcoo", "bcsr")):
        stock = case.implementation(name)
        through_jax = replace(stock, context=_lowering, calls="cusparse", otherwise=through_jax)
    return impls | {"jax-cusparse": through_jax} if through_jax else impls


def _in_tf32(dense: Implementation) -> Implementation:
    """At JAX's default precision, which is what a user's dense product gets."""

    def load(*inputs: Any) -> Arguments:
        if inputs[-1].dtype.name not in ("float32", "complex64"):
            raise Skipped("TF32 stands in only for single precision")
        return dense.load(*inputs)

    context = partial(jax.default_matmul_precision, "default")
    return replace(dense, load=load, run=lambda *args: InTf32(dense.run(*args)), context=context)


@contextmanager
def _lowering() -> Iterator[None]:
    before = jax.config.values[_LOWERING]
    jax.config.update(_LOWERING, True)
    try:
        yield
    finally:
        jax.config.update(_LOWERING, before)


@contextmanager
def _by_entries() -> Iterator[None]:
    before = os.environ.get(_KERNELS, "")
    os.environ[_KERNELS] = "entries"
    try:
        yield
    finally:
        os.environ[_KERNELS] = before
