"""The files of a suite, found without importing them."""

import re
from pathlib import Path

TEST_FILES = ("test_*.py", "*_test.py")
# Other files are helpers or scripts, and a script must not run because it lies there.
_DECLARES_CASES = re.compile(rb"^(def cases\b|cases\s*[:=]|from .* import .*\bcases\b)", re.M)
_TAKES_FIXTURE = re.compile(rb"def test\w*\([^)]*\bbenchmark\b|\bmark\.benchmark\b")


def base_of(suite: Path) -> Path:
    """The folder to which the names of sources are relative."""
    return suite if suite.is_dir() else suite.parent


def find_sources(suite: Path) -> list[str]:
    if suite.is_file():
        return [suite.name]
    found = []
    for path in sorted(suite.iterdir()):
        if path.name.startswith(".") or (path / "pyvenv.cfg").exists():
            continue
        if path.is_dir() and not path.is_symlink():
            found += [f"{path.name}/{inner}" for inner in find_sources(path)]
        elif path.suffix == ".py" and path.name != "conftest.py" and path.is_file():
            found += [path.name] * bool(is_test(path.name) or _declares_cases(path))
    return found


def benchmark_files(suite: Path) -> list[Path]:
    """Its sources, less any module of the package that is only named like a test."""
    files = (base_of(suite) / source for source in find_sources(suite))
    return [file for file in files if has_benchmarks(file) or _declares_cases(file)]


def misnamed_tests(suite: Path) -> list[str]:
    """Files of pytest-benchmark tests that their names keep out of the suite."""
    files = (path for path in suite.glob("*.py") if path.name not in find_sources(suite))
    return sorted(path.name for path in files if has_benchmarks(path))


def has_benchmarks(path: Path) -> bool:
    return path.is_file() and bool(_TAKES_FIXTURE.search(path.read_bytes()))


def is_test(source: str) -> bool:
    return any(map(Path(source).match, TEST_FILES))


def _declares_cases(path: Path) -> bool:
    return bool(_DECLARES_CASES.search(path.read_bytes().removeprefix(b"\xef\xbb\xbf")))
