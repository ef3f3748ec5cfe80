"""`spbench bisect` and `regressions --confirm`, on a scratch repository."""

import json
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from github_stand_in import environment, serving
from nights import START, record
from scratch_repo import git

from spbench.cli import main
from spbench.harness.compare import bisection
from spbench.harness.compare.pairing import Options
from spbench.history import append
from spbench.history.comparison import Verdict
from spbench.history.trials import read_trials

PACKAGE = "src/waves/__init__.py"
WAVES = """
import jax.numpy as jnp
def ripple(x): return {ripple}
def energy(x): return (x * x).sum()
VERSION = {version}
"""
SAME_BUT_SLOW = "x + 1 + 0 * jnp.sort(x)"
CASES = """
import numpy as np, waves
from spbench.harness import Case

def cases(profile):
    for name in ("ripple", "energy"):
        inputs = lambda: (np.random.rand(5000).astype(np.float32),)
        yield Case(name, inputs=inputs, impls={"jax": getattr(waves, name)})
"""


@pytest.mark.slow
def test_the_nightly_commands_end_in_one_notification_with_the_commit_and_the_cause(
    project, few_pairs, monkeypatch, capsys, tmp_path
):
    commits = []
    for n in range(12):
        text = WAVES.format(ripple=SAME_BUT_SLOW if n >= 6 else "x + 1", version=n)
        commits.append(project.commit({PACKAGE: text + "(" * (n == 4), "bench/mine.py": CASES}))
    # Nights saw only some commits, and `energy` stepped only in the history.
    for night, n in enumerate([0, 1, 1, 2, 3, 3, 8, 9, 9, 10, 11, 11, 11, 11]):
        where = {"commit": commits[n], "committed": START + timedelta(n), "project": "waves"}
        levels = {"ripple": 50 if n >= 6 else 1, "energy": 20 if n >= 10 else 1}
        append(record(night, case, "jax", level, **where) for case, level in levels.items())

    assert main(["regressions", "--confirm", "--json", "found.json"]) == 1
    items = {
        item["case"]: item for item in json.loads(Path("found.json").read_text())["regressions"]
    }
    assert (items["energy"]["confirmed"], items["energy"]["failing"]) == (False, False)
    assert (items["ripple"]["confirmed"], items["ripple"]["culprit"]) == (True, commits[6])
    assert "+1 sort" in items["ripple"]["explanation"]
    assert len(items["ripple"]["explanation"].splitlines()) <= 3

    # The outcomes travel with the history, and nothing is tested twice.
    git(tmp_path, "init", "--quiet", "--bare", "remote.git")
    remote = ["--remote", str(tmp_path / "remote.git")]
    assert main(["sync", *remote]) == main(["sync", "--pull", *remote, "--results", "copy"]) == 0
    assert read_trials("copy") == read_trials("results")
    capsys.readouterr()
    assert main(["regressions", "--confirm", "--results", "copy"]) == 1
    assert "Testing" not in capsys.readouterr().err

    with serving() as github:
        for name, value in environment(github).items():
            monkeypatch.setenv(name, value)
        assert main(["issue", "--post"]) == main(["issue", "--post"]) == 0
        ((issue,), comments) = github.issues, github.comments
    assert main(["report", "--out", "site"]) == 0
    for text in (issue["body"], Path("site/index.html").read_text()):
        assert f"the first bad commit is {commits[6]}" in text
        assert "+1 sort" in text
    assert (comments, "energy" in issue["body"]) == ([], False)
    Path("accepted-regressions.toml").write_text(f'[[accepted]]\ncommit="{commits[6]}"\nreason="x"')
    assert main(["regressions"]) == 0


@pytest.mark.slow
def test_a_case_that_was_edited_since_cannot_dismiss_its_step(project, few_pairs):
    texts = (WAVES.format(ripple="x + 1", version=n) for n in range(2))
    commits = [project.commit({PACKAGE: text, "bench/mine.py": CASES}) for text in texts]
    for night in range(10):
        where = {"commit": commits[night // 5], "committed": START + timedelta(night // 5)}
        where |= {"project": "waves", "case_version": "0123abcd.0123abcd"}
        append([record(night, "ripple", "jax", 1 + night // 5 * 20, **where)])
    assert main(["regressions", "--confirm"]) == 1
    (trial,) = read_trials()
    assert (trial.confirmed, "edited since" in trial.explanation) == (None, True)


@pytest.mark.slow
def test_bisect_places_a_break_and_says_when_nothing_got_worse(project, capsys):
    ripples = ["x + 1", "x + 1", "x + 2", "x + 2"]
    texts = (WAVES.format(ripple=ripple, version=n) for n, ripple in enumerate(ripples))
    commits = [project.commit({PACKAGE: text, "bench/mine.py": CASES}) for text in texts]
    options = ["--cases", "ripple", "--budget", "0.001", "--json", "found.json"]
    assert main(["bisect", commits[0], "HEAD", *options]) == 1
    found = json.loads(Path("found.json").read_text())
    assert (found["commit"], "differs from the base's" in found["explanation"]) == (
        commits[2],
        True,
    )
    assert main(["bisect", "HEAD", "HEAD", *options]) == 0
    assert json.loads(Path("found.json").read_text())["commit"] is None
    assert main(["bisect", "HEAD", commits[0]]) == 2
    assert "Name the good commit first" in capsys.readouterr().err


def search(project, monkeypatch, times):
    """`times` gives each commit's run time, or None if it does not build."""

    def pair(_, base, head, *rest):
        unbuilt = [commit for commit in (base, head) if not times[commit]]
        return SimpleNamespace(unbuilt=unbuilt, ratio=times[head] and times[head] / times[base])

    def judge(pairing, *rest):
        word = "slower" if pairing.ratio > 1.1 else "unchanged"
        found = Verdict(
            case="a", impl="b", metric="time", verdict=word, evidence="paired", ratio=pairing.ratio
        )
        return SimpleNamespace(cases=[found], failure="", regressions=[found] * (word == "slower"))

    monkeypatch.setattr(bisection, "pair", pair)
    monkeypatch.setattr(bisection, "judge_pairing", judge)
    return bisection.bisect(project, next(iter(times)), "HEAD", Options(1), print)


@pytest.mark.parametrize(
    ("times", "candidates"),
    [
        ([1, 3], [1]),
        ([1, 1, 1, 1, 1, 1, 1, 1, 3], [8]),
        ([1, 1, None, None, 1, 3, None, 3], [5]),
        ([1, 1, None, None, 3, 3], [2, 3, 4]),
        ([1, 1.04, 1.08, 1.12, 1.16], [1, 2, 3]),
        ([1, 1, 1], []),
    ],
)
def test_the_search_steps_over_what_does_not_build_and_owns_up_to_a_range(
    project, monkeypatch, times, candidates
):
    commits = [project.commit({}) for _ in times]
    found = search(project, monkeypatch, dict(zip(commits, times, strict=True)))
    assert found.candidates == [commits[n] for n in candidates]
    assert (found.commit is None) == (len(candidates) != 1)


def test_the_search_follows_a_merge_into_its_branch(project, monkeypatch):
    times = {project.commit({}): 1}
    git(project.root, "checkout", "--quiet", "-b", "topic")
    times |= {project.commit({"topic": str(n)}): time for n, time in enumerate([1, 3, 3])}
    git(project.root, "checkout", "--quiet", "main")
    times[project.commit({"main": ""})] = 1
    git(project.root, "merge", "--quiet", "--no-edit", "topic")
    times[git(project.root, "rev-parse", "HEAD")] = 3
    assert search(project, monkeypatch, times).commit == list(times)[2]
