"""`spbench.measure`."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR

import spbench

A = sp.random_array((60, 50), density=0.1, rng=0, format="csr")
X = np.ones((50, 4), np.float32)
COLUMNS = ["status", "reason", "time", "low", "high", "compile", "temp_bytes", "peak_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", [sp.csr_array, BCOO.from_scipy_sparse, BCSR.from_scipy_sparse, spbench.prepare]
)
def test_one_function_on_a_sparse_argument_is_run_four_ways(form):
    scale = jnp.full(4, 2.0)
    found = spbench.measure(lambda m, axis: (m["a"] @ X * scale).sum(axis), {"a": form(A)}, 0)
    assert isinstance(found, pd.DataFrame)
    assert list(found.columns) == COLUMNS
    assert dict(found.status) == dict.fromkeys(["dense", "bcoo", "spbench", "prepared"], "ok")
    assert ((found.low < found.time) & (found.time < found.high) & (found["compile"] > 0)).all()
    assert (found.peak_bytes >= found.temp_bytes).all()
    for shown in (repr(found), found._repr_html_()):
        assert "vs dense" in shown
        assert "one-off spbench.prepare" in shown
    assert "temp_bytes" in repr(found[["temp_bytes"]])


@pytest.mark.slow
def test_a_matrix_too_large_for_dense_is_checked_without_it():
    found = spbench.measure(lambda a: 2 * a, sp.eye_array(10**6, dtype=np.float32))
    assert list(found.status) == ["skipped", "ok", "ok", "ok"]
    assert "checked against those of bcoo" in repr(found)


@pytest.mark.slow
def test_what_stock_jax_cannot_run_is_unsupported():
    found = spbench.measure(lambda a: jax.nn.relu(a).max(1), A)
    assert list(found.status) == ["ok", "unsupported", "ok", "ok"]


@pytest.mark.slow
def test_the_first_of_a_mapping_is_the_reference_and_need_not_be_jax():
    def fails(x):
        raise KeyError("<lost>")

    x = np.random.default_rng(0).random(100, np.float32)
    functions = {"numpy": np.sort, "jax": jnp.sort, "off": lambda x: x, "fails": fails}
    found = spbench.measure(functions, x)
    assert list(found.status) == ["ok", "ok", "wrong", "failed"]
    assert "not jitted" in found.reason["numpy"]
    assert "as in numpy" in found.reason["off"]
    assert found.loc[["off", "fails"], COLUMNS[2:]].isna().all(axis=None)
    assert "<lost>" not in found._repr_html_()


@pytest.mark.slow
def test_a_closures_arrays_are_not_folded_into_a_constant():
    x = jnp.ones((300, 300))

    def chain():
        time.sleep(0.2)
        return (x @ x) @ (x @ x).T

    found = spbench.measure(chain)
    assert found.temp_bytes["chain"] >= x.nbytes
    assert found["compile"]["chain"] >= 0.2


@pytest.mark.parametrize("f", [{}, 3, {"a": 3}])
def test_anything_but_functions_is_refused(f):
    with pytest.raises(TypeError, match="needs a function"):
        spbench.measure(f)


def test_a_solver_that_magnifies_rounding_is_timed_and_a_wrong_one_is_not():
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(200, 200))
    scales = sp.diags_array(10 ** np.random.default_rng(0).uniform(0, 2, 200))
    a, b = jnp.asarray((scales @ line @ scales).toarray(), np.float32), jnp.ones(200)

    def steps(product):
        return lambda a, b: jax.scipy.sparse.linalg.cg(lambda x: product(a, x), b, maxiter=60)[0]

    ways = {
        "forwards": steps(jnp.matmul),
        "backwards": steps(lambda a, x: (a * x)[:, ::-1].cumsum(1)[:, -1]),
        "wrong": steps(lambda a, x: a @ x / 3),
    }
    found = spbench.measure(ways, a, b)
    assert list(found.status) == ["ok", "ok", "wrong"]
    assert "it differs from forwards by" in found.reason["backwards"]
