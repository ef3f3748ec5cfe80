"""What `spbench report` says and writes, read without a browser."""

import html
import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
from nights import START, commit, record, stepping, sweep

from spbench.cli import main
from spbench.history import append
from spbench.report.site.looks import look

FILES = Path("out/spbench-report")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(records=(), *options):
    append(records)
    assert main(["report", "--out", "out", *options]) == 0
    return json.loads((FILES / "data.js").read_text().removeprefix("const REPORT = ")[:-2])


def section(name):
    """Its text, or None if the page has no such section."""
    page = Path("out/index.html").read_text(encoding="utf-8")
    found = re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)
    return found and " ".join(html.unescape(re.sub(r"<.*?>", " ", found[1])).split())


def times(data):
    return {(row["case"], row["impl"]): row.get("time") for row in data["rows"]}


def test_the_winner_its_leads_and_where_dense_takes_over():
    time, _ = report(sweep(0))["envs"][0]["crossovers"]
    text = section("fastest")
    assert "wins 3 of 4 cases, ties in 0 and loses 1." in text
    assert re.search(r"prepared matrix . vector at about 20% at about 33%", text)
    assert re.search(r"uniform-60pct dense is 3\.00. as fast as prepared", text)
    assert "By how much" not in text  # A sweep is in no mean.
    crossings = {found["impl"]: found["density"] for found in time["crossings"]}
    assert crossings == pytest.approx({"prepared": 0.2, "bcoo": 0.02})
    assert "bcoo : at about 2%" in section("crossovers")


@pytest.mark.parametrize(
    ("sparse", "words"),
    [
        ((0.1, 0.2, 0.9), "not up to 50%"),
        ((2, 3, 4), "already at 1%"),
        ((2, 0.5, 2), "at about 22%"),
    ],
)
def test_a_crossing_is_never_extrapolated_and_is_the_last_one(sparse, words):
    report(
        record(0, f"matmul/vec/uniform-{nnz}pct", impl, value, params=json.dumps(params))
        for nnz, time in zip((1, 10, 50), sparse, strict=True)
        for params in [{"rows": 10, "cols": 10, "nnz": nnz}]
        for impl, value in (("dense", 1), ("bcoo", time))
    )
    assert words in section("crossovers")


@pytest.mark.parametrize(
    ("inputs", "dense", "words"), [(True, 4_004_096, "The matrix and"), (False, 4096, "left out")]
)
def test_memory_says_whether_it_counts_the_matrix(inputs, dense, words):
    _, memory = report(sweep(0, inputs=inputs))["envs"][0]["crossovers"]
    assert (memory["lines"][0]["impl"], memory["lines"][0]["y"]) == ("dense", [dense] * 4)
    assert words in memory["note"]


@pytest.mark.parametrize(
    "apart", [{"machine": "other"}, {"lane": "newest"}, {"threads": 8}, {"run": "again"}]
)
def test_nothing_is_compared_across_environments_or_runs(apart):
    data = report([record(0, "a/b/c", "dense", 2), record(0, "a/b/c", "prepared", 1, **apart)])
    assert len(data["rows"]) == 2
    assert not any("dense" in row for row in data["rows"])
    assert "nothing to rank" in section("fastest")
    assert len({env["label"] for env in data["envs"]}) == len(data["envs"])


def test_a_small_last_run_hides_nothing():
    case = "matmul/vec/uniform-1pct"
    data = report([*sweep(0), record(1, case, "prepared", 7, dirty=True)])
    assert len(data["rows"]) == 12
    rerun = next(row for row in data["rows"] if row["time"] == 7)
    assert data["points"][rerun["point"]]["dirty"]
    assert "dense" not in rerun
    assert "wins 3 of 4 cases" in section("fastest")


def test_what_counts_as_the_latest_result():
    late = {"run": "bisect", "started": START + timedelta(days=9)}
    records = [
        *(record(0, "old commit", "bcoo", 1, **late), record(1, "old commit", "bcoo", 2)),
        *(record(0, "skip", "bcoo", 3), record(1, "skip", "bcoo", "skipped")),
        *(record(0, "fault", "bcoo", 4), record(1, "fault", "bcoo", "failed")),
        *(record(0, "new", "dense", 5), record(1, "new", "bcoo", 6, case_version="2")),
    ]
    expected = {"old commit": 2, "skip": 3, "fault": None, "new": 6}
    assert times(report(records)) == {(case, "bcoo"): time for case, time in expected.items()}


def test_a_dirty_run_is_marked():
    report(sweep(0, dirty=True))
    assert "dirty" in section("fastest")


def test_all_that_stock_cannot_run_is_listed_but_not_rivals_or_mended_faults():
    faults = [
        ("stock-sparsify", "unsupported"),
        ("bcoo", "wrong"),
        ("bcsr", "failed"),
        ("dense", "skipped"),
        ("dense-rev", "skipped"),
        ("scipy", "failed"),
        ("prepared", "wrong"),
    ]
    records = [record(1, "a/b/c", impl, status, reason=f"{impl}!") for impl, status in faults]
    records += [record(0, "a/b/d", "bcoo", "failed", reason="old!"), record(1, "a/b/d", "bcoo", 1)]
    report(records)
    listed = set(re.findall(r"(\S+)!", section("stock")))
    assert listed == {"dense", "dense-rev", "bcoo", "bcsr", "stock-sparsify"}
    assert "wrong or fails in 1 latest result" in section("regressions")


def test_each_of_ours_has_its_own_crossover_and_no_tie_decides_it():
    times = {
        "dense": (10, 10, 10, 10),
        "spbench": (0.1, 1, 5, 20),
        "prepared": (0.2, 2, 8, 9.9),
    }
    report(
        record(0, f"matmul/vec/uniform-{nnz}pct", impl, time, params=params, samples=samples)
        for impl, own in times.items()
        for nnz, time in zip((1, 4, 16, 64), own, strict=True)
        for params in [json.dumps({"rows": 10, "cols": 10, "nnz": nnz})]
        for samples in [tuple(time * (1 + step / 100) for step in range(-5, 6))]
    )
    row = section("fastest")
    assert re.search(r"plain BCOO matrix . vector at about 32%", row)
    assert "not up to" not in row
    assert re.search(r"prepared : [^;.]*tie", section("crossovers"))


def timed(case, night=0, *, times, spread=0.01, **columns):
    """Records for `times`, by implementation, with intervals."""
    return [
        record(
            night, case, impl, time, low=time / (1 + spread), high=time * (1 + spread), **columns
        )
        for impl, time in times.items()
    ]


def test_both_of_ours_are_set_against_each_rival_by_name():
    times = {"dense": 8, "bcoo": 32, "bcsr": 16, "plain": 2, "mkl": 3, "segment": 1.5}
    report([*sweep(0), *timed("matmul/vec/fem", times=times | {"prepared": 1, "spbench": 4})])
    text = re.sub(r" ±\d+%|\N{MULTIPLICATION SIGN}", "", section("fastest"))
    assert "prepared 8.00 16.0 bcsr 2.00 plain 1.50 segment" in text
    assert "plain BCOO 2.00 4.00 bcsr 0.50 plain 0.38 segment" in text
    assert "Of the 1 with a threaded native rival, it wins 1 and loses 0." in text


def test_a_tie_between_two_of_ours_is_our_win():
    report(timed("a/b/c", times={"dense": 2, "spbench": 1, "prepared": 1}))
    assert "wins 1 of 1 cases, ties in 0 and loses 0." in section("fastest")


def test_a_wide_interval_is_a_range():
    report(timed("a/b/c", spread=1, times={"dense": 16, "prepared": 1}))
    assert re.search(r"16\.0. \(4\.00. to 64\.0.\)", section("fastest"))


def test_the_size_from_which_a_sparse_solve_wins():
    report(
        one
        for rows, dense in ((100, 0.5), (400, 2))
        for one in timed(
            f"solve/general/{rows}",
            params=json.dumps({"rows": rows}),
            times={"dense": dense, "prepared": 1},
        )
    )
    assert "takes over from dense at 200 unknowns" in section("fastest")


@pytest.mark.parametrize(("project", "place"), [("", "fastest"), ("heat", "moved")])
@pytest.mark.parametrize("busy", [0.01, 0.4])
def test_a_busy_machine_is_on_the_first_screen(project, place, busy):
    report([record(0, "a/b/c", "prepared", 1, busy=busy, project=project)])
    assert ("took up to 40% of its cores" in section(place)) == (busy == 0.4)


def test_another_projects_tie_names_those_who_tie():
    report(timed("a/b/c", project="heat", times={"new": 1, "old": 1, "slow": 2}))
    assert "new and old tie in 1 case" in section("fastest")
    assert "slow" not in section("fastest")


def test_what_moved_in_another_project_since_its_last_run():
    def run(night, case, time, **columns):
        return timed(case, night, project="heat", times={"pytest": time}, **columns)

    report(run(0, "slower", 9))
    assert "No figure of the last run has an earlier one" in section("moved")
    pairs = {"slower": (1, 3), "faster": (2, 1), "steady": (1, 1.02)}
    records = [one for c, ts in pairs.items() for n, t in enumerate(ts, 1) for one in run(n, c, t)]
    records += [*run(1, "noisy", 1, spread=0.5), *run(2, "noisy", 1.3, spread=0.5)]
    records += [*run(1, "edited", 1), *run(2, "edited", 5, case_version="2")]
    records += [*run(0, "not run", 1), *run(1, "not run", 5)]
    records += [
        record(n, "steady", "pytest", size, project="heat", metric="temp_bytes", unit="bytes")
        for n, size in ((1, 0), (2, 512))
    ]
    data = report(records)
    text = section("moved")
    assert "3 of 5 figures moved. The runs were not paired, so a move may be noise." in text
    assert re.search(r"3\.00. slower .* 1\.00 s → 3\.00 s .* -50% faster .* rose steady", text)
    assert [row["case"] for row in data["rows"] if "move" not in row] == ["edited"]


def test_the_worst_finding_comes_first():
    factors = (3, 1.2, 1.6, 1.3, 1.4, 1.5)
    report(
        one
        for n, factor in enumerate(factors)
        for one in stepping(f"a/b{n}/c", "prepared", nights=60, at=8 + 8 * n, factor=factor)
    )
    shown = dict.fromkeys(re.findall(r"a/b(\d)", section("regressions")))
    assert list(shown) == list("025431")


def test_a_failure_in_a_case_that_was_removed_is_not_current():
    kept = stepping("a/b/kept", "prepared", nights=55, factor=1)
    gone = [record(night, "a/b/gone", "prepared", 1) for night in range(3)]
    data = report([*kept, *gone, record(3, "a/b/gone", "prepared", "failed")])
    assert "wrong or fails" not in section("regressions")
    assert [row["case"] for row in data["rows"] if row.get("removed")] == ["a/b/gone"]


def test_the_shipped_run_says_that_it_is_not_yours():
    report(sweep(0))
    assert "reference run" not in Path("out/index.html").read_text(encoding="utf-8")
    shipped = Path(__file__).parents[2] / "results/reference"
    report([], "--results", str(shipped), "--cases", "reduce/rows")
    assert "reference run" in Path("out/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("device", ["Xeon (4 virtual devices)", "H100"])
def test_scaling_says_when_devices_are_virtual(device):
    data = report(
        record(0, f"shard/mesh-{n}/fem", "spbench", 16 / n, device=device, device_count=n)
        for n in (16, 1, 2)
    )
    [figure] = data["envs"][0]["scaling"]
    assert (figure["lines"][0]["x"], figure["lines"][0]["y"]) == ([1, 2, 16], [16, 8, 1])
    assert ("virtual" in section("scaling")) == ("virtual" in device)


def test_sections_without_data_are_left_out_and_one_run_is_no_all_clear():
    report([record(0, "track_x(1)", "asv", -3, metric="value", unit="apples")])
    assert [section(name) for name in ("crossovers", "scaling", "stock")] == [None] * 3
    assert "no benchmark has so many yet" in section("regressions")


def test_a_regression_is_open_until_it_is_accepted():
    report(stepping("a/b/c", "prepared"))
    assert f"1 series worse at {commit(12)[:12]}" in section("regressions")
    assert "No open regression" not in section("regressions")
    Path("ok.toml").write_text(f'[[accepted]]\ncommit = "{commit(12)}"\nreason = "safer"\n')
    report([], "--accepted", "ok.toml")
    assert "No open regression" in section("regressions")
    assert "accepted: safer" in section("regressions")


def test_cases_narrows_the_report_and_stale_histories_go():
    report([*stepping("a/b/c", "prepared"), *sweep(0, machine="other")])
    assert len(list(FILES.glob("history/*.js"))) == 5
    assert {case for case, _ in times(report([], "--cases", "m-1pct"))} == {
        "matmul/vec/uniform-1pct"
    }
    assert "a/b/c" not in section("regressions")
    assert len(list(FILES.glob("history/*.js"))) == 1


def test_known_implementations_look_unlike():
    names = (
        "dense bcoo bcsr spbench prepared scipy mkl torch segment cusparse sparsejac asdex by-hand"
    )
    more = "stock-sparsify jacfwd jacrev plain cg spsolve dense-tf32"
    looks = [look(impl) for impl in f"{names} {more}".split()]
    assert len({colour for colour, _ in looks}) == len(looks) == 20


def test_asvs_site_is_copied_and_linked_only_once_built():
    report(sweep(0))
    assert 'id="asv"' not in Path("out/index.html").read_text(encoding="utf-8")
    Path(".asv/html/graphs").mkdir(parents=True)
    Path(".asv/html/index.html").write_text("asv")
    Path(".asv/html/graphs/a.json").write_text("[]")
    report()
    link = re.search(r'id="asv" href="(.*?)"', Path("out/index.html").read_text(encoding="utf-8"))
    assert Path("out", link[1]).read_text() == "asv"
    assert (FILES / "asv/graphs/a.json").read_text() == "[]"


def test_other_files_survive_even_if_the_manifest_names_them():
    mine = [Path("out/style.css"), FILES / "history/mine.js", Path("outside.txt")]
    (FILES / "history").mkdir(parents=True)
    for path in mine:
        path.write_text("mine")
    listed = ["../style.css", str(mine[2].resolve())]
    (FILES / "manifest.json").write_text(json.dumps({"spbench_report_files": listed}))
    report(sweep(0))
    report([], "--cases", "m-1pct")
    assert [path.read_text() for path in mine] == ["mine"] * 3


@pytest.mark.parametrize(
    "name", ["out", "out/index.html", f"{FILES}/data.js", f"{FILES}/manifest.json"]
)
def test_a_file_in_the_way_is_refused_before_anything_is_written(name, capsys):
    append(sweep(0))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    assert main(["report", "--out", "out"]) == 2
    assert name in capsys.readouterr().err
    assert Path(name).read_text() == "mine"
    assert {path for path in Path("out").rglob("*") if path.is_file()} <= {Path(name)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--results", "nowhere"], "no history in nowhere"),
        (["--cases", "nothing"], "No case matches 'nothing'"),
        (["--accepted", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(options, words, capsys):
    append(sweep(0))
    assert main(["report", "--out", "out", *options]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert words in line
    assert not Path("out").exists()
