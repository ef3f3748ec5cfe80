from dataclasses import replace

import numpy as np
import pytest

import spbench
from spbench.suite import measure as measuring
from spbench.suite import memory, registry
from spbench.suite.case import Implementation
from spbench.suite.measure import Problem, measure
from spbench.suite.profiles import PROFILES

SMOKE = PROFILES["smoke"]
CASE = registry.cases(SMOKE)["matmul/cols64/stencil-small"]


def by_metric(impl, profile=SMOKE):
    return {found.metric: found for found in measure(Problem.of(CASE), impl, profile)}


def test_each_metric_is_measured_apart():
    found = by_metric(CASE.impls["prepared"])
    assert found.keys() == {"time", "compile", "prepare", "temp_bytes", "peak_bytes"}
    assert {found[metric].status for metric in found if metric != "peak_bytes"} == {"ok"}
    time = found["time"]
    assert len(time.samples) == SMOKE.samples
    assert time.value == np.median(time.samples)
    matrix = {"rows": 1024, "cols": 1024, "nnz": 4992, "dtype": "float32"}
    assert time.params == matrix | {"input_bytes": time.params["input_bytes"]}
    assert 8 * 4992 < time.params["input_bytes"] - 4 * 1024 * 64 < 24 * 4992


@pytest.mark.parametrize(
    ("impl", "backend"), [("spbench", "native"), ("bcoo", "xla"), ("scipy", "")]
)
def test_the_back_end_is_read_from_the_program(impl, backend):
    assert by_metric(CASE.impls[impl])["time"].backend == backend


def test_a_wrong_kernel_is_recorded_as_wrong_and_never_timed(monkeypatch):
    def drops_an_entry(a, x):
        return type(a)((a.data.at[7].set(0), a.indices), shape=a.shape) @ x

    monkeypatch.setitem(vars(spbench), "matmul", drops_an_entry)
    monkeypatch.setattr(measuring, "time_block", lambda *_: pytest.fail("it was timed"))
    for found in by_metric(CASE.impls["spbench"]).values():
        assert (found.status, found.value, found.samples) == ("wrong", None, [])
        assert "off in 64 of 65536 values" in found.reason


@pytest.mark.parametrize(
    ("error", "status"), [(NotImplementedError, "unsupported"), (AttributeError, "failed")]
)
def test_an_exception_becomes_a_status(error, status):
    def raises(a, x):
        raise error("no")

    found = by_metric(replace(CASE.impls["bcoo"], run=raises))["time"]
    assert (found.status, found.reason) == (status, f"{error.__name__}: no")


def test_a_dense_matrix_over_the_budget_is_never_built():
    impl = replace(CASE.impls["dense"], load=lambda *_: pytest.fail("it was built"))
    found = by_metric(impl, replace(SMOKE, dense_budget_bytes=2**20))["time"]
    assert found.status == "skipped"
    assert found.reason == "the dense matrix takes 4 MiB, over the memory budget of 1 MiB"


def test_a_program_that_would_fill_memory_is_never_run(monkeypatch):
    problem = Problem.of(CASE)
    monkeypatch.setattr(memory, "_free_bytes", lambda: 2**18)
    found = measure(problem, CASE.impls["bcoo"], SMOKE)[0]
    assert found.status == "skipped"
    assert found.reason.startswith("the compiled program needs")


def test_peak_memory_counts_a_temporary_that_is_freed_again():
    def wasteful(a, x):
        np.ones(40 << 20, np.uint8)
        return a @ x

    found = by_metric(Implementation(lambda *inputs: inputs, wasteful, jit=False))["peak_bytes"]
    if found.status == "unsupported":
        pytest.skip(found.reason)
    assert found.value == pytest.approx(40 << 20, rel=0.1)


def test_timed_calls_never_trace_again():
    traces = []

    def traced(a, x):
        traces.append(None)
        return a @ x

    impl = replace(CASE.impls["bcoo"], run=traced)
    with measuring.ready(Problem.of(CASE), impl, SMOKE) as loaded:
        traces.clear()
        assert loaded.call().is_ready()
    assert traces == []
