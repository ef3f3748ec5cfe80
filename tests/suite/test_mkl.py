import numpy as np
import pytest
from scipy.sparse import random_array

from spbench.harness import Skipped
from spbench.suite.rivals import mkl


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
