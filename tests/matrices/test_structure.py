import numpy as np
import pytest
import scipy.sparse as sp

from spbench.matrices import uniform
from spbench.matrices.structure import structure


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (23, 17), (40, 40)])
def test_the_figures_are_those_of_the_dense_matrix(shape):
    a = uniform(*shape, 1 if shape == (1, 1) else 0.07)
    stored, found = a.toarray() != 0, structure(a)
    lengths, (i, j) = stored.sum(1), stored.nonzero()
    assert (found.rows, found.cols, found.entries) == (*shape, stored.sum())
    assert (found.shortest_row, found.longest_row) == (lengths.min(), lengths.max())
    assert found.median_row == np.median(lengths)
    assert found.density == pytest.approx(stored.mean())
    assert found.skew == pytest.approx(lengths.max() / lengths.mean())
    assert (found.empty_rows, found.empty_cols) == ((~stored.any(1)).sum(), (~stored.any(0)).sum())
    assert found.bandwidth == abs(i - j).max()
    for side, fill in found.block_fill.items():
        tiles = set(zip(i // side, j // side, strict=True))
        assert fill == pytest.approx(len(i) / (len(tiles) * side**2))
    assert (a.toarray() != 0).tolist() == stored.tolist()


@pytest.mark.parametrize(
    ("dense", "symmetry"),
    [
        ([[1.0, 2], [2, 0]], "symmetric"),
        ([[1, 2j], [-2j, 0]], "hermitian"),
        ([[0.0, 2], [-2, 0]], "skew-symmetric"),
        ([[1.0, 2], [3, 0]], "pattern"),
        ([[1.0, 2], [0, 1]], "none"),
        ([[1.0, 2]], "rectangular"),
    ],
)
def test_symmetry(dense, symmetry):
    assert structure(sp.csr_array(np.array(dense))).symmetry == symmetry
