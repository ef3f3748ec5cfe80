"""Making an array dense, and telling the user."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import psutil
from jax.extend import source_info_util

from ...kernels import todense
from ..jaxprs import JaxprEqn, ShapedArray, Site
from .values import Held, Lazy, Sparse, Unfilled, evaluated

OnDense = Literal["warn", "error", "allow"]
_Shaped = Sparse | Lazy | ShapedArray

_REMEDIES = {"exp": "Use expm1", "log": "Use log1p"}
_TOO_LARGE = "That is more than this device's memory."


class TooLarge(MemoryError, ValueError):
    pass


@dataclasses.dataclass
class Densifier:
    on_dense: OnDense
    _told: set[str] = dataclasses.field(default_factory=set)
    _quiet: bool = False
    _callers: Site = ()

    def __call__(self, x: Held, eqn: JaxprEqn) -> jax.Array:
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

    def unfilled(self, x: Held, eqn: JaxprEqn) -> Unfilled:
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
    def inside(self, eqn: JaxprEqn) -> Iterator[None]:
        before, self._callers = self._callers, (eqn, *self._callers)
        try:
            yield
        finally:
            self._callers = before

    def site(self, eqn: JaxprEqn) -> Site:
        return (eqn, *self._callers)

    def check_fits(self, x: _Shaped, eqn: JaxprEqn) -> None:
        if hasattr(x, "shape") and _bytes(x) > _memory():
            need = f"{eqn.primitive.name} needs a dense {_dims(x)} array ({_size(x)})"
            raise TooLarge(f"sparsify: {need}{_at(self.site(eqn))}. {_TOO_LARGE}")

    def _tell(self, x: Sparse, site: Site) -> None:
        name = site[0].primitive.name
        kind = "matrix" if len(x.shape) == 2 else "array"
        message = (
            f"sparsify: {name} turns a {_dims(x)} sparse {kind} dense ({_size(x)}){_at(site)}."
        )
        if _bytes(x) > _memory():
            raise TooLarge(f"{message} {_TOO_LARGE}")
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


def _bytes(x: _Shaped) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def _size(x: _Shaped) -> str:
    size = _bytes(x)
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    unit = ("", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:,} bytes" + (f", {size / 1024**power:.4g} {unit}" if power else "")


def _dims(x: _Shaped) -> str:
    return " x ".join(map(str, x.shape))


def _at(site: Site) -> str:
    # An equation inside one of JAX's own jitted functions has no line of the user's.
    places = (source_info_util.summarize(eqn.source_info) for eqn in site)
    return next((f", at {place}" for place in places if place), "")
