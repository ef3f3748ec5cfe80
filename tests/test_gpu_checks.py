"""What `make compile-for-gpu` counts as a fault, and how `make first-run` ends."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from sparse_cases import FULL, cases

from spbench.kernels.backends import table

ROOT = Path(__file__).parents[1]
Compiled = runpy.run_path(str(ROOT / "tools/compile_for_gpu.py"))["Compiled"]
FIRST_RUN = runpy.run_path(str(ROOT / "tools/first_run.py"))
GOOD = Compiled(
    "matmul/vec/x", "spbench", 1, 5000, 100, 10_100, 99, {"spbench_cuda_matmul"}, 100, False
)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"seconds": 31}, "takes 31 s to compile"),
        ({"calls": set()}, "falls back to plain XLA"),
        ({"scratch": 10_101}, "takes 10,101 bytes of scratch, over 10,100"),
        ({"constant": 100}, "holds a constant of 100 elements"),
    ],
)
def test_each_fault_of_a_compiled_program(change, fault):
    assert GOOD.faults() == []
    assert GOOD._replace(**change).faults() == [f"matmul/vec/x spbench {fault}"]


@pytest.mark.slow
def test_a_first_run_that_is_cut_off_keeps_its_log(tmp_path):
    for name, script in (("cmake", "true"), ("make", "sleep 60")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, ROOT / "tools/first_run.py", "--seconds", "1", "--results", tmp_path]
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert "the rest: cut off" in (tmp_path / "first-run.log").read_text()


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [
        ({"self-check": "passed"}, 0),
        ({"self-check": "FAILED; see its log"}, 1),
        ({"self-check": "cut off"}, 2),
        ({"self-check": "passed", "CUDA": "NOT CHECKED"}, 2),
        ({}, 2),
    ],
)
def test_a_first_run_without_a_verdict_is_no_success(tmp_path, outcomes, status):
    first = FIRST_RUN["FirstRun"](tmp_path, 1)
    first.outcomes = outcomes | {"matmul/vec/x": "stored, by the wall clock"}
    assert first.status() == status


def test_a_verdict_waits_for_no_other_check(monkeypatch):
    checked = set()
    monkeypatch.setattr(table, "_devices", lambda _: ["a GPU"])
    monkeypatch.setattr(table, "_load", lambda _: None)
    monkeypatch.setattr(table, "_fault", lambda entry, kernel, _: checked.add((entry, kernel)))
    assert next(table.verdicts("cuda")) == ("matmul", None)
    assert checked == {(table.CUDA, "matmul")}


@pytest.mark.parametrize("platform", ["cuda", "metal"])
def test_kernels_that_cannot_be_checked_do_not_pass(monkeypatch, platform):
    monkeypatch.setattr(table, "_devices", lambda _: [])
    ((_, fault),) = table.verdicts(platform)
    assert platform in fault


def test_the_first_run_races_real_cases_and_vectors_only_on_the_largest():
    found = cases(FULL.on("cuda"))
    for name in FIRST_RUN["LARGE"]:
        assert set(FIRST_RUN["IMPLS"]) <= found[name].impls.keys()
        assert "/vec/" not in name or name.endswith(("-huge", "8k-30pct"))


def test_a_label_that_finds_no_runner_fails_and_says_why():
    jobs = yaml.safe_load((ROOT / ".github/workflows/accelerators.yml").read_text())["jobs"]
    job = jobs["no-runner"]
    assert all(f"vars.SPBENCH_{kind}_RUNNER == ''" in job["if"] for kind in ("GPU", "TPU"))
    done = subprocess.run(["bash", "-c", job["steps"][0]["run"]], capture_output=True, text=True)
    assert done.returncode == 1 and "fork" in done.stdout
