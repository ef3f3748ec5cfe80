import shutil
import sys
from importlib import import_module
from itertools import count
from pathlib import Path
from types import ModuleType

import pytest

from spbench.suite import registry
from spbench.suite.profiles import PROFILES

PACKAGE = Path(__file__).parents[2] / "spbench"
CASE = "matmul/cols64/stencil-small"
_copies = count()


def version_after(tmp_path, monkeypatch, file, old, new):
    """The case's version in a copy of the package with one edit."""
    name = f"edited_{next(_copies)}"
    shutil.copytree(PACKAGE, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / name / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    package = ModuleType(name)
    package.__path__ = [str(tmp_path / name)]
    monkeypatch.setitem(sys.modules, name, package)
    return import_module(f"{name}.suite.registry").cases(PROFILES["smoke"])[CASE].version


@pytest.mark.parametrize(
    ("changes", "file", "old", "new"),
    [
        (False, "suite/inputs.py", "    a = source()\n", "    # Note.\n\n    a = (source())\n"),
        (False, "suite/inputs.py", "The matrix as float32", "Reworded"),
        (False, "suite/inputs.py", "(source: Source)", "(source: Any)"),
        (False, "suite/inputs.py", "power_law, 1500", "power_law, 1501"),
        (False, "suite/families/matmul.py", "spbench.matmul(x, a)", "x @ a"),
        (False, "suite/profiles.py", "64 << 20", "65 << 20"),
        (False, "__init__.py", "__all__", "__other__"),
        (True, "suite/inputs.py", "stencil_2d, 32", "stencil_2d, 33"),
        (True, "suite/inputs.py", "np.float32(0.5)", "np.float32(0.25)"),
        (True, "suite/families/matmul.py", "1, (64,)", "1, (32,)"),
        (True, "suite/families/matmul.py", "spbench.matmul(a, x)", "a @ x"),
        (True, "suite/impls.py", "indices_sorted=True", "indices_sorted=False"),
        (True, "matrices/generators.py", "seed: int = 0", "seed: int = 1"),
    ],
)
def test_a_version_follows_definition_and_input(tmp_path, monkeypatch, changes, file, old, new):
    before = registry.cases(PROFILES["smoke"])[CASE].version
    assert (version_after(tmp_path, monkeypatch, file, old, new) != before) == changes


def test_a_files_version_follows_its_bytes_and_not_its_folder(tmp_path, monkeypatch):
    def version(folder, value):
        (tmp_path / folder).mkdir()
        text = f"%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 {value}\n"
        (tmp_path / folder / "m.mtx").write_text(text)
        monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path / folder))
        return registry.cases(PROFILES["smoke"])["matmul/vec/m"].version

    assert version("a", 2) == version("b", 2) != version("c", 3)
