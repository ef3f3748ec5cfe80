"""The rules, by primitive name.

A rule is called as `rule(interpreter, eqn, *operands)` when an operand is sparse or lazy. If it
returns NotImplemented, the operands are made dense and the equation runs as it stands.
"""

from ..interpreter import Rules
from . import calls, control, devices, elementwise, indexing, products, reductions, shapes

_FAMILIES = (calls, control, devices, elementwise, indexing, products, reductions, shapes)
RULES: Rules = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
