"""Evaluates equations whose operands are all known."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ...transforms.jaxprs import uses
from .indexing import dynamic_window

# The arithmetic of indices and masks. JAX would compile each operation for each shape.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": np.asarray,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "select_n": lambda which, *cases: np.select([which == i for i in range(len(cases))], cases),
    "sub": np.subtract,
}


def evaluated(eqn: Any, arrays: Sequence[Any]) -> Any:
    name, aval = eqn.primitive.name, eqn.outvars[0].aval
    if name == "dynamic_slice":
        return arrays[0][dynamic_window(arrays[0].shape, aval.shape, arrays[1:])]
    if name == "iota":
        return np.broadcast_to(
            np.indices(aval.shape, sparse=True)[eqn.params["dimension"]], aval.shape
        )
    if name in _IN_NUMPY and all(x.dtype.kind in "biu" for x in arrays):
        return np.broadcast_to(np.asarray(_IN_NUMPY[name](*arrays)).astype(aval.dtype), aval.shape)
    with jax.ensure_compile_time_eval(), eqn.ctx.manager:
        return eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(eqn.params))


def is_self_contained(body: Any) -> bool:
    """Whether a loop's body is sure to end, and can run here without anyone noticing."""
    return not body.effects and not uses(body.jaxpr, ["while", "pure_callback", "pvary"])
