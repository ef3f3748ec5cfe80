"""Real asv, on a project that `init` has set up."""

import json
import os
import platform
import subprocess
import sys

import pytest
from other_project import OtherProject
from scratch_repo import git

from spbench import load_history
from spbench.cli import main

pytestmark = pytest.mark.slow

OLD_PACKAGE = "def twice(x): return 2 * x if x.ndim == 1 else 3 * x"
NEW_FAMILY = """
import os, numpy as np, waves
from spbench.harness import Case, Unusable

def lacking(x): raise NotImplementedError

def cases(profile):
    if os.environ.get("WAVES_SETTING"):
        raise Unusable("WAVES_SETTING names no folder")
    for name, shape in (("vec", 9), ("cols", (9, 3))):
        inputs = lambda shape=shape: (np.ones(shape, np.float32),)
        impls = {"ours": waves.twice, "rival": lacking}
        yield Case(f"today/{name}/a-b.c", inputs, lambda x: 2 * x, impls, rivals=["rival"])
"""


def asv(repo, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "asv", *arguments],
        cwd=repo,
        env=os.environ | {"SPBENCH_PROFILE": "smoke", "HOME": str(repo.parent)} | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """An old commit, under a working tree with a family of its own."""
    project = OtherProject(tmp_path / "repo")
    project.commit({"src/waves.py": OLD_PACKAGE})
    project.write({"src/waves.py": "def twice(x): return 2 * x", "bench/today.py": NEW_FAMILY})
    monkeypatch.chdir(project.root)
    assert main(["init"]) == 0
    (project.root / "asv_benchmarks/suite.py").rename(project.root / "asv_benchmarks/today.py")
    return project.root


def test_a_case_added_today_runs_against_an_older_commit(repo):
    done = asv(repo, "run", "--bench", "^today", SPBENCH_PROGRESS="1")
    assert "Measuring 2 cases: 100% in" in done.stdout
    assert done.returncode == 2, done.stdout  # For the wrong answer.
    commit = git(repo, "rev-parse", "HEAD")
    assert f"the last commit ({commit[:8]})" in " ".join(done.stdout.split())

    history = load_history(repo / "results")
    assert set(history.commit) == {commit}
    assert not history.dirty.any()
    assert history.run.nunique() == 1
    assert not history.duplicated(["case", "impl", "metric"]).any()
    times = history[history.metric == "time"].set_index(["case", "impl"])
    assert times.status.to_dict() == {
        ("today/vec/a-b.c", "ours"): "ok",
        ("today/vec/a-b.c", "rival"): "unsupported",
        ("today/cols/a-b.c", "ours"): "wrong",
        ("today/cols/a-b.c", "rival"): "unsupported",
    }
    assert set(history.impl[history.own]) == {"ours"}
    assert times.value.notna().sum() == 1
    assert times.low.max() < times.value.max() < times.high.max()

    (machine,) = set(history.machine)
    (file,) = (repo / "results/asv" / machine).glob(f"{commit[:8]}-*-cpu.json")
    stored = json.loads(file.read_text())["results"]
    assert stored["today.vec_a_b_c.track_time"][0][0] == pytest.approx(times.value.max())
    assert stored["today.cols_a_b_c.track_time"][0][0] is None
    for path in (repo / "results/asv").rglob("*.json"):
        assert str(repo) not in path.read_text()
        assert f'"{platform.node()}"' not in path.read_text()
    assert not (repo.parent / ".asv-machine.json").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("SPBENCH_PROFILE", "Use one of smoke, default, full"), ("WAVES_SETTING", "no folder")],
)
def test_a_bad_setting_stops_asv_before_it_builds(repo, name, message):
    done = asv(repo, "run", **{name: "nonsense"})
    assert done.returncode == 1
    assert message in " ".join(done.stdout.split())
    assert not list(repo.glob(".asv/env/*/"))
