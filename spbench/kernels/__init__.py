"""Sparse operations: formats, primitives and their rules, and a module per back end."""

from .analysis import prepare
from .operands import SparseOperand, is_sparse, todense
from .prepared import Prepared
from .products import matmul, sampled_matmul
from .reductions import max, mean, min, sum

__all__ = [
    "Prepared",
    "SparseOperand",
    "is_sparse",
    "matmul",
    "max",
    "mean",
    "min",
    "prepare",
    "sampled_matmul",
    "sum",
    "todense",
]
