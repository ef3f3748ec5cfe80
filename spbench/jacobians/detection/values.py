"""What detection knows of an array."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from ...transforms.jaxprs import AbstractValue, is_plain, shape_of
from .dependence import Dependence, on_one_table, unbroadcast, union


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """At most one of the last three is set. With none, it is any array that no tangent reaches."""

    shape: tuple[int, ...]
    dependence: Dependence | None = None
    known: np.ndarray | None = None
    nonzero: np.ndarray | None = None  # Where it may be nonzero, as for weights times a mask.

    @classmethod
    def of(cls, array: jax.Array | np.ndarray, aval: AbstractValue) -> "Value":
        """A constant of the jaxpr, which may belong to an outer trace."""
        is_traced = isinstance(array, jax.core.Tracer)
        if is_traced or not is_plain(aval) or not getattr(array, "is_fully_addressable", True):
            return cls(shape_of(aval))
        return cls(aval.shape, known=np.asarray(array, aval.dtype))

    @property
    def support(self) -> np.ndarray | None:
        """Where it may be nonzero, or None for everywhere."""
        if self.known is None:
            return self.nonzero
        distinct = unbroadcast(self.known) != 0
        return None if distinct.all() else np.broadcast_to(distinct, self.shape)

    def blind(self) -> "Value":
        """The same dependence, with nothing known of the numbers."""
        return Value(self.shape, self.dependence)


def moved(move: Callable[..., np.ndarray], values: Sequence[Value]) -> Dependence | None:
    """For an operation that only copies elements of its operands, or writes zeros."""
    present = [x.dependence for x in values if x.dependence is not None]
    if not present:
        return None
    if any(part.table is not present[0].table for part in present):
        present = on_one_table(present)
    remaining, zero = iter(present), np.int32(0)
    ids = [next(remaining).ids if x.dependence else np.broadcast_to(zero, x.shape) for x in values]
    return present[0].at(move(*ids))


def coupling(values: Iterable[Value]) -> Dependence | None:
    """All that any element of these arrays depends on, as a scalar."""
    present = (value.dependence for value in values if value.dependence is not None)
    totals = (each.reduced(range(each.ids.ndim)) for each in present)
    return union(total.at(total.ids.reshape(())) for total in totals)
