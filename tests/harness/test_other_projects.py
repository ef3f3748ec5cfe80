"""Another project's benchmarks, through the commands."""

import json
import os
import re

import psutil
import pytest
from other_project import OtherProject, verdicts
from scratch_repo import git

from spbench import load_history
from spbench.cli import main

pytestmark = pytest.mark.slow

PACKAGE = "src/waves/__init__.py"
WAVES = """
import jax, jax.numpy as jnp
def ripple(x): return jax.lax.fori_loop(0, {steps}, lambda i, y: jnp.sin(x) + 0 * jnp.sin(y), x)
def energy(x): return (x * x).sum()
"""
CASES = """
import numpy as np, waves
from spbench.harness import Case

def cases(profile):
    for name in ("ripple", "energy"):
        inputs = lambda: (np.random.rand(2000).astype(np.float32),)
        yield Case(name, inputs=inputs, impls={"jax": getattr(waves, name)})
"""
TESTS = """
import jax, jax.numpy as jnp, pytest, waves

@pytest.mark.filterwarnings("error")
def test_ripple(benchmark):
    f, x = jax.jit(waves.ripple), jnp.ones(2000)
    def forgetful():
        f(x)
    benchmark(forgetful)

def test_energy(benchmark):
    assert benchmark(jax.jit(waves.energy), jnp.ones(2000)) == 2000
"""
SPARSE_WORDS = re.compile(r"spars|bcoo|dense|matri|segment|\bours\b", re.IGNORECASE)


def test_a_fourfold_slowdown_is_flagged_in_both_forms_and_its_neighbour_is_not(project, capsys):
    suite = {"bench/mine.py": CASES, "bench/test_waves.py": TESTS}
    project.commit(suite | {PACKAGE: WAVES.format(steps=30)})
    project.commit({PACKAGE: WAVES.format(steps=120)})
    project.write({PACKAGE: "raise SystemExit('the working tree')"})
    code, found = project.compare()

    slower = {case for case, verdict in verdicts(found).items() if verdict == "slower"}
    assert (code, slower) == (1, {"ripple", "test_waves.py::test_ripple"})
    assert found["energy", "time"]["evidence"] == "paired"
    assert "profile" in found["test_waves.py::test_ripple", "time"]["explanation"]
    assert main(["comment", str(project.result), "--suite", "bench"]) == 0
    printed = capsys.readouterr().out
    assert "`waves` on `cpu`" in printed
    assert not SPARSE_WORDS.search(printed)

    code, found = project.compare(base="HEAD")
    assert (code, {item["verdict"] for item in found.values()}) == (0, {"unchanged"})
    assert psutil.Process().children() == []


FAULTY = """
import os, time, jax, jax.numpy as jnp, numpy as np
_twice = jax.jit(lambda x: 2 * x)
def fine(x): return _twice(x)
def crash(x): {crash}
def hang(x): {hang}
def fail(x): {fail}
def leak(x): return {leak}(x)
def half(x): return x / {divisor}
def noise(x): return x + np.random.default_rng().random()
{extra}
"""
EACH = """
import jax.numpy as jnp, pytest, waves

@pytest.mark.parametrize("name", ["crash", "hang", "fail", "leak", "fine"])
def test_call(benchmark, name):
    benchmark(getattr(waves, name), jnp.ones(3))

def test_half(benchmark):
    assert benchmark(waves.half, 4.0) == 2
"""
UNCHECKED = """
import numpy as np, waves
from spbench.harness import Case

def cases(profile):
    for name in ("half", "noise"):
        inputs = lambda: (np.float32([1, np.nan]),)
        yield Case(name, inputs=inputs, impls={"jax": getattr(waves, name)})
"""


def test_each_fault_costs_only_its_own_result(project, capsys):
    well = dict.fromkeys(("crash", "hang", "fail"), "return x")
    uses = "from waves import {}\ndef test_it(benchmark): benchmark(int)"
    project.commit(
        project.settings(rest='[tool.spbench]\nsuite = "bench"\ntimeout = 15')
        | {
            PACKAGE: FAULTY.format(**well, leak="_twice", divisor=2, extra="old = 1"),
            "bench/test_each.py": EACH,
            "bench/test_old.py": uses.format("old"),
            "bench/test_new.py": uses.format("new"),
            "bench/test_fatal.py": "import os; os.abort()",
            "bench/typo.py": "def cases(profile):\n    return (",
            "bench/script.py": "raise SystemExit('not a benchmark')",
            "bench/unchecked.py": UNCHECKED,
        }
    )
    ill = {"crash": "os.abort()", "hang": "time.sleep(999)", "fail": "raise KeyError('lost')"}
    leak = "jax.jit(lambda y: 2 * y)"
    project.commit({PACKAGE: FAULTY.format(**ill, leak=leak, divisor=3, extra="new = 1")})
    code, found = project.compare()

    call = "test_each.py::test_call[{}]".format
    assert code == 1
    timed = {case for (case, metric), item in found.items() if metric == "time" and item["pairs"]}
    assert timed == {call("leak"), call("fine"), "noise"}
    assert {case: word for case, word in verdicts(found).items() if case not in timed} == {
        **dict.fromkeys(map(call, ill), "broken"),
        **dict.fromkeys(["test_each.py::test_half", "half", "test_old.py::test_it"], "broken"),
        **dict.fromkeys(["test_fatal.py", "typo.py"], "broken"),
        "test_new.py::test_it": "not-compared",
    }
    for name, words in {"crash": "Aborted", "hang": "timed out", "fail": "KeyError"}.items():
        item = found[call(name), "time"]
        assert words in item["reason"]
        assert re.search(rf'File "waves/__init__.py", line \d+,? in {name}', item["trace"])
        assert "runner" not in item["trace"]
    assert "wrong on head: AssertionError" in found["test_each.py::test_half", "time"]["reason"]
    assert "differs from the base's" in found["half", "time"]["reason"]
    assert "SyntaxError" in found["typo.py", "time"]["reason"]
    assert "test_old.py" in found["test_old.py::test_it", "time"]["trace"]

    counts = found[call("leak"), "compilations"]
    assert (counts["verdict"], counts["base"], counts["head"]) == ("slower", 0, 1)
    assert re.search(r"<lambda>.* every call.*never seen function", counts["reason"])
    assert found[call("fine"), "compilations"]["head"] == 0
    assert "raise KeyError('lost')" in capsys.readouterr().out
    main(["comment", str(project.result)])
    assert "raise KeyError('lost')" in capsys.readouterr().out


def test_each_side_gets_its_own_package_and_dependencies(project, tmp_path, monkeypatch):
    extra = OtherProject(tmp_path / "extra", "extra_for_waves")
    extra.write({"src/extra_for_waves.py": "ONE = 1"})
    extra.publish(tmp_path)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    # Every way in which the working tree could win.
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src"), prepend=os.pathsep)
    rest = '[tool.pytest.ini_options]\npythonpath = ["src"]'
    check = """
        from importlib.metadata import version
        import waves
        def test_version(benchmark):
            assert benchmark(waves.count) == int(version("waves"))
    """
    suite = {
        "src/waves/tests/__init__.py": "",
        "src/waves/tests/test_it.py": "raise SystemExit('the commit has no say in the suite')",
    }
    project.commit(
        project.settings('dynamic = ["version"]', rest) | suite | {PACKAGE: "def count(): return 1"}
    )
    head = "from extra_for_waves import ONE\ndef count(): return 1 + ONE"
    project.commit(
        project.settings('dynamic = ["version"]\ndependencies = ["extra_for_waves"]', rest)
        | {PACKAGE: head}
    )
    project.write({PACKAGE: "def count(): return 0", "src/waves/tests/test_it.py": check})
    _, found = project.compare("--suite", "src/waves/tests")
    assert found["test_it.py::test_version", "time"]["evidence"] == "paired"
    assert "--suite=src/waves/tests" in json.loads(project.result.read_text())["arguments"]
    assert ".asv" not in git(project.root, "status", "--porcelain")


BOX = """
import jax
@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, x): self.x = x
    def tree_flatten(self): sum(range({})); return (self.x,), None
    @classmethod
    def tree_unflatten(cls, _, leaves): return cls(*leaves)
"""
BOXED = """
import threading, jax, numpy as np, waves
from spbench.harness import Case, Implementation

def on_two(x):
    assert jax.device_count() == 2
    return x

def cases(profile):
    ones = lambda: (np.ones(4, np.float32),)
    yield Case("boxed", lambda: (waves.Box(*ones()),), impls={"jax": lambda box: box.x})
    yield Case("devices", ones, impls={"jax": on_two}, devices=2)
    locked = Implementation(lambda lock, x: (x,), abs)
    yield Case("lock", lambda: (threading.Lock(), *ones()), impls={"jax": locked})
"""


def test_a_suite_outside_the_repository_with_inputs_of_every_kind(project, tmp_path):
    (tmp_path / "waves.py").write_text(BOXED)  # Named like the package.
    project.commit({PACKAGE: BOX.format(0)})
    project.commit({PACKAGE: BOX.format(50_000)})
    code, found = project.compare("--suite", str(tmp_path / "waves.py"))
    assert (code, found["boxed", "time"]["verdict"]) == (1, "slower")
    assert found["devices", "time"]["pairs"] and found["lock", "time"]["pairs"]


def test_a_suite_among_the_packages_modules_still_measures_the_commits(project):
    test = "from waves.test_functions import f\ndef test_it(benchmark): assert benchmark(f) == 1"
    module = "src/waves/test_functions.py"  # Named like a test, as in a library of optimisers.
    project.commit({PACKAGE: "", module: "def f(): return 1"})
    project.commit({module: "def f(): return 2"})
    project.write({module: "def f(): return 1", "src/waves/ops_test.py": test})
    code, found = project.compare("--suite", "src/waves")
    assert (code, verdicts(found)) == (1, {"ops_test.py::test_it": "broken"})
    assert "assert benchmark(f) == 1" in found["ops_test.py::test_it", "time"]["trace"]


def test_changed_code_that_is_in_no_wheel_is_measured_with_data_that_git_ignores(project):
    test = "import model\ndef test_it(benchmark): benchmark(model.f, int(open('big/n').read()))"
    settings = project.settings(rest='[tool.spbench]\nsuite = "bench"\ndata = ["big"]')
    files = {".gitignore": "big", "big/n": "999", "bench/test_it.py": test, PACKAGE: ""}
    project.commit(settings | files | {"model.py": "def f(n): sum(range(n))"})
    project.commit({"model.py": "def f(n): sum(range(30 * n))"})
    code, found = project.compare()
    assert (code, verdicts(found)) == (1, {"test_it.py::test_it": "slower"})


CONFTEST = """
import os, pathlib
os.environ["JAX_ENABLE_X64"] = "1"
import jax.numpy as jnp, pytest

@pytest.fixture(scope="session")
def x():
    yield jnp.ones(8)
    pathlib.Path(os.environ["MARK"]).touch()

@pytest.fixture
def quick(benchmark):
    return lambda f: benchmark.pedantic(f, rounds=2, iterations=3)
"""
STYLES = """
import time, jax, jax.numpy as jnp, pytest, waves

@pytest.mark.parametrize("f", [lambda x: x, lambda x: -x], ids=str)
def test_addresses(benchmark, x, f):
    assert benchmark(f, x=x).dtype == "float64"
    assert benchmark.stats.stats.mean > 0

def test_set_up(benchmark):
    def setup():
        time.sleep(0.05)
        return ([1],), {}
    assert benchmark.pedantic(list.pop, setup=setup, rounds=2) == 1

def test_counts(quick):
    calls = []
    quick(lambda: calls.append(None))
    assert len(calls) == 7

class TestInClass:
    def test_recompiles(self, benchmark, x):
        benchmark(lambda: jax.jit(lambda y: waves.energy(y))(x))

def test_compiles_once(benchmark, x):
    def slow_to_trace(x):
        time.sleep(0.3)
        return x + 1
    benchmark(jax.jit(slow_to_trace), x)

@pytest.mark.benchmark(group="whole")
def test_marked(x):
    time.sleep(0.002)

@pytest.mark.skip(reason="not today")
def test_skipped(benchmark): pass

def test_no_benchmark(): assert False
"""


def test_a_run_takes_tests_as_people_write_them_and_speaks_of_their_project(
    project, capsys, monkeypatch
):
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    monkeypatch.setenv("MARK", str(project.root / "torn-down"))
    options = "addopts = \"-n 2 --benchmark-skip -m 'not benchmark' --import-mode=importlib\""
    rest = f'[tool.spbench]\nsuite = "bench"\n[tool.pytest.ini_options]\n{options}'
    project.commit(project.settings(rest=rest) | {PACKAGE: "", "bench/conftest.py": CONFTEST})
    project.write({PACKAGE: WAVES.format(steps=1), "bench/test_styles.py": STYLES})
    assert main(["run"]) == 0

    history = load_history("results")
    history["case"] = history.case.str.removeprefix("test_styles.py::")
    figures = history.pivot(index="case", columns="metric", values="value")
    address = "test_addresses[<function <lambda> at 0x>]"
    assert set(figures.index) - set(figures.time.dropna().index) == {"test_skipped"}
    assert set(figures.index) == {
        *(address, f"{address} #2", "test_set_up", "test_counts", "test_compiles_once"),
        *("TestInClass::test_recompiles", "test_marked", "test_skipped"),
    }
    # Sleeping gives lower bounds, which no busy machine can break.
    assert figures.time["test_marked"] >= 0.002
    assert figures["compile"]["test_compiles_once"] >= 0.3
    assert figures.time["test_compiles_once"] < figures["compile"]["test_compiles_once"]
    assert figures.time["test_set_up"] < figures.time["TestInClass::test_recompiles"]
    assert list(figures.index[figures.compilations > 0]) == ["TestInClass::test_recompiles"]
    assert (set(history.project), set(history.dirty)) == ({"waves"}, {True})
    assert (project.root / "torn-down").exists()

    for command in (["summary"], ["regressions"], ["report", "--out", "site"]):
        assert main(command) == 0
    printed, page = capsys.readouterr().out, (project.root / "site/index.html").read_text()
    assert printed.count("on every call") == 2
    assert "<h1>waves report" in page
    assert not SPARSE_WORDS.findall(printed + page)


def test_a_broken_conftest_is_the_result_of_its_tests(project, capsys, monkeypatch):
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    suite = {"bench/conftest.py": "import no_such_helper", "bench/test_waves.py": TESTS}
    project.commit(suite | {PACKAGE: WAVES.format(steps=1), "bench/mine.py": CASES})
    assert main(["run", "--cases", "energy|test"]) == 1
    assert "import no_such_helper" in capsys.readouterr().out
    times = load_history("results").query("metric == 'time'")
    assert dict(zip(times.case, times.status, strict=True)) == {
        "energy": "ok",
        "test_waves.py": "failed",
    }


def test_versions_outlast_unseeded_data_and_new_parameters(project):
    from spbench.harness.run import working_tree
    from spbench.harness.settings import find_project
    from spbench_runner.profiles import PROFILES

    def versions(sizes, body):
        test = f"""
            import numpy as np, pytest
            X = np.random.default_rng().random(3), __file__
            @pytest.mark.parametrize("n", {sizes})
            def test_a(benchmark, n): benchmark(np.tile, X, n)
            def test_b(benchmark): {body}
        """
        project.write({"bench/test_it.py": test})
        found = working_tree(
            find_project(project.root), PROFILES["smoke"], print
        ).contenders.values()
        return {each.case.rpartition(":")[2]: each.version for each in found}

    unseeded = """
        import numpy as np
        from spbench.harness import Case
        X = np.random.default_rng().random(3)
        def cases(profile): yield Case("c", inputs=lambda: (X,), impls={"abs": abs})
    """
    project.commit({PACKAGE: "", "bench/mine.py": unseeded})
    before, after = versions([1], "benchmark(abs, 1)"), versions([1, 2], "benchmark(abs, 2)")
    assert {case for case in before if before[case] != after[case]} == {"test_b"}
