"""PyTorch's sparse CSR tensors, if the optional `torch` package is installed."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Arguments, Facts, Implementation, Skipped, thread_count

from . import host

Tensor = Any


def product(*, transposed: bool = False, left: bool = False) -> Implementation:
    """`a @ x`; or `a.T @ x` if `transposed`; or `x @ a` if `left`."""

    def prepare(a: Tensor, x: Tensor) -> Arguments:
        return (_product(_transpose(a) if transposed or left else a, x.T if left else x),)

    return _implementation((lambda multiply: multiply().T) if left else lambda f: f(), prepare)


def sampled_product() -> Implementation:
    return _implementation(_sampled)


def sparse_product() -> Implementation:
    return _implementation(lambda a, b, room: a @ b)


def gradient() -> Implementation:
    """The three products of a backward pass. Autograd would transpose the matrix in each call."""
    return _implementation(
        lambda forward, a, x, w, backward: (forward(), _sampled(a, w, x.T), backward()),
        lambda a, x, w: (_product(a, x), a, x, w, _product(_transpose(a), w)),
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


def _transpose(a: Tensor) -> Tensor:
    return a.t().to_sparse_csr()


def _product(a: Tensor, x: Tensor) -> Callable[[], Tensor]:
    """Into a result that is already allocated. `a @ x` would first fill a new one with zeros."""
    torch = import_module("torch")
    result = x.new_zeros((a.shape[0], *x.shape[1:]))
    return partial(torch.addmv if x.ndim == 1 else torch.addmm, result, a, x, beta=0, out=result)


def _sampled(a: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return import_module("torch").sparse.sampled_addmm(a, u, v, beta=0)


def _facts(*arguments: Tensor) -> Facts:
    results = (x.keywords["out"] for x in arguments if isinstance(x, partial))
    return {
        "instruction_set": import_module("torch").backends.cpu.get_cpu_capability(),
        "preallocated_bytes": sum(result.nbytes for result in results),
    }
