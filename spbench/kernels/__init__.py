"""Sparse operations: formats, primitives and their rules, and a module per back end."""

from .analysis import prepare
from .operands import SparseOperand, is_sparse, todense
from .prepared import Prepared
from .products import matmul, sampled_matmul
from .reductions import max, mean, min, sum
from .sharded import Sharded

__all__ = [
    "Prepared",
    "Sharded",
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
