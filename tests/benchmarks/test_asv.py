"""Real asv on a scratch repository, whose only commit has a tiny stand-in for the kernels."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scratch_repo import git

from spbench import load_history

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]

OLD_KERNELS = """
def matmul(a, b):
    return a @ b if b.ndim == 1 else 2 * (a @ b)
"""
# Copies the package in place of building a wheel, which would need a package index.
INSTALL = """
import shutil, sysconfig
shutil.copytree("spbench", sysconfig.get_path("purelib") + "/spbench", dirs_exist_ok=True)
"""
NEW_FAMILY = """
from functools import partial
from .. import references
from ...harness import Case
from ..impls import standard
from ..inputs import BUILT_IN, seeded, single_precision
from ..under_test import spbench

def inputs(*columns):
    a = single_precision(BUILT_IN["stencil-small"])
    return a, seeded((a.shape[1], *columns), a.dtype, seed=1)

def cases(profile):
    ours = lambda a, x: spbench.matmul(a, x)
    impls = standard(dense=None, bcoo=None, bcsr=None, ours=ours, scipy=None)
    impls = {name: impls[name] for name in ("spbench", "prepared")}
    reference = lambda a, x: (references.product(a, x),)
    yield Case("today/vec/a-b.c", inputs, reference, impls)
    yield Case("today/cols/a-b.c", partial(inputs, 3), reference, impls)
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
def repo(tmp_path):
    """An old commit, under a working tree with today's harness and a family of its own."""
    repo = tmp_path / "repo"
    (repo / "spbench").mkdir(parents=True)
    (repo / "spbench/__init__.py").write_text(OLD_KERNELS)
    (repo / "install.py").write_text(INSTALL)
    git(repo, "init", "--quiet")
    git(repo, "add", ".")
    git(repo, "commit", "--quiet", "--message", "Old kernels")

    (repo / "spbench/__init__.py").write_text("raise SystemExit('the working tree was imported')")
    for package in ("harness", "suite", "history", "matrices", "stats"):
        shutil.copytree(ROOT / "spbench" / package, repo / "spbench" / package)
    shutil.copy(ROOT / "spbench/errors.py", repo / "spbench")
    (repo / "spbench/suite/families/today.py").write_text(NEW_FAMILY)
    (repo / "benchmarks").mkdir()
    shutil.copy(ROOT / "benchmarks/__init__.py", repo / "benchmarks")
    shutil.copy(ROOT / "benchmarks/matmul.py", repo / "benchmarks/today.py")
    shutil.copy(ROOT / "asv_plugin.py", repo)
    conf = json.loads((ROOT / "asv.conf.json").read_text())
    conf |= {"build_command": [], "install_command": ["python install.py"], "uninstall_command": []}
    (repo / "asv.conf.json").write_text(json.dumps(conf))
    return repo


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
        ("today/vec/a-b.c", "spbench"): "ok",
        ("today/vec/a-b.c", "prepared"): "unsupported",
        ("today/cols/a-b.c", "spbench"): "wrong",
        ("today/cols/a-b.c", "prepared"): "unsupported",
    }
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
    [("SPBENCH_PROFILE", "Use one of smoke, default, full"), ("SPBENCH_MATRICES", "no folder")],
)
def test_a_bad_setting_stops_asv_before_it_builds(repo, name, message):
    done = asv(repo, "run", **{name: "nonsense"})
    assert done.returncode == 1
    assert message in " ".join(done.stdout.split())
    assert not list(repo.glob(".asv/env/*/"))
