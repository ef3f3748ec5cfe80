"""Making an array dense, and telling the user."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp

from ...kernels import todense
from ...kernels.operands.values import memory
from ..jaxprs import JaxprEqn, Shape, ShapedArray, Site
from .blame import culprit
from .values import Held, Lazy, Sparse, Unfilled, evaluated

OnDense = Literal["warn", "error", "allow"]
_Shaped = Held | ShapedArray

_REMEDIES = {
    "exp": "Rewrite it with expm1, which keeps zeros",
    "linear_solve": "Use spbench.lineax.Direct outside sparsify, or lineax.CG or lineax.GMRES",
    **dict.fromkeys(("mul", "div", "log"), "Mask its result with jnp.where(a != 0, ..., 0)"),
    "scatter-mul": "Multiply by a dense vector that broadcasts",
    **dict.fromkeys(
        ("scan", "while", "fori_loop", "while_loop"), "Keep the pattern of the loop's state fixed"
    ),
    **dict.fromkeys(("solve", "slogdet"), "Put grad and vmap outside sparsify"),
    **dict.fromkeys(
        ("det", "cholesky", "lstsq", "lu_factor", "cho_factor"),
        "Write it with jnp.linalg.solve or slogdet",
    ),
}
# A dense array that the function builds is huge from this size, if it also dwarfs all before it.
_HUGE_BYTES, _HUGE_GROWTH = 2**27, 32
# Up to this many elements, a program may hold the dense way of a step beside the sparse one.
SMALL = 2**22


class TooLarge(MemoryError, ValueError):
    pass


@dataclasses.dataclass
class Densifier:
    on_dense: OnDense
    _told: set[str] = dataclasses.field(default_factory=set)
    _quiet: bool = False
    _callers: Site = ()
    _largest: int = 0
    _sparse_shapes: set[Shape] = dataclasses.field(default_factory=set)

    def __call__(self, x: Held, eqn: JaxprEqn, remedy: str = "") -> jax.Array:
        """Any value as an ordinary array, for the equation that needs it so."""
        self.announce(x, eqn, remedy)
        return exactly(x, {})

    def announce(self, x: Held, eqn: JaxprEqn, remedy: str = "") -> None:
        """That `x` is about to be made dense."""
        if isinstance(x, Sparse) and x.doubt and x.doubt.size > math.prod(x.shape):
            self.make_room(ShapedArray((x.doubt.size,), x.dtype), eqn)
        if isinstance(x, Sparse) and not x.built and 0 not in x.shape:
            kind = "matrix" if len(x.shape) == 2 else "array"
            site = x.doubt.blame if x.doubt else x.blame or self.site(eqn)
            self._tell(x, f"turns a {_dims(x)} sparse {kind} dense", site, remedy)
        elif isinstance(x, Sparse | Lazy):
            self.make_room(x, eqn)

    def unfilled(self, x: Held, eqn: JaxprEqn) -> Unfilled:
        """A value that can cross a boundary: sparse with a zero background, or dense."""
        return x if isinstance(x, Sparse) and x.fill is None and not x.doubt else self(x, eqn)

    def allows(self, x: Sparse) -> bool:
        """Whether `x` could be made dense without an error."""
        is_free = x.built and not self.is_huge(x)
        return _bytes(x) <= memory() and (is_free or self.on_dense != "error")

    def is_huge(self, x: _Shaped) -> bool:
        return _bytes(x) > max(_HUGE_BYTES, _HUGE_GROWTH * self._largest)

    def stands_for_sparse(self, x: ShapedArray) -> bool:
        """Whether it has the shape of a sparse array with far fewer entries."""
        return x.shape in self._sparse_shapes

    def saw(self, x: Held) -> None:
        """Notes an array that the program holds already."""
        if isinstance(x, Sparse) and 8 * x.nse < math.prod(x.shape):
            self._sparse_shapes.add(x.shape)
        if not isinstance(x, Lazy):
            self._largest = max(self._largest, _bytes(x.values if isinstance(x, Sparse) else x))

    def make_room(self, x: _Shaped, eqn: JaxprEqn, is_expected: bool = False) -> None:
        """For an array that no sparse operand stood for. If it `is_expected`, it need only fit."""
        if (self.is_huge(x) and not is_expected) or _bytes(x) > memory():
            self._tell(x, f"needs a dense {_dims(x)} array", self.site(eqn))

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """For tracing whose result is thrown away."""
        before, self._quiet = (self._quiet, self._largest), True
        try:
            yield
        finally:
            self._quiet, self._largest = before

    @contextlib.contextmanager
    def inside(self, *site: JaxprEqn) -> Iterator[None]:
        before, self._callers = self._callers, (*site, *self._callers)
        try:
            yield
        finally:
            self._callers = before

    def site(self, eqn: JaxprEqn) -> Site:
        return (eqn, *self._callers)

    def _tell(self, x: _Shaped, what: str, site: Site, remedy: str = "") -> None:
        self._largest = max(self._largest, _bytes(x))
        fits = _bytes(x) <= memory()
        if fits and (self._quiet or self.on_dense == "allow"):
            return
        blamed = culprit(site)
        message = f"sparsify: {blamed.operation} {what} ({_size(x)}){blamed.at}."
        remedy = remedy or _REMEDIES.get(blamed.operation, "Rewrite it")
        if not fits:
            raise TooLarge(f"{message} That is more than this device's memory. {remedy}.")
        message += f' {remedy}, or pass on_dense="allow".'
        if self.on_dense == "error":
            raise ValueError(message)
        if message not in self._told:
            self._told.add(message)
            warnings.warn_explicit(
                message, UserWarning, blamed.file, blamed.line, "spbench", _SHOWN
            )


def exactly(x: Held, known: dict[object, Any]) -> jax.Array:
    """The dense program's array. `known` keeps the steps that several arrays share."""
    if not isinstance(x, Sparse):
        return evaluated(x)
    if x.doubt:
        return x.doubt.exact(known)
    if x.fill is None:
        return todense(x.bcoo())
    hidden = todense(x.holding(jnp.ones(x.nse, bool)).bcoo()) if isinstance(x.fill, Lazy) else None
    whole = jnp.broadcast_to(jnp.asarray(evaluated(x.fill, hidden), x.dtype), x.shape)
    # Adding to zero would lose the sign of a -0. Only padding repeats, and it is dropped.
    places = whole.at[tuple(x.indices.T)]
    return places.set(x.values, mode="drop", unique_indices=True) if whole.size else whole


_SHOWN: dict[str | tuple[str, type[Warning], int], int] = {}  # Python's record, to warn once.


def _bytes(x: _Shaped) -> int:
    """Tokens and Python's numbers take no room."""
    return math.prod(x.shape) * x.dtype.itemsize if hasattr(x, "shape") else 0


def _size(x: _Shaped) -> str:
    size = _bytes(x)
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    unit = ("", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:,} bytes" + (f", {size / 1024**power:.4g} {unit}" if power else "")


def _dims(x: _Shaped) -> str:
    return " x ".join(map(str, x.shape))
