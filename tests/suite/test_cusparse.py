"""The direct cuSPARSE rival, against C callbacks with cusparse.h's signatures that use SciPy."""

import ctypes
import time
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sparse_cases import FULL, SMOKE, cases, loaded

from spbench.benchmarks.common import inputs
from spbench.benchmarks.rivals import cusparse, cusparse_formats
from spbench.harness import Skipped

TYPES = {0: np.float32, 1: np.float64, 4: np.complex64, 5: np.complex128, 14: jnp.bfloat16}
QUICKEST = {"SpMV": 3, "SpMM": 5, "SDDMM": 0}  # CSR_ALG2 and COO_ALG4.
NEED_PREPROCESSING = {"SpMV": (2, 3), "SpMM": (4, 6)}


def at(address, count, dtype):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


@pytest.fixture
def library(monkeypatch):
    objects, preprocessed, functions = [None], set(), {}
    behaviour = SimpleNamespace(quickest=dict(QUICKEST), fails=None, idles=None)

    def export(name, function, *types):
        functions[f"cusparse{name}"] = ctypes.CFUNCTYPE(c_int, *types)(function)

    def create(describe, out, *arguments):
        objects.append(describe(*arguments))
        out[0] = len(objects) - 1
        return 0

    def csr(m, n, nnz, offsets, cols, values, offset_type, col_type, base, dtype):
        assert (offset_type, col_type, base) == (2, 2, 0)
        rows = np.repeat(np.arange(m), np.diff(at(offsets, m + 1, np.int32)))
        return at(values, nnz, TYPES[dtype]), (rows, at(cols, nnz, np.int32)), (m, n)

    def coo(m, n, nnz, rows, cols, values, index_type, base, dtype):
        positions = at(rows, nnz, np.int32), at(cols, nnz, np.int32)
        return at(values, nnz, TYPES[dtype]), positions, (m, n)

    def sliced(m, n, nnz, size, height, offsets, cols, values, *types):
        assert types[:3] == (2, 2, 0)
        offsets, cols = at(offsets, -(-m // height) + 1, np.int32), at(cols, size, np.int32)
        places = np.flatnonzero(cols != -1)
        rows = (np.searchsorted(offsets, places, "right") - 1) * height + places % height
        assert len(places) == nnz
        return at(values, size, TYPES[types[3]])[places], (rows, cols[places]), (m, n)

    def bsr(m, n, count, height, width, offsets, cols, values, *types):
        assert (*types[:3], types[4]) == (2, 2, 0, 2)
        blocks = at(values, count * height * width, TYPES[types[3]]).reshape(-1, height, width)
        arrays = blocks, at(cols, count, np.int32), at(offsets, m + 1, np.int32)
        a = sp.bsr_array(arrays, (m * height, n * width)).tocoo()
        return a.data, a.coords, a.shape

    def blocked(m, n, side, width, cols, values, index_type, base, dtype):
        assert (index_type, base) == (2, 0)
        i, j = np.indices((m, width))
        block = at(cols, m * width // side**2, np.int32).reshape(m // side, -1)[
            i // side, j // side
        ]
        values, kept = at(values, m * width, TYPES[dtype]).reshape(m, width), block != -1
        return values[kept], (i[kept], (block * side + j % side)[kept]), (m, n)

    def matrix(m, n, leading, values, dtype, order):
        assert leading == (m, n)[order - 1]
        return at(values, m * n, TYPES[dtype]).reshape((m, n), order="FC"[order - 1])

    def run(routine, step, *arguments):
        alpha, a, b, beta, c, computed, algorithm, last = arguments[-8:]
        assert [at(x, 1, TYPES[computed])[0] for x in (alpha, beta)] == [1, 0]
        if algorithm == 12:
            return 10
        if (routine, algorithm) == behaviour.fails:
            return 3
        if step == "_bufferSize":
            last[0] = 64
        elif step:
            preprocessed.add((a, algorithm))
        elif routine == "SDDMM":
            objects[c][0][:] = (objects[a] @ objects[b])[objects[c][1]]
        else:
            assert algorithm not in NEED_PREPROCESSING[routine] or (a, algorithm) in preprocessed
            time.sleep(0.003 * (algorithm != behaviour.quickest[routine]))
            if (routine, algorithm) == behaviour.idles:
                return 0
            values, positions, shape = objects[a]
            sparse = sp.coo_array((values.astype(TYPES[computed]), positions), shape)
            objects[c][...] = sparse @ objects[b].astype(TYPES[computed])
        return 0

    out, sizes, arrays = POINTER(c_void_p), [c_int64] * 3, [c_void_p] * 3
    export("Create", partial(create, object), out)
    export("CreateCsr", partial(create, csr), out, *sizes, *arrays, *[c_int] * 4)
    export("CreateCoo", partial(create, coo), out, *sizes, *arrays, *[c_int] * 3)
    export("CreateSlicedEll", partial(create, sliced), out, *[c_int64] * 5, *arrays, *[c_int] * 4)
    export("CreateBsr", partial(create, bsr), out, *[c_int64] * 5, *arrays, *[c_int] * 5)
    export(
        "CreateBlockedEll", partial(create, blocked), out, *[c_int64] * 4, *arrays[1:], *[c_int] * 3
    )
    export("CreateDnMat", partial(create, matrix), out, *sizes, c_void_p, c_int, c_int)
    vector = partial(create, lambda n, values, dtype: at(values, n, TYPES[dtype]))
    export("CreateDnVec", vector, out, c_int64, c_void_p, c_int)
    for kind in ("SpMat", "DnVec", "DnMat"):
        export(f"Destroy{kind}", lambda _: 0, c_void_p)
    for routine, forms in (("SpMV", 1), ("SpMM", 2), ("SDDMM", 2)):
        shared = c_void_p, *[c_int] * forms, *[c_void_p] * 5, c_int, c_int
        for step, last in (
            ("_bufferSize", POINTER(c_size_t)),
            ("_preprocess", c_void_p),
            ("", c_void_p),
        ):
            export(routine + step, partial(run, routine, step), *shared, last)
    found = SimpleNamespace(**functions), SimpleNamespace(cuCtxSynchronize=lambda: 0)
    monkeypatch.setattr(cusparse, "_libraries", lambda: found)
    yield behaviour
    cusparse._handle.cache_clear()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("operation", "algorithms"),
    [
        *((f"matmul/{x}", "SpMV CSR_ALG2") for x in ("vec", "transposed-vec", "vec-complex128")),
        *((f"matmul/{x}", "SpMM COO_ALG4") for x in ("cols64", "left64", "cols64-bfloat16")),
        ("matmul/sampled64", "SDDMM DEFAULT"),
        ("grad/cols64", "SpMM COO_ALG4, SDDMM DEFAULT, SpMM COO_ALG4"),
    ],
)
def test_it_is_right_and_keeps_its_fastest_algorithm(library, monkeypatch, operation, algorithms):
    source = partial(sp.random_array, (37, 90), density=0.1, rng=0, format="csr")
    monkeypatch.setitem(inputs.BUILT_IN, "powerlaw-small", source)
    ready = loaded(cases(FULL.on("cuda"))[f"{operation}/powerlaw-small"], "cusparse")
    assert ready.facts()["algorithm"] == algorithms


def in_blocks():
    """Rows of four or five 4 x 4 blocks, with a last slice that is not full."""
    i, j = np.indices((23, 11))
    pattern = (3 * i + j) % 11 < 4 + i % 2
    return sp.csr_array(np.kron(pattern, np.ones((4, 4))))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fault", [None, "fails", "idles"])
@pytest.mark.parametrize(
    ("operation", "algorithm", "value", "result_size"),
    [
        ("vec", "SpMV SELL_ALG1", 5, 92),
        ("vec", "SpMV BSR_ALG1", 6, 92),
        ("cols64", "SpMM BLOCKED_ELL_ALG1", 13, 92 * 64),
        ("left64", "SpMM BSR_ALG1", 14, 44 * 64),
    ],
)
def test_a_padded_format_is_kept_only_if_it_works(
    library, monkeypatch, operation, algorithm, value, result_size, fault
):
    monkeypatch.setitem(inputs.BUILT_IN, "powerlaw-small", in_blocks)
    library.quickest[algorithm[:4]] = value
    if fault:
        setattr(library, fault, (algorithm[:4], value))
    facts = loaded(cases(FULL.on("cuda"))[f"matmul/{operation}/powerlaw-small"], "cusparse").facts()
    assert (facts["algorithm"] == algorithm) == (not fault)
    assert facts["preallocated_bytes"] == 4 * result_size + 64


def test_no_format_pads_much():
    arrow = sp.eye_array(256, format="lil")
    arrow[0] = 1
    for a in (sp.csr_array(arrow), sp.csr_array((64, 64))):
        for name in ("sliced_ell", "bsr", "blocked_ell"):
            assert getattr(cusparse_formats, name)(a) is None


def test_without_the_library_it_is_skipped(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: open(name))  # noqa: PTH123, SIM115
    with pytest.raises(Skipped, match=r"cuSPARSE does not load.*libcusparse"):
        loaded(cases(SMOKE.on("cuda"))["matmul/vec/stencil-small"], "cusparse")
