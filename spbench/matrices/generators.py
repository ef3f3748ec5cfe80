"""Seeded matrices with the structure of real ones.

Each is a float64 `csr_array` with sorted indices, no duplicates and no stored zeros.
"""

import numpy as np
import scipy.sparse as sp


def stencil_2d(side: int, *, seed: int = 0) -> sp.csr_array:
    """Five-point diffusion with random coefficients on a `side` x `side` grid.

    It has `side**2` rows and is symmetric positive definite.
    """
    _check_sizes(side=side)
    line, eye = _band(side), sp.eye_array(side)
    return _stiffness(sp.kron(line, eye, "csr") + sp.kron(eye, line, "csr"), seed)


def fem_3d(side: int, *, dofs: int = 3, seed: int = 0) -> sp.csr_array:
    """Trilinear brick elements on `side**3` nodes, with `dofs` unknowns at each.

    An inner node meets 27 nodes, each in a full `dofs` x `dofs` block. The matrix has
    `dofs * side**3` rows and is symmetric positive definite.
    """
    _check_sizes(side=side, dofs=dofs)
    line = _band(side)
    nodes = sp.kron(line, sp.kron(line, line, "csr"), "csr")
    return _stiffness(sp.kron(nodes, np.ones((dofs, dofs)), "csr"), seed)


def power_law(n: int, mean_degree: float, *, seed: int = 0) -> sp.csr_array:
    """A directed graph with `n * mean_degree` weighted edges, a few hubs and many small rows.

    It is a Chung-Lu graph: in and out, degree k has a share of about k**-2.3.
    """
    _check_sizes(n=n)
    if not 0 <= mean_degree <= n:
        raise ValueError(f"mean_degree is {mean_degree}; it must be from 0 to n, which is {n}.")
    rng = np.random.default_rng(seed)
    # Hubs are scattered, as they are in a graph whose vertices are numbered by arrival.
    sources, targets = rng.permutation(n), rng.permutation(n)
    edges = round(n * mean_degree)
    cells = np.empty(0, np.int64)
    while (missing := edges - cells.size) > 0:
        # Inverts the distribution in which rank r has weight r**-0.75.
        ranks = (1 + rng.random((2, missing + edges // 4)) * ((n + 1) ** 0.25 - 1)) ** 4 - 1
        ranks = np.minimum(ranks.astype(np.int64), n - 1)
        cells = _distinct(np.concatenate([cells, sources[ranks[0]] * n + targets[ranks[1]]]))
    cells = _thin(cells, edges, rng)
    return _assemble(cells, rng.uniform(0.1, 1.0, edges), (n, n))


def circuit(n: int, *, seed: int = 0) -> sp.csr_array:
    """The short, uneven rows of a circuit or a chemical plant with `n` unknowns.

    A row has its diagonal and about six more entries, though many have one and some have dozens.
    Most lie near the diagonal, a tenth far from it, and a few in the columns of the supply rails.
    """
    _check_sizes(n=n)
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n), np.ceil(rng.lognormal(1.3, 0.9, n)).astype(int))
    near = (rows + np.rint(rng.laplace(0, 20, rows.size)).astype(int)) % n
    far, rails = rng.integers(n, size=rows.size), rng.choice(rng.integers(n, size=4), rows.size)
    cols = np.choose(rng.choice(3, rows.size, p=[0.87, 0.1, 0.03]), [near, far, rails])
    cells = _distinct(np.concatenate([rows * n + cols, np.arange(n) * (n + 1)]))
    return _assemble(cells, rng.standard_normal(cells.size), (n, n))


def pruned_layer(rows: int, cols: int, density: float, *, seed: int = 0) -> sp.csr_array:
    """A layer's weights after all but the largest in magnitude are dropped.

    Units differ in scale, as trained ones do, so rows and columns are unevenly filled. Like
    pruning itself, this holds the dense layer for a moment.
    """
    _check_sizes(rows=rows, cols=cols)
    kept = _share(rows * cols, density)
    rng = np.random.default_rng(seed)
    weights = rng.standard_normal((rows, cols), dtype=np.float32)
    weights *= rng.lognormal(0.0, 0.3, (rows, 1)).astype(np.float32)
    weights *= rng.lognormal(0.0, 0.3, cols).astype(np.float32)
    magnitudes = np.abs(weights).ravel()
    threshold = np.partition(magnitudes, -kept)[-kept] if kept else np.inf
    cells = np.flatnonzero(magnitudes >= threshold)[:kept]
    return _assemble(cells, weights.ravel()[cells].astype(np.float64) / cols**0.5, (rows, cols))


def block_sparse(n: int, block: int, density: float, *, seed: int = 0) -> sp.csr_array:
    """An `n` x `n` matrix in which a share `density` of the `block` x `block` tiles are full.

    Where `block` does not divide `n`, the last tiles are cut short.
    """
    _check_sizes(n=n, block=block)
    side = -(-n // block)
    tiles = uniform(side, side, density, seed=seed)
    values = np.random.default_rng([seed, 1]).standard_normal((tiles.nnz, block, block))
    whole = sp.bsr_array((values, tiles.indices, tiles.indptr), shape=(side * block,) * 2)
    return _canonical(whole.tocsr()[:n, :n])


def uniform(rows: int, cols: int, density: float, *, seed: int = 0) -> sp.csr_array:
    """Exactly `round(rows * cols * density)` normal values, at positions drawn uniformly."""
    _check_sizes(rows=rows, cols=cols)
    size = rows * cols
    entries = _share(size, density)
    rng = np.random.default_rng(seed)
    cells = np.empty(0, np.int64)
    while cells.size < entries:
        if density > 0.1:  # Drawing positions would mostly draw repeats.
            cells = np.flatnonzero(rng.random(size, dtype=np.float32) < density * 1.01)
        else:
            drawn = rng.integers(size, size=entries + entries // 8)
            cells = _distinct(np.concatenate([cells, drawn]))
    return _assemble(_thin(cells, entries, rng), rng.standard_normal(entries), (rows, cols))


def _band(n: int) -> sp.csr_array:
    """Each point of a line with itself and its neighbours."""
    return sp.dia_array((np.ones((3, n)), [-1, 0, 1]), shape=(n, n)).tocsr()


def _stiffness(pattern: sp.csr_array, seed: int) -> sp.csr_array:
    """Symmetric negative couplings on a pattern, under a diagonal that outweighs them."""
    upper = _canonical(sp.triu(pattern, 1))
    upper.data = np.random.default_rng(seed).uniform(0.5, 1.5, upper.nnz)
    couplings = upper + upper.T
    return _canonical(sp.diags_array(couplings.sum(axis=1) + 1.0) - couplings)


def _distinct(cells: np.ndarray) -> np.ndarray:
    # np.unique hashes since NumPy 2.3, which is many times slower here than a sort.
    cells = np.sort(cells)
    return cells[np.diff(cells, prepend=-1) != 0]


def _thin(cells: np.ndarray, kept: int, rng: np.random.Generator) -> np.ndarray:
    return np.delete(cells, rng.choice(cells.size, cells.size - kept, replace=False))


def _assemble(cells: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """A matrix from sorted row-major positions."""
    starts = np.searchsorted(cells, np.arange(shape[0] + 1) * shape[1])
    return _canonical(sp.csr_array((values, cells % shape[1], starts), shape=shape))


def _canonical(matrix: sp.sparray) -> sp.csr_array:
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _share(size: int, density: float) -> int:
    if not 0 <= density <= 1:
        raise ValueError(f"density is {density}; it must be from 0 to 1.")
    return round(size * density)


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} is {size}; it must be at least 1.")
