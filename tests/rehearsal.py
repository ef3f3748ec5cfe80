"""`make rehearse`: the three uses, end to end, with the installed commands on a scratch clone.

Each step reads what the one before wrote. It installs packages and takes minutes, so `make test`
does not collect it.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import github_stand_in
import pytest
import scipy.io
import scipy.sparse
from other_project import OtherProject, verdicts
from scratch_repo import git
from workflows import Runner

from spbench import load_history
from spbench.stats import paired

ROOT = Path(__file__).parents[1]
# JAX runs on the CPU, and only the probe of its platform is replaced. No plug-in is installed.
ON_A_STAND_IN = {"PYTHONPATH": str(ROOT / "tests/platform_stand_in")}
OLD_PACKAGE = """
import jax, jax.numpy as jnp
@jax.jit
def f(x): return jnp.sin(x + jnp.arange({})[:, None]).max(0).clip(max=-1)
"""
OLD_SUITE = {
    "bench/mine.py": """
        import numpy as np, waves
        from spbench.harness import Case
        def cases(profile):
            yield Case("f", lambda: (np.ones(2000),), impls={"jax": waves.f}, x64=True, devices=2)
    """,
    "bench/test_it.py": """
        import jax.numpy as jnp, waves
        def test_it(benchmark): benchmark(waves.f, jnp.ones(2000))
    """,
}
ONE_CASE = "--cases matmul/vec/stencil-small"


@pytest.fixture(scope="module")
def github():
    with github_stand_in.serving() as server:
        yield server


@pytest.fixture(scope="module")
def runner(tmp_path_factory, github):
    """A clone of the working tree as it is now, with a remote of its own, after `make install`."""
    scratch = tmp_path_factory.mktemp("rehearsal")
    source = scratch / "source"
    for name in git(ROOT, "ls-files", "-z", "-co", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    git(source, "init", "--quiet", "--initial-branch=main")
    git(source, "add", ".")
    git(source, "commit", "--quiet", "--message", "Rehearse")
    git(scratch, "clone", "--quiet", "--bare", "source", "remote.git")
    git(scratch, "clone", "--quiet", "remote.git", "clone")

    overrides = {"PYTHON": sys.executable, "VENV": ".venv", "MAKEFLAGS": "", "ARGS": ""}
    overrides |= github_stand_in.environment(github)
    overrides |= {"SPBENCH_CUDA": "OFF", "GITHUB_SERVER_URL": github.url, "no_proxy": "127.0.0.1"}
    runner = Runner(scratch / "clone", scratch, overrides)
    runner.shell("make install")
    return runner


@pytest.fixture(scope="module")
def planted(runner):
    """A commit whose product is wrong. It fails its self-check, and XLA's right one stands in."""
    git(runner.clone, "checkout", "--quiet", "-b", "planted")
    with (runner.clone / "spbench/kernels/backends/table.py").open("a") as file:
        wrong = '{"matmul": lambda *operands, **params: cpu.matmul(*operands, **params) + 1}'
        file.write(f"KERNEL_SETS[0] = dataclasses.replace(CPU, kernels=CPU.kernels | {wrong})\n")
    git(runner.clone, "commit", "--quiet", "--all", "--message", "Plant a fault")
    git(runner.clone, "checkout", "--quiet", "main")
    return "planted"


def compare_expressions(base):
    return {"github.event.pull_request.base.sha": base}


def result_of(runner, kind):
    return json.loads((runner.scratch / f"artifacts/comparison-{kind}/{kind}.json").read_text())


def post_from_a_fork(runner, github, number, commit, workflow="Compare performance"):
    github.add_pull(number, "fork/spbench", f"topic-{number}", commit)
    run = {"event": "pull_request", "head_branch": f"topic-{number}", "head_sha": commit}
    run["head_repository"] = {"full_name": "fork/spbench"}
    (event := runner.scratch / "event.json").write_text(json.dumps({"workflow_run": run}))
    known = {"github.token": github_stand_in.TOKEN, "github.event.workflow_run.name": workflow}
    known |= {f"vars.SPBENCH_{kind}_RUNNER": "any" for kind in ("GPU", "TPU")}
    runner.job("comment.yml", "post", known, GITHUB_EVENT_PATH=str(event))
    for artifact in (runner.scratch / "artifacts").glob("comparison-*"):
        shutil.rmtree(artifact)
    return [comment["body"] for comment in github.comments if comment["issue"] == number]


def merge_the_night(runner, github, lanes):
    for earlier in ("report", "pages-1"):
        shutil.rmtree(runner.scratch / "artifacts" / earlier, ignore_errors=True)
    expressions = {
        "github.token": github_stand_in.TOKEN,
        "github.server_url": github.url,
        "github.repository": github_stand_in.REPOSITORY,
        "github.run_id": 1,
        "needs.plan.outputs.lanes": lanes,
    }
    return runner.job("nightly.yml", "merge", expressions)[1]


def assert_ours_ran(history):
    ours = history[history.own & (history.metric == "time")]
    assert set(ours.status) == {"ok"}, ours[ours.status != "ok"][["case", "impl", "reason"]]


def test_asv_measures_a_matrix_file(runner, tmp_path):
    scipy.io.mmwrite(tmp_path / "mine.mtx", scipy.sparse.random_array((90, 70), density=0.1, rng=0))
    settings = {
        "SPBENCH_MATRICES": os.path.relpath(tmp_path, runner.clone),
        "SPBENCH_PROFILE": "smoke",
    }
    runner.shell(".venv/bin/asv run --bench 'matmul.vec_mine'", settings)

    history = load_history(runner.clone / "results")
    assert set(history.case) == {"matmul/vec/mine"}
    assert set(history.commit) == {git(runner.clone, "rev-parse", "HEAD")}
    assert_ours_ran(history)
    assert "matmul/vec/mine" in runner.shell(".venv/bin/spbench summary")


def test_a_pull_request_that_changes_nothing_gets_a_green_comment(runner, github):
    commit = git(runner.clone, "rev-parse", "HEAD")
    _, summary = runner.job("compare.yml", "compare", compare_expressions(commit))
    assert "no regressions" in summary
    findings = result_of(runner, "cpu")["cases"]
    # Nothing is timed, so a busy machine cannot change a verdict.
    assert {finding["evidence"] for finding in findings} == {"identical", "exact"}
    assert {finding["verdict"] for finding in findings} == {"unchanged"}
    families = {path.stem for path in (runner.clone / "asv_benchmarks").glob("[!_]*.py")}
    assert {finding["case"].partition("/")[0] for finding in findings} == families
    runner.shell(".venv/bin/spbench comment ../artifacts/comparison-cpu/cpu.json --post --pr 1")

    post_from_a_fork(runner, github, 2, commit)
    assert [comment["issue"] for comment in github.comments] == [1, 2]
    assert all(comment["body"].endswith(summary) for comment in github.comments)


def test_a_night_reaches_the_results_branch_and_the_report(runner, github, monkeypatch):
    unset = {f"vars.SPBENCH_{kind}_RUNNER": "" for kind in ("CPU", "GPU", "TPU")}
    outputs, _ = runner.job("nightly.yml", "plan", unset)
    lane = json.loads(outputs["jobs"])[0]

    monkeypatch.setitem(runner.overrides, "SPBENCH_PROFILE", "smoke")
    monkeypatch.setitem(runner.overrides, "ARGS", "--bench vec_stencil --bench nnx --bench mesh_2")
    matrix = {f"matrix.{key}": value for key, value in lane.items()}
    runner.job("nightly.yml", "measure", matrix | {"github.token": github_stand_in.TOKEN})
    measured = load_history(runner.clone / "results")
    assert set(measured.lane) == {lane["lane"]}
    assert set(measured.family) == {"matmul", "model", "shard"}
    assert_ours_ran(measured)

    summary = merge_the_night(runner, github, outputs["lanes"].split(",")[0])
    assert "No regression is failing" in summary
    assert ("GET", f"/repos/{github_stand_in.REPOSITORY}/issues") in github.requests
    assert github.issues == []
    git(runner.scratch, "clone", "--quiet", "--branch", "results", "remote.git", "saved")
    assert load_history(runner.scratch / "saved").value.equals(measured.value)
    page = (runner.scratch / "artifacts/pages-1/index.html").read_text()
    assert measured.machine[0] in page


def test_a_fallback_on_an_accelerator_gets_a_red_comment(runner, github, planted):
    base = git(runner.clone, "rev-parse", "main")
    git(runner.clone, "checkout", "--quiet", planted)
    edits = [("make install", "true"), ('head" --json', f'head" --profile smoke {ONE_CASE} --json')]
    recorded = []
    for kind in ("gpu", "tpu"):
        red = (
            f'--json "$RUNNER_TEMP/{kind}.json"',
            f'--json "$RUNNER_TEMP/{kind}.json" || [ $? = 1 ]',
        )
        runner.job(
            "accelerators.yml", kind, compare_expressions(base), [*edits, red], **ON_A_STAND_IN
        )
        result = result_of(runner, kind)
        assert {(x["verdict"], x["base_backend"]) for x in result["cases"]} == {
            ("broken", "native")
        }
        recorded.append(result["platform"])

    head = git(runner.clone, "rev-parse", planted)
    comments = post_from_a_fork(runner, github, 3, head, "Accelerator performance")
    assert len({*recorded} - {"cpu"}) == len(comments) == 2
    for platform, comment in zip(recorded, comments, strict=True):
        assert f"🔴 spbench on `{platform}`" in comment and "self-check of matmul" in comment


def test_a_fallback_in_an_accelerators_night_reaches_the_issue_and_report(runner, github, planted):
    labels = {f"vars.SPBENCH_{kind}_RUNNER": "any" for kind in ("CPU", "GPU", "TPU")}
    jobs = json.loads(runner.job("nightly.yml", "plan", labels)[0]["jobs"])
    lanes = [job for job in jobs if job["platform"] != "cpu"]
    git(runner.clone, "checkout", "--quiet", planted)
    # `make` would install the platform's plug-in.
    run = f"SPBENCH_PROFILE=smoke .venv/bin/spbench run {ONE_CASE} --impls bcoo,spbench"
    edits = [("make install", "true"), ("make bench", f"{run} || [ $? = 1 ]")]
    for lane in lanes:
        known = {f"matrix.{key}": value for key, value in lane.items()}
        known["github.token"] = github_stand_in.TOKEN
        runner.job("nightly.yml", "measure", known, edits, **ON_A_STAND_IN)

    merge_the_night(runner, github, ",".join(f"{x['platform']}/{x['lane']}" for x in lanes))
    history = load_history(runner.clone / "results").query("platform != 'cpu' and metric == 'time'")
    assert sorted(history.platform.unique()) == sorted(lane["platform"] for lane in lanes)
    assert {*zip(history.impl, history.status, strict=True)} == {
        ("bcoo", "ok"),
        ("spbench", "failed"),
    }
    (issue,) = github.issues
    page = (runner.scratch / "artifacts/pages-1/index.html").read_text()
    assert "self-check of matmul" in issue["body"]
    assert all(machine in issue["body"] and machine in page for machine in history.machine)


@pytest.mark.parametrize(("python", "jax"), [("", "0.6.2"), ("3.10", "0.4.30")])
def test_an_old_jax_is_measured(tmp_path, monkeypatch, python, jax):
    if python:
        found = [*Path.home().glob(f".pyenv/versions/{python}.*/bin/python{python}")]
        if not (found := found or [*filter(None, [shutil.which(f"python{python}")])]):
            pytest.skip(f"Python {python} is not installed")
        monkeypatch.setenv("PATH", str(Path(found[0]).parent), prepend=os.pathsep)
    project = OtherProject(tmp_path / "project")
    monkeypatch.chdir(project.root)
    needs = f'requires-python = "=={python}.*"' if python else ""
    settings = project.settings(f'version = "1"\n{needs}')
    project.commit(settings | OLD_SUITE | {"src/waves.py": OLD_PACKAGE.format(10)})
    project.commit({"src/waves.py": OLD_PACKAGE.format(200)})
    monkeypatch.setattr(paired, "LOOKS", (2, 3, *paired.LOOKS))  # To save time.
    code, found = project.compare("--base-jax", jax, "--head-jax", jax)
    assert (code, list(verdicts(found).values())) == (1, ["slower"] * 2)
    assert json.loads(project.result.read_text())["base"]["jax"] == jax
