"""Holding a result against its reference."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .faults import Wrong

_DEEPEST = 4  # Objects within objects, which may hold each other.


@dataclass(frozen=True)
class Expected:
    """A value, and how far each element may be from it."""

    value: Any  # An array, or whatever a case's own `check` takes.
    tolerance: np.ndarray


class StoredValues(NamedTuple):
    """A SciPy array, which may be far too large to fill in. `places` are flat, and sorted."""

    shape: tuple[int, ...]
    places: np.ndarray
    values: np.ndarray

    def at(self, places: np.ndarray) -> np.ndarray:
        values = np.zeros(len(places), self.values.dtype)
        values[np.searchsorted(places, self.places)] = self.values
        return values


@dataclass(frozen=True)
class Output:
    """A part of a result, in types that a process without JAX can read."""

    value: np.ndarray | StoredValues
    share: float = 0  # Of the largest element, how far rounding may move any: half of the digits.
    tolerance: np.ndarray | None = None  # In place of that.

    @property
    def largest(self) -> float:
        values = self.value.values if isinstance(self.value, StoredValues) else self.value
        is_number = values.dtype.kind in "iufc"
        return np.abs(values).max(initial=0, where=np.isfinite(values)) if is_number else 0


def outputs_of(result: object, depth: int = 0) -> Iterator[Output]:
    """The arrays and plain values in a result, and in the objects that it holds."""
    from .compat import leaves

    for leaf in leaves(result):
        if isinstance(leaf, Expected):
            yield Output(np.asarray(leaf.value), tolerance=leaf.tolerance)
        elif hasattr(leaf, "tocoo"):
            (a := leaf.tocoo(copy=True)).sum_duplicates()
            places = np.ravel_multi_index(getattr(a, "coords", None) or (a.row, a.col), a.shape)
            order, stored = np.argsort(places), _of_array(a.data)
            yield Output(StoredValues(a.shape, places[order], a.data[order]), stored.share)
        elif hasattr(leaf, "__array__") or np.isscalar(leaf):
            yield _of_array(leaf)
        elif isinstance(leaf, set | frozenset):
            yield _of_array(sorted(map(repr, leaf)))
        elif depth < _DEEPEST:
            yield from outputs_of(_contents(leaf), depth + 1)


def check_arrays(result: object, expected: object) -> None:
    """Holds a pytree against one of `Expected`s, or of plain values."""
    for label, got, want in _paired([*outputs_of(result)], [*outputs_of(expected)]):
        tolerance = got.share * want.largest if want.tolerance is None else want.tolerance
        check_close(*_aligned(got.value, want.value, label), tolerance, label)


def check_same(outputs: list[Output], earlier: list[Output]) -> None:
    """Holds one result against another. A NaN in both is no difference."""
    for label, output, wanted in _paired(outputs, earlier):
        got, want = _aligned(output.value, wanted.value, label)
        if got.shape == want.shape and (both := (got != got) & (want != want)).any():
            got, want = np.where(both, 0, got), np.where(both, 0, want)
        check_close(got, want, wanted.share * wanted.largest, label)


def largest_difference(outputs: list[Output], earlier: list[Output]) -> float:
    """As a share of each output's largest element. Infinite unless only finite floats differ."""
    shares = [0.0]
    for label, output, wanted in _paired(outputs, earlier):
        got, want = _aligned(output.value, wanted.value, label)
        if got.shape != want.shape:
            return np.inf
        if (differs := (got != want) & ((got == got) | (want == want))).any():
            if not (output.share and wanted.share and wanted.largest):
                return np.inf
            shares.append(np.abs(got[differs] - want[differs]).max() / wanted.largest)
    return float(np.nan_to_num(np.max(shares), nan=np.inf, posinf=np.inf))


def _paired(outputs: list[Output], wanted: list[Output]) -> Iterator[tuple[str, Output, Output]]:
    if len(outputs) != len(wanted):
        raise Wrong(f"{len(outputs)} outputs, expected {len(wanted)}")
    return ((f"output {n}", got, wanted[n]) for n, got in enumerate(outputs))


def _aligned(got: Any, want: Any, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Two SciPy arrays become their values at the places where either has one."""
    stored = [x for x in (got, want) if isinstance(x, StoredValues)]
    if not stored:
        return got, want
    if got.shape != want.shape:
        raise Wrong(f"{label} has shape {got.shape}, expected {want.shape}")
    if len(stored) == 2:
        places = np.union1d(got.places, want.places)
        return got.at(places), want.at(places)
    filled = stored[0].at(np.arange(np.prod(got.shape))).reshape(got.shape)
    return (filled, want) if got is stored[0] else (got, filled)


def _of_array(leaf: Any) -> Output:
    from .compat import jax

    types = jax.dtypes if jax else np
    if jax and isinstance(leaf, jax.Array) and types.issubdtype(leaf.dtype, types.prng_key):
        leaf = jax.random.key_data(leaf)
    if (array := np.asarray(leaf)).dtype.kind in "OSUMm":
        return Output(array.astype(str))
    share = types.finfo(array.dtype).eps ** 0.5 if types.issubdtype(array.dtype, np.inexact) else 0
    return Output(array if array.dtype.isbuiltin == 1 else array.astype(np.float32), float(share))


def _contents(thing: Any) -> object:
    if is_dataclass(thing) and not isinstance(thing, type):
        return [getattr(thing, field.name) for field in fields(thing)]
    if isinstance(thing, Collection):
        return list(thing.items() if isinstance(thing, Mapping) else thing)
    attributes = {} if callable(thing) else getattr(thing, "__dict__", {})
    return {name: value for name, value in attributes.items() if not name.startswith("_")}


def check_close(got: np.ndarray, want: ArrayLike, tolerance: ArrayLike, label: str) -> None:
    """Raises `Wrong` unless the shapes agree, and each element is within its tolerance."""
    want = np.asarray(want)
    if got.shape != want.shape:
        raise Wrong(f"{label} has shape {got.shape}, expected {want.shape}")
    close = np.asarray(got == want)
    if not {got.dtype.kind, want.dtype.kind} & {"b", "U"}:
        with np.errstate(invalid="ignore"):
            close |= np.abs(got - want) <= tolerance  # False for NaN.
    if not close.all():
        first = np.unravel_index(np.argmin(close), close.shape)
        raise Wrong(
            f"{label} is off in {close.size - close.sum()} of {close.size} values; "
            f"at {list(map(int, first))} it is {_shown(got[first])}, expected {_shown(want[first])}"
        )


def _shown(value: np.generic) -> str:
    return repr(str(value)) if isinstance(value, str) else f"{value.item():.7g}"
