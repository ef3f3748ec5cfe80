"""Evaluates equations whose operands are all known."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from ...transforms.jaxprs import Jaxpr, JaxprEqn, bound, out_aval, uses
from .indexing import dynamic_window

# The arithmetic of indices and masks. JAX would compile each operation for each shape.
_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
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


def evaluated(eqn: JaxprEqn, arrays: Sequence[np.ndarray]) -> Sequence[jax.Array | np.ndarray]:
    name, aval = eqn.primitive.name, out_aval(eqn)
    if name == "dynamic_slice":
        return [arrays[0][dynamic_window(arrays[0].shape, aval.shape, arrays[1:])]]
    if name == "iota":
        small = np.indices(aval.shape, sparse=True)[eqn.params["dimension"]]
    elif name in _IN_NUMPY and all(x.dtype.kind in "biu" for x in arrays):
        small = np.asarray(_IN_NUMPY[name](*arrays)).astype(aval.dtype)
    else:
        with jax.ensure_compile_time_eval(), eqn.ctx.manager:
            return bound(eqn, arrays)
    return [np.broadcast_to(small, aval.shape)]


def is_self_contained(body: Jaxpr) -> bool:
    """Whether a loop's body is sure to end, and can run here without anyone noticing."""
    return not body.effects and not uses(body, ["while", "pure_callback", "pvary"])
