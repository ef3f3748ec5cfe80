"""A BCOO that stays on its known pattern under `jit`."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
from jax.experimental.sparse import BCOO

from .gradients import batch_like_stock


@jax.tree_util.register_pytree_node_class
class KnownBCOO(BCOO):
    """What is made of `Prepared` operands, or of a function's Jacobian.

    A stock BCOO cannot meet a `Prepared`, and its own operators turn its indices into tracers.
    """

    stock = BCOO

    # Set by `ops`.
    __matmul__: ClassVar[Callable[[Any, Any], Any]]
    __add__: ClassVar[Callable[[Any, Any], Any]]
    __sub__: ClassVar[Callable[[Any, Any], Any]]
    __mul__: ClassVar[Callable[[Any, Any], Any]]
    __rmul__: ClassVar[Callable[[Any, Any], Any]]

    @classmethod
    def of(cls, a: BCOO) -> "KnownBCOO":
        arrays, info = a.tree_flatten()
        return cls(arrays, **info)

    def astype(self, *args: Any, **kwargs: Any) -> BCOO:
        (data, indices), info = self.tree_flatten()
        return KnownBCOO((data.astype(*args, **kwargs), indices), **info)

    @property
    def T(self) -> BCOO:
        with jax.ensure_compile_time_eval():
            if (self.n_batch, self.n_sparse, self.n_dense) != (0, 2, 0):
                return self.transpose()
            arrays = self.data, self.indices[:, ::-1]
        return KnownBCOO(arrays, shape=self.shape[::-1], unique_indices=self.unique_indices)


batch_like_stock(KnownBCOO)
