"""Holding a result against its reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .faults import Wrong


@dataclass(frozen=True)
class Expected:
    """A value, and how far each element may be from it."""

    value: Any  # An array, or whatever a case's own `check` takes.
    tolerance: np.ndarray


def check_arrays(result: object, expected: object) -> None:
    """Holds a pytree of arrays against one of `Expected`s, or of plain arrays."""
    import jax

    outputs, references = jax.tree.leaves(result), jax.tree.leaves(expected)
    if len(outputs) != len(references):
        raise Wrong(f"{len(outputs)} outputs, expected {len(references)}")
    for position, (got, want) in enumerate(zip(map(np.asarray, outputs), references, strict=True)):
        if not isinstance(want, Expected):
            # Half of the digits must agree. Whole numbers have no rounding to allow for.
            inexact = jax.dtypes.issubdtype(got.dtype, np.inexact)
            share = float(jax.dtypes.finfo(got.dtype).eps) ** 0.5 if inexact else 0.0
            want = Expected(want, share * np.abs(want).max(initial=0, where=np.isfinite(want)))
        check_close(got, want.value, want.tolerance, f"output {position}")


def check_close(got: np.ndarray, want: ArrayLike, tolerance: ArrayLike, label: str) -> None:
    """Raises `Wrong` unless the shapes agree, and each element is within its tolerance."""
    want = np.asarray(want)
    if got.shape != want.shape:
        raise Wrong(f"{label} has shape {got.shape}, expected {want.shape}")
    close = got == want
    if want.dtype != bool:
        with np.errstate(invalid="ignore"):
            close |= np.abs(got - want) <= tolerance  # False for NaN.
    if not close.all():
        first = np.unravel_index(np.argmin(close), close.shape)
        raise Wrong(
            f"{label} is off in {close.size - close.sum()} of {close.size} values; "
            f"at {list(map(int, first))} it is {got[first].item():.7g}, "
            f"expected {want[first].item():.7g}"
        )
