"""The manual's Python examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse

from spbench.cli import dispatch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted((ROOT / "docs").glob("*.md"))]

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], path
