"""The order in which packages may import each other, and what each one loads."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "spbench"
LAYERS = "kernels transforms jacobians matrices stats history suite report cli".split()  # noqa: SIM905
PRESENT = [layer for layer in LAYERS if (PACKAGE / layer / "__init__.py").exists()]


def imports(layer):
    """(file, whether the import is relative, absolute name) for each import in a layer."""
    for path in sorted((PACKAGE / layer).rglob("*.py")):
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path.name, False, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path.name, node.level > 0, f"{base}.{a.name}") for a in node.names)


def own_imports(layer):
    return [found for found in imports(layer) if found[2].split(".")[0] == "spbench"]


def loaded_by(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.split(".")[0] for name in done.stdout.split()}


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(LAYERS)


@pytest.mark.parametrize("layer", PRESENT)
def test_imports_are_relative_and_point_up_the_list(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    offenders = [
        (file, name)
        for file, relative, name in own_imports(layer)
        if not relative or name.split(".")[1] not in allowed
    ]
    assert offenders == []


def test_the_harness_never_imports_its_own_checkouts_kernels():
    under_test = LAYERS[: LAYERS.index("matrices")]
    harness = [found for layer in ("matrices", "history", "suite") for found in own_imports(layer)]
    assert [found for found in harness if found[2].split(".")[1] in under_test] == []


def test_importing_the_package_loads_nothing_heavy():
    assert not loaded_by("import spbench") & {"jax", "numpy", "pandas", "flax", "asv"}


def test_the_kernels_load_without_the_benchmarking_stack():
    loaded = loaded_by("from spbench import grad, matmul, prepare")
    assert "jax" in loaded
    assert not loaded & {"pandas", "pyarrow", "flax", "asv"}


def test_history_and_reports_load_without_jax():
    modules = [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for layer in ("stats", "history", "report")
        for path in (PACKAGE / layer).rglob("*.py")
    ]
    assert not loaded_by(f"import {', '.join(modules)}") & {"jax", "jaxlib"}
