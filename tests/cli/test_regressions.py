"""`spbench regressions`, from stored records to text, JSON and exit code."""

import json
import re
import shlex
import textwrap
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from hashlib import sha1

import nights
import numpy as np
import pytest
from asv.benchmarks import Benchmarks
from asv.commands import make_argparser
from asv.config import Config
from scratch_repo import git

from spbench.cli import dispatch, main
from spbench.history import SERIES, Record, append, load_history
from spbench.history.regressions import Key, scan

STEP = [1.0] * 12 + [1.3] * 8
FLAT = [1.0] * 20


def commit(n):
    return sha1(bytes(n)).hexdigest()


def day(n):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(n)


def series(levels, noise=0.005, **columns):
    """A record a night. A level may be a status, and a column a function of the night."""
    rng = np.random.default_rng(len(columns))
    usual = {
        "run": "nights",
        "started": day,
        "commit": commit,
        "committed": day,
        "machine": "box",
        "case": "matmul/vec/wiki-Vote",
        "impl": "spbench",
        "metric": "time",
        "unit": "seconds",
    }
    return [
        Record(
            **{name: v(n) if callable(v) else v for name, v in (usual | columns).items()},
            **(
                {"status": level, "reason": "out of luck"}
                if isinstance(level, str)
                else {"value": level * np.exp(noise * rng.normal())}
            ),
        )
        for n, level in enumerate(levels)
    ]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Adds records, then gives the exit code, the text and the JSON."""
    monkeypatch.chdir(tmp_path)

    def run(records=(), *options):
        append(records)
        report = tmp_path / "found.json"
        code = main(["regressions", "--json", str(report), *options])
        out, err = capsys.readouterr()
        if code == 2:
            return code, err, None
        return code, out, json.loads(report.read_text(), parse_constant=pytest.fail)

    return run


def test_a_key_is_a_series():
    assert tuple(field.name for field in fields(Key)) == SERIES


def test_a_step_is_reported_with_its_commits(run):
    code, text, found = run(series(STEP) + series(FLAT, impl="dense"))
    (item,) = found["regressions"]
    assert code == 1
    assert (item["machine"], item["impl"], item["metric"]) == ("box", "spbench", "time")
    assert (item["case"], item["commit"]) == ("matmul/vec/wiki-Vote", commit(12))
    assert item["ratio"] == pytest.approx(1.3, abs=0.02)
    assert (item["recovered"], item["accepted"], item["dense_moved"]) == (False, False, False)
    assert f"Commits: {commit(11)[:12]}..{commit(12)[:12]}." in text


def test_an_improvement_is_a_step_but_no_regression(run):
    code, text, found = run(series(STEP[::-1]))
    assert (code, found["regressions"]) == (0, [])
    assert text == "Scanned 1 series. No regressions.\n"
    history = load_history()
    (one,) = scan(history).series
    assert history["commit"].iloc[one.rows[one.steps[0].index]] == commit(8)


@pytest.mark.parametrize("column", ["machine", "platform", "lane", "timer", "case_version"])
def test_unlike_rows_are_not_compared(run, column):
    assert run(series(STEP, **{column: lambda n: "ab"[n >= 12]}))[2]["regressions"] == []


def test_dirty_rows_stay_out(run):
    assert run(series(STEP, dirty=lambda n: n >= 12))[0] == 0


def test_a_history_of_only_dirty_rows_has_no_series(run):
    assert run(series(STEP, dirty=True))[2]["series"] == 0


@pytest.mark.parametrize(
    "columns",
    [{"started": lambda n: day(50 - n)}, {"started": day(50)}, {"committed": None}],
    ids=["backfilled", "one run", "undated"],
)
def test_points_are_in_the_order_of_their_commits(run, columns):
    (item,) = run(series(STEP, **columns)[::-1])[2]["regressions"]
    assert item["commit"] == commit(12)


def test_old_commits_measured_under_a_later_jax_make_no_step(run):
    late = series([1.5] * 20, jax="0.12", started=day(30), commit=lambda n: commit(100 + n))
    late = [Record(**vars(r) | {"committed": day(9.5)}) for r in late[:6]]
    assert run(series(FLAT, jax="0.10") + late)[2]["regressions"] == []


def test_a_step_without_a_new_commit_points_at_jax(run):
    same = {"commit": commit(1), "committed": day(0), "jax": lambda n: f"0.1{int(n >= 12)}"}
    code, text, found = run(series(STEP, impl="bcoo", **same) + series(STEP, impl="dense", **same))
    (finding,) = found["findings"]
    assert code == 1
    assert "No new commit" in text
    assert ".." not in text
    assert "Changed jax: 0.10 -> 0.11." in text
    assert "dense baseline moved too for 1 of 1" in text
    (command,) = finding["commands"]
    args = dispatch._parser().parse_args(shlex.split(command)[1:])
    assert (args.base, args.head) == (commit(1)[:12], commit(1)[:12])
    assert (args.base_jax, args.head_jax) == ("0.10", "0.11")
    assert args.cases.search("matmul/vec/wiki-Vote")


@pytest.mark.parametrize(("last", "recovered"), [(1.0, True), (0.7, True), (1.12, False)])
def test_a_recovered_step_fails_nothing(run, last, recovered):
    code, _, found = run(series(STEP + [last] * 8))
    assert [item["recovered"] for item in found["regressions"]] == [recovered]
    assert code == (not recovered)


def test_steps_that_noise_sets_a_commit_apart_are_one_finding(run):
    blurred = [0.98, 1.02, 1.0] * 4 + [1.04] + [1.08, 1.12, 1.1] * 4
    later = [1.0] * 13 + [2.0] * 12
    records = series(STEP + [1.3] * 5) + series(STEP + [1.3] * 5, impl="prepared")
    found = run(records + series(blurred, 0, impl="bcoo") + series(later, case="other"))[2]
    by_impl = {item["impl"]: item for item in found["regressions"] if item["case"] != "other"}
    assert by_impl["bcoo"]["commit"] == commit(13)
    assert {f["commit"]: f["series"] for f in found["findings"]} == {commit(12): 3, commit(13): 1}


@pytest.mark.parametrize(
    ("metric", "before", "after", "ratios"),
    [
        ("temp_bytes", 0, 4096, [None]),
        ("temp_bytes", 1000, 1010, [1.01]),
        ("peak_bytes", 4096, 200_000, []),
        ("peak_bytes", 2**21, 2**21 + 2**17, []),
        ("peak_bytes", 2**21, 2**22, [2]),
        ("compile", 1, 1.2, []),
        ("compile", 1, 2, [2]),
        ("prepare", 1, 1.2, [1.2]),
        ("value", -3, -1, [None]),
        ("value", 0, 2, [None]),
        ("value", 0, 0, []),
    ],
)
def test_each_metric_has_its_own_smallest_step(run, metric, before, after, ratios):
    found = run(series([before] * 10 + [after] * 5, 0, metric=metric, unit="x"))[2]
    assert [item["ratio"] for item in found["regressions"]] == ratios


@pytest.mark.parametrize(
    ("impl", "levels", "code", "broken", "working"),
    [
        ("spbench", [1, 1, "wrong"], 1, 1, 0),
        ("prepared", [1, "skipped", "unsupported", "skipped"], 1, 1, 0),
        ("spbench", [1, 1, "skipped"], 0, 0, 0),
        ("spbench", [1, "failed", 1], 0, 0, 0),
        ("spbench", ["unsupported"] * 3, 0, 0, 0),
        ("bcoo", [1, 1, "failed"], 0, 1, 0),
        ("bcoo", ["unsupported", "unsupported", 1], 0, 0, 1),
        ("bcoo", [1, "failed", 1], 0, 0, 0),
        ("bcoo", ["unsupported", *FLAT], 0, 0, 0),
    ],
)
def test_changes_of_status(run, impl, levels, code, broken, working):
    got, text, found = run(series(levels, impl=impl) + series(levels, impl=impl, metric="compile"))
    assert (got, len(found["broken"]), len(found["working"])) == (code, broken, working)
    assert ("out of luck" in text) == bool(broken or working)


@pytest.mark.parametrize(
    "later", [{"case_version": "new"}, {"case": "other"}, {"machine": "other"}]
)
def test_one_run_without_a_series_closes_nothing_however_late(run, later):
    code, _, found = run(series(STEP) + series([1], started=day(60), **later))
    assert (code, [item["retired"] for item in found["regressions"]]) == (1, [False])


def test_the_printed_entry_accepts_the_finding_and_no_other(run, tmp_path):
    case = 'odd "name" \\ \x1b[2J $(x) \N{ROCKET}'
    text = run(series(STEP, case=case))[1]
    assert "\x1b" not in text
    entry = textwrap.dedent(re.search(r' *\[\[accepted.*reason = ""', text, re.DOTALL)[0])
    file = tmp_path / "accepted-regressions.toml"
    file.write_text(entry, encoding="utf-8")
    assert run()[:2] == (2, "spbench: accepted-regressions.toml: entry 1 needs a 'reason'.\n")
    file.write_text(entry.replace('reason = ""', 'reason = "Safer"'), encoding="utf-8-sig")
    code, text, found = run()
    assert (code, found["regressions"][0]["accepted"]) == (0, True)
    assert "[accepted: Safer]" in text
    assert run(series([1.0] * 15 + [1.3] * 5))[0] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[accepted]]\ncommit = "a"\nreason = "b"\ncase = "c"', "unknown field `case`"),
        ('[[accepted]]\ncommit = 1234567\nreason = "b"', "got `int` - at `$.accepted[0].commit`"),
        ('[[accepted]]\ncommit = "a"\nreason = "b"\ncases = "c"', "[0].cases"),
        ('[[accepted]]\nreason = "b"', "field `commit`"),
        ('[[accept]]\ncommit = "a"', "unknown field `accept`"),
        ('[accepted]\ncommit = "a"', "is an [[accepted]] table"),
        ("commit: a", "line 1"),
        ("# caf\xe9", "not UTF-8"),
    ],
)
def test_a_bad_file_of_accepted_regressions_is_refused(run, tmp_path, content, message):
    (tmp_path / "mine.toml").write_text(content, encoding="latin-1")
    code, error, _ = run(series(STEP), "--accepted", "mine.toml")
    assert code == 2
    assert error.startswith("spbench: mine.toml: ")
    assert message in error


def test_nothing_to_scan_is_an_error(run):
    assert "no history" in run()[1]
    assert "No case matches 'zzz'" in run(series(STEP), "--cases", "zzz")[1]
    assert run((), "--accepted", "absent.toml")[0] == 2


def test_cases_can_be_chosen(run):
    assert run(series(STEP) + series(FLAT, case="other"), "--cases", "other")[0] == 0


def test_the_reference_run_stands_in_only_for_a_missing_history(run):
    append(series(STEP), "results/reference")
    assert run()[0] == 1
    assert run(series(FLAT))[0] == 0


def selected(command, benchmarks):
    """The benchmarks that asv would run for an `asv find` line, with their parameters."""
    *_, commits, regex = shlex.split(command)
    assert commits == f"{commit(11)[:12]}^..{commit(12)[:12]}"
    found = Benchmarks(Config(), benchmarks, regex)
    return [(n, found[n]["params"][0][i]) for n in found for i in found.benchmark_selection[n]]


def test_asv_find_names_another_projects_benchmark(run):
    records = series(STEP, case="io.time_read('a  b+')", impl="asv")
    (command,) = run(records)[2]["findings"][0]["commands"]
    benchmarks = [{"name": "io.time_read", "params": [["'a  b+'", "'a  bb'"]]}]
    assert selected(command, benchmarks) == [("io.time_read", "'a  b+'")]


@pytest.mark.parametrize("name", ["", "--upload-pack={}"])
def test_no_command_is_made_from_what_is_no_commit(run, name):
    code, _, found = run(series(STEP, commit=name.format))
    assert (code, found["findings"][0]["commands"]) == (1, [])


def test_a_command_names_the_environment_or_platform_of_the_step(run):
    foreign = series(STEP, case="io.time_read", impl="asv", lane="conda-py3.12-numpy A=1")
    found = run(foreign + series(STEP, platform="cuda"))[2]["regressions"]
    commands = {item["impl"]: item["commands"][0] for item in found}
    assert commands["asv"].startswith("asv find -E conda-py3.12-numpy ")
    assert commands["spbench"].startswith("JAX_PLATFORMS=cuda spbench bisect ")


@pytest.mark.parametrize(("nights", "code"), [(1, 0), (2, 1)])
def test_another_projects_break_fails_once_it_repeats(run, nights, code):
    result, _, found = run(series(FLAT + ["failed"] * nights, case="io.time_read", impl="asv"))
    ((command,),) = (item["commands"] for item in found["broken"])
    args = make_argparser()[0].parse_args(shlex.split(command)[1:])
    assert (result, args.range) == (code, f"{commit(19)[:12]}..{commit(20)[:12]}")
    assert (args.bench, args.dry_run) == ([r"^io\.time_read$"], True)


def test_runs_that_were_not_judged_are_counted(run):
    code, text, _ = run(series(STEP, dirty=True, run=str))
    assert code == 0
    assert "never judged: 20." in text


@pytest.mark.parametrize("lead", [1, 2])
@pytest.mark.parametrize("runs_a_commit", [1, 3, 5, 8])
def test_compile_stepping_just_before_time_in_quick_runs_is_one_finding(
    tmp_path, lead, runs_a_commit
):
    for n in range(15):
        where = {
            "run": f"run-{n}",
            "started": nights.START + timedelta(seconds=40 * n),
            "project": "mine",
        }
        wobble, night = 1 + 0.01 * (n * 7 % 5), n // runs_a_commit
        for metric, at in (("time", 9), ("compile", 9 - lead)):
            row = nights.record(night, "a", "jax", wobble * (1 + (n >= at)), metric=metric, **where)
            append([row], tmp_path / "quick")
    out = tmp_path / "found.json"
    assert main(["regressions", "--results", str(tmp_path / "quick"), "--json", str(out)]) == 1
    assert len(json.loads(out.read_text())["findings"]) == 1


@pytest.mark.parametrize("merge", ["--squash", "--no-ff"])
def test_a_slowdown_that_its_pull_request_accepted_is_not_announced(
    tmp_path, monkeypatch, capsys, merge
):
    def committed(subject):
        git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", subject)
        return git(tmp_path, "rev-parse", "HEAD")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_REPOSITORY", "a/b")
    monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)
    git(tmp_path, "init", "--quiet", "--initial-branch=main")
    commits = [committed("Before")] * 12
    git(tmp_path, "checkout", "--quiet", "-b", "topic")
    entry = f'[[accepted]]\ncommit = "{committed("Slow")[:12]}"\n'
    entry += 'cases = ["a"]\nmax_ratio = 1.6\nreason = "Meant"'
    (tmp_path / "accepted-regressions.toml").write_text(entry)
    git(tmp_path, "add", ".")
    committed("Accept")
    git(tmp_path, "checkout", "--quiet", "main")
    git(tmp_path, "merge", "--quiet", "--no-commit", merge, "topic")
    committed("Merge")
    commits += [committed("Later that day")] * 10 + [committed("Slow @again")] * 10
    known = {"case": "a", "commit": commits.__getitem__}
    append(series([1.0] * 12 + [1.3] * 10, **known), "results")
    assert main(["regressions"]) == 0
    append(series([1.0] * 12 + [1.3] * 10 + [1.7] * 10, **known), "all")
    capsys.readouterr()
    assert main(["issue", "--results", "all"]) == 0
    printed = capsys.readouterr().out
    assert "history: 1." in printed
    assert f"(https://github.com/a/b/commit/{commits[-1]}) `Slow @again`" in printed


def test_own_numbers_and_times_within_their_margin_fail_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    append(series(STEP, case="noisy") + series(STEP, metric="value", project="p"), "results")
    for margin, code in ((0.4, 0), (0.2, 1)):
        settings = f'[tool.spbench]\nsuite = "."\nmargins = {{ noisy = {margin} }}'
        (tmp_path / "pyproject.toml").write_text(settings)
        assert main(["regressions"]) == code
