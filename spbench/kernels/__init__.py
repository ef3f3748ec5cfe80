"""Sparse operations. A call goes from `ops` through `primitives` to `backends`, never back."""

import contextlib
import sys

from .backends import cpu, cuda, solvers
from .operands import layouts, prepared, sharded
from .operands.conversion import SparseOperand, is_sparse, todense
from .operands.prepared import Prepared
from .operands.sharded import Sharded
from .ops.assembling import assembler
from .ops.preparation import prepare
from .ops.products import matmul, sampled_matmul
from .ops.reductions import max, mean, min, sum
from .ops.softmax import softmax
from .ops.solves import Factorization, factorize, slogdet, solve

__all__ = [
    "Factorization",
    "Prepared",
    "Sharded",
    "SparseOperand",
    "assembler",
    "factorize",
    "is_sparse",
    "matmul",
    "max",
    "mean",
    "min",
    "prepare",
    "sampled_matmul",
    "slogdet",
    "softmax",
    "solve",
    "sum",
    "todense",
]

# An exported program names the handlers without being lowered here. If the library is missing,
# the first call that needs it says so.
with contextlib.suppress(ImportError, OSError, ValueError):
    cpu.register()
    solvers.register()

# Stored pickles, and programs that register the CUDA kernels, know these modules by these names.
_RELEASED_NAMES = {"cuda": cuda, "formats": layouts, "prepared": prepared, "sharded": sharded}
sys.modules.update({f"{__name__}.{name}": module for name, module in _RELEASED_NAMES.items()})
