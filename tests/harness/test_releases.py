"""`spbench bisect` over releases of JAX, with stand-ins. The rehearsal installs real ones."""

import json

import jax
import pytest
from other_project import OtherProject

from spbench.cli import main

pytestmark = pytest.mark.slow

RELEASE = """
    __path__ = [{path!r}]
    exec(open(__path__[0] + "/__init__.py").read())
    __version__ = "{version}"
    {line}
"""
# The first slowdown is small beside the second, which comes after two releases that are no use.
RELEASES = {
    "90.0": ("PAUSE = 0.02", []),
    "90.1": ("PAUSE = 0.025", []),
    "90.2": ("PAUSE = 0.025", ["no_such_package"]),
    "90.3": ("del jit", []),
    "90.10": ("PAUSE = 0.5", []),
    "90.11": ("PAUSE = 0.5", []),
}


def published(folder, name, version, source, needs):
    project = OtherProject(folder / f"{name}-{version}", name)
    project.write(project.settings(f'version = "{version}"\ndependencies = {json.dumps(needs)}'))
    project.write({f"src/{name}/__init__.py": source})
    project.publish(folder)


def test_a_lone_script_is_placed_at_its_release(
    project, tmp_path, monkeypatch, capsys, quick_alarms
):
    for version, (line, needs) in RELEASES.items():
        source = RELEASE.format(path=jax.__path__[0], version=version, line=line)
        published(tmp_path, "jax", version, source, ["jaxlib", "opt_einsum", *needs])
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    (folder := tmp_path / "any folder").mkdir()
    monkeypatch.chdir(folder)
    (folder / "slow.py").write_text("import time\nfrom jax import PAUSE, jit\ntime.sleep(PAUSE)")
    ends = ["--base-jax", "90.0", "--head-jax", "90.11", "--budget", "0.001"]
    assert main(["bisect", "--suite", "slow.py", *ends, "--json", "found.json"]) == 1
    found = json.loads((folder / "found.json").read_text())
    assert (found["jax"], found["last_good"], found["commit"]) == ("90.10", "90.1", None)
    assert found["candidates"] == ["90.2", "90.3", "90.10"]
    printed = capsys.readouterr().out
    assert "jax 90.1 -> 90.10" in printed and str(tmp_path) not in printed


def test_other_packages_are_chosen_to_suit_the_release(project, tmp_path, monkeypatch):
    source = RELEASE.format(path=jax.__path__[0], version="90.0", line="")
    published(tmp_path, "jax", "90.0", source, ["jaxlib", "opt_einsum"])
    published(tmp_path, "layers", "1", "", ["jax>=90"])
    published(tmp_path, "layers", "2", "raise ImportError", ["jax>=91"])
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    files = {"src/waves.py": "import layers", "bench/a.py": "import waves\ndef time_it(): pass"}
    project.commit(project.settings('version = "1"\ndependencies = ["layers"]') | files)
    assert project.compare("--base-jax", "90.0", "--head-jax", "90.0", base="HEAD")[0] == 0
