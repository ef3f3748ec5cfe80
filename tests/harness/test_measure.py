"""Measuring in a real worker, on a suite that has nothing sparse in it."""

import mmap
from dataclasses import replace
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from spbench.harness import Case, Expected, Skipped, Wrong
from spbench.harness.project import Project
from spbench.harness.race import measurements, race
from spbench.harness.scheduler import Entry, Scheduler
from spbench.harness.sides.side import in_place
from spbench.harness.sides.survey import survey
from spbench_runner.check import check_arrays
from spbench_runner.loaders.suite import Suite
from spbench_runner.measuring import memory
from spbench_runner.measuring.loading import Problem, ready
from spbench_runner.profiles import PROFILES
from spbench_runner.server import Server

SMOKE = PROFILES["smoke"]
SUITE = """
import jax, numpy as np
from spbench.harness import Case, Implementation

def raising(error):
    def run(x): raise error("no")
    return run

def wasteful(x):
    np.ones(40 << 20, np.uint8)
    return 2 * x

def cases(profile):
    put = lambda x: (jax.device_put(x),)
    impls = {
        "plain": lambda x: x + x,
        "prepared": Implementation(put, lambda y: y + 0, prepare=lambda x: (2 * x,)),
        "host": Implementation(lambda x: (x,), wasteful, jit=False),
        "off": lambda x: (2 * x).at[7].set(0),
        "lacking": raising(NotImplementedError),
        "buggy": raising(AttributeError),
        "huge": Implementation(raising(AssertionError), abs, load_bytes=lambda x: 100 << 20),
    }
    inputs = lambda: (np.arange(1000, dtype=np.float32),)
    yield Case("double", inputs, lambda x: 2 * x, impls, facts=lambda x: {"size": x.size})
"""


@pytest.fixture(scope="module")
def by_metric(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    (root / "doubling.py").write_text(SUITE)
    side = survey(in_place(Project(root, "any", root)), SMOKE)
    entries = {each.impl: Entry(each, side) for each in side.contenders.values()}
    with Scheduler(SMOKE) as scheduler:
        scheduler.run(race(list(entries.values()), replace(SMOKE, most_processes=1)))
    return lambda impl: {each.metric: each for each in measurements(entries[impl], [])}


@pytest.mark.slow
def test_each_metric_is_measured_apart(by_metric):
    found = by_metric("prepared")
    assert found.keys() == {"time", "compile", "trace", "prepare", "temp_bytes", "peak_bytes"}
    assert {found[metric].status for metric in found if metric != "peak_bytes"} == {"ok"}
    time = found["time"]
    assert time.low < time.value == pytest.approx(min(time.samples))
    assert time.params == {"size": 1000, "input_bytes": 4000}


def test_a_plain_function_is_jitted_and_host_code_is_not(by_metric):
    plain, host = by_metric("plain"), by_metric("host")
    assert (plain["time"].backend, plain["compile"].status) == ("xla", "ok")
    assert (host["time"].backend, host.keys()) == (
        "",
        {"time", "compile", "trace", "compilations", "peak_bytes"},
    )


@pytest.mark.parametrize(
    ("impl", "status", "reason"),
    [
        ("off", "wrong", "output 0 is off in 1 of 1000 values; at [7] it is 0, expected 14"),
        ("lacking", "unsupported", "NotImplementedError: no"),
        ("buggy", "failed", "AttributeError: no"),
        ("huge", "skipped", "its input takes 100 MiB, over the memory budget of 64 MiB"),
    ],
)
def test_a_fault_is_a_status_with_no_figure(by_metric, impl, status, reason):
    for found in by_metric(impl).values():
        assert (found.status, found.reason) == (status, reason)
        assert (found.value, found.samples) == (None, [])


def test_peak_memory_counts_a_temporary_that_is_freed_again(by_metric):
    found = by_metric("host")["peak_bytes"]
    if found.status == "unsupported":
        pytest.skip(found.reason)
    assert found.value == pytest.approx(40 << 20, rel=0.1)


def loaded(run):
    case = Case("a", lambda: (np.ones(2**16, np.float32),), impls={"only": run})
    return ready(case, "only", Problem.of(case), SMOKE)


def test_a_program_that_would_fill_memory_is_never_run(monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda: 2**18)
    with pytest.raises(Skipped, match="the compiled program, called twice, needs"):
        loaded(jnp.sin)


def test_timed_calls_never_trace_again():
    traces = []
    found = loaded(lambda x: traces.append(None) or 2 * x)
    traces.clear()
    assert found.seconds("time", 3) > 0
    assert traces == []


ONES = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        (ONES + 1e-6, ONES + 1e-2, np.ones(2)),
        (np.int32([10**6]), np.int32([10**6 + 1]), np.int64([10**6])),
        (np.array([True]), np.array([False]), np.array([True])),
        (ONES * np.inf, ONES * np.nan, np.full(2, np.inf)),
        ({"a": ONES, "b": ONES}, {"a": ONES}, {"a": ONES, "b": ONES}),
        (ONES + 0.1, ONES[:1], Expected(ONES, np.float32(0.2))),
        (sp.eye_array(2, format="csc"), sp.eye_array(2, k=1), sp.eye_array(2)),
        (np.eye(2), np.ones((2, 2)), sp.eye_array(2)),
        ({"a", "b"}, {"a", "c"}, {"b", "a"}),
    ],
)
def test_the_default_check_allows_rounding_alone(right, wrong, expected):
    check_arrays(right, expected)
    with pytest.raises(Wrong):
        check_arrays(wrong, expected)


@pytest.mark.parametrize(("growing", "taken"), [(0, 1), (1, 2), (5, 3)])
def test_a_block_in_which_the_heap_grew_is_taken_again(growing, taken):
    kept = []

    def seconds():
        kept.append(mmap.mmap(-1, 8 << 20))
        for _ in range(2048 * (len(kept) <= growing)):
            kept[-1].write(b"1" * 4096)
        return len(kept)

    server = Server(Suite(SMOKE))
    server._loaded["ours"] = SimpleNamespace(seconds=seconds)
    assert server.block("ours", tries=3) == taken
