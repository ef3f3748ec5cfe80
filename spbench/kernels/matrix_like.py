"""What our own sparse operands share."""

from typing import Any

import jax


class MatrixLike:
    # Makes NumPy's `array @ matrix` defer to __rmatmul__.
    __array_ufunc__ = None

    @property
    def ndim(self) -> int:
        return 2

    # The functions need the subclasses to be defined, so they are imported on use.
    def todense(self) -> jax.Array:
        from .operands import todense

        return todense(self)

    def __matmul__(self, other: Any) -> Any:
        from .products import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        from .products import matmul

        return matmul(other, self)
