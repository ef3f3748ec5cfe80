"""The result of `prepare`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.typing import ArrayLike, DTypeLike

from . import patterns
from .layouts import Backend, Index, Kind, Layout, Matrix
from .matrix_like import STATIC, MatrixLike, assembled, parts
from .pickles import unpickled
from .values import fitted

_KEYS = tuple(map(jax.tree_util.GetAttrKey, ("_values", "_index", "_rows", "_slots", "_tiles")))
# How many arrays a checkpoint has keys for, under `_index` and `_rows`.
_KEY_COUNTS = {Kind.CSR: (2, 0), Kind.SLICED: (4, 2), Kind.DENSE: (1, 2), Kind.BLOCKS: (4, 2)}


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prepared(MatrixLike):
    """A sparse matrix that was analysed once, for fast products. Make one with `prepare`.

    It is a pytree whose only leaf holds the values, so an optimiser, a norm or a sum of gradients
    can take it as it is. That leaf is in the layout's order, and may have padding. Read `data`.

    `shape`, `dtype`, `nbytes`, `@`, `todense()`, `astype()`, `conj()` and `diagonal()` work as for
    an array. `s * p`, `p / s` and `-p` keep the analysis, for a scalar `s`. So do `p + q` and
    `p - q` on one pattern. On two, they give a `Prepared` on the union, which is analysed once.

    `p[rows]` and `p[i:j]` give a BCOO, also for traced `rows`. Its number of slots comes from the
    lengths of the rows: for an array of rows, which may repeat, at most that many times the
    longest. `p[np.ix_(rows, cols)]` and `p[:, cols]` need concrete indices. `toscipy()` gives a
    SciPy CSR array.

    The pattern is static data, so `jit` traces once for each pattern, and never again for new
    values. A pickle holds the pattern. An Orbax checkpoint holds the values alone, and is restored
    into a `Prepared` of the same pattern.
    """

    _values: jax.Array
    _index: Index
    _rows: Index  # The pattern as CSR, unless `_index` begins with that.
    _slots: jax.Array | None  # In the dense and block layouts, each entry's place in `_values`.
    _layout: Layout = dataclasses.field(metadata=STATIC)
    _pattern_hash: int = dataclasses.field(metadata=STATIC)
    _backend: Backend = dataclasses.field(metadata=STATIC)
    _transposed: bool = dataclasses.field(default=False, metadata=STATIC)
    _tiles: Index = ()  # For a GPU's row-owning kernels; see tiling.py.
    _plans: Index = None  # type: ignore[assignment]  # For a CPU's. A pickle leaves them out.

    # Set by `ops`. A sum needs a matrix whose pattern is known, and a product a scalar.
    __add__: ClassVar[Callable[[Any, "Prepared"], "Prepared"]]
    __sub__: ClassVar[Callable[[Any, "Prepared"], "Prepared"]]
    __radd__: ClassVar[Callable[[Any, "Prepared"], "Prepared"]]
    __rsub__: ClassVar[Callable[[Any, "Prepared"], "Prepared"]]
    __mul__: ClassVar[Callable[[Any, ArrayLike], "Prepared"]]
    __rmul__: ClassVar[Callable[[Any, ArrayLike], "Prepared"]]
    __truediv__: ClassVar[Callable[[Any, ArrayLike], "Prepared"]]
    __neg__: ClassVar[Callable[[Any], "Prepared"]]
    astype: ClassVar[Callable[[Any, DTypeLike], "Prepared"]]
    conj: ClassVar[Callable[[Any], "Prepared"]]
    diagonal: ClassVar[Callable[..., jax.Array]]
    __getitem__: ClassVar[Callable[[Any, Any], BCOO]]
    toscipy: ClassVar[Callable[[Any], Any]]
    __iter__ = None  # Or `list(p)` and NumPy would take it row by row.
    # Also the kernels that move values into or out of slices, and list CSR's positions.
    _reordered: ClassVar[Callable[["Prepared", jax.Array, bool], jax.Array]]
    _positions: ClassVar[Callable[["Prepared", tuple[int, int]], jax.Array]]

    def __post_init__(self) -> None:
        if self._plans is None:
            vars(self).update(unpickled(self))

    def tree_flatten(self) -> tuple[Any, Any]:
        empty, static = self._beside_values
        return (self._values, *empty), static

    @functools.cached_property
    def _beside_values(self) -> tuple[Sequence[Any], Any]:
        """The other children and the static data, which every call of a jitted function needs.

        Orbax opens a checkpoint only into a tree with all of its keys, and earlier ones hold the
        index arrays. It passes over those that are empty here.
        """
        (_, *indices), rest = parts(self)
        empty = *(((),) * count for count in _KEY_COUNTS[self._layout.kind]), (), ()
        return empty, (rest, patterns.Static(indices))

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        children, aux_data = self.tree_flatten()
        return tuple(zip(_KEYS, children, strict=True)), aux_data

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> "Prepared":
        rest, static = aux_data
        a = assembled(rest, [children[0], *static.arrays])
        # While it works, Orbax keeps records of its own in place of the empty children.
        vars(a)["_beside_values"] = children[1:], aux_data
        return a

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        index, rows = (
            ((), self._csr) if self._layout.kind == Kind.SLICED else (self._index, self._rows)
        )
        arrays = self._values, index, rows, self._slots
        static = Layout(*self._layout[:3]), self._pattern_hash, self._backend, self._transposed
        return Prepared, (*arrays, *static, self._tiles)

    @property
    def shape(self) -> tuple[int, int]:
        rows, cols = self._layout.rows, self._layout.cols
        return (cols, rows) if self._transposed else (rows, cols)

    @property
    def dtype(self) -> np.dtype:
        return self._values.dtype

    @property
    def nse(self) -> int:
        """The number of stored entries, after repeats were merged and padding dropped."""
        return self._csr[0].shape[-1]

    @property
    def data(self) -> jax.Array:
        """The stored values, in the order of `tobcoo().data`."""
        if (given := self._given()) is not None:
            return given
        if self._layout.kind == Kind.SLICED:
            return self._reordered(self._values, False)
        if self._slots is None:
            # A model holds both this and the matrix, and no buffer can be donated twice.
            return self._values.copy() if patterns.is_concrete(self._values) else self._values
        return self._values.at[self._slots].get(
            mode="clip", unique_indices=True, wrap_negative_indices=False
        )

    @property
    def T(self) -> "Prepared":
        """The transpose, which shares this matrix's arrays and its order of values."""
        return dataclasses.replace(self, _transposed=not self._transposed)._noting(self._given())

    def with_values(self, v: ArrayLike) -> "Prepared":
        """The same pattern and analysis with other values, given in the order of `data`."""
        given = values = jnp.asarray(fitted(v))
        if values.shape != (self.nse,):
            raise ValueError(
                f"with_values: the matrix stores {self.nse} entries, but the values have shape "
                f"{values.shape}. Pass one value for each, in the order of `data`."
            )
        if self._layout.kind == Kind.SLICED:
            values = self._reordered(values, True)
        elif self._slots is not None:
            padded = jnp.zeros(self._values.shape, values.dtype)
            values = padded.at[self._slots].set(
                values, mode="drop", unique_indices=True, wrap_negative_indices=False
            )
        return dataclasses.replace(self, _values=values)._noting(given)

    def tobcoo(self) -> BCOO:
        """A BCOO without repeats or padding. It is sorted, unless this is a transpose."""
        positions = self._positions((0, 0))
        return BCOO(
            (self.data, positions[:, ::-1] if self._transposed else positions),
            shape=self.shape,
            indices_sorted=not self._transposed,
            unique_indices=True,
        )

    def __repr__(self) -> str:
        kind = self._layout.kind.name.lower()
        # JAX also builds pytrees whose leaves are not arrays, and prints them in its errors.
        if not hasattr(self._values, "dtype"):
            return f"Prepared({list(self.shape)}, layout={kind})"
        return f"Prepared({self.dtype}{list(self.shape)}, nse={self.nse}, layout={kind})"

    @property
    def _csr(self) -> Index:
        return self._rows or self._index[:2]

    def _noting(self, data: jax.Array | None) -> "Prepared":
        """While tracing, keeps the values as they were given. A layout that no operation then
        reads is never built. The note is no leaf, so it ends at the next transformation."""
        if isinstance(self._values, jax.core.Tracer):
            vars(self)["_data"] = data
        return self

    def _given(self) -> jax.Array | None:
        return vars(self).get("_data")

    def _by_rows(self, data: jax.Array | None = None) -> "Prepared":
        """The same matrix in the CSR layout, or the same pattern with other values."""
        if data is None and self._layout.kind == Kind.CSR:
            return self
        values = self.data if data is None else data
        layout = self._layout._replace(kind=Kind.CSR, slots=0)
        return dataclasses.replace(
            self, _values=values, _index=self._csr, _rows=(), _slots=None, _layout=layout
        )

    def _matrix(self, as_laid_out: bool = False) -> Matrix:
        """Only products and sums take the dense layout. Others get it by rows."""
        if self._values.ndim != 1:
            raise ValueError(
                f"This Prepared has values of shape {self._values.shape}, as from a vmap that "
                "returned it. Use it inside a vmap, or return its `data`."
            )
        index = self._index
        if self._layout.kind == Kind.DENSE:
            if not as_laid_out:
                return self._by_rows()._matrix()
            index = (index[0].ravel(),)
        return Matrix(self._values, index, self._layout, self._transposed)
