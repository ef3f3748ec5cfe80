"""What our own sparse operands share."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax


class MatrixLike:
    # Makes NumPy's `array @ matrix` defer to __rmatmul__.
    __array_ufunc__ = None
    ndim = 2

    # Set by `ops`. As for `matmul`, a product is dense or sparse, depending on the other operand.
    todense: ClassVar[Callable[["MatrixLike"], jax.Array]]
    __matmul__: ClassVar[Callable[[Any, Any], Any]]
    __rmatmul__: ClassVar[Callable[[Any, Any], Any]]
