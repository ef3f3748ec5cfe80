"""`grad` and `value_and_grad`."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ..kernels import is_sparse
from ..kernels.operands.conversion import arrays_of, with_values
from ..kernels.operands.gradients import as_gradient


def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., tuple[Any, Any]]:
    """`jax.value_and_grad`, where a sparse argument gets a gradient of its own type and pattern.

    Sparse operands may lie anywhere in an argument's pytree. A map over the gradient's pytree
    reaches its values alone, so gradients can be summed, scaled and clipped as usual. Where a
    BCOO's or BCSR's indices are traced, such a map is refused: work on its `data` there.
    """
    if not callable(fun):
        raise TypeError(f"A gradient needs a function, not {type(fun).__name__}.")
    several = isinstance(argnums, Sequence)
    numbers = [operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])]

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"argnums={argnums} is out of range for {len(args)} positional argument(s)."
            )
        chosen = {number % len(args) for number in numbers}

        def of_values(*values: Any) -> Any:
            whole = (_with_values(args[i], v) if i in chosen else v for i, v in enumerate(values))
            return fun(*whole, **kwargs)

        value, gradients = jax.value_and_grad(
            of_values, numbers, has_aux=has_aux, holomorphic=holomorphic, allow_int=allow_int
        )(*(_values(arg) if i in chosen else arg for i, arg in enumerate(args)))
        gradients = tuple(_with_values(args[n], g) for n, g in zip(numbers, gradients, strict=True))
        gradients = jax.tree.map(as_gradient, gradients, is_leaf=is_sparse)
        return value, gradients if several else gradients[0]

    return wrapped


def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """`jax.grad`, where a sparse argument gets a gradient of its own type and pattern."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapped


def _values(tree: Any) -> Any:
    return jax.tree.map(lambda x: arrays_of(x)[0] if is_sparse(x) else x, tree, is_leaf=is_sparse)


def _with_values(tree: Any, values: Any) -> Any:
    return jax.tree.map(with_values, tree, values, is_leaf=is_sparse)
