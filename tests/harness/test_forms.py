"""Suites as other projects write them: for asv, google_benchmark and pytest, or as a script."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from other_project import verdicts

from spbench import load_history
from spbench.cli import main

pytestmark = pytest.mark.slow

PACKAGE = "src/waves/__init__.py"


def measured(monkeypatch, *arguments, code=0):
    """The history's rows, by case without its file, and by metric or own number."""
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    assert main(["run", *arguments]) == code
    rows = load_history("results").itertuples()
    return {
        (x.case.rpartition("::")[2], x.impl if x.metric == "value" else x.metric): x for x in rows
    }


def statuses(rows):
    return {case: row.status for (case, _), row in rows.items()}


ASV = """
import os, pathlib, time
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark, skip_for_params
import jax.numpy as jnp

class Sizes:
    params = [[1, 2], ["a"]]
    def setup(self, n, name):
        if n == 2:
            raise NotImplementedError
        time.sleep(0.05)
        self.items = [n]
    def time_pop(self, n, name):
        self.items.pop()
    def teardown(self, n, name):
        pathlib.Path(os.environ["MARKS"], "teardown").touch()

class Cached:
    def setup_cache(self):
        with pathlib.Path(os.environ["MARKS"], "cache").open("a") as file:
            file.write("x")
        pathlib.Path("number").write_text("7")
        return 0.003
    def time_sleep(self, seconds):
        time.sleep(seconds)
    def track_number(self, seconds):
        return -int(pathlib.Path("number").read_text())
    track_number.unit = "steps"

def timeraw_sleep():
    return "time.sleep(0.02)", "import time; time.sleep(0.1)"

def peakmem_ones():
    jnp.ones(2**23)

@skip_benchmark
def time_never(): raise SystemExit

def time_not_here(): raise SkipNotImplemented("not here")

@skip_for_params([(1,)])
def time_not_one(n): raise SystemExit
time_not_one.params = [1]
"""


def test_an_asv_suite_runs_as_under_asv(project, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("MARKS", str(tmp_path))
    heir = "from . import kinds\nclass Heir(kinds.Sizes): params = [[3], ['b']]"
    files = {"bench/kinds.py": ASV, "bench/heir.py": heir, "bench/__init__.py": ""}
    files["bench/test_both.py"] = "def time_one(): pass\ndef test_other(benchmark): benchmark(int)"
    project.commit(files | {PACKAGE: "", "asv.conf.json": '{"benchmark_dir": "bench"}'})
    rows = measured(monkeypatch)
    ok = ["Sizes.time_pop[1, 'a']", "Heir.time_pop[3, 'b']", "timeraw_sleep", "peakmem_ones"]
    ok += ["Cached.time_sleep", "Cached.track_number", "time_one", "test_other"]
    skipped = ["Sizes.time_pop[2, 'a']", "time_not_here", "time_not_one[1]"]
    assert statuses(rows) == dict.fromkeys(ok, "ok") | dict.fromkeys(skipped, "skipped")
    # Sleeping gives lower bounds, which no busy machine can break.
    assert rows["timeraw_sleep", "time"].value >= 0.02
    assert rows[ok[0], "time"].value < rows["Cached.time_sleep", "time"].value
    assert rows["peakmem_ones", "peak_bytes"].value > 2**24
    number = rows["Cached.track_number", "benchmark"]
    assert (number.metric, number.value, number.unit) == ("value", -7, "steps")
    assert (tmp_path / "cache").read_text() == "x" and (tmp_path / "teardown").exists()
    for command in (["summary"], ["regressions"], ["report", "--out", "site"]):
        assert main(command) == 0
    assert "-7 steps" in capsys.readouterr().out


GOOGLE_OPTIONS = """
import google_benchmark as benchmark
from google_benchmark import option

def registered(name, *options):
    def function(state):
        state.skip_with_error("only listed")
    for each in reversed(options):
        function = each(function)
    benchmark.register(function, name=name)

registered("a", option.range(3, 600), option.unit(benchmark.kMillisecond))
registered("b", option.range_multiplier(2), option.range(start=-5, limit=8))
registered("c", option.arg_names(["x", "y"]), option.args([1, 2]), option.args_product([[3], [5]]))
registered("d", option.dense_range(0, 10, 5), option.arg(7), option.arg_name("n"))
registered("e", option.ranges([(1, 9), (0, 2)]), option.range_pair(20, 70, 4, 4))
if __name__ == "__main__":
    benchmark.main()
"""


@pytest.mark.skipif(not find_spec("google_benchmark"), reason="it has no wheel for this platform")
def test_google_benchmarks_have_the_arguments_that_the_real_library_gives(project, capsys):
    project.commit({PACKAGE: "", "bench/options.py": GOOGLE_OPTIONS})
    command = [sys.executable, "bench/options.py", "--benchmark_list_tests"]
    wanted = subprocess.check_output(command, text=True).split()
    assert main(["run", "--list"]) == 0 and len(wanted) > 30
    assert sorted(capsys.readouterr().out.split()) == sorted(f"options.py::{x}" for x in wanted)


GOOGLE = """
import time, google_benchmark as benchmark, jax

@benchmark.register
@benchmark.option.arg(3)
def sleeps(state):
    with jax.disable_jit():
        while state:
            time.sleep(state.range(0) / 1000)
            state.counters["naps"] += 2
    state.counters["rate"] = benchmark.Counter(5, benchmark.Counter.kIsRate)

@benchmark.register
def pauses(state):
    assert not jax.config.jax_disable_jit
    while state.keep_running:
        state.pause_timing()
        time.sleep(0.02)
        state.resume_timing()
        state.set_iteration_time(9)

@benchmark.register
@benchmark.option.use_manual_time()
def says(state):
    while state:
        state.set_iteration_time(0.25)

@benchmark.register
@benchmark.option.iterations(1)
def once(state):
    items = [1]
    while state:
        items.pop()

@benchmark.register
def needs_devices(state):
    state.skip_with_error("requires 8 devices")

if __name__ == "__main__":
    benchmark.register(pauses, name="late")
"""


def test_google_benchmarks_pause_count_and_skip(project, monkeypatch):
    project.commit({PACKAGE: "", "bench/loops_test.py": GOOGLE})
    rows = measured(monkeypatch)
    ok = dict.fromkeys(["sleeps/3", "pauses", "says", "once", "late"], "ok")
    assert statuses(rows) == ok | {"needs_devices": "skipped"}
    assert rows["pauses", "time"].value < rows["sleeps/3", "time"].value
    assert rows["sleeps/3", "time"].value >= 0.003 and rows["says", "time"].value >= 0.25
    assert (rows["sleeps/3", "naps"].value, rows["sleeps/3", "rate"].value) == (2, 5)


def test_what_a_google_benchmark_does_while_paused_fails_nothing(project):
    loop = "while state: state.pause_timing(); waves.f(); state.resume_timing(); time.sleep(0.02)"
    suite = (
        f"import google_benchmark, time, waves\n@google_benchmark.register\ndef a(state):\n {loop}"
    )
    project.commit({"bench/a.py": suite, PACKAGE: "f = int"})
    project.commit({PACKAGE: "import time\ndef f(): time.sleep(0.15)"})
    assert project.compare()[0] == 0


PYTEST = """
import time, unittest, jax, jax.numpy as jnp, pytest, waves

@pytest.mark.benchmark
class TestOldStyle(unittest.TestCase):
    def test_unit(self): pass

def test_asks(request): request.getfixturevalue("benchmark")(int)

def test_codspeed(codspeed_benchmark):
    assert codspeed_benchmark.pedantic(abs, args=(-1,), warmup_rounds=1) == 1

@pytest.mark.codspeed_benchmark
def test_marked(): pass

@pytest.mark.benchmark(max_rounds=3)
def test_with_codspeeds_options(benchmark): benchmark(int)

def test_slow_rounds(benchmark):
    calls = []
    benchmark.pedantic(lambda: calls.append(time.sleep(0.21)), setup=list, rounds=20)
    assert len(calls) == 1

def test_donates(benchmark):
    benchmark(jax.jit(lambda x: x + 1, donate_argnums=0), jnp.ones(3))

def test_hooked(benchmark):
    with pytest.raises(TypeError):
        waves.typed("text")
    benchmark(waves.typed, 1)

def test_deselected(benchmark): raise SystemExit
def test_ignored(benchmark): raise SystemExit
"""
PYTEST_SETTINGS = """
[tool.spbench]
suite = "bench"
pytest = ["-k", "not deselected"]
ignore = ["test_ignored"]
[tool.pytest.ini_options]
addopts = "--strict-markers --jaxtyping-packages=waves,checker.checked -k nothing"
python_files = ["speed_*.py"]
python_functions = ["test_*", "bench_*"]
pythonpath = ["."]
"""
CHECKER = """
import functools
def checked(f):
    @functools.wraps(f)
    def call(x):
        if not isinstance(x, int): raise TypeError
        return f(x)
    return call
"""


def test_pytest_suites_run_under_their_own_settings_and_hooks(project, monkeypatch):
    files = {
        "bench/benchmark_cpu.py": PYTEST,
        "bench/speed_a.py": "def bench_it(benchmark): benchmark(int)",
    }
    files |= {"bench/tool.py": "def run(benchmark): pass\nraise SystemExit", "checker.py": CHECKER}
    project.commit(
        project.settings(rest=PYTEST_SETTINGS) | files | {PACKAGE: "def typed(x: int): pass"}
    )
    rows = measured(monkeypatch, code=1)
    ok = ["unit", "asks", "codspeed", "marked", "with_codspeeds_options", "slow_rounds", "hooked"]
    wanted = {f"test_{name}": "ok" for name in ok} | {"bench_it": "ok", "test_donates": "failed"}
    assert statuses(rows) == wanted
    assert "pedantic(setup=" in rows["test_donates", "time"].reason


SCRIPT = """
import os, time
os.environ["JAX_ENABLE_X64"] = "1"
import jax, jax.numpy as jnp, waves

def time_it(f):
    assert jnp.ones(1).dtype == "float64"
    f(jnp.ones(3))

def slow_to_trace(x):
    time.sleep(0.5)
    return waves.f(x)

if __name__ == "__main__":
    time_it(jax.jit(slow_to_trace))
    time.sleep(waves.SECONDS)
"""


def test_a_script_is_one_case_with_its_compiling_apart(project, quick_alarms):
    module = "import jax.numpy as jnp\nSECONDS, f = {}, jnp.{}"
    project.commit({"slow.py": SCRIPT, PACKAGE: module.format(0.02, "sin")})
    project.commit({PACKAGE: module.format(0.4, "sort")})
    code, found = project.compare("--suite", "slow.py")
    assert (code, verdicts(found)) == (1, {"slow.py": "slower"})
    assert {metric for _, metric in found} == {"time", "compile", "trace", "import", "peak_bytes"}
    assert "+1 sort" in found["slow.py", "time"]["explanation"]


def test_a_script_that_fails_or_does_nothing_is_never_green(project, monkeypatch, capsys):
    project.commit({"idle.py": "def main(): print()", "ill.py": "print()\n{}['lost']", PACKAGE: ""})
    assert main(["run", "--suite", "idle.py"]) == 2
    assert "KeyError" in measured(monkeypatch, "--suite", "ill.py", code=1)["ill.py", "time"].reason
    assert 'File "ill.py", line 2' in capsys.readouterr().out
