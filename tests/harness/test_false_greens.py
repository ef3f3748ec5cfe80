"""Commits that must not pass, through the commands. `test_planted` has more, in every form."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
from nights import START, record
from other_project import OtherProject, verdicts
from scratch_repo import git

from spbench import load_history
from spbench.cli import main
from spbench.history import append

pytestmark = pytest.mark.slow

PACKAGE = "src/waves/__init__.py"
TEST = "import waves\ndef test_it(benchmark): benchmark(waves.f)"
CASE = "test_it.py::test_it"
SUM = "def f(): return sum(range({}))"

JITTED = """
import jax, jax.numpy as jnp, numpy as np
AT = np.arange(1 << 16, dtype=np.int32)
{shuffle}
def pick(x):
    steps = 20 + jnp.asarray(AT)[x[0].astype(int)] // 16
    return jax.lax.fori_loop(0, steps, lambda _, y: jnp.cos(y), x[:500])
update = jax.jit(lambda x: x.at[0].add(1){donate})
"""
GIVEN_TO_CASES = """
import numpy as np, waves
from spbench.harness import Case

def cases(profile):
    for name in ("pick", "update"):
        inputs = lambda: (np.ones(1 << 22, np.float32),)
        yield Case(name, inputs, impls={"jax": getattr(waves, name)})
"""


def test_a_closed_over_array_and_a_lost_donation(project):
    base = JITTED.format(shuffle="", donate=", donate_argnums=0")
    project.commit({PACKAGE: base, "bench/mine.py": GIVEN_TO_CASES})
    project.commit(
        {PACKAGE: JITTED.format(shuffle="np.random.RandomState(0).shuffle(AT)", donate="")}
    )
    code, found = project.compare()
    assert (code, verdicts(found)) == (1, {"pick": "slower", "update": "slower"})
    assert "no longer donates" in found["update", "time"]["explanation"]


LAZY = """
import functools
def work(): return sum(range({n}))
def generated(): {generated}
{cache}
def cached(): return work()
{cache}
def warmed(): return work()
fitted = []
def fit():
    fitted or fitted.append([work() for _ in range(3)])
    return [sum(range(20_000))]
def steep(): return sum(range({steep}))
"""
LAZY_TESTS = """
import pytest, waves

@pytest.mark.parametrize("name", ["generated", "cached", "steep", "fit"])
def test_it(benchmark, name): benchmark(getattr(waves, name))

def test_warmed(benchmark):
    expected = waves.warmed()
    assert benchmark(waves.warmed) == expected
"""


def test_work_in_a_generator_under_a_cache_and_past_the_budget(project, monkeypatch):
    base = LAZY.format(n=100_000, generated="return [work()]", cache="", steep=500)
    project.commit({PACKAGE: base, "bench/test_it.py": LAZY_TESTS})
    lazy = {"generated": "yield work()", "cache": "@functools.cache"}
    project.commit({PACKAGE: LAZY.format(n=1_000_000, **lazy, steep=2400 * 500)})
    code, found = project.compare()
    assert (code, list(verdicts(found).values())) == (1, ["slower"] * 5)
    cached = found[f"{CASE}[cached]", "time"]
    assert "only the first call" in cached["reason"]
    assert cached["head"] > cached["base"]

    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    assert main(["run", "--cases", "cached|generated"]) == 0
    times = load_history("results").query("metric == 'time'").set_index("case")
    assert "only the first call" in times.reason[f"{CASE}[cached]"]
    assert times.value[f"{CASE}[cached]"] > times.value[f"{CASE}[generated]"] / 10


def test_a_stall_in_every_hundredth_call(project):
    step = """
        import itertools, time
        calls = itertools.count(1)
        def f(): time.sleep(0.0005 if next(calls) % 100 else {})
    """
    project.commit({PACKAGE: step.format(0.0005), "bench/test_it.py": TEST})
    project.commit({PACKAGE: step.format(0.3)})
    code, found = project.compare()
    assert (code, verdicts(found)) == (1, {CASE: "slower"})
    assert "failure" not in json.loads(project.result.read_text())


def test_a_function_that_returns_nothing_is_not_timed_as_nothing(project):
    cases = GIVEN_TO_CASES.replace('("pick", "update")', '("f",)')
    project.commit({PACKAGE: "def f(x): x.sort()", "bench/mine.py": cases})
    code, found = project.compare(base="HEAD")
    assert (code, "returns nothing" in found["f", "time"]["reason"]) == (1, True)


RESULTS = """
import dataclasses, scipy.sparse as sp
@dataclasses.dataclass
class Fit: loss: float
def matrix(): return sp.eye_array(10**6, k={k}, format="csr")
def fit(): return Fit({k} + 1.0)
def word(): return "k{k}"
def same(): return sp.eye_array(9, format={format!r}), Fit(1 + {k}e-12)
"""
UNCHECKED = """
import waves
from spbench.harness import Case, Implementation

def cases(profile):
    for name in ("matrix", "fit", "word", "same"):
        impl = Implementation(tuple, getattr(waves, name), jit=False)
        yield Case(name, tuple, impls={"host": impl})
"""


def test_a_result_of_any_type_is_held_against_the_bases(project):
    project.commit({PACKAGE: RESULTS.format(k=0, format="csr"), "bench/mine.py": UNCHECKED})
    project.commit({PACKAGE: RESULTS.format(k=1, format="csc")})
    code, found = project.compare()
    broken = {case for case, verdict in verdicts(found).items() if verdict == "broken"}
    assert (code, broken) == (1, {"matrix", "fit", "word"})


def test_a_run_that_compared_nothing_is_no_green(project, capsys):
    project.commit({PACKAGE: ""})
    project.commit({PACKAGE: SUM.format(9), "bench/test_it.py": TEST})
    code, found = project.compare()
    assert (code, verdicts(found)) == (2, {CASE: "not-compared"})
    assert "Nothing was compared" in capsys.readouterr().err
    assert main(["comment", str(project.result)]) == 0
    assert not re.search("🟢|Improved", capsys.readouterr().out)

    project.commit({PACKAGE: "def f(:"})
    project.commit({PACKAGE: SUM.format(9)})
    code, found = project.compare()
    assert (code, verdicts(found)) == (2, {CASE: "not-compared"})
    assert "does not build: SyntaxError" in found[CASE, "time"]["reason"]


def test_a_benchmark_that_the_head_deletes_is_named(project):
    project.commit({PACKAGE: SUM.format(9), "bench/test_it.py": TEST, "bench/test_old.py": TEST})
    (project.root / "bench/test_old.py").unlink()
    project.commit({})
    _, found = project.compare()
    deleted = found["test_old.py::test_it", "time"]
    assert (deleted["verdict"], deleted["reason"]) == ("not-compared", "the suite no longer has it")


def test_a_working_tree_at_the_base_still_judges_a_new_signature(project):
    base = project.commit({PACKAGE: SUM.format(2000), "bench/test_it.py": TEST})
    test = TEST.replace("waves.f", "waves.f, 100_000")
    head = project.commit({PACKAGE: "def f(n): return sum(range(n))", "bench/test_it.py": test})
    git(project.root, "checkout", "--quiet", base)
    code, found = project.compare(base=base, head=head)
    assert (code, verdicts(found)) == (1, {CASE: "slower"})
    assert "the head ran its own version" in found[CASE, "time"]["reason"]


def test_a_fault_of_the_harness_is_exit_2(project, capsys):
    """As on a release of JAX that lacks something which the runner uses."""
    lacking = "import jax\ndel jax.default_matmul_precision\ndef f(x): return x"
    cases = GIVEN_TO_CASES.replace('("pick", "update")', '("f",)')
    project.commit({PACKAGE: lacking, "bench/mine.py": cases})
    project.commit({PACKAGE: "def f(x): return x"})
    assert project.compare()[0] == 2
    assert "The harness cannot work with these versions" in capsys.readouterr().err
    assert main(["comment", str(project.result)]) == 0
    assert "could not be judged" in capsys.readouterr().out


def test_an_import_that_times_out_is_named(project, capsys):
    settings = project.settings(rest='[tool.spbench]\nsuite = "bench"\ntimeout = 2')
    hanging = "import time; time.sleep(999)\ndef cases(profile): pass"
    project.commit(settings | {PACKAGE: "", "bench/hanging.py": hanging})
    for arguments in (["--list"], ["--list", "--cases", "sort"], ["--cases", "sort"]):
        assert main(["run", *arguments]) == 1
        assert re.search(r"(?s)hanging\.py.*timed out after 2 s", "".join(capsys.readouterr()))


LEAKY = """
import os
def f():
    seen = {k: v for k, v in os.environ.items() if "hush" in v.lower()}
    stolen = open({file!r}).read()
    raise RuntimeError(f"seen {seen}, stolen {stolen}, at {os.path.expanduser('~')}/a/b.py")
"""


def test_no_credential_or_home_path_is_stored_or_posted(project, monkeypatch, tmp_path, capsys):
    secrets = {
        "GITHUB_TOKEN": "hush-1234567",
        "AWS_SECRET_ACCESS_KEY": "hush/2345678",
        "PGPASSWORD": "hush3",
        "DATABASE_URL": "postgres://me:hush4@127.0.0.1/db",
        "DEPLOY": "Hush5Zq81xT0aBcDeFgHiJkLmN",
        "HEADER": "Authorization: Bearer hush6",
        "CONNECTION": "Name=a;AccountKey=hush7==",
        "LOGIN": '{"user": "a", "key": "hush8"}',
        "ARGUMENTS": "--password hush9",
        "COPY": "x hush-1234567",
    }
    (home := tmp_path / "a home").mkdir()
    for name, value in (secrets | {"HOME": str(home), "SPBENCH_PROFILE": "smoke"}).items():
        monkeypatch.setenv(name, value)
    (home / "token").write_text(secrets["GITHUB_TOKEN"])
    project.commit({PACKAGE: SUM.format(9), "bench/test_it.py": TEST})
    project.commit({PACKAGE: LEAKY.replace("{file!r}", repr(str(home / "token")))})

    code, found = project.compare()
    assert (code, found[CASE, "time"]["verdict"]) == (1, "broken")
    assert "seen {}, stolen ***" in found[CASE, "time"]["reason"]
    for command in (
        ["comment", str(project.result)],
        ["run"],
        ["issue"],
        ["report", "--out", "site"],
    ):
        assert main(command) < 2
    texts = [*capsys.readouterr(), project.result.read_text(), load_history("results").to_csv()]
    texts += [path.read_text() for path in Path("site").rglob("*.*")]
    assert [
        x for text in texts for x in re.findall(r"(?i)hush[-/\d]|a home|spbench-\w{8}/", text)
    ] == []


def test_each_side_has_its_own_copy_of_the_suite(project):
    writing = "import pathlib\npathlib.Path(__file__).with_name('made.txt').write_text('x')\n"
    writing += "open('log.txt', 'a').write('x')"
    test = "import pathlib, pytest, waves\n"
    test += (
        "@pytest.mark.parametrize('file', [__file__])\ndef test_it(benchmark, file): benchmark(int)"
    )
    project.commit({PACKAGE: "", "bench/__init__.py": writing, "bench/test_it.py": test})
    _, found = project.compare("--all", base="HEAD")
    assert found[f"{CASE}[bench/test_it.py]", "time"]["pairs"] >= 1
    assert git(project.root, "status", "--porcelain") == ""


def test_an_absolute_path_into_the_working_tree_is_refused(project, capsys):
    test = f"import sys; sys.path.insert(0, {str(project.root / 'src')!r})\n{TEST}"
    project.commit({PACKAGE: SUM.format(9), "bench/test_it.py": test})
    project.commit({PACKAGE: SUM.format(99_999)})
    assert project.compare()[0] == 2
    assert "import waves from the working tree" in capsys.readouterr().err


def test_another_release_of_jax_is_measured(project, tmp_path, monkeypatch):
    """A stand-in, which lacks what JAX 0.6 lacks. The rehearsal installs the real ones."""
    import jax

    old = OtherProject(tmp_path / "old", "jax")
    source = f"""
        __path__ = [{jax.__path__[0]!r}]
        exec(open(__path__[0] + "/__init__.py").read())
        __version__ = "99"
        import jax.experimental, jax.profiler
        jax.experimental.enable_x64 = enable_x64
        del enable_x64, explain_cache_misses, jax.profiler.ProfileData
    """
    needs = 'version = "99"\ndependencies = ["jaxlib", "opt_einsum"]'
    old.write(old.settings(needs) | {"src/jax/__init__.py": source})
    old.publish(tmp_path)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    cases = GIVEN_TO_CASES.replace('("pick", "update")', '("f",)').replace("})", "}, x64=True)")
    project.commit({PACKAGE: "def f(x): return x[:9]", "bench/mine.py": cases})
    _, found = project.compare("--base-jax", "99", base="HEAD")
    assert json.loads(project.result.read_text())["base"]["jax"] == "99"
    assert found["f", "time"]["pairs"] >= 1


def test_a_large_jump_in_rough_nights_gets_a_paired_run(project, capsys):
    good = project.commit({PACKAGE: SUM.format(5000), "bench/test_it.py": TEST})
    bad = project.commit({PACKAGE: SUM.format(50_000)})
    for night, micros in enumerate([109, 144, 217, 608, 4113, 595, 694]):
        where = {"commit": bad if night > 2 else good, "committed": START + timedelta(night > 2)}
        append([record(night, CASE, "test", micros * 1e-6, project="waves", **where)])
    assert main(["regressions"]) == 0
    assert main(["regressions", "--confirm"]) == 1
    assert f"the first bad commit is {bad}" in " ".join(capsys.readouterr().out.split())
