"""The shape of the package: who may import whom, and what each part loads."""

import ast
import os
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "spbench"
UNDER_TEST = ["kernels", "transforms", "jacobians"]
SPARSE = [*UNDER_TEST, "matrices"]
ORDERS = {
    "spbench": [
        "errors",
        *SPARSE,
        "lineax",
        "stats",
        "history",
        "harness",
        "advice",
        "report",
        "cli",
    ],
    "spbench.kernels": ["promotion", "native", "operands", "backends", "primitives", "ops"],
}
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("spbench", "spbench_runner", "benchmarks")
    for path in sorted(PACKAGE.with_name(package).rglob("*.py"))
}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_bytes()))


def imports(module):
    """The modules that it names anywhere, also inside functions and for types alone."""
    package = ".".join(FILES[module].parent.relative_to(PACKAGE.parent).parts)
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else base for name in names)


IMPORTS = {module: set(imports(module)) for module in FILES}


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def modules_of(*layers):
    return [module for module in FILES if within(module, *(f"spbench.{x}" for x in layers))]


def edges(layers, targets):
    return [(a, b) for a in modules_of(*layers) for b in IMPORTS[a] if within(b, *targets)]


def loaded_by(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.split(".")[0] for name in done.stdout.split()}


@pytest.mark.parametrize("package", ORDERS)
def test_each_part_imports_only_from_those_before_it(package):
    order = [f"{package}.{part}" for part in ORDERS[package]]
    parts = {module for module in FILES if module.rpartition(".")[0] == package}
    assert parts - {"spbench.__main__"} == set(order)
    for position, part in enumerate(order):
        assert edges([part.removeprefix("spbench.")], order[position + 1 :]) == []


def test_no_modules_import_each_other_in_a_circle():
    TopologicalSorter(IMPORTS).prepare()  # It raises, and names the circle.
    assert "spbench.kernels.ops.products" in IMPORTS["spbench.kernels"]


def imported_by(package):
    return {name for module in FILES if within(module, package) for name in IMPORTS[module]}


def test_the_runner_needs_only_numpy_jax_and_what_a_tests_own_form_needs():
    tops = {name.partition(".")[0] for name in imported_by("spbench_runner")}
    for_tests = {"pytest", "pytest_benchmark", "greenlet", "asv_runner"}
    assert tops - set(sys.stdlib_module_names) == {"numpy", "jax", "spbench_runner", *for_tests}


def test_the_runner_measures_without_jax():
    script = """
import sys; sys.modules["jax"] = None
from spbench_runner import Case, Implementation
from spbench_runner.loaders.suite import Suite
from spbench_runner.profiles import PROFILES
from spbench_runner.server import Server
case = Case("a", lambda: (-2,), abs, {"b": Implementation(lambda x: (x,), abs, jit=False)})
server = Server(Suite(PROFILES["smoke"], [case]))
server.pose("a", True, "", False)
server.load("b", check=True, cold=True, as_is=False, programs="", evidence="")
assert server.block("b", metric="time", number=9) > 0 and server.describe()["jax"] == ""
"""
    assert "jaxlib" not in loaded_by(script)


def test_the_harness_knows_nothing_of_sparse_matrices():
    sparse = [*(f"spbench.{layer}" for layer in SPARSE), "scipy.sparse", "jax.experimental.sparse"]
    assert edges(["stats", "history", "harness"], sparse) == []
    words = re.compile(r"(?i:sparse|bcoo|\bnnz\b|\bmkl\b|matrices)|\bOURS\b")
    found = {
        module: words.findall(FILES[module].read_text())
        for module in FILES
        if within(module, "spbench.harness", "spbench_runner")
    }
    assert not any(found.values()), found


def test_the_suite_uses_only_public_names():
    ours = {name for name in imported_by("benchmarks") if name.startswith("spbench")}
    assert ours == {"spbench_runner", "spbench.matrices"}


def test_a_folder_holds_about_a_dozen_modules_at_most():
    sizes = Counter(path.parent for path in FILES.values() if not path.name.startswith("__"))
    assert {folder.name for folder, size in sizes.items() if size > 12} <= {"cli"}


def test_a_class_name_has_one_meaning():
    classes = Counter(n.name for module in FILES for n in nodes(module) if type(n) is ast.ClassDef)
    assert [name for name, count in classes.items() if count > 1] == []


def test_importing_the_package_loads_nothing_heavy():
    assert not loaded_by("import spbench") & {"jax", "numpy", "pandas", "flax", "asv"}


@pytest.mark.slow
def test_the_kernels_load_without_the_benchmarking_stack():
    loaded = loaded_by("from spbench import grad, matmul, prepare")
    assert "jax" in loaded
    assert not loaded & {"pandas", "pyarrow", "flax", "asv"}


@pytest.mark.slow
def test_history_and_reports_load_without_jax():
    modules = modules_of("stats", "history", "report")
    assert not loaded_by(f"import {', '.join(modules)}") & {"jax", "jaxlib"}


@pytest.mark.slow
def test_the_offline_commands_need_none_of_the_packages_for_github_and_asv(tmp_path, monkeypatch):
    absent = ["asv", "msgspec", "pooch", "requests", "tenacity", "uv"]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({absent}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SPBENCH_PROFILE", "smoke")
    for command in (["run", "--cases", "matmul/vec/stencil", "--impls", "spbench"], ["summary"]):
        line = [sys.executable, "-m", "spbench", *command]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        others = [text for text in done.stderr.splitlines() if not text.startswith("Measuring ")]
        assert (done.returncode, others) == (0, [])
        assert "matmul/vec/stencil-small" in done.stdout
