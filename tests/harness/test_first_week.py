"""What a maintainer needs at once: own numbers, margins, accepted slowdowns, and real projects."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from other_project import OtherProject, verdicts
from scratch_repo import git
from uv import find_uv_bin

from spbench.cli import main
from spbench.harness.compare import evidence

pytestmark = pytest.mark.slow

PACKAGE = "src/waves/__init__.py"
TEST = {"bench/test_it.py": "import waves\ndef test_it(benchmark): benchmark(waves.f)"}
CASE = "test_it.py::test_it"
SUM = "def f(): sum(range({}))"


def test_uncommitted_edits_are_judged_with_their_own_numbers_and_import(
    project, with_import, monkeypatch, capsys
):
    monkeypatch.setitem(evidence._STANDARDS, "import", evidence.Standard(0.3, 17, floor=0.1))
    test = TEST["bench/test_it.py"].replace(
        "(waves.f)", "(int); benchmark.extra_info |= waves.INFO"
    )
    module = "import time; time.sleep({}); INFO = dict(iterations={}, name='x', loss=-1.5)"
    project.commit({"bench/test_it.py": test, PACKAGE: module.format(0, 264)})
    project.write({PACKAGE: module.format(0.4, 1024)})
    assert main(["compare", "main", "--json", "../out.json", "--budget", "0.001"]) == 1
    result = json.loads(Path("../out.json").read_text())
    found = {
        (x["impl"], x["metric"]): (x["verdict"], x["base"], x["head"]) for x in result["cases"]
    }
    assert found["python", "import"][0] == "slower" and result["head"]["working_tree"]
    assert found["iterations", "value"] == ("changed", 264, 1024)
    assert found["loss", "value"] == ("unchanged", -1.5, -1.5)
    assert re.search(r"changed .* iterations +value +264 +1024", capsys.readouterr().out)
    assert main(["comment", "../out.json"]) == 0
    assert "264 → 1024" in capsys.readouterr().out


def test_the_import_alone_earns_no_green(project, with_import):
    skipped = "import pytest\ndef test_it(benchmark): pytest.skip()"
    project.commit({"bench/test_it.py": skipped, PACKAGE: ""})
    assert project.compare(base="HEAD")[0] == 2


def test_an_entry_covers_its_own_slowdown_and_no_larger_or_later_one(project, quick_alarms, capsys):
    module = "import time\ndef f(): time.sleep({})".format
    base = project.commit(TEST | {PACKAGE: module(0.01)})
    project.commit({PACKAGE: module(0.04)})
    assert project.compare()[0] == 1
    entry = (
        re.search(r'(?s)\[\[accepted]].*?reason = "', capsys.readouterr().out)[0] + 'More exact"'
    )
    # Twice the room that it prints, for a busy machine.
    entry = re.sub(r"(?<=max_ratio = )(.*)", lambda found: str(2 * float(found[1])), entry)
    merged = project.commit({"accepted-regressions.toml": entry})
    code, found = project.compare(base=base)
    assert (code, verdicts(found), found[CASE, "time"]["reason"]) == (
        0,
        {CASE: "accepted"},
        "More exact",
    )
    project.commit({PACKAGE: module(0.16)})
    assert project.compare(base=merged)[0] == project.compare(base=base)[0] == 1


def test_a_margin_is_for_the_cases_that_it_names(project, quick_alarms):
    test = "import time, waves\ndef test_{}(benchmark): benchmark(time.sleep, waves.SECONDS)\n"
    rest = '[tool.spbench]\nsuite = "bench"\nmargins = { "noisy$" = 4 }'
    suite = {"bench/test_it.py": test.format("noisy") + test.format("steady")}
    project.commit(project.settings(rest=rest) | suite | {PACKAGE: "SECONDS = 0.01"})
    project.commit({PACKAGE: "SECONDS = 0.026"})
    found = verdicts(project.compare()[1])
    assert found["test_it.py::test_steady"] == "slower" != found["test_it.py::test_noisy"]


REPEATS = """
import jax, jax.numpy as jnp
def long(x):
    for i in range(30): x = x @ x + i
    return x
step = jax.jit(long)
def twice(x):
    step(x)
    for _ in range({turns}): step(x.astype(jnp.int32))
def retraces(x):
    step(x)
    if {turns}: jax.eval_shape(jax.jit(lambda x: long(x)), x)
"""


def test_a_second_compilation_and_a_retracing_are_explained_as_such(project, quick_alarms):
    test = "def test_{0}(benchmark): benchmark(waves.{0}, jnp.eye({1}))\n".format
    suite = "import jax.numpy as jnp, waves\n" + test("twice", 3) + test("retraces", 4)
    project.commit({"bench/test_it.py": suite, PACKAGE: REPEATS.format(turns=0)})
    project.commit({PACKAGE: REPEATS.format(turns=20)})
    found = project.compare()[1]
    twice, retraces = (
        found[f"test_it.py::test_{x}", "time"]["explanation"] for x in ("twice", "retraces")
    )
    assert re.fullmatch(r"The head compiles \S*long\S* 2 times, not 1\.", twice)
    assert re.fullmatch(r"The head traces <lambda>.* again on every call.*", retraces)


@pytest.mark.parametrize(
    "declared", ["[dependency-groups]\ndev = {}", "[project.optional-dependencies]\ndev = {}"]
)
def test_test_dependencies_may_be_in_dev(project, tmp_path, monkeypatch, declared):
    extra = OtherProject(tmp_path / "extra", "extra_for_waves")
    extra.write({"src/extra_for_waves.py": ""})
    extra.publish(tmp_path)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    settings = project.settings(rest=declared.format('["extra_for_waves"]'))
    # With no setting, as on a branch that began before `spbench init`.
    project.commit(settings | TEST | {PACKAGE: "import extra_for_waves\nf = int"})
    code, found = project.compare(base="HEAD")
    assert (code, verdicts(found)) == (0, {CASE: "unchanged"})


@pytest.mark.parametrize("locked", [False, True])
def test_a_workspaces_sibling_comes_from_the_commit(project, quick_alarms, locked):
    sibling = OtherProject(project.root / "libs/core", "waves_core")
    shutil.rmtree(sibling.root / ".git")
    rest = '[tool.spbench]\nsuite = "bench"\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    rest += "[tool.uv.sources]\nwaves_core = { workspace = true }"
    # uv lets a sibling's version be whatever it is, as when it comes from a tag that is missing.
    project.write(project.settings('version = "1"\ndependencies = ["waves_core>=2"]', rest))
    if locked:
        subprocess.run([find_uv_bin(), "lock", "--quiet"], check=True)
    module = "libs/core/src/waves_core.py"
    project.commit(TEST | {PACKAGE: "from waves_core import f", module: SUM.format(999)})
    project.commit({module: SUM.format(30_000)})
    code, found = project.compare()
    assert (code, verdicts(found)) == (1, {CASE: "slower"})


def test_files_that_git_lfs_has_not_fetched_are_named(project, monkeypatch, capsys):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    files = {".gitattributes": "*.bin filter=lfs", "big.bin": pointer, PACKAGE: "f = int"}
    project.commit(TEST | files)
    (settings := project.root.parent / "gitconfig").write_text(
        '[filter "lfs"]\nclean = cat\nsmudge = false\nrequired = true'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    assert project.compare(base="HEAD")[0] == 0
    assert re.search("Git LFS .* big.bin", capsys.readouterr().err)
    assert git(project.root, "status", "--porcelain") == ""
