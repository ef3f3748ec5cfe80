"""What every command does with a mistake, a full disk, Ctrl-C and a rival process."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from nights import record, stepping

from spbench.cli import main
from spbench.harness import run
from spbench.history import append
from spbench.report.site import folder


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    Path("file").write_text("earlier")
    append(stepping("matmul/vec/a", "spbench"))


def code_of(arguments):
    try:
        return main(arguments)
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize(
    "line",
    [
        "ingest ~nobody-at-all/x",
        "ingest results --results file",
        "regressions --cases a{99999999999999999999}",
        "regressions --json " + "x" * 300,
        "calibrate --json file/x",
        "report --out file/x",
        "comment results",
        "run --unknown",
        "run --cases (",
        "run --results file",
    ],
)
def test_a_mistake_is_one_line_before_any_work(line, capsys):
    assert code_of(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)


@pytest.mark.slow
def test_ctrl_c_ends_the_suite_quietly(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "run_batch", interrupt)
    assert main(["run", "--cases", "matmul/vec/stencil"]) == 130
    assert capsys.readouterr().err == "Measuring 1 case: 0%\n"


@pytest.mark.slow
def test_a_value_error_from_a_library_is_shown_as_a_bug(monkeypatch, capsys):
    monkeypatch.setattr(run, "run_batch", lambda *_: np.ones(2) + np.ones(3))
    assert main(["run", "--cases", "matmul/vec"]) == 2
    assert "Traceback" in capsys.readouterr().err


def test_a_full_disk_keeps_the_earlier_json(capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        code = main(["regressions", "--json", "file"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (code, Path("file").read_text()) == (2, "earlier")
    assert "file: File too large" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["file", "results"]


def test_json_is_written_through_a_link():
    Path("link").symlink_to("file")
    assert main(["regressions", "--json", "link"]) == 1
    assert json.loads(Path("file").read_text())["failing"]


def test_ingest_names_damage_in_the_history_that_it_adds_to(capsys):
    Path("results/history/cut.parquet").write_bytes(b"PAR1")
    append([record(99, "a", "spbench", 1.0)], "other")
    assert main(["ingest", "other"]) == 0
    assert "cut.parquet is damaged" in capsys.readouterr().err


def test_summary_shows_a_metric_that_has_no_column(capsys):
    append([record(99, "io.track_hits", "asv", 42.0, metric="value", unit="hits")])
    assert main(["summary"]) == 0
    assert "value: 42 hits" in capsys.readouterr().out


def test_reports_into_one_folder_take_turns():
    def write(n):
        files = {f"{n}-{k}.js": f"{n}-{k}".encode() for k in range(40)}
        folder.write(Path("site"), folder._SIGNATURE, files)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    scripts = list(Path("site").rglob("*.js"))
    assert [path.read_text() for path in scripts] == [path.stem for path in scripts]
    assert len(scripts) == 40
