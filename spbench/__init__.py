"""Benchmarks, regression tracking and fast kernels for sparse work in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .advice.function import measure
    from .history import load_history
    from .jacobians import hessian, jacobian
    from .kernels import (
        Prepared,
        assembler,
        factorize,
        matmul,
        max,
        mean,
        min,
        prepare,
        sampled_matmul,
        slogdet,
        softmax,
        solve,
        sum,
        todense,
    )
    from .matrices import read_matrix
    from .transforms import grad, pmap, shard, sparsify, value_and_grad

__all__ = [
    "Prepared",
    "assembler",
    "factorize",
    "grad",
    "hessian",
    "jacobian",
    "load_history",
    "matmul",
    "max",
    "mean",
    "measure",
    "min",
    "pmap",
    "prepare",
    "read_matrix",
    "sampled_matmul",
    "shard",
    "slogdet",
    "softmax",
    "solve",
    "sparsify",
    "sum",
    "todense",
    "value_and_grad",
]

_OUTSIDE_KERNELS = {
    **dict.fromkeys(("grad", "pmap", "shard", "sparsify", "value_and_grad"), "transforms"),
    **dict.fromkeys(("hessian", "jacobian"), "jacobians"),
    "read_matrix": "matrices",
    "load_history": "history",
    "measure": "advice.function",
}


def __getattr__(name: str) -> Any:
    """Exports are lazy, so that the kernels load without pandas and the history without JAX."""
    if name == "lineax":  # Not in __all__, since it needs a package that is optional.
        return import_module(".lineax", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = import_module(f".{_OUTSIDE_KERNELS.get(name, 'kernels')}", __name__)
    return globals().setdefault(name, getattr(package, name))


def __dir__() -> list[str]:
    return list(__all__)
