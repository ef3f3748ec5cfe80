"""Intervals, ties and crossovers, in the summary and in the report."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from nights import START

from spbench import load_history
from spbench.cli import main
from spbench.history import Record, append
from spbench.history.regressions import scan
from spbench.stats.intervals import times_of


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def timed(case, impl, seconds, **more):
    values = [seconds] * 9
    columns = {"run": "one", "started": START, "by_process": values, "samples": values} | more
    return Record(case=case, impl=impl, metric="time", **times_of([values])[0]._asdict(), **columns)


def sweep():
    """Sparse takes as long as dense at a density of 20%, and as much memory at 50%."""
    for percent in (1, 10, 60):
        case = f"matmul/vec/uniform-{percent}pct"
        for impl, seconds, size in (
            ("dense", 1e-3, 1e8),
            ("prepared", 5e-5 * percent, 2e6 * percent),
            ("segment", 1e-2 * percent, 3e6 * percent),
            ("scipy", 1e-4 * percent, 2e6 * percent),
            ("mkl", 5.1e-5 * percent, 2e6 * percent),
        ):
            params = json.dumps({"rows": 10, "cols": 10, "nnz": percent, "input_bytes": size})
            yield timed(case, impl, seconds, params=params)
            yield Record(
                run="one",
                started=START,
                case=case,
                impl=impl,
                metric="peak_bytes",
                value=0,
                params=params,
            )


def summary(capsys, records, *options):
    append(records)
    assert main(["summary", "--json", "s.json", *options]) == 0
    return " ".join(capsys.readouterr().out.split()), json.loads(Path("s.json").read_text())[
        "sections"
    ][0]


def test_a_ratio_whose_interval_holds_one_is_a_tie_that_nobody_wins(capsys):
    out, section = summary(capsys, sweep())
    case = section["cases"][0]
    ours = case["results"][-1]
    assert case["fastest"] == ["prepared", "mkl"]
    assert ours["interval"] == pytest.approx([4.76e-5, 5.26e-5], rel=0.01)
    assert ours["speedup"]["native"] == pytest.approx(1.02)
    assert "= prepared 50.0 us +-4% 20.0x +-5% 200x +-5% tie 0.97-1.07 -" in out
    assert "wins 0 of 3 cases, ties in 2 and loses 1" in out


def test_where_a_rival_wins_it_says_how_far_behind_we_are(capsys):
    times = {"mkl": 1, "scipy": 3, "prepared": 2, "spbench": 4, "dense": 10}
    out, _ = summary(capsys, [timed("a/b/c", *pair) for pair in times.items()], "--brief")
    assert (
        "a prepared 5.00x +-5% - 0.50x +-5% spbench 2.50x +-5% - 0.25x +-5% best rival: mkl" in out
    )
    assert "Where we lose a/b/c: mkl is 2.00x +-5% as fast as prepared" in out


def test_a_tie_between_two_of_ours_is_a_win_and_a_lone_scipy_is_named(capsys):
    times = {"scipy": 3, "prepared": 1, "spbench": 1}
    out, _ = summary(capsys, [timed("a/b/c", *pair) for pair in times.items()], "--brief")
    assert "wins 1 of 1 cases" in out and "best rival: scipy on 1 thread" in out


def test_the_size_from_which_a_sparse_solve_wins(capsys):
    records = [
        timed(f"solve/general/{n}", impl, seconds, params=json.dumps({"rows": n}))
        for n in (10, 1000)
        for impl, seconds in (("dense", n**2 / 100), ("prepared", n))
    ]
    assert "sparse beats dense from 100 unknowns (9" in summary(capsys, records, "--brief")[0]


def test_the_last_screen_says_where_sparse_stops_paying(capsys):
    out, section = summary(capsys, sweep(), "--brief")
    assert "from prepared 20% (19 to 21) 50% (50 to 50) Where we lose" in out
    found = {(c["impl"], c["metric"]): c for c in section["crossovers"]}
    assert found["prepared", "time"]["density"] == pytest.approx(0.2)
    assert (found["segment", "time"]["side"], found["segment", "time"]["density"]) == (
        "below",
        None,
    )


def test_the_report_shows_the_same():
    append(sweep())
    assert main(["report", "--out", "out"]) == 0
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert "at about 20% (19 to 21)" in page and "wins 0 of 3 cases, ties in 2 and loses 1" in page
    assert '"intervals":{"time":[' in Path("out/spbench-report/data.js").read_text()


@pytest.mark.parametrize(
    ("columns", "warned"),
    [({"busy": 0.02}, False), ({"busy": 0.4}, True), ({"samples": [1, 1.6, 1.7]}, True)],
)
def test_a_busy_machine_earns_a_warning_with_the_remedy(capsys, columns, warned):
    out, _ = summary(capsys, [timed("a/b/c", "bcoo", 1, **columns)], "--brief")
    assert ("was busy" in out, "Stop other programs" in out) == (warned, warned)


def test_a_step_names_the_library_that_changed_with_it():
    append(
        timed(
            *("a/b/c", "scipy", 1 + (night >= 12) + night % 3 / 500),
            run=f"night-{night}",
            started=START + timedelta(days=night),
            software=json.dumps({"numpy": "2", "scipy": "1.18" if night >= 12 else "1.17"}),
        )
        for night in range(24)
    )
    (step,) = scan(load_history()).regressions
    assert [(c.what, c.before, c.after) for c in step.changes] == [("scipy", "1.17", "1.18")]
