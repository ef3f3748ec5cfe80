"""Making an array dense, and telling the user."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import psutil
from jax.extend import source_info_util

from ...kernels import todense
from .values import Lazy, Sparse, evaluated

OnDense = Literal["warn", "error", "allow"]
Site = tuple[Any, ...]

_REMEDIES = {"exp": "Use expm1", "log": "Use log1p"}


class TooLarge(MemoryError, ValueError):
    pass


@dataclasses.dataclass
class Densifier:
    on_dense: OnDense
    _told: set[str] = dataclasses.field(default_factory=set)
    _quiet: bool = False
    _callers: tuple[Any, ...] = ()

    def __call__(self, x: Any, eqn: Any) -> Any:
        """Any value as an ordinary array, for the equation that needs it so."""
        if isinstance(x, Lazy):
            self.check_fits(x, eqn)
            return evaluated(x)
        if not isinstance(x, Sparse):
            return x
        self._tell(x, x.blame or self.site(eqn))
        if x.fill is None:
            return todense(x.bcoo())
        background = jnp.broadcast_to(x.fill, x.shape)
        return background.at[tuple(x.indices.T)].set(x.values, mode="drop")

    def unfilled(self, x: Any, eqn: Any) -> Any:
        """A value that can cross a boundary: sparse with a zero background, or dense."""
        return x if isinstance(x, Sparse) and x.fill is None else self(x, eqn)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For tracing whose result is thrown away."""
        before, self._quiet = self._quiet, True
        try:
            yield
        finally:
            self._quiet = before

    @contextlib.contextmanager
    def inside(self, eqn: Any) -> Iterator[None]:
        before, self._callers = self._callers, (eqn, *self._callers)
        try:
            yield
        finally:
            self._callers = before

    def site(self, eqn: Any) -> Site:
        """An equation, and then those that called it."""
        return (eqn, *self._callers)

    def check_fits(self, x: Any, eqn: Any) -> None:
        if hasattr(x, "shape") and _bytes(x) > _memory():
            raise TooLarge(
                f"sparsify: {eqn.primitive.name} needs a dense {_dims(x)} array ({_size(x)})"
                f"{_at(self.site(eqn))}. That is more than this device's memory."
            )

    def _tell(self, x: Sparse, site: Site) -> None:
        name = site[0].primitive.name
        kind = "matrix" if len(x.shape) == 2 else "array"
        message = (
            f"sparsify: {name} turns a {_dims(x)} sparse {kind} dense ({_size(x)}){_at(site)}."
        )
        if _bytes(x) > _memory():
            raise TooLarge(f"{message} That is more than this device's memory.")
        if self._quiet or self.on_dense == "allow":
            return
        message += f' {_REMEDIES.get(name, "Rewrite it")}, or pass on_dense="allow".'
        if self.on_dense == "error":
            raise ValueError(message)
        if message not in self._told:
            self._told.add(message)
            warnings.warn(message, stacklevel=2)


@functools.cache
def _memory() -> int:
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit * jax.device_count() if limit else psutil.virtual_memory().total


def _bytes(x: Any) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def _size(x: Any) -> str:
    size = _bytes(x)
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    unit = ("", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:,} bytes" + (f", {size / 1024**power:.4g} {unit}" if power else "")


def _dims(x: Any) -> str:
    return " x ".join(map(str, x.shape))


def _at(site: Site) -> str:
    # An equation inside one of JAX's own jitted functions has no line of the user's.
    places = (source_info_util.summarize(eqn.source_info) for eqn in site)
    return next((f", at {place}" for place in places if place), "")
