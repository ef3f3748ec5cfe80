"""Completes a `Prepared` from a pickle, which holds nothing that its pattern decides."""

from typing import Any

import jax
import numpy as np

from .layouts import Kind
from .preparing.plans import Rows, plans_of, slices_of


def unpickled(a: Any) -> dict[str, Any]:
    """The fields that change. The values keep their order, which depends on the pattern alone."""
    kind, *shape, _ = layout = a._layout
    if isinstance(a._rows, tuple):
        cols, offsets = (_shared(x, 1) for x in a._rows or a._index)
    else:  # The first stored format has each entry's position.
        rows, cols = _shared(a._rows, 2).T
        offsets = np.searchsorted(rows, np.arange(shape[0] + 1))
    csr = Rows(*(np.array(x, np.int32) for x in (cols, offsets)), tuple(shape))  # type: ignore[arg-type, call-arg]
    _check(csr)
    held: dict[str, Any] = {"_index": csr[:2], "_rows": (), "_slots": None}
    slots = len(cols)
    if kind == Kind.SLICED and (slices := slices_of(csr)):
        slots, held["_index"] = slices.slots, (*csr[:2], slices.starts, slices.words)
        layout = layout._replace(slots=slots)
    elif kind != Kind.CSR:
        slots, held = a._index[0].size, {"_index": a._index, "_rows": csr[:2], "_slots": a._slots}
    is_planned = a._backend in ("auto", "native") and jax.default_backend() == "cpu"
    plans = plans_of(csr, kind, slots, held) if is_planned else ()
    with jax.ensure_compile_time_eval():
        return {**jax.device_put({**held, "_plans": plans}), "_layout": layout}


def _shared(index: jax.Array, rank: int) -> np.ndarray:
    """Without the batch axes that vmap once gave to index arrays too."""
    array = np.asarray(index)
    first = array[(0,) * (array.ndim - rank)]
    if (array != first).any():
        raise ValueError("This pickle holds a stack of different patterns, which is no Prepared.")
    return first


def _check(a: Rows) -> None:
    """The host's planners take a pattern on trust."""
    offsets, entries = a.offsets, len(a.cols)
    ascends = offsets.shape == (a.shape[0] + 1,) and (np.diff(offsets, prepend=0) >= 0).all()
    is_inside = ((a.cols >= 0) & (a.cols < a.shape[1])).all()
    if not (ascends and offsets[0] == 0 and offsets[-1] == entries and is_inside):
        raise ValueError("This pickle of a Prepared is damaged: its indices are out of range.")
