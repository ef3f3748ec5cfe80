"""The manual's Python examples run, its commands parse, and its reference is current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse

from spbench.cli import dispatch

ROOT = Path(__file__).parents[1]
READMES = [ROOT / "README.md", ROOT / "results/README.md"]
PAGES = [*READMES, *sorted((ROOT / "docs").glob("*.md"))]

# The examples of each released manual. They are never edited, since users have copied them.
RELEASED = sorted((ROOT / "tests/formats").glob("examples-*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES + RELEASED
        for number, code in enumerate(blocks(page, "python"))
    ],
)
def test_example_runs(code, tmp_path, monkeypatch):
    assert "assert " in code, "An example checks its own result."
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("matrix.mtx", scipy.sparse.eye_array(3))
    shutil.copytree(ROOT / "tests/formats/history-1", "results/history")
    exec(code, {})


def test_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = (
        code.replace("\\\n", " ") for page in PAGES + RELEASED for code in blocks(page, "sh")
    )
    lines = [shlex.split(line, comments=True) for code in scripts for line in code.splitlines()]
    commands = [words[1:] for words in lines if words[:1] == ["spbench"]]
    assert len(commands) > 15
    for arguments in commands:
        assert dispatch._parser().parse_args(arguments).command == arguments[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [("matrix", "prepared"), ("model", "prepared"), ("project", "slower")],
)
def test_a_tutorial_works_as_written(name, words, tmp_path):
    page = ROOT / f"docs/tutorials/{name}.md"
    settings = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    settings |= {"UV_NO_BUILD_ISOLATION": "1"}
    for who in ("AUTHOR", "COMMITTER"):
        settings |= {f"GIT_{who}_NAME": "Test", f"GIT_{who}_EMAIL": "test@example.invalid"}
    steps = [(["bash", "-ec", code], "exits with 1" in code) for code in blocks(page, "sh")]
    if python := "\n".join(blocks(page, "python")):
        steps.append(([sys.executable, "-c", python], 0))
    for command, code in steps:
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
    assert words in done.stdout


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "tools/reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run tools/reference.py"


@pytest.mark.parametrize("page", READMES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    """`make docs` checks those of the manual."""
    paths = re.findall(r"\]\((?!http)([^)]*)\)", page.read_text())
    assert paths
    assert [path for path in paths if not (page.parent / path).exists()] == []
