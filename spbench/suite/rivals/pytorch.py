"""PyTorch's sparse CSR tensors, if the optional `torch` package is installed."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...harness import Arguments, Facts, Implementation, Skipped, thread_count
from . import host

Tensor = Any


def product(*, transposed: bool = False, left: bool = False) -> Implementation:
    """`a @ x`; or `a.T @ x` if `transposed`; or `x @ a` if `left`."""
    if left:
        return _implementation(lambda at, x: _times(at, x.T).T, _transpose)
    return _implementation(_times, _transpose if transposed else None)


def sampled_product() -> Implementation:
    return _implementation(_sampled)


def sparse_product() -> Implementation:
    return _implementation(lambda a, b, room: a @ b)


def gradient() -> Implementation:
    """The three products of a backward pass. Autograd would transpose the matrix in each call."""
    return _implementation(
        lambda a, at, x, w: (_times(a, x), _sampled(a, w, x.T), _times(at, w)),
        lambda a, *rest: (a, *_transpose(a, *rest)),
    )


def _implementation(
    run: Callable[..., object], prepare: Callable[..., Arguments] | None = None
) -> Implementation:
    return Implementation(_load, run, prepare, jit=False, rest=host.rest, facts=_facts)


def _load(*inputs: csr_array | np.ndarray) -> Arguments:
    host.share_openmp()
    try:
        torch = import_module("torch")
    except ModuleNotFoundError:
        raise Skipped("the optional torch package is not installed: pip install torch") from None
    torch.set_num_threads(thread_count())
    return tuple(map(partial(_tensor, torch), map(host.aligned, inputs)))


def _tensor(torch: Any, x: Any) -> Tensor:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x)
    # The indices stay 32 bits wide, which PyTorch's manual asks for so that MKL takes them as is.
    arrays = map(torch.from_numpy, (x.indptr, x.indices, x.data))
    return torch.sparse_csr_tensor(*arrays, size=x.shape, check_invariants=True)


def _transpose(a: Tensor, *rest: Tensor) -> Arguments:
    return a.t().to_sparse_csr(), *rest


def _times(a: Tensor, x: Tensor) -> Tensor:
    return a @ x


def _sampled(a: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return import_module("torch").sparse.sampled_addmm(a, u, v, beta=0)


def _facts(*arguments: Tensor) -> Facts:
    return {"instruction_set": import_module("torch").backends.cpu.get_cpu_capability()}
