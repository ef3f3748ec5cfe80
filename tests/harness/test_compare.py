"""`spbench compare` and `calibrate` on real commits, builds and processes."""

import json
import os
from pathlib import Path

import psutil
import pytest
from other_project import verdicts
from scratch_repo import git

from spbench.cli import main
from spbench.harness.compare import commits
from spbench.harness.compare.pairing import Options
from spbench.harness.settings import find_project

PACKAGE = "src/waves/__init__.py"
GOOD = """
import os, jax.numpy as jnp
def fine(x): return 2 * x
def doubled(x): return 2 * x
def fatal(x): return 2 * x
def mended(x): return 3 * x
def gone(x): return 2 * x
"""
CASES = """
import numpy as np, waves
from spbench.harness import Case

def cases(profile):
    names = ["fine", "doubled", "fatal", "mended", "gone"]
    for name in names + ["large"] * (profile.name == "full"):
        inputs = lambda: (np.ones(999, np.float32),)
        impls = {"ours": getattr(waves, name, waves.fine), "rival": lambda x: x}
        yield Case(name, inputs, lambda x: 2 * x, impls, rivals=["rival"])
"""


@pytest.fixture
def project(project):
    project.commit({PACKAGE: GOOD, "bench/mine.py": CASES})
    return project


@pytest.mark.slow
def test_statuses_and_counts_need_no_timing(project, capsys):
    changes = """
def doubled(x): return 4 * x
def fatal(x): os.abort()
def mended(x): return 2 * x
def gone(x): raise NotImplementedError
"""
    project.commit({PACKAGE: GOOD + changes})
    project.write({PACKAGE: "an uncommitted edit"})
    code, found = project.compare()
    assert code == 1
    assert verdicts(found).items() >= {
        ("doubled", "broken"),
        ("fatal", "broken"),
        ("mended", "not-compared"),
        ("gone", "removed"),
    }
    assert found["fine", "time"]["pairs"] >= 2, "The budget does not decide what is measured."
    assert (found["fine", "temp_bytes"]["verdict"], found["fine", "temp_bytes"]["evidence"]) == (
        "unchanged",
        "exact",
    )
    assert {item["impl"] for item in found.values()} == {"ours"}
    assert "crashed" in found["fatal", "time"]["reason"]
    assert "wrong on head" in capsys.readouterr().out
    assert git(project.root, "status", "--porcelain") == f"M {PACKAGE}"
    assert psutil.Process().children() == []


@pytest.mark.slow
def test_a_change_to_the_manual_is_built_once_and_not_timed(project, capsys):
    short_list = '[tool.spbench]\nsuite = "bench"\nshort-list = ["fine", "lar.e"]'
    project.commit(project.settings(rest=short_list))
    project.commit({"README.md": "Words.", "docs/more.md": "More."})
    for builds in (1, 0):
        code, found = project.compare()
        assert (code, verdicts(found)) == (0, {"fine": "unchanged", "large": "unchanged"})
        assert {item["pairs"] for item in found.values()} == {0}
        printed = capsys.readouterr().err
        assert (printed.count("Building"), printed.count("Making")) == (builds, builds)


@pytest.mark.slow
def test_a_tpu_gets_one_process_at_a_time(project, monkeypatch):
    alive, wait = [], commits.Scheduler._ask

    def counting(*arguments, **options):
        alive.append(len(psutil.Process().children()))
        return wait(*arguments, **options)

    monkeypatch.setattr(commits.Scheduler, "_ask", counting)
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    stand_in = str(Path(__file__).parents[1] / "platform_stand_in")
    monkeypatch.setenv("PYTHONPATH", stand_in, prepend=os.pathsep)
    _, found = project.compare("--all", "--cases", "fine", base="HEAD")
    time = found["fine", "time"]
    assert (set(alive), time["pairs"] >= 2, time["timer"], time["cores"]) == ({1}, True, "wall", "")


def test_an_empty_pattern_stays_in_the_command_that_repeats_the_run(project):
    arguments = Options(5, cases="", profile="smoke").arguments(find_project(project.root))
    assert arguments == ["--profile=smoke", "--cases=", "--budget=5"]


@pytest.mark.slow
def test_calibrate_reports_what_it_planted(project, capsys):
    options = ["--cases", "fine|gone", "--budget", "0.001", "--runs", "0", "--json", "out.json"]
    assert main(["calibrate", *options, "--slowdowns", "0.1,900"]) == 0
    small, large = json.loads((project.root / "out.json").read_text())["planted"]
    assert large == {"slowdown": 9, "verdicts": {"slower": 1}}
    assert (small["slowdown"], sum(small["verdicts"].values())) == (0.001, 1)
    assert "900%" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "nowhere"], "no commit 'nowhere'"),
        (["HEAD", "HEAD", "--cases", "nothing"], "No case"),
        (["HEAD", "HEAD", "--impls", "magic"], "no 'magic'"),
        (["HEAD", "HEAD", "--base-jax", "1 --index-url x"], "not a JAX version"),
        (["HEAD", "HEAD", "--base-jax", "0.0.99"], "jax 0.0.99 cannot be installed"),
        (["HEAD", "HEAD", "--budget", "nan"], "not a positive number"),
        (["HEAD", "HEAD", "--json", "missing/result.json"], "cannot write"),
    ],
)
def test_a_mistake_ends_in_one_line(project, capsys, arguments, message):
    try:
        code = main(["compare", *arguments])
    except SystemExit as exit_:
        code = exit_.code
    assert code == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
