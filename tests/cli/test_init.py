"""`spbench init`, and the settings that it writes."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import github_stand_in
import pytest
import yaml
from other_project import OtherProject
from scratch_repo import git
from workflows import Runner

from spbench import load_history
from spbench.cli import main
from spbench.harness.settings import find_project
from spbench_runner.loaders.sources import find_sources

URL = "https://git.example.org/spbench.git@v1"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = OtherProject(tmp_path / "project")
    project.commit(project.settings(rest="") | {"src/waves/__init__.py": ""})
    monkeypatch.chdir(project.root)
    return project


def contents(root):
    return {p: p.read_bytes() for p in root.rglob("*") if p.is_file() and ".git" not in p.parts}


def test_nothing_is_overwritten(project, capsys):
    mine = {"asv.conf.json": "mine", ".github/workflows/spbench-nightly.yml": "mine too"}
    project.write(mine)
    settings = project.root / "pyproject.toml"
    settings.write_bytes(original := settings.read_bytes().strip().replace(b"\n", b"\r\n"))
    assert main(["init", "--url", f"git+{URL}"]) == 0
    assert {name: (project.root / name).read_text() for name in mine} == mine
    assert settings.read_bytes() == original + b'\r\n\r\n[tool.spbench]\r\nsuite = "benchmarks"\r\n'
    workflow = yaml.safe_load((project.root / ".github/workflows/spbench-compare.yml").read_text())
    assert URL in workflow["env"]["SPBENCH_URL"]
    before = contents(project.root)
    assert main(["init"]) == 0
    assert contents(project.root) == before
    assert "Kept asv.conf.json" in capsys.readouterr().out


TEST = "def test_it(\n    x: int,\n    benchmark: object,\n): pass"
ASV = "class Suite:\n    def time_it(self): pass"
GOOGLE = "import google_benchmark as b\n@b.register\ndef it(state): pass"


@pytest.mark.parametrize(
    ("files", "suite"),
    [
        (
            {"tests/speed/test_a.py": TEST, "tests/unit/test_b.py": "def test_it(): 1"},
            "tests/speed",
        ),
        ({"tests/benchmark_cpu.py": TEST}, "tests"),
        ({"asv.conf.json": '// "benchmark_dir": "x"\n{}', "benchmarks/a.py": ASV}, "benchmarks"),
        ({"asv.conf.jsonc": '{"benchmark_dir": "q/r"}', "q/r/a.py": "class A(B): 1"}, "q/r"),
        ({"asv_benchmarks/a.py": ASV, "src/waves/solver.py": ASV}, "asv_benchmarks"),
        ({"t/a/test_a.py": TEST, "t/conftest.py": "def timed(benchmark): 1"}, "t"),
        ({"perf/a_benchmark.py": GOOGLE}, "perf"),
        (
            {"benchmarks/a.py": "def time_it(f): f()\ntime_it(int)", "b.py": "f()"},
            "benchmarks/a.py",
        ),
    ],
)
def test_existing_benchmarks_become_the_suite_and_are_left_alone(project, files, suite):
    project.write(files)
    before = contents(project.root / Path(suite).parts[0])
    assert main(["init"]) == 0
    settings = tomllib.loads((project.root / "pyproject.toml").read_text())
    assert settings["tool"]["spbench"] == {"suite": suite}
    assert contents(project.root / Path(suite).parts[0]) == before
    assert not list(project.root.rglob("example.py"))
    assert len(list(project.root.glob("asv.conf.json*"))) <= 1


def test_suites_in_several_places_are_all_taken(project):
    project.write(project.settings(rest="[tool.spbench.cpu]\ntimeout = 30"))
    files = {"t/test_a.py": TEST, "x/asv.conf.json": '{"benchmark_dir": "y"}', "x/y/b.py": ASV}
    files |= {"bench/c.py": ASV, "bench/d.py": "class D(Suite): 1", "bench/__init__.py": ""}
    project.write(files | {"src/waves/solver.py": ASV})
    assert main(["init"]) == 0
    found = find_sources(find_project(project.root).suite)
    assert [*found] == ["bench/c.py", "bench/d.py", "t/test_a.py", "x/y/b.py"]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("", ["init", "--url", "x' }} ${{ secrets.A"], "not a git URL"),
        ("", ["init", "--url", "https://me:secret@git.example.org/a"], "holds a password"),
        ("", ["run", "--suite", "nowhere"], "not a folder or a Python file"),
        ("[tool.spbench]\nsuit = 'bench'", ["run"], "no setting 'suit'"),
        ("[tool.spbench]\nsuite = 3", ["run"], "needs a path in quotes"),
        ("[tool.spbench]\nsuite = 'src'\ntimeout = -1", ["run"], "positive number"),
        ("[tool.spbench]\nsuite = 'src'\nshort-list = ['(']", ["run"], "regular expressions"),
        ("[tool.spbench]\nsuite = 'src'\nmargins = { a = 15 }", ["run"], "0.15 } for 15%"),
        ("", ["init", "--label", "a') || true"], "only letters"),
        ("", ["bisect", "--base-jax", "1", "--head-jax", "2"], "give --suite"),
        ("", ["bisect", "--suite=backend.py", "--base-jax=2", "--head-jax=1"], "the older one"),
        ("[tool.spbench.cuda]\nbuild-env = 1", ["run"], "a table of texts"),
        ("[tool.spbench", ["compare", "HEAD", "HEAD"], "not TOML"),
        ("[tool.spbench]\nsuite = 'src'", ["report", "--out", "site"], "no history"),
        pytest.param(
            "[tool.spbench]\nsuite = 'src'", ["run"], "no benchmark", marks=pytest.mark.slow
        ),
        ("", ["compare", "HEAD", "HEAD"], "spbench init"),
    ],
)
def test_mistakes_name_their_cause(project, capsys, table, arguments, message):
    project.write(project.settings(rest=table))
    assert main(arguments) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def path_that_installs_nothing(scratch):
    """spbench is here already, so the one step that installs it gets a `python` that says how."""
    (tools := scratch / "tools").mkdir()
    (tools / "python").write_text(f'#!/bin/sh\necho "$SPBENCH_KERNELS $@" >> {scratch}/installs\n')
    (tools / "python").chmod(0o755)
    return os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])


def forks_event(scratch, head):
    run = {"event": "pull_request", "head_branch": "topic", "head_sha": head}
    event = {"workflow_run": run | {"head_repository": {"full_name": "fork/waves"}}}
    (scratch / "event.json").write_text(json.dumps(event))
    return {"GITHUB_EVENT_PATH": f"{scratch}/event.json"}


@pytest.mark.slow
def test_what_it_writes_works_at_once(project, tmp_path):
    assert main(["init", "--url", URL]) == 0
    base, head = project.commit({}), project.commit({"README.md": "Words."})
    git(tmp_path, "clone", "--quiet", "--bare", "project", "remote.git")
    git(project.root, "remote", "add", "origin", str(tmp_path / "remote.git"))
    path = path_that_installs_nothing(tmp_path)

    with github_stand_in.serving() as github:
        settings = {"PATH": path, "SPBENCH_PROFILE": "smoke", "SPBENCH_URL": URL}
        settings |= {"GITHUB_SERVER_URL": github.url, "no_proxy": "127.0.0.1"}
        runner = Runner(project.root, tmp_path, settings | github_stand_in.environment(github))
        known = {"github.event.pull_request.base.sha": base, "github.token": github_stand_in.TOKEN}
        known |= {"github.server_url": github.url, "github.repository": "a/b", "github.run_id": 1}
        known["vars.SPBENCH_PLATFORM || 'cpu'"] = "cpu"
        _, summary = runner.job("spbench-compare.yml", "compare", known)
        assert "`waves` on `cpu`: no regressions" in summary

        github.add_pull(1, "fork/waves", "topic", head)
        runner.job("spbench-comment.yml", "post", known, **forks_event(tmp_path, head))
        assert github.comments[0]["body"].endswith(summary)

        runner.job("spbench-nightly.yml", "measure", known)
        _, summary = runner.job("spbench-nightly.yml", "merge", known)
        assert "No regression is failing" in summary
    assert set((tmp_path / "installs").read_text().splitlines()) == {
        f"OFF -m pip install git+{URL}"
    }

    asv = [sys.executable, "-m", "asv", "run"]
    done = subprocess.run(asv, env=os.environ | {"SPBENCH_PROFILE": "smoke"}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    times = load_history("results").query("metric == 'time'")
    assert (
        list(zip(times.case, times.commit, times.status, strict=True))
        == [("example/smooth", head, "ok")] * 2
    )


@pytest.mark.slow
def test_the_action_judges_a_forks_branch_that_began_before_init(project, tmp_path):
    git(project.root, "branch", "topic")
    url = "https://github.com/example/spbench.git@v1"
    assert main(["init", "--url", url, "--label", "speed"]) == 0
    base, workflows = project.commit({}), project.root / ".github/workflows"
    job = yaml.safe_load((workflows / "spbench-compare.yml").read_text())["jobs"]["compare"]
    assert job["steps"] == [{"uses": "example/spbench@v1"}]
    assert job["if"] == "contains(github.event.pull_request.labels.*.name, 'speed')"
    kept = shutil.copytree(workflows, tmp_path / "workflows")
    git(project.root, "checkout", "--quiet", "topic")
    head = project.commit({"README.md": "Words."})

    with github_stand_in.serving() as github:
        settings = {"PATH": path_that_installs_nothing(tmp_path), "no_proxy": "127.0.0.1"}
        runner = Runner(project.root, tmp_path, settings | github_stand_in.environment(github))
        known = {"github.event.pull_request.base.sha": base, "github.token": github_stand_in.TOKEN}
        _, summary = runner.job(kept / "spbench-compare.yml", "compare", known)
        assert "`waves` on `cpu`: no regressions" in summary
        github.add_pull(1, "fork/waves", "topic", head)
        runner.job(kept / "spbench-comment.yml", "post", known, **forks_event(tmp_path, head))
        assert github.comments[0]["body"].endswith(summary)
    installed = [line.split()[-1] for line in (tmp_path / "installs").read_text().splitlines()]
    assert [Path(path).resolve() for path in installed] == [Path(__file__).parents[2]] * 2


def test_our_own_workflows_come_from_the_same_templates():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/workflows.py"))
    workflows = tool["workflows"]()
    assert len(workflows) == 6
    for path, text in workflows.items():
        assert path.read_text("utf-8") == text, "run tools/workflows.py"
