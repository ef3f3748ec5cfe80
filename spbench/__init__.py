"""Benchmarks, regression tracking and fast kernels for sparse work in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .history import load_history
    from .jacobians import hessian, jacobian
    from .kernels import Prepared, matmul, max, mean, min, prepare, sampled_matmul, sum, todense
    from .matrices import read_matrix
    from .transforms import grad, pmap, shard, sparsify, value_and_grad

__all__ = [
    "Prepared",
    "grad",
    "hessian",
    "jacobian",
    "load_history",
    "matmul",
    "max",
    "mean",
    "min",
    "pmap",
    "prepare",
    "read_matrix",
    "sampled_matmul",
    "shard",
    "sparsify",
    "sum",
    "todense",
    "value_and_grad",
]

# Exports are lazy, so that the kernels load without pandas and the history without JAX.
_EXPORTS = {
    "history": ("load_history",),
    "jacobians": ("hessian", "jacobian"),
    "kernels": (
        "Prepared",
        "matmul",
        "max",
        "mean",
        "min",
        "prepare",
        "sampled_matmul",
        "sum",
        "todense",
    ),
    "matrices": ("read_matrix",),
    "transforms": ("grad", "pmap", "shard", "sparsify", "value_and_grad"),
}


def __getattr__(name: str) -> Any:
    for package, names in _EXPORTS.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f".{package}", __name__), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
