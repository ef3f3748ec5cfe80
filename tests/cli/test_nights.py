"""The life of a finding, night after night, through `regressions` and `issue --post`."""

import json
import re
import shlex
import textwrap
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from github_stand_in import environment, serving
from nights import START, commit, record
from scratch_repo import git

from spbench import load_history
from spbench.cli import dispatch, main
from spbench.history import append
from spbench.history.regressions import scan


class Nights:
    """A history that grows, and what people hear of it."""

    def __init__(self, github, capsys):
        self.github, self.capsys, self.rng = github, capsys, np.random.default_rng(0)

    def row(self, night, level, case="a", noise=0.02, impl="spbench", **columns):
        value = level if isinstance(level, str) else level * np.exp(noise * self.rng.normal())
        run = "-".join(str(columns.get(name, "")) for name in ("machine", "lane"))
        return record(night, case, impl, value, **{"run": f"{run}-{night // 1000}"} | columns)

    def look(self, rows=(), post=True):
        """Whether a regression is failing."""
        append(rows)
        code = main(["regressions", "--json", "found.json"])
        self.text = self.capsys.readouterr().out
        self.found = json.loads(Path("found.json").read_text())
        if post:
            assert main(["issue", "--post"]) == 0
            self.capsys.readouterr()
        return code == 1

    def live(self, nights, rows_of, every=1):
        """Looks after each of the nights, and gives the last answer."""
        nights = list(nights)
        parts = (nights[start : start + every] for start in range(0, len(nights), every))
        return [self.look([row for night in part for row in rows_of(night)]) for part in parts][-1]

    def accept(self):
        entries = re.findall(r' *\[\[accepted.*?reason = ""', self.text, re.DOTALL)
        with Path("accepted-regressions.toml").open("a") as file:
            file.writelines(textwrap.dedent(e).replace('""', '"Known"\n') for e in entries)
        return len(entries)

    @property
    def heard(self):
        return len(self.github.issues) + len(self.github.comments)

    @property
    def failing(self):
        return [finding for finding in self.found["findings"] if finding["failing"]]


@pytest.fixture
def nights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with serving() as server:
        for name, value in environment(server).items():
            monkeypatch.setenv(name, value)
        yield Nights(server, capsys)


def doubled(nights, **columns):
    """An open regression at night 12, which has been announced, beside a calm case."""
    rows = [nights.row(n, 1 + (n >= 12), **columns) for n in range(20)]
    assert nights.look(rows + [nights.row(n, 1, "calm", **columns) for n in range(20)])
    assert nights.heard == 1


@pytest.mark.slow
def test_1500_flat_series_are_quiet_for_40_nights(nights):
    append(nights.row(n, 1, f"case-{k}", 0.05) for n in range(40) for k in range(1500))
    history, seen, alarms = load_history(), set(), 0
    for night in range(6, 41):
        found = scan(history[history.started < START + timedelta(night)]).regressions
        alarms += not (keys := {step.key for step in found}) <= seen
        seen |= keys
    assert alarms <= 1
    assert not nights.look()
    assert nights.heard == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_one_step_on_four_kinds_of_runner_and_two_lanes_is_one_finding(nights, seed):
    nights.rng = np.random.default_rng(seed)

    def rows(night):
        for lane in ("pinned", "newest"):
            kind = nights.rng.choice(4, p=[0.45, 0.3, 0.17, 0.08])
            for case in "abc":
                level = (1 + kind) * (1.5 if night >= 40 and case != "c" else 1)
                yield nights.row(night, level, case, 0.05, machine=f"kind-{kind}", lane=lane)

    assert not nights.live(range(40), rows, every=40)
    assert nights.live(range(40, 54), rows, every=2)
    assert nights.accept() == 1
    assert not nights.live(range(54, 130), rows, every=8)
    assert nights.heard == 1
    (finding,) = nights.found["findings"]
    assert finding["good"] < commit(40) <= finding["bad"]
    assert finding["series"] >= 12


def test_two_releases_under_one_commit_are_two_findings_and_one_is_accepted_at_a_time(nights):
    def rows(night):
        release = (night >= 15) + (night >= 45)
        same = {"commit": commit(1), "committed": START, "jax": f"0.1{release}"}
        return [nights.row(night, [1, 1.5, 1.95][release], **same)]

    assert nights.live(range(24), rows, every=6)
    assert "by a change of jax 0.10 -> 0.11" in nights.text
    assert nights.accept() == 1
    assert not nights.live(range(24, 45), rows, every=21)
    assert nights.live(range(45, 54), rows, every=3)
    assert (nights.heard, len(nights.failing)) == (2, 1)
    # An entry from before entries had dates means the first of the two.
    Path("accepted-regressions.toml").write_text(
        f'[[accepted]]\ncommit = "{commit(1)}"\nreason = "x"'
    )
    assert nights.look()
    assert [item["accepted"] for item in nights.found["regressions"]] == [True, False]


def test_accepting_a_step_accepts_no_larger_one_in_its_place(nights):
    assert nights.look([nights.row(n, 1.2 if n >= 12 else 1, noise=0.005) for n in range(15)])
    nights.accept()
    assert not nights.look()
    nights.github.issues[0]["state"] = "closed"
    assert nights.look(
        [nights.row(n, 3, "b", 0.005) if n >= 12 else nights.row(n, 1, "b") for n in range(15)]
    )
    assert (nights.heard, nights.github.issues[0]["state"]) == (2, "open")


def test_an_edit_closes_nothing_and_a_later_fall_does(nights):
    doubled(nights)
    edited = {"case_version": "edited"}
    assert nights.look([nights.row(n, 0.5, **edited) for n in range(20, 60)])
    assert "No regression is failing" not in nights.github.issues[0]["body"]
    assert not nights.look([nights.row(n, 0.25, **edited) for n in range(60, 66)])
    assert nights.heard == 1


def test_a_lane_that_stops_closes_nothing_and_is_a_finding_itself(nights):
    doubled(nights, lane="newest")

    def rows(night):
        return [nights.row(night, 1, case, lane="pinned") for case in ("a", "calm")]

    assert nights.live(range(20, 80), rows, every=20)
    assert (len(nights.failing), nights.heard) == (2, 2)
    assert "Nothing measured on cpu newest" in nights.text
    assert main(["report", "--out", "site"]) == 0
    assert "Nothing measured on cpu newest" in Path("site/index.html").read_text()
    nights.look([nights.row(80, 2, lane="newest")])
    assert [finding["commit"] for finding in nights.failing] == [commit(12)]


def test_a_run_that_measured_nothing_is_a_finding_until_the_next_one_does(nights):
    assert not nights.look([nights.row(n, 1) for n in range(3)])
    assert nights.look([nights.row(3, "skipped", run="empty")])
    assert not nights.look([nights.row(4, 1, run="next")])
    assert nights.heard == 1


def test_a_job_that_left_no_results_is_recorded(nights, tmp_path):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", "Start")
    append([nights.row(0, 1, lane="pinned")], "arrived")
    assert main(["ingest", "arrived", "--expect", "cpu/pinned,cuda/pinned"]) == 0
    assert nights.look()
    assert "Nothing measured on cuda pinned" in nights.github.issues[0]["body"]
    assert main(["ingest", "nothing-came", "--expect", "cuda/pinned"]) == 0
    assert (nights.look(), nights.heard) == (True, 1)


@pytest.mark.parametrize("earlier", [5, 0])
def test_a_case_that_is_wrong_from_its_edit_or_its_birth_reaches_the_issue(nights, earlier):
    rows = [nights.row(n, 1, "calm") for n in range(6)] + [nights.row(n, 1) for n in range(earlier)]
    assert nights.look([*rows, nights.row(5, "wrong", case_version="edited")])
    assert "is wrong" in nights.github.issues[0]["body"]
    assert (nights.failing[0]["previous"], nights.failing[0]["commit"]) == (commit(4), commit(5))


def test_a_break_or_a_step_that_mends_on_one_machine_is_not_held_open_by_a_rare_one(nights):
    def rows(night, machine):
        ill = 20 <= night < 30
        return [
            nights.row(night, 1 + ill, machine=machine),
            nights.row(night, "failed" if ill else 1, "b", machine=machine),
        ]

    assert nights.look(
        [r for n in range(30) for machine in ("usual", "rare") for r in rows(n, machine)]
    )
    assert not nights.look([row for night in range(30, 40) for row in rows(night, "usual")])
    assert nights.heard == 1


def test_retrying_old_commits_for_weeks_closes_nothing(nights):
    doubled(nights)
    for day in range(20, 36):
        again = {"started": START + timedelta(day), "run": f"retry-{day}", "case_version": "old"}
        append([nights.row(day % 3, 1, "calm", **again), nights.row(day % 3, "failed", **again)])
    assert nights.look()
    assert [finding["commit"] for finding in nights.failing] == [commit(12)]


@pytest.mark.parametrize(("listed", "needed"), [(0, 9), (1, 1)])
def test_a_deleted_case_gets_one_notice(nights, listed, needed):
    doubled(nights)
    # Runs that say that they left something out delete nothing.
    assert nights.look([nights.row(n, 1, "calm", listed=2) for n in range(20, 40)])
    assert not nights.look([nights.row(40 + n, 1, "calm", listed=listed) for n in range(needed)])
    assert not nights.look([nights.row(50, 1, "calm", listed=listed)])
    (notice,) = nights.github.comments
    assert "the suite no longer has them" in notice["body"]


@pytest.mark.parametrize("seed", range(6))
def test_a_faint_step_and_an_unrelated_failure_are_two_findings(nights, seed):
    nights.rng = np.random.default_rng(seed)
    rows = [nights.row(n, 1.05 if n >= 55 else 1) for n in range(100)]
    nights.look(rows + [nights.row(n, "failed" if n >= 57 else 1, "b") for n in range(100)])
    (step,), (broken,) = nights.found["regressions"], nights.found["broken"]
    assert step["finding"] != broken["finding"]
    finding = nights.found["findings"][step["finding"]]
    assert finding["good"] < commit(55) <= finding["bad"]


def test_the_printed_command_names_a_series_that_still_fails(nights):
    rows = [nights.row(n, 3 if 12 <= n < 20 else 1, "mended", 0.001) for n in range(30)]
    nights.look(rows + [nights.row(n, 1.1 if n >= 12 else 1, "open") for n in range(30)])
    (command,) = nights.failing[0]["commands"]
    args = dispatch._parser().parse_args(shlex.split(command)[1:])
    assert (args.command, args.cases.pattern) == ("bisect", "^open$")


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_a_failed_request_neither_loses_a_notification_nor_repeats_it(nights, method):
    doubled(nights)
    nights.github.issues[0]["state"] = "closed"
    append(nights.row(n, 1 + (n >= 25), "calm") for n in range(20, 30))
    nights.github.scripted[method] += [(502, {}, {})] * (5 if method == "PATCH" else 1)
    assert main(["issue", "--post"]) == 2
    for _ in range(2):
        nights.look()
        assert (nights.heard, nights.github.issues[0]["state"]) == (2, "open")
    assert commit(25)[:12] in nights.github.comments[0]["body"]


def test_a_faint_step_that_lasts_is_found(nights):
    def rows(case):
        return [nights.row(n, 1.076 if n >= 97 else 1, case, 0.05) for n in range(283)]

    assert nights.look([row for case in range(30) for row in rows(str(case))])
    assert len({item["case"] for item in nights.found["regressions"]}) == 30
    assert len(nights.failing) == 1


@pytest.mark.parametrize("name", ["numpy", "mkl", "compiler", "instruction_set"])
def test_a_step_with_new_software_is_not_blamed_on_its_commit_alone(nights, name):
    def row(night):
        return nights.row(night, 1 + (night >= 12), software=json.dumps({name: "12"[night >= 12]}))

    assert nights.look(map(row, range(20)))
    assert f"or by a change of {name} 1 -> 2" in nights.text


def test_what_breaks_for_dense_too_is_the_dependencys(nights):
    def row(night):
        return nights.row(
            night, "failed" if night > 3 else 1, software=f'{{"flax": "{night // 4}"}}'
        )

    nights.look([each for n in range(5) for each in (row(n), replace(row(n), impl="dense"))])
    assert "2 newly broken by a change of flax 0 -> 1," in nights.github.issues[0]["body"]
    assert nights.failing[0]["dependencies"] == [{"what": "flax", "before": "0", "after": "1"}]
