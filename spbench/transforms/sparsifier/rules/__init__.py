"""The rules, by primitive name.

A rule is called as `rule(interpreter, eqn, *operands)` when an operand is sparse or lazy. If it
returns NotImplemented, the operands are made dense and the equation runs as it stands.
"""

from ..interpreter import Rules
from . import (
    calls,
    control,
    convolutions,
    custom,
    draws,
    elementwise,
    products,
    ranking,
    reductions,
    softmax,
)
from .positions import diagonals, indexing, reshapes, scatters, shapes

# Where two families name a primitive, the later one falls back on the earlier.
_FAMILIES = (
    calls,
    control,
    convolutions,
    custom,
    draws,
    elementwise,
    diagonals,
    indexing,
    products,
    ranking,
    reductions,
    reshapes,
    scatters,
    shapes,
    softmax,
)
RULES: Rules = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
