from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

from spbench.matrices import (
    block_sparse,
    circuit,
    fem_3d,
    power_law,
    pruned_layer,
    stencil_2d,
    uniform,
)

GENERATORS = [
    (partial(stencil_2d, 10), (100, 100), 5 * 100 - 4 * 10),
    (partial(stencil_2d, 1), (1, 1), 1),
    (partial(fem_3d, 4), (192, 192), 9 * 10**3),
    (partial(fem_3d, 2, dofs=1), (8, 8), 64),
    (partial(power_law, 1000, 7.5), (1000, 1000), 7500),
    (partial(power_law, 6, 6), (6, 6), 36),
    (partial(pruned_layer, 50, 80, 0.1), (50, 80), 400),
    (partial(pruned_layer, 5, 8, 0), (5, 8), 0),
    (partial(block_sparse, 64, 8, 0.25), (64, 64), 1024),
    (partial(block_sparse, 10, 4, 1), (10, 10), 100),
    (partial(uniform, 100_000, 100_000, 1e-7), (100_000, 100_000), 1000),
    (partial(uniform, 30, 50, 0.6), (30, 50), 900),
    (partial(uniform, 3, 5, 1), (3, 5), 15),
    (partial(uniform, 3, 5, 0), (3, 5), 0),
]


@pytest.mark.parametrize(("generate", "shape", "entries"), GENERATORS)
def test_canonical_with_the_promised_size(generate, shape, entries):
    matrix = generate()
    assert isinstance(matrix, sp.csr_array)
    assert (matrix.shape, matrix.nnz, matrix.count_nonzero()) == (shape, entries, entries)
    assert (matrix.dtype, matrix.indices.dtype) == (np.float64, np.int32)
    rows, cols = matrix.tocoo().coords
    assert (np.diff(rows.astype(np.int64) * shape[1] + cols) > 0).all()


@pytest.mark.parametrize("generate", [case[0] for case in GENERATORS if case[2] > 1])
def test_the_seed_decides_the_matrix(generate):
    assert (generate(seed=1) != generate(seed=1)).nnz == 0
    assert (generate(seed=1) != generate(seed=2)).nnz > 0


@pytest.mark.parametrize(("matrix", "widest"), [(stencil_2d(6), 5), (fem_3d(3), 81)])
def test_meshes_are_symmetric_positive_definite(matrix, widest):
    assert (matrix != matrix.T).nnz == 0
    assert np.linalg.eigvalsh(matrix.toarray()).min() > 0
    assert np.diff(matrix.indptr).max() == widest


@pytest.mark.parametrize("axis", [0, 1])
def test_a_graph_has_hubs_and_a_pruned_layer_is_uneven(axis):
    degrees = power_law(5000, 8).count_nonzero(axis)
    assert degrees.max() > 50 * np.median(degrees)
    pruned, even = pruned_layer(300, 300, 0.1), uniform(300, 300, 0.1)
    assert pruned.count_nonzero(axis).std() > 3 * even.count_nonzero(axis).std()


def test_tiles_are_full_or_empty():
    tiles = block_sparse(64, 8, 0.25).toarray().reshape(8, 8, 8, 8)
    assert set(np.count_nonzero(tiles, axis=(1, 3)).ravel()) == {0, 64}


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (partial(uniform, 3, 3, 5), "density is 5"),
        (partial(power_law, 3, 4), "mean_degree is 4"),
        (partial(fem_3d, 3, dofs=0), "dofs is 0"),
    ],
)
def test_impossible_arguments_are_named(generate, message):
    with pytest.raises(ValueError, match=message):
        generate()


def test_a_circuit_has_short_uneven_rows():
    a = circuit(5000)
    lengths, entries = np.diff(a.indptr), a.tocoo()
    assert a.has_canonical_format and a.diagonal().all()
    assert 5 < lengths.mean() < 8 and lengths.min() <= 2 and lengths.max() > 30
    assert 0.8 < np.mean(abs(entries.row - entries.col) < 150) < 0.95
    assert circuit(1).nnz == 1
