"""Whole cases in real worker processes."""

import json
import os
import re
import subprocess
from dataclasses import replace
from functools import partial

import jax
import pytest
import scipy
from sparse_cases import SMOKE, breaking, own_side

from spbench import load_history
from spbench.cli import main
from spbench.errors import Refused
from spbench.harness.project import Project, Revision
from spbench.harness.run import Run, only, run_batch
from spbench_runner.measuring import machine


@pytest.fixture(scope="module")
def side():
    return own_side("matmul/cols64/stencil-small")


@pytest.fixture
def contenders(side):
    return [each for each in side.contenders.values() if each.version]


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return partial(breaking, tmp_path)


@pytest.mark.slow
def test_a_crash_costs_one_implementation(side, contenders, kernels):
    kernels("""
import os, signal
def matmul(a, x):
    print("noise on stdout", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
def prepare(a):
    open("/no/such/folder/kernel.so")
""")
    chosen = only(contenders, ["bcoo", "spbench", "prepared", "scipy"])
    records = run_batch(Run.start(side, replace(SMOKE, most_processes=1)), chosen)
    times = {record.impl: record for record in records if record.metric == "time"}
    assert [record.status for record in times.values()] == ["ok", "failed", "failed", "ok"]
    assert times["spbench"].reason.startswith("the process crashed: Killed")
    assert times["spbench"].reason.endswith("noise on stdout")
    assert times["prepared"].reason.endswith("No such file or directory: 'kernel.so'")


@pytest.mark.slow
def test_a_hang_is_ended_and_recorded(side, contenders, kernels):
    kernels("import time\ndef matmul(a, x):\n    time.sleep(600)")
    run = Run.start(replace(side, project=replace(side.project, timeout=5)), SMOKE)
    outcomes = {(row.status, row.reason) for row in run_batch(run, only(contenders, ["spbench"]))}
    assert outcomes == {
        ("failed", "timed out after 5 s; to allow more, set timeout in [tool.spbench]")
    }


@pytest.mark.slow
def test_a_missing_platform_is_an_error_and_not_a_cpu_run(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "nonsense")
    with pytest.raises(Refused, match=r"JAX cannot start.*nonsense"):
        own_side()


@pytest.mark.slow
def test_the_command_records_what_ran_and_goes_on_after_a_bad_file(
    side, contenders, tmp_path, monkeypatch, capsys
):
    (tmp_path / "broken.mtx").write_text("not a matrix\n")
    monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path))
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    monkeypatch.setenv("SPBENCH_ISA", "portable")
    cases = "matmul/cols64/stencil|grad/cols64/broken"
    assert main(["run", "--cases", cases, "--impls", "bcoo", "--results", str(tmp_path)]) == 0
    assert "[2/2] matmul/cols64/stencil-small" in capsys.readouterr().out

    history = load_history(tmp_path)
    broken = history[history.family == "grad"].iloc[0]
    assert broken.status == "skipped"
    assert "broken.mtx" in broken.reason
    assert str(tmp_path) not in broken.reason

    good = history[history.family == "matmul"].set_index("metric")
    row = good.loc["time"]
    assert (row.status, row.backend, row.platform, row.jax) == ("ok", "xla", "cpu", jax.__version__)
    assert row.case_version == only(contenders, ["bcoo"])[0].version
    assert (row.threads, row.commit) == (machine.thread_count(), side.project.working_tree().commit)
    assert "SPBENCH_ISA=portable" in row["flags"]
    assert len(row.by_process) == SMOKE.processes and row.low < row.value < row.high
    software = json.loads(row.software)
    assert (software["scipy"], software["instruction_set"]) == (scipy.__version__, "portable")
    assert re.match(r"(GCC|Clang) \d+\.", software["compiler"])
    if good.status["peak_bytes"] == "ok":
        assert good.value["peak_bytes"] > 0.5 * good.value["temp_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cases", "nothing"], "No case of the default profile matches 'nothing'"),
        (["--impls", "coo"], "no 'coo'. Choose from dense, segment"),
    ],
)
def test_the_command_refuses_a_bad_choice(arguments, message, capsys):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_tree_is_dirty_when_code_differs_from_its_commit(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True)

    working_tree = Project(tmp_path, "spbench", tmp_path).working_tree
    assert working_tree() == Revision(dirty=True)
    (tmp_path / "spbench").mkdir()
    git("init", "--quiet")
    git("commit", "--quiet", "--no-gpg-sign", "--allow-empty", "--message", "Start")
    (tmp_path / "run.log").touch()
    assert not working_tree().dirty
    (tmp_path / "spbench/new.py").touch()
    assert working_tree().dirty
    git("add", "spbench")
    assert working_tree().dirty


def test_a_machine_is_named_after_its_hardware_and_platform(monkeypatch):
    info = {"model name": "Intel(R) Xeon(R) CPU @ 2.20GHz", "cpu family": "6", "model": "85"}
    monkeypatch.setattr(machine, "_cpu_info", lambda: info)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert machine.machine_name("cpu", "any") == "intel-xeon-f6m85-8c-cpu"
    assert machine.machine_name("cuda", "NVIDIA H100") == "intel-xeon-f6m85-8c-cuda-nvidia-h100"
