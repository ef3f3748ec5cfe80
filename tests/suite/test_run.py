"""Whole cases in real worker processes."""

import os
import subprocess
from dataclasses import replace

import jax
import pytest

from spbench import load_history
from spbench.suite import machine, registry
from spbench.suite.__main__ import main
from spbench.suite.checkout import Revision, working_tree
from spbench.suite.profiles import PROFILES
from spbench.suite.run import Run, describe, run_case
from spbench.suite.worker import Worker, WorkerLost

SMOKE = PROFILES["smoke"]
CASE = registry.cases(SMOKE)["matmul/cols64/stencil-small"]


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Makes workers find the given source under the name `spbench`."""

    def install(source):
        (tmp_path / "stand_in.py").write_text(source)
        start_up = "import sys, stand_in\nsys.modules['spbench'] = stand_in"
        (tmp_path / "sitecustomize.py").write_text(start_up)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install


def test_a_crash_costs_one_implementation(kernels):
    kernels("""
import os, signal
def matmul(a, x):
    print("noise on stdout", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
def prepare(a):
    open("/no/such/folder/kernel.so")
""")
    records = run_case(Run.start(SMOKE, Revision()), CASE, ["bcoo", "spbench", "prepared", "scipy"])
    times = {record.impl: record for record in records if record.metric == "time"}
    assert [record.status for record in times.values()] == ["ok", "failed", "failed", "ok"]
    assert times["spbench"].reason.startswith("the process crashed: Killed")
    assert times["spbench"].reason.endswith("noise on stdout")
    assert times["prepared"].reason.endswith("No such file or directory: 'kernel.so'")


def test_a_hang_is_ended_and_recorded(kernels):
    kernels("import time\ndef matmul(a, x):\n    time.sleep(600)")
    run = Run.start(replace(SMOKE, timeout_seconds=0.5), Revision())
    outcomes = {(record.status, record.reason) for record in run_case(run, CASE, ["spbench"])}
    assert outcomes == {("failed", "timed out after 0.5 s")}


def test_a_missing_platform_is_an_error_and_not_a_cpu_run(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "nonsense")
    with Worker() as worker, pytest.raises(WorkerLost, match=r"JAX cannot start.*nonsense"):
        describe(worker)


def test_the_command_records_what_ran_and_goes_on_after_a_bad_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "broken.mtx").write_text("not a matrix\n")
    monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path))
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    monkeypatch.setenv("SPBENCH_ISA", "portable")
    cases = "matmul/cols64/stencil|grad/cols64/broken"
    assert main(["--cases", cases, "--impls", "bcoo", "--results", str(tmp_path)]) == 0
    assert "[2/2] matmul/cols64/stencil-small" in capsys.readouterr().out

    history = load_history(tmp_path)
    broken = history[history.family == "grad"].iloc[0]
    assert broken.status == "skipped"
    assert "broken.mtx" in broken.reason
    assert str(tmp_path) not in broken.reason

    good = history[history.family == "matmul"].set_index("metric")
    row = good.loc["time"]
    assert (row.status, row.backend, row.platform, row.jax) == ("ok", "xla", "cpu", jax.__version__)
    assert (row.case_version, row.threads) == (CASE.version, machine.thread_count())
    assert row.commit == working_tree().commit
    assert "SPBENCH_ISA=portable" in row["flags"]
    if good.status["peak_bytes"] == "ok":
        assert good.value["peak_bytes"] > 0.5 * good.value["temp_bytes"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cases", "nothing"], "No case of the default profile matches 'nothing'"),
        (["--cases", "("], "not a regular expression"),
        (["--impls", "coo"], "no 'coo'. Choose from dense, bcoo"),
    ],
)
def test_the_command_refuses_a_bad_choice(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_a_tree_is_dirty_when_code_differs_from_its_commit(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True)

    assert working_tree(tmp_path) == Revision(dirty=True)
    (tmp_path / "spbench").mkdir()
    git("init", "--quiet")
    git("commit", "--quiet", "--no-gpg-sign", "--allow-empty", "--message", "Start")
    (tmp_path / "run.log").touch()
    assert not working_tree(tmp_path).dirty
    (tmp_path / "spbench/new.py").touch()
    assert working_tree(tmp_path).dirty
    git("add", "spbench")
    assert working_tree(tmp_path).dirty


def test_a_machine_is_named_after_its_hardware_and_platform(monkeypatch):
    info = {"model name": "Intel(R) Xeon(R) CPU @ 2.20GHz", "cpu family": "6", "model": "85"}
    monkeypatch.setattr(machine, "_cpu_info", lambda: info)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert machine.machine_name("cpu", "any") == "intel-xeon-f6m85-8c-cpu"
    assert machine.machine_name("cuda", "NVIDIA H100") == "intel-xeon-f6m85-8c-cuda-nvidia-h100"
