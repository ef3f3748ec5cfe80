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
from spbench.benchmarks.rivals import cusparse
from spbench.harness import Skipped

TYPES = {0: np.float32, 1: np.float64, 4: np.complex64, 5: np.complex128, 14: jnp.bfloat16}
QUICKEST = {"SpMV": 3, "SpMM": 5, "SDDMM": 0}  # CSR_ALG2 and COO_ALG4.


def at(address, count, dtype):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


@pytest.fixture
def library(monkeypatch):
    objects, preprocessed, functions = [None], set(), {}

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

    def matrix(m, n, leading, values, dtype, order):
        assert leading == (m, n)[order - 1]
        return at(values, m * n, TYPES[dtype]).reshape((m, n), order="FC"[order - 1])

    def run(routine, step, *arguments):
        alpha, a, b, beta, c, computed, algorithm, last = arguments[-8:]
        assert [at(x, 1, TYPES[computed])[0] for x in (alpha, beta)] == [1, 0]
        if algorithm == 12:
            return 10
        if step == "_bufferSize":
            last[0] = 64
        elif step:
            preprocessed.add((a, algorithm))
        elif routine == "SDDMM":
            objects[c][0][:] = (objects[a] @ objects[b])[objects[c][1]]
        else:
            assert algorithm in (1, 5) or (a, algorithm) in preprocessed
            time.sleep(0.003 * (algorithm != QUICKEST[routine]))
            values, positions, shape = objects[a]
            sparse = sp.coo_array((values.astype(TYPES[computed]), positions), shape)
            objects[c][...] = sparse @ objects[b].astype(TYPES[computed])
        return 0

    out, sizes, arrays = POINTER(c_void_p), [c_int64] * 3, [c_void_p] * 3
    export("Create", partial(create, object), out)
    export("CreateCsr", partial(create, csr), out, *sizes, *arrays, *[c_int] * 4)
    export("CreateCoo", partial(create, coo), out, *sizes, *arrays, *[c_int] * 3)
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
    yield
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


def test_without_the_library_it_is_skipped(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: open(name))  # noqa: PTH123, SIM115
    with pytest.raises(Skipped, match=r"cuSPARSE does not load.*libcusparse"):
        loaded(cases(SMOKE.on("cuda"))["matmul/vec/stencil-small"], "cusparse")
