"""The nightly workflow's commands, against a bare repository and the GitHub stand-in."""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cmarkgfm
import pytest
from github_stand_in import BOT, TOKEN, environment, serving
from scratch_repo import git

from spbench.cli import main
from spbench.history import Record, append, load_history
from spbench.history.ingest import branch
from spbench.history.regressions.findings import Finding, Key, Step
from spbench.report.github.client import GitHub
from spbench.report.github.issue import MARKER, post_issue

ROOT = Path(__file__).parents[2]
FIRST = datetime(2026, 1, 1, tzinfo=UTC)


def row(night, machine="cpu-box", slowdown=1.0):
    when = FIRST + timedelta(night)
    return Record(
        run=f"{machine}-{night}",
        started=when,
        commit=f"{night:02x}" * 20,
        committed=when,
        machine=machine,
        platform="cpu",
        family="matmul",
        case="matmul/vec/a",
        impl="spbench",
        metric="time",
        unit="seconds",
        value=1e-3 * slowdown * random.Random(night).gauss(1, 0.005),
    )


@pytest.fixture(autouse=True)
def github(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)
    with serving() as server:
        for name, value in environment(server).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git(tmp_path, "init", "--quiet", "--bare", "remote.git")
    return tmp_path / "remote.git"


def saved(remote, folder):
    git(remote.parent, "clone", "--quiet", "--branch", "results", str(remote), folder)
    return load_history(remote.parent / folder)


def writes(github):
    return [request for request in github.requests if request[0] != "GET"]


@pytest.mark.slow
def test_the_workflows_own_commands_over_three_nights(tmp_path, remote, github, monkeypatch):
    workflow = (ROOT / ".github/workflows/nightly.yml").read_text().partition("\n  merge:")[2]
    monkeypatch.setenv("LANES", "cpu")
    commands = re.findall(r"run: spbench (.*?)(?: >>.*)?$", workflow, re.MULTILINE)
    assert [command.split()[0] for command in commands] == ["ingest", "sync", "issue", "report"]

    def night(name, artifacts):
        git(tmp_path, "clone", "--quiet", str(remote), "--no-checkout", name)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("RUNNER_TEMP", str(temp := tmp_path / f"{name}-temp"))
        monkeypatch.setenv("RUN_URL", f"{github.url}/runs/{name}")
        for artifact, rows in artifacts.items():
            append(rows, temp / "arrived" / artifact)
        (temp / "arrived/results-cpu/history/killed.parquet").write_bytes(b"PAR1")
        for command in commands:
            assert main(shlex.split(os.path.expandvars(command))) == 0
        assert (temp / "report/index.html").is_file()

    night("calm", {"results-cpu": map(row, range(16)), "results-gpu": [row(0, "gpu-box")]})
    assert writes(github) == []
    night("slow", {"results-cpu": [row(n, slowdown=1.5) for n in range(16, 24)]})
    (issue,) = github.issues
    assert "10" * 6 in issue["body"]
    assert "matmul/vec/a" in issue["body"]
    night("still", {"results-cpu": [row(n, slowdown=1.5) for n in (23, 24)]})
    assert len(writes(github)) == 1
    assert len(saved(remote, "check")) == 26


@pytest.mark.parametrize("first_night", [True, False])
def test_a_concurrent_push_is_kept(tmp_path, remote, monkeypatch, first_night):
    def sync(folder):
        return main(["sync", "--remote", "remote.git", "--results", folder])

    if not first_night:
        append([row(0)], "old")
        assert sync("old") == 0
    # Both add to one run, so both change the same file.
    append([row(1), row(2)], "ours")
    append([replace(row(1), impl="dense"), row(3)], "theirs")
    real, rivals, tips = branch._git, ["theirs"], []

    def interrupted(folder, *arguments):
        if arguments[0] == "push" and rivals:
            assert sync(rivals.pop()) == 0
            tips.append(git(remote, "rev-parse", "results"))
        return real(folder, *arguments)

    monkeypatch.setattr(branch, "_git", interrupted)
    assert sync("ours") == 0
    assert git(remote, "rev-parse", "results^") == tips[0]
    assert len(saved(remote, "check")) == len(load_history("ours")) == 5 - first_night
    tip = git(remote, "rev-parse", "results")
    assert sync("ours") == 0
    assert git(remote, "rev-parse", "results") == tip
    assert all(n.endswith(".parquet") for n in git(remote, "ls-tree", "-r", tip).splitlines())


def test_sync_names_what_stopped_it(remote, capsys):
    assert main(["sync", "--remote", str(remote)]) == 2
    assert "no history" in capsys.readouterr().err
    append([row(0)])
    (hook := remote / "hooks/pre-receive").write_text("#!/bin/sh\necho protected >&2; exit 1\n")
    hook.chmod(0o755)
    for arguments, message in [
        ([str(remote)], "protected"),
        ([str(remote), "--branch", "a:b"], "name of a branch"),
        ([str(remote.with_name("absent"))], "absent"),
    ]:
        assert main(["sync", "--remote", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert len(load_history()) == 1


def test_git_has_the_token_for_one_server_only(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://git.example")
    lookup = ("config", "--get-urlmatch", "http.extraheader")
    assert "Basic" in branch._git(tmp_path, *lookup, "https://git.example/octo/spbench")
    with pytest.raises(branch.GitError):
        branch._git(tmp_path, *lookup, "https://git.example.other.example/octo/spbench")


def test_a_platform_without_a_runner_is_left_out():
    labels = {"SPBENCH_CPU_RUNNER": "", "SPBENCH_GPU_RUNNER": "big-gpu", "SPBENCH_TPU_RUNNER": " "}
    # Without site-packages, as in the workflow.
    command, path = [sys.executable, "-S", "-m", "spbench", "runners"], {"PYTHONPATH": str(ROOT)}
    jobs = json.loads(subprocess.check_output(command, env=os.environ | labels | path))
    assert [tuple(job.values()) for job in jobs] == [
        ("cpu", "pinned", "3.11", "ubuntu-latest"),
        ("cpu", "newest", "3.x", "ubuntu-latest"),
        ("cuda", "pinned", "3.11", "big-gpu"),
    ]


def finding(night, case="a", commit=None, **changes):
    previous, commit = commit or f"{night - 1:07}", commit or f"{night:07}"
    started = (FIRST + timedelta(night)).isoformat()
    where = {"commit": commit, "previous": previous, "started": started}
    key = Key("box", "cpu", "", 1, 1, "", case, "", "spbench", "time")
    level = {"index": 9, "unit": "seconds", "before": 1, "after": 2, "ratio": 2}
    step = Step(key=key, good=previous, suspects=(commit,), run="r", **where, **level | changes)
    commands = (shlex.join(["spbench", "compare", "--cases", case]),)
    return Finding(**where, changes=(), commands=commands, regressions=(step,), broken=())


def post(*findings):
    return post_issue(GitHub.from_environment(), findings, None, None).split()[0]


def test_one_issue_hears_of_each_finding_once(github):
    assert post() == "No"
    assert post(finding(10)) == "Opened"
    (issue,) = github.issues
    issue["body"] = issue["body"].replace("\n", "\r\n")  # As an edit in the browser leaves it.
    assert post(finding(10, after=2.1)) == "Kept"
    assert post(finding(20, "b"), finding(10)) == "Updated"
    assert post(finding(20, "b"), finding(10, recovered=True)) == "Refreshed"
    assert "0000010" not in issue["body"]
    issue["state"] = "closed"
    assert post(finding(20, "b"), finding(10)) == "Kept"
    assert post(finding(21, "b")) == "Kept"  # The same step, placed a night later.
    assert issue["state"] == "closed"
    assert post(finding(22, "b"), finding(20, "b")) == "Reopened"
    assert (issue["state"], len(github.issues)) == ("open", 1)
    assert [re.findall(r"at (\d+)", c["body"]) for c in github.comments] == [
        ["0000020"],
        ["0000022"],
    ]
    assert len(writes(github)) == 6


def test_a_second_step_within_one_commit_is_new(github):
    assert post(finding(10, commit="abcdef0")) == "Opened"
    assert post(finding(30, commit="abcdef0"), finding(10, commit="abcdef0")) == "Updated"


def test_the_issue_is_found_by_marker_and_author_on_any_page(github):
    post(finding(10))
    for _ in range(120):
        github.add_issue(BOT, None)
    decoys = [
        github.add_issue("someone", MARKER),
        github.add_issue(BOT, f"> {MARKER}"),
        github.add_issue(BOT, MARKER, pull_request={}),
    ]
    assert post(finding(20), finding(10)) == "Updated"
    assert "0000020" in github.issues[0]["body"]
    assert all(decoy["body"].endswith(MARKER) for decoy in decoys)


def test_text_stays_text_and_any_number_of_findings_fits(github):
    names = ["@octo <img src=x> `` [a](b) -->", "x\n```\n@octo <img src=x>", "é" * 900]
    findings = [finding(n, names[n % 3]) for n in range(500, 0, -1)]
    assert post(*findings) == "Opened"
    assert post(*findings) == "Kept"
    body = github.issues[0]["body"]
    assert 50_000 < len(body.encode()) <= 65_536
    assert "Left out" in body
    html = cmarkgfm.github_flavored_markdown_to_html(body)
    assert "@octo" in html
    assert not re.search("@octo|img|href", re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL))


def test_a_read_only_token_is_reported(remote, github, capsys):
    append([row(n, slowdown=1 + (n > 15)) for n in range(24)])
    github.read_only = True
    assert main(["issue", "--post"]) == 2
    said = capsys.readouterr()
    assert "403" in said.err
    assert "matmul/vec/a" in said.out
    assert TOKEN not in said.out + said.err
