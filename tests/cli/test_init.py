"""`spbench init`, and the settings that it writes."""

import json
import os
import runpy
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


def test_existing_benchmarks_become_the_suite(project):
    test = "def test_it(\n    x: int,\n    benchmark: object,\n): pass"
    project.write({"tests/speed/test_a.py": test, "tests/unit/test_b.py": "def test_it(): pass"})
    assert main(["init"]) == 0
    settings = tomllib.loads((project.root / "pyproject.toml").read_text())
    assert settings["tool"]["spbench"] == {"suite": "tests/speed"}
    assert not list(project.root.rglob("example.py"))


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


@pytest.mark.slow
def test_what_it_writes_works_at_once(project, tmp_path):
    assert main(["init", "--url", URL]) == 0
    base, head = project.commit({}), project.commit({"README.md": "Words."})
    git(tmp_path, "clone", "--quiet", "--bare", "project", "remote.git")
    git(project.root, "remote", "add", "origin", str(tmp_path / "remote.git"))
    # spbench is here already, so the one step that installs it gets a `python` that says how.
    (tools := tmp_path / "tools").mkdir()
    (tools / "python").write_text(f'#!/bin/sh\necho "$SPBENCH_KERNELS $@" >> {tmp_path}/installs\n')
    (tools / "python").chmod(0o755)
    path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])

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
        run = {"event": "pull_request", "head_branch": "topic", "head_sha": head}
        event = {"workflow_run": run | {"head_repository": {"full_name": "fork/waves"}}}
        (tmp_path / "event.json").write_text(json.dumps(event))
        runner.job("spbench-comment.yml", "post", known, GITHUB_EVENT_PATH=f"{tmp_path}/event.json")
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


def test_our_own_workflows_come_from_the_same_templates():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/workflows.py"))
    workflows = tool["workflows"]()
    assert len(workflows) == 4
    for path, text in workflows.items():
        assert path.read_text("utf-8") == text, "run tools/workflows.py"
