"""What `prepare` works out for the CPU: each kind of plan, against SciPy."""

import hashlib
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same, numbers, with_arrays

import spbench
from spbench import matrices
from spbench.kernels.operands.conversion import arrays_of
from spbench.kernels.operands.matrix_like import tracing_indices

pytestmark = pytest.mark.cpu_only


def band(n, offsets):
    return sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n))


def hashed(shape, entries):
    """Scattered positions that no release of NumPy changes, more of them in the first rows."""
    i = np.arange(entries, dtype=np.uint64)
    rows, cols = (i * i * np.uint64(k) % np.uint64(1_000_003) / 1_000_003 for k in (7919, 104_729))
    return sp.coo_array((i + 1.0, (np.int32(rows**3 * shape[0]), np.int32(cols * shape[1]))), shape)


LINE = band(13, [-1, 0, 1])
PATTERNS = {
    "diagonals": lambda: sp.kronsum(sp.kronsum(LINE, LINE), LINE),
    "shifted rows": lambda: sp.kron(band(20, range(-5, 6)), band(23, [-1, 0, 1])),
    "rows without gaps": lambda: np.tri(170, 450),
    "small blocks": lambda: sp.kron(band(50, [-20, 0, 7]), np.ones((6, 6))),
    "wide blocks": lambda: sp.kron(band(8, [0, 3]), np.ones((29, 144))),
    "groups": lambda: sp.kron(hashed((60, 200), 1500), np.ones((4, 2))),
    "scattered": lambda: hashed((5000, 3000), 30_000),
    "many columns": lambda: hashed((900, 70_000), 9000),
    "long columns": lambda: hashed((40, 9000), 40_000).T,
    "tiles": lambda: hashed((300, 1500), 90_000),
}
# The layout and the order of the values at 853402c, in which its checkpoints hold them.
STORED_ORDERS = {
    "diagonals": ("SLICED", "78949b035ff7"),
    "shifted rows": ("CSR", "089b59e0d5f8"),
    "rows without gaps": ("SLICED", "5c20aedbcdc8"),
    "small blocks": ("SLICED", "416bda244a80"),
    "wide blocks": ("SLICED", "3c02479669a4"),
    "groups": ("CSR", "47b3e355dfe5"),
    "scattered": ("SLICED", "2e5c0484f8af"),
    "many columns": ("SLICED", "40cc86395a07"),
    "long columns": ("SLICED", "822eb04c758f"),
    "tiles": ("CSR", "7be930d4e795"),
}


def filled(rng, name, dtype=np.float32):
    a = sp.csr_array(PATTERNS[name]())
    a.sum_duplicates()
    a.eliminate_zeros()
    a.data = numbers(rng, a.nnz, dtype)
    return a


@tracing_indices(jax.jit)
def products(p, x, y):
    """With the values as they are laid out, and as `with_values` takes them."""
    _, pull = jax.vjp(lambda v, x: with_arrays(p, [v, *arrays_of(p)[1:]]) @ x, p._values, x)
    laid_out, dx = pull(y)
    by_entry = jax.vjp(lambda v, x: p.with_values(v) @ x, p.data, x)[1](y)
    return [
        *(p @ x, p.T @ y, p @ x[:, 0], p.T @ y[:, 0], spbench.sum(p, 1), spbench.sum(p, 0)),
        *(with_arrays(p, [laid_out, *arrays_of(p)[1:]]).data, dx, *by_entry),
    ]


def check(each_isa, a, p, x, y):
    rows, cols = a.tocoo().coords
    right, left, dots = a @ x, a.T @ y, (y[rows] * x[cols]).sum(1)
    expected = [right, left, right[:, 0], left[:, 0], a.sum(1), a.sum(0), dots, left, dots, left]
    for _ in each_isa():
        jax.tree.map(assert_same, products(p, x, y), expected)


@pytest.mark.parametrize("name", PATTERNS)
def test_products_equal_scipy_whatever_the_padding_holds(rng, each_isa, name):
    a = filled(rng, name)
    p = spbench.prepare(a)
    is_stored = p.with_values(np.ones(a.nnz, np.float32))._values > 0
    p = jax.tree.map(lambda values: np.where(is_stored, values, np.nan), p)
    x, y = (numbers(rng, (size, 69)) for size in a.shape[::-1])
    x[rng.integers(len(x), size=3), 0] = y[rng.integers(len(y)), 0] = np.inf
    with np.errstate(invalid="ignore"):
        check(each_isa, a, p, x, y)


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("name", ["diagonals", "shifted rows", "small blocks", "many columns"])
def test_other_types(rng, x64, each_isa, name, dtype):
    a = filled(rng, name, dtype)
    x, y = (numbers(rng, (size, 11), dtype) for size in a.shape[::-1])
    check(each_isa, a, spbench.prepare(a), x, y)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_damaged_plan_stays_in_bounds(rng, each_isa, name):
    """`make sanitize` sees what a crash would not."""
    p = spbench.prepare(filled(rng, name))
    x, y = (numbers(rng, (size, 69)) for size in p.shape[::-1])
    values, *index = arrays_of(p)
    for _ in each_isa():
        for share in (0.002, 0.2):
            flips = (
                rng.binomial(1, share, i.shape) << rng.integers(32, size=i.shape) for i in index
            )
            damaged = [i ^ flip.astype(np.int32) for i, flip in zip(index, flips, strict=True)]
            results = products(with_arrays(p, [values, *damaged]), x, y)
            assert jax.block_until_ready(results)[0].shape == y.shape


@pytest.mark.parametrize("name", PATTERNS)
def test_the_order_of_the_values_never_changes(rng, name):
    a = filled(rng, name)
    a.data = np.arange(1, a.nnz + 1, dtype=np.float32)
    p = spbench.prepare(a)
    digest = hashlib.sha256(np.asarray(*jax.tree.leaves(p))).hexdigest()[:12]
    assert (p._layout.kind.name, digest) == STORED_ORDERS[name]
    loaded = pickle.loads(pickle.dumps(p))
    assert jax.tree.structure(loaded) == jax.tree.structure(p)
    assert_same(loaded.data, a.data)


@pytest.mark.parametrize(
    "source",
    [
        lambda: matrices.stencil_2d(300),
        lambda: matrices.fem_3d(8),
        lambda: matrices.power_law(70_000, 12),
        lambda: matrices.circuit(20_000),
    ],
)
def test_both_plans_fit_in_20_bytes_an_entry(source):
    p = spbench.prepare(source().astype(np.float32))
    assert p._plans[1].size and p.nbytes <= 20 * p.nse
