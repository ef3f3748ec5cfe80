"""For each element of an array, the set of inputs that it may depend on."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import block_array, csr_array, vstack
from scipy.sparse.csgraph import connected_components

# A table of this many entries takes 1.25 GiB, and a few are alive at once.
MAX_ENTRIES = 2**28
# From this mean size of a set, it pays to find the elements that have the same ones.
_LARGE_SET = 16


class TooDense(Exception):
    """The sets would have over MAX_ENTRIES entries in all."""


@dataclasses.dataclass(frozen=True, eq=False)
class Dependence:
    """Element i depends on the inputs in row `ids[i]` of `table`, whose row 0 is empty.

    So to move or broadcast an array touches no set, and elements that are all coupled share one.
    """

    ids: np.ndarray
    table: csr_array

    @classmethod
    def identity(cls, size: int) -> "Dependence":
        steps = np.arange(size + 1, dtype=np.int32)
        return _numbered(csr_array((np.ones(size, bool), steps[:-1], steps), (size, size)), (size,))

    def at(self, ids: np.ndarray) -> "Dependence":
        return Dependence(np.asarray(ids), self.table)

    def broadcast(self, shape: Sequence[int]) -> "Dependence":
        return self.at(np.broadcast_to(self.ids, shape))

    def where(self, mask: np.ndarray | None) -> "Dependence":
        return self if mask is None else self.at(np.where(mask, self.ids, np.int32(0)))

    def matrix(self) -> csr_array:
        """A row for each element."""
        return _rows(self.table, self.ids.ravel())

    def along(self, axis: int, relation: csr_array) -> "Dependence":
        """Applies `relation` to each line along an axis."""
        lines = np.moveaxis(self.ids, axis, -1)
        count = math.prod(lines.shape[:-1])
        check_entries(count * relation.nnz)
        lengths = np.tile(np.diff(relation.indptr), count)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        shape = (*lines.shape[:-1], relation.shape[0])
        found = _joined(self.table, lines[..., relation.indices].ravel(), offsets, shape)
        return found.at(np.moveaxis(found.ids, -1, axis))

    def reduced(self, axes: Iterable[int]) -> "Dependence":
        """The unions over some axes, which are kept with size 1."""
        axes = sorted(set(axes))
        shape = [1 if axis in axes else size for axis, size in enumerate(self.ids.shape)]
        if tuple(shape) == self.ids.shape:
            return self
        distinct = unbroadcast(self.ids)
        kept = [1 if axis in axes else size for axis, size in enumerate(distinct.shape)]
        members = np.moveaxis(distinct, axes, range(-len(axes), 0)).ravel()
        length = math.prod(distinct.shape[axis] for axis in axes)
        offsets = np.arange(math.prod(kept) + 1) * length
        return _joined(self.table, members, offsets, kept).broadcast(shape)

    def widened(self) -> "Dependence":
        """Sets that overlap, directly or by way of others, all become their union."""
        used, inverse = np.unique(self.ids, return_inverse=True)
        sets, inputs = _rows(self.table, used), self.table.shape[1]
        links = block_array([[None, sets], [csr_array((inputs, len(used)), dtype=bool), None]])
        count, labels = connected_components(links, directed=False)
        members = np.ones(inputs, bool), (labels[len(used) :], np.arange(inputs))
        ids = np.where(self.ids == 0, 0, labels[inverse].reshape(self.ids.shape) + 1)
        return _numbered(csr_array(members, (count, inputs)), (count,)).at(ids.astype(np.int32))

    def covers(self, other: "Dependence") -> bool:
        return bool(np.array_equal(_union(self, other).sizes(), self.sizes()))

    def sizes(self) -> np.ndarray:
        return self.table.indptr[self.ids + 1] - self.table.indptr[self.ids]


def union(parts: Iterable[Dependence | None]) -> Dependence | None:
    """Element by element, with broadcasting. None stands for no dependence at all."""
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else _union(total, part)
    return total


def unbroadcast(array: np.ndarray) -> np.ndarray:
    """One item stands for all along each axis that was broadcast."""
    return array[tuple(slice(1 if stride == 0 else None) for stride in array.strides)]


def check_entries(count: float) -> None:
    if count > MAX_ENTRIES:
        raise TooDense


def _union(a: Dependence, b: Dependence) -> Dependence:
    left, right = np.broadcast_arrays(a.ids, b.ids)
    if a.table is b.table and ((left == right) | (left == 0) | (right == 0)).all():
        return a.at(np.maximum(left, right))
    shape, left, right = left.shape, left.ravel(), right.ravel()
    if _count(a.table, left) + _count(b.table, right) <= _LARGE_SET * left.size:
        return _numbered(_rows(a.table, left) + _rows(b.table, right), shape)
    pairs, inverse = np.unique(left.astype(np.int64) << 32 | right, return_inverse=True)
    sets = _rows(a.table, pairs >> 32) + _rows(b.table, pairs & 0xFFFFFFFF)
    return _numbered(sets, pairs.shape).at((inverse + 1).astype(np.int32).reshape(shape))


def _joined(
    table: csr_array, members: np.ndarray, offsets: np.ndarray, shape: Sequence[int]
) -> Dependence:
    """Element i gets the union of the table's rows `members[offsets[i] : offsets[i + 1]]`."""
    size = len(offsets) - 1
    arrays = np.ones(len(members), bool), np.array(members), offsets.astype(np.int32)
    choice = csr_array(arrays, (size, table.shape[0]))
    choice.sum_duplicates()
    check_entries(min(_count(table, choice.indices), size * table.shape[1]))
    return _numbered(choice @ table, shape)


def on_one_table(parts: Sequence[Dependence]) -> list[Dependence]:
    """Keeps only the rows in use, so that a table does not grow with every operation."""
    tables, ids, first = [], [], 0
    for part in parts:
        if part.ids.size < part.table.shape[0] // 8:
            used, inverse = np.unique(part.ids, return_inverse=True)
        else:
            in_use = np.zeros(part.table.shape[0], bool)
            in_use[part.ids] = True
            used, inverse = np.flatnonzero(in_use), (np.cumsum(in_use) - 1)[part.ids]
        tables.append(_rows(part.table, used))
        renumbered = inverse.reshape(part.ids.shape) + first + 1
        ids.append(np.where(part.ids == 0, 0, renumbered).astype(np.int32))
        first += len(used)
    check_entries(sum(table.nnz for table in tables))
    whole = _numbered(vstack(tables, format="csr"), (first,))
    return [whole.at(each) for each in ids]


def _count(table: csr_array, ids: np.ndarray) -> int:
    return int((table.indptr[ids + 1] - table.indptr[ids]).sum(dtype=np.int64))


def _rows(table: csr_array, ids: np.ndarray) -> csr_array:
    check_entries(_count(table, ids))
    return table[ids]


def _numbered(sets: csr_array, shape: Sequence[int]) -> Dependence:
    """An array whose elements have the rows of `sets`, in order."""
    rows, inputs = sets.shape
    offsets = np.concatenate([sets.indptr[:1], sets.indptr])
    ids = np.arange(1, rows + 1, dtype=np.int32).reshape(shape)
    return Dependence(ids, csr_array((sets.data, sets.indices, offsets), (rows + 1, inputs)))
