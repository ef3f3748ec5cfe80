import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from spbench.cli import main
from spbench.history import Record, append

RUN = {
    "run": "night-2",
    "started": datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
    "commit": "0123456789abcdef",
    "machine": "xeon-2c",
    "platform": "cpu",
    "threads": 2,
    "jax": "0.10.2",
    "params": '{"rows": 1000, "cols": 2000, "nnz": 5000, "dtype": "float32", "odd": NaN}',
}


def row(case, impl, value=None, metric="time", **more):
    return Record(**RUN | more, case=case, impl=impl, metric=metric, value=value)


ROWS = [
    row("matmul/vec/m10", "spbench", 1e-3, backend="native"),
    row("matmul/vec/m10", "bcoo", 8e-3),
    row("matmul/vec/m10", "dense", status="skipped", reason="needs 149 GiB"),
    row("matmul/vec/m9", "dense", 1e-3),
    row("matmul/vec/m9", "dense", metric="peak_bytes", status="unsupported", reason="no /proc"),
    row("matmul/vec/m9", "bcoo", 1e-4, samples=(0.8e-4, 1e-4, 1.3e-4)),
    row("matmul/vec/m9", "spbench", 5e-5, samples=(4.9e-5, 5e-5, 9e-5)),
    row("matmul/vec/m9", "spbench", 2**20, "peak_bytes"),
    row("matmul/vec/m9", "spbench", 0, "temp_bytes"),
    row("matmul/vec/m9", "spbench", 0.02, "compile"),
    row("matmul/vec/m9", "scipy", status="wrong", reason="off by 0.5"),
    row("matmul/vec/old", "bcoo", 1.0, run="night-1", started=datetime(2026, 1, 1, tzinfo=UTC)),
]

TABLES = """\
Commit 0123456789 on xeon-2c, cpu
threads 2, jax 0.10.2, back end native

matmul/vec/m9 (1,000 x 2,000, 5,000 entries, float32)
                    time     vs dense   vs segment    vs native      vs BCOO
  dense          1.00 ms        1.00x            -            -        0.10x
  scipy    wrong: off by 0.5
  bcoo            100 us        10.0x            -            -        1.00x
* spbench        50.0 us        20.0x            -            -        2.00x
                    peak         temp      compile      prepare
  dense                -            -            -            -
            peak: no /proc
  spbench       1.00 MiB          0 B      20.0 ms            -

matmul/vec/m10 (1,000 x 2,000, 5,000 entries, float32)
                    time     vs dense   vs segment    vs native      vs BCOO
  dense    skipped: needs 149 GiB
  bcoo           8.00 ms            -            -            -        1.00x
* spbench        1.00 ms            -            -            -        8.00x

Geometric-mean speed-ups, with the number of cases that both sides ran
                  vs dense      vs segment       vs native         vs BCOO
matmul/vec
  dense                  -               -               -        0.10x  1
  bcoo            10.0x  1               -               -               -
  spbench         20.0x  1               -               -        4.00x  2

Against the best rival, the best of ours wins 2 of 2 cases, ties in 0 and loses 0.

Our speed-up              over dense      over stock JAX     over best rival
matmul  spbench                20.0x               4.00x               4.00x
        best rival: bcoo
Ours are `prepared`, after spbench.prepare, and `spbench`, on a plain BCOO. Stock JAX is its fastest
sparse format on each case. Each mean covers the cases in which both sides ran, and leaves out the
density sweep.

Where sparse stops paying: this run has no density sweep.

Results: 5 ok, 1 skipped, 1 wrong.
Of the rivals: scipy wrong on matmul/vec/m9.
Noise is over 10% in 1 of the times. Stop other programs, or use a machine that is not shared, and
run again.
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def spbench(capsys):
    def spbench(*argv):
        try:
            code = main(argv)
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return spbench


def test_tables_of_the_latest_run(spbench):
    append(ROWS)
    code, out, err = spbench("summary")
    assert (code, err) == (0, "")
    assert out.startswith("Run night-2, started 2026-01-02 03:04 UTC\n")
    assert out.partition("\n\n")[2] == TABLES


def test_strict_json_of_chosen_cases(spbench, tmp_path):
    append(ROWS, "elsewhere")
    assert (
        spbench("summary", "--results", "elsewhere", "--cases", "m9$", "--json", "s.json")[0] == 0
    )
    summary = json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail)
    (case,) = summary["sections"][0]["cases"]
    assert (summary["format"], summary["run"], case["case"]) == (1, "night-2", "matmul/vec/m9")
    results = {result["impl"]: result for result in case["results"]}
    assert results["spbench"]["speedup"] == pytest.approx({"dense": 20, "bcoo": 2})
    assert results["spbench"]["metrics"]["peak_bytes"] == 2**20
    assert (results["scipy"]["status"], results["scipy"]["metrics"]) == ("wrong", {})


def test_a_wrong_result_of_ours_exits_1_even_if_a_repeat_passed(spbench):
    append([*ROWS, row("matmul/vec/m9", "spbench", status="wrong", reason="off by 2")])
    code, out, _ = spbench("summary")
    assert code == 1
    assert "50.0 us" not in out
    assert out.endswith("WRONG: spbench on matmul/vec/m9\n")


def test_commits_of_one_run_are_never_compared_with_each_other(spbench):
    append([row("a/b/c", "bcoo", 4.0), row("a/b/c", "spbench", 1.0, commit="fed", dirty=True)])
    _, out, _ = spbench("summary")
    assert "Commit 0123456789 on" in out
    assert "Commit fed with uncommitted edits on" in out
    assert "4.00x" not in out


def test_text_stays_text_and_fits_a_terminal(spbench, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    odd = "[red]:smile:[/x]\x1b]0;title\x07\u202e"
    reason = f"{odd}\r\n" + "word " * 500
    append([*ROWS, row(f"a/{odd}", "bcoo", status="failed", reason=reason, machine=odd)])
    _, out, _ = spbench("summary")
    assert out.count(r"[red]:smile:[/x]\x1b]0;title\x07\u202e") == 4
    assert all(line.isprintable() and len(line) <= 80 for line in out.split("\n"))


def test_a_damaged_file_is_one_warning(spbench, tmp_path):
    append(ROWS)
    (tmp_path / "results/history/cut.parquet").write_bytes(b"PAR1")
    code, out, err = spbench("summary")
    assert (code, err.count("\n")) == (0, 1)
    assert err.startswith("spbench: warning: results/history/cut.parquet is damaged")
    assert TABLES in out


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ((), "required: COMMAND"),
        (("sumary",), "invalid choice"),
        (("summary", "--results", "typo\n"), "no history in typo"),
        (("summary", "--cases", "("), "not a regular expression"),
        (("summary", "--cases", "old"), "Names look like matmul/vec/m10"),
        (("summary", "--json", "no/s.json"), "cannot write to 'no/s.json'"),
    ],
)
def test_a_mistake_gives_one_line_and_exit_2(spbench, argv, message):
    append(ROWS)
    code, out, err = spbench(*argv)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "spbench", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "summary" in done.stdout
    assert imported & {"argparse", "jax", "numpy", "pandas", "pyarrow"} == {"argparse"}


@pytest.mark.slow
def test_an_ascii_pipe_whose_reader_has_left_gives_no_traceback():
    append([row("a/b/é", "bcoo", 1.0)])
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "spbench", "summary"],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
