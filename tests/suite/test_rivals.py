import sys
import time

import numpy as np
import psutil
import pytest
from scipy.sparse import random_array

from spbench.benchmarks.matmul import PRODUCT
from spbench.benchmarks.rivals import mkl, plain
from spbench.harness import Skipped


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("options", "shape", "expected"),
    [
        ({}, (23,), lambda a, x: a @ x),
        ({}, (23, 5), lambda a, x: a @ x),
        ({"transposed": True}, (17, 64), lambda a, x: a.T @ x),
        ({"left": True}, (3, 17), lambda a, x: x @ a),
    ],
)
def test_operand_and_result_start_on_a_cache_line(options, shape, expected, dtype):
    rng = np.random.default_rng(0)
    a = random_array((17, 23), density=0.3, format="csr", dtype=dtype, rng=rng)
    x = np.asfortranarray(rng.standard_normal(shape).astype(dtype))
    impl = mkl.product(**options)
    try:
        matrix, operand = impl.load(a, x)
    except Skipped as reason:
        pytest.skip(str(reason))
    result = impl.run(*impl.prepare(matrix, operand))
    np.testing.assert_allclose(result, expected(a, x), atol=1e-5)
    assert (operand.ctypes.data % 64, result.ctypes.data % 64) == (0, 0)


def loaded(name):
    a = random_array((2000, 2000), density=0.01, format="csr", dtype=np.float32, rng=0)
    impl = PRODUCT[1][name]
    try:
        return impl, impl.prepare(*impl.load(a, np.ones(2000 * 64 + 1, "f")[1:].reshape(-1, 64)))
    except Skipped as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("name", ["plain", "mkl", "torch"])
def test_a_result_that_is_given_beforehand_counts_as_memory(name):
    impl, arguments = loaded(name)
    assert impl.facts(*arguments)["preallocated_bytes"] == 2000 * 64 * 4


def test_scipy_gets_an_aligned_operand():
    assert loaded("scipy")[1][1].ctypes.data % 64 == 0


@pytest.mark.parametrize("name", ["mkl", "torch"])
def test_no_thread_spins_after_a_rest(name):
    impl, arguments = loaded(name)
    time.sleep(0.3)  # For the threads of earlier tests.
    impl.run(*arguments)
    impl.rest()
    before = sum(psutil.Process().cpu_times()[:2])
    time.sleep(0.2)
    assert sum(psutil.Process().cpu_times()[:2]) - before < 0.1  # Spinning would take 0.2.


def test_an_absent_pytorch_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(Skipped, match="pip install torch"):
        PRODUCT[1]["torch"].load()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("width", [1, 7])
def test_the_plain_loop_gives_a_product_and_both_gradients(width, dtype):
    a = random_array((3000, 200), density=0.05, rng=0, format="csr", dtype=dtype)
    x, w = (np.random.default_rng(n).random((n, width)).astype(dtype) for n in (200, 3000))
    impl = plain.gradient()
    y, da, dx = impl.run(*impl.prepare(*impl.load(a, x, w)))
    np.testing.assert_allclose(y, a @ x, 1e-4)
    np.testing.assert_allclose(da.in_pattern_order, (w @ x.T)[a.tocoo().coords], 1e-4)
    np.testing.assert_allclose(dx, a.T @ w, 1e-4)


def test_without_a_compiler_the_plain_loop_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(Skipped, match="needs a C compiler"):
        plain.product().load(random_array((2, 2), format="csr"), np.ones((2, 13)))
