"""`spbench bench`, with real workers."""

import json
import os
import select
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from sparse_cases import breaking

from spbench.advice.bench import session
from spbench.cli import main
from spbench.harness.scheduler import Scheduler

BANNER = "%%MatrixMarket matrix coordinate integer general\n"
GOOD = "ma matrice é.mtx"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "_PROFILE", replace(session._PROFILE, most_processes=2))
    monkeypatch.setenv("SPBENCH_SUITESPARSE_URL", "unused")
    Path(GOOD).write_text(BANNER + "3 4 3\n1 1 5\n1 4 -2\n3 2 7\n")
    Path("bad.mtx").write_text(BANNER + "3 4 1\n0 1 5\n")


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """Makes workers, but not the command itself, find the given functions in `spbench`."""

    def install(source):
        breaking(tmp_path, source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install


def bench(*arguments):
    try:
        return main(["bench", *arguments])
    except SystemExit as stop:
        return stop.code


def statuses(document="out.json"):
    (matrix,) = json.loads(Path(document).read_text())["matrices"]
    return {c["case"]: {r["impl"]: r["status"] for r in c["results"]} for c in matrix["cases"]}


@pytest.mark.slow
def test_a_bad_file_is_named_and_the_other_is_measured(capsys):
    options = "--cases", "matmul|rows", "--json", "out.json", "--budget", "600"
    assert bench("--columns", "3", "bad.mtx", GOOD, *options) == 2
    out, err = capsys.readouterr()
    assert err.startswith("spbench: bad.mtx, line 3: the row index is 0")
    assert "[1/2] Row sums" in err
    assert "Entries     3, a density of 25%" in out
    assert out.partition(f"Advice for {GOOD}\n")[2].count(" Use ") >= 2
    assert max(map(len, out.splitlines())) <= 80
    assert sorted(os.listdir()) == ["bad.mtx", GOOD, "out.json"]  # noqa: PTH208
    assert list(statuses()) == ["matmul/cols3", "reduce/rows"]
    for found in statuses().values():
        always = ("dense", "segment", "bcoo", "bcsr", "spbench", "prepared", "scipy")
        assert {found[impl] for impl in always} == {"ok"}
    document = json.loads(Path("out.json").read_text())
    assert document["errors"][0]["matrix"] == "bad.mtx"
    first = document["matrices"][0]["cases"][0]["results"][0]
    assert len(first["by_process"]) == 2
    assert first["interval"][0] < first["time"] < first["interval"][1]


@pytest.mark.slow
def test_a_crash_costs_one_implementation_and_a_wrong_result_exits_1(kernels, capsys):
    kernels("def prepare(a): os._exit(3)\ndef sum(a, axis): return -a.todense().sum(axis)")
    assert bench(GOOD, "--cases", "rows", "--json", "out.json", "--budget", "600") == 1
    found = statuses()["reduce/rows"]
    assert (found["prepared"], found["spbench"], found["bcoo"]) == ("failed", "wrong", "ok")
    assert "Do not use spbench on a plain BCOO" in capsys.readouterr().out


@pytest.mark.slow
def test_a_hang_costs_one_implementation_and_is_not_tried_on_more_columns(kernels, monkeypatch):
    kernels("def prepare(a): time.sleep(600)\ndef matmul(a, x): return a @ x")
    tried, ask = [], Scheduler._ask

    def hurried(self, entry, step, method, **options):
        if method == "load" and entry.contender.impl == "prepared":
            tried.append("prepared")
            self._left[entry] = 0.2
        return ask(self, entry, step, method, **options)

    monkeypatch.setattr(Scheduler, "_ask", hurried)
    assert bench(GOOD, "--columns", "1,2", "--cases=mat", "--json=out.json", "--budget=900") == 0
    assert tried.count("prepared") == 1
    for found in statuses().values():
        assert (found["prepared"], found["spbench"], found["dense"]) == ("skipped", "ok", "ok")


@pytest.mark.slow
def test_a_spent_budget_is_named_and_is_no_success(capsys):
    assert bench(GOOD, "--budget", "0.001") == 2
    out, err = capsys.readouterr()
    assert out.count("all         skipped: no time was left for it; raise --budget") == 6
    assert "nothing could be measured" in err


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_no_worker_outlives_the_command(kernels, stop):
    os.mkfifo("busy")
    kernels("def prepare(a):\n    pipe = open('busy', 'w')\n    time.sleep(600)")
    # A background job inherits an ignored SIGINT.
    start = "import signal, spbench.cli; signal.signal(2, signal.default_int_handler); "
    command = [sys.executable, "-c", start + "spbench.cli.main()", "bench", GOOD, "--budget=900"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as parent, Path("busy").open() as busy:
        libraries = [library.path for library in psutil.Process(parent.pid).memory_maps()]
        (worker,) = psutil.Process(parent.pid).children()
        parent.send_signal(stop)
        ended = select.select([busy], [], [], 60)[0]  # The pipe closes with the worker.
        if not ended:
            worker.kill()
        assert ended
        assert not any("jaxlib" in path for path in libraries)
        assert b"Traceback" not in parent.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a matrix FILE"),
        ([GOOD, "data/foo.mtx"], "data/foo.mtx: no such file"),
        (["."], "is a folder"),
        ([GOOD, "--columns", "8", "0"], "'0' is not a whole number"),
        (["--columns", GOOD], "is not a whole number"),
        ([GOOD, "--dtype", "int8"], "invalid choice"),
        ([GOOD, "--cases", "solve"], "The cases are matmul/vec, matmul/cols64, reduce/rows"),
        ([GOOD, "--json", GOOD], "would overwrite the matrix"),
        (["bad.mtx"], "counts from 1"),
    ],
)
def test_a_mistake_is_one_line_before_any_measuring(arguments, message, capsys):
    assert bench(*arguments) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
