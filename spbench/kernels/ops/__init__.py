"""The public functions."""

import operator

import jax.numpy as jnp

from ..operands.conversion import todense
from ..operands.known import KnownBCOO
from ..operands.matrix_like import MatrixLike
from ..operands.prepared import Prepared
from ..primitives import rearranging
from . import arithmetic, rows

# Given from here, as JAX gives an array its operators, so that operands need not import ops.
MatrixLike.todense = lambda a: todense(a)
MatrixLike.__matmul__ = KnownBCOO.__matmul__ = lambda a, b: arithmetic.product(a, b)
MatrixLike.__rmatmul__ = lambda b, a: arithmetic.product(a, b)
Prepared.__add__ = Prepared.__radd__ = lambda a, b: arithmetic.combined("+", jnp.add, a, b)
Prepared.__sub__ = lambda a, b: arithmetic.combined("-", jnp.subtract, a, b)
Prepared.__rsub__ = lambda b, a: arithmetic.combined("-", jnp.subtract, a, b)
KnownBCOO.__add__ = lambda a, b: arithmetic.known_sum(operator.add, a, b)
KnownBCOO.__sub__ = lambda a, b: arithmetic.known_sum(operator.sub, a, b)
KnownBCOO.__mul__ = KnownBCOO.__rmul__ = lambda a, b: arithmetic.known_multiple(a, b)
Prepared.__mul__ = Prepared.__rmul__ = lambda a, b: arithmetic.scaled("*", jnp.multiply, a, b)
Prepared.__truediv__ = lambda a, b: arithmetic.scaled("/", jnp.divide, a, b)
Prepared.__neg__ = lambda a: arithmetic.mapped(jnp.negative, a)
Prepared.conj = lambda a: arithmetic.mapped(jnp.conj, a)
Prepared.astype = arithmetic.astype
Prepared.diagonal = arithmetic.diagonal
Prepared.__getitem__ = rows.getitem
Prepared.toscipy = rows.toscipy
Prepared._reordered = rearranging.reordered
Prepared._positions = rearranging.positions
