"""Finding what form a function's results take, whatever numbers it is given.

Rules look at concrete values to see which are zero. That says nothing of a loop's later turns or
of a tangent, so here every number that can differ is abstract.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from .densify import Densifier
from .values import Sparse, Unfilled


def arrays_of(xs: Sequence[Unfilled]) -> list[jax.Array]:
    return [x.values if isinstance(x, Sparse) else x for x in xs]


def holding(forms: Sequence[Unfilled], arrays: Sequence[jax.Array]) -> list[Unfilled]:
    pairs = zip(forms, arrays, strict=True)
    return [form.holding(array) if isinstance(form, Sparse) else array for form, array in pairs]


def rehearsed(dense: Densifier, function: Callable[..., Any], xs: Sequence[Unfilled]) -> Any:
    """`function(xs)`, with types in place of its arrays."""
    with dense.rehearsal():
        return jax.eval_shape(lambda arrays: function(holding(xs, arrays)), arrays_of(xs))
