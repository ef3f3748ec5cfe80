"""A version changes when what is measured changes, and only then."""

import os
import shutil
import sys
from itertools import count

import pytest
from sparse_cases import DEFAULT, ROOT, SMOKE

from spbench.harness.project import Project
from spbench.harness.sides.side import in_place
from spbench.harness.worker import Worker
from spbench_runner.loaders.sources import find_sources
from spbench_runner.loaders.suite import Folders, Suite

CASE = "matmul/cols64/stencil-small"
ALL = {"plain", "dense", "bcoo", "bcsr", "spbench", "prepared", "segment", "scipy", "mkl", "torch"}
_copies = count()


def versions(pattern, suite=ROOT / "benchmarks", profile=SMOKE):
    side = in_place(Project(suite.parent, "spbench", suite))
    side.sources = find_sources(suite) if profile is DEFAULT else ["matmul.py"]
    with Worker(side, profile) as worker:
        found = worker.request("contenders", raw=True, versions=pattern)
    return {(each["case"], each["impl"]): each["version"] for each in found if each["version"]}


@pytest.fixture(scope="module")
def before():
    return versions(CASE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("restarted", "file", "old", "new"),
    [
        (set(), "common/inputs.py", "    a = source()\n", "    # Note.\n\n    a = (source())\n"),
        (set(), "common/inputs.py", "The matrix as float32", "Reworded"),
        (set(), "common/inputs.py", "some values are not finite", "reworded"),
        (set(), "common/inputs.py", "(source: Source)", "(source: object)"),
        (set(), "common/inputs.py", "power_law, 1500", "power_law, 1501"),
        (set(), "common/impls.py", "tidy", "renamed"),
        (set(), "common/impls.py", "_on_device", "_renamed"),
        (set(), "matmul.py", "spbench.matmul(x, a)", "x @ a"),
        (set(), "matmul.py", ', "mkl": mkl.product()', ""),
        (ALL, "common/inputs.py", "stencil_2d, 32", "stencil_2d, 33"),
        (ALL, "common/inputs.py", "np.float32(0.5)", "np.float32(0.25)"),
        (ALL, "matmul.py", "1, (64,)", "1, (32,)"),
        ({"spbench", "prepared"}, "common/impls.py", "spbench.matmul(a, x)", "a @ x"),
        ({"bcsr"}, "common/impls.py", "indices_sorted=True", "indices_sorted=False"),
    ],
)
def test_an_edit_restarts_only_the_series_it_reaches(tmp_path, before, restarted, file, old, new):
    path = shutil.copytree(ROOT / "benchmarks", tmp_path / "moved") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    after = versions(CASE, tmp_path / "moved")
    assert {name[1] for name in after if after[name] != before[name]} == restarted


@pytest.mark.slow
def test_an_edit_to_a_generator_restarts_the_series(tmp_path, monkeypatch, before):
    edit = "import spbench.matrices as m; m.stencil_2d.__kwdefaults__['seed'] = 1"
    (tmp_path / "sitecustomize.py").write_text(edit)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert set(versions(CASE).values()).isdisjoint(before.values())


TEMPLATE = """
import dataclasses, enum, functools, re, types
import jax, jax.numpy as jnp, numpy as np, scipy.sparse as sp
from jax.sharding import PartitionSpec as P
from spbench.harness import Case

Mode = enum.Enum("Mode", "A B")
SETTING = {}
def cases(profile):
    yield Case("case", lambda: (), impls={{"uses": lambda: SETTING, "other": lambda: 0}})
"""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("np.arange(5000)", "np.where(np.arange(5000) == 2500, 0, np.arange(5000))"),
        ("np.zeros(4, np.int32)", "np.zeros(4, np.float32)"),
        ("np.zeros((2, 3))", "np.zeros((3, 2))"),
        ("jnp.ones(2)", "jnp.zeros(2)"),
        ("sp.eye_array(3, format='csr')", "sp.eye_array(3, k=1, format='csr')"),
        ("np.dtype('f4')", "np.dtype('f8')"),
        ("jnp.float32", "jnp.bfloat16"),
        ("np.float32(1)", "np.float64(1)"),
        ("range(3)", "range(4)"),
        ("slice(3)", "slice(4)"),
        ("P('x', None)", "P(None, 'x')"),
        ("{'a', 'b'}", "{'a', 'c'}"),
        ("{'a': 1}", "{'a': 2}"),
        ("Mode.A", "Mode.B"),
        ("jax.lax.Precision.HIGH", "jax.lax.Precision.DEFAULT"),
        ("types.SimpleNamespace(n=1)", "types.SimpleNamespace(n=2)"),
        ("re.compile('a')", "re.compile('b')"),
        ("jnp.sin", "jnp.cos"),
        ("jax.jit(lambda x: x + 1)", "jax.jit(lambda x: x + 2)"),
        ("functools.partial(jnp.sum, axis=0)", "functools.partial(jnp.sum, axis=1)"),
    ],
)
def test_a_version_follows_any_value_that_the_code_refers_to(tmp_path, monkeypatch, one, other):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("gc.freeze", lambda: None)

    def with_setting(setting):
        path = tmp_path / f"suite_{next(_copies)}" / f"cases_{next(_copies)}.py"
        path.parent.mkdir()
        path.write_text(TEMPLATE.format(setting))
        (suite := Suite(SMOKE)).load(Folders(str(path), [path.name], [str(path)]), lambda _: None)
        return {each.impl: each.version for each in suite.contenders(versions="")}

    first, again, changed = map(with_setting, (one, one, other))
    assert first == again
    assert first["uses"] != changed["uses"]
    assert first["other"] == changed["other"]


def test_a_files_version_follows_its_bytes_and_not_its_folder(tmp_path, monkeypatch):
    def version(folder, value):
        (tmp_path / folder).mkdir()
        text = f"%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 {value}\n"
        (tmp_path / folder / "m.mtx").write_text(text)
        monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path / folder))
        return versions("matmul/vec/m$")["matmul/vec/m", "spbench"]

    assert version("a", 2) == version("b", 2) != version("c", 3)


@pytest.mark.slow
def test_no_two_cases_share_a_version():
    ours = [x for (_, impl), x in versions("", profile=DEFAULT).items() if impl == "spbench"]
    assert len(set(ours)) == len(ours) > 40
