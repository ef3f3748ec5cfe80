"""The files of a suite and their forms, found without importing them."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

Form = Literal["cases", "pytest", "asv", "google", "script", "pytest+asv"]

TEST_FILES = ("test_*.py", "*_test.py")
_DECLARES_CASES = re.compile(r"^(def cases\b|cases\s*[:=]|from .* import .*\bcases\b)", re.M)
_FIXTURE = r"\b(codspeed_)?benchmark\b"
_TAKES_FIXTURE = re.compile(
    rf"def test\w*\([^)]*{_FIXTURE}|(\bmark\.|getfixturevalue\(.){_FIXTURE}"
)
_MAY_BE_A_TEST = re.compile(rf"def test|def \w+\([^)]*{_FIXTURE}")
_USES_GOOGLE = re.compile(r"^\s*(import .*|from )\bgoogle_benchmark\b(?s:.*)\bregister\b", re.M)
_ASV_FUNCTION = re.compile(
    r"\bdef ((?:time|timeraw|peakmem|mem|track)_\w+)\(\s*(?:self,?\s*)?(\w?)"
)
_ASV_ARGUMENTS = re.compile(r"\bparams\s*[:=]|\bparameterize|\bsetup_cache\b")
_BENCHMARKS_FOLDER = re.compile(r"bench|asv|perf|speed", re.I)
_PYTEST_SETTINGS = ("pyproject.toml", "*pytest.ini", "*pytest.toml", "tox.ini", "setup.cfg")


def base_of(suite: Path) -> Path:
    """The folder to which the names of sources are relative."""
    return suite if suite.is_dir() else suite.parent


def find_sources(suite: Path) -> dict[str, Form]:
    """Other files are helpers or scripts, and a script must not run because it lies there."""
    if suite.is_file():
        return {suite.name: form} if (form := _form_alone(suite)) else {}
    texts = {path.relative_to(suite).as_posix(): _text(path) for path in _python_files(suite)}
    found = {name: form for name, text in texts.items() if (form := _form(name, text))}
    others, is_alone = {name: text for name, text in texts.items() if name not in found}, not found
    for parent in {Path(name).parent for name in texts}:
        own = {name: text for name, text in texts.items() if Path(name).parent == parent}
        is_asvs = bool(asv_folder_around(suite / parent))
        # A function named time_step is a benchmark only in a place that is meant for them.
        if is_asvs or is_alone or _BENCHMARKS_FOLDER.search(f"{suite.name}/{parent}"):
            for name in _asv_modules(suite / parent, own, is_asvs):
                if name in others:
                    found[name] = "asv"
                elif is_asvs and found[name] == "pytest" and _has_asv_benchmarks(own[name]):
                    found[name] = "pytest+asv"
    if _names_its_own_test_files(suite):  # Only pytest can tell which these are.
        maybe = (name for name, text in others.items() if _MAY_BE_A_TEST.search(text))
        found |= {name: "pytest" for name in maybe if name not in found}
    return {name: found[name] for name in texts if name in found}


def form_by_contents(path: Path) -> Form | None:
    """A module of the package may be named like a test."""
    return _form("", _text(path))


def benchmark_files(suite: Path) -> list[Path]:
    if suite.is_file():
        return [suite]
    found = find_sources(suite).items()
    return [suite / name for name, form in found if "asv" in form or form_by_contents(suite / name)]


def scripts_in(place: Path) -> list[Path]:
    files = _python_files(place) if place.is_dir() else [place]
    return [x for x in files if not x.name.startswith("_") and _form_alone(x) == "script"]


def is_test(source: str) -> bool:
    return any(map(Path(source).match, TEST_FILES))


def asv_folder(folder: Path) -> Path | None:
    """The benchmarks that asv's settings in a folder name, unless spbench wrote those settings."""
    for settings in folder.glob("asv.conf.json*"):
        text = re.sub(r"(?m)^\s*//.*", "", _text(settings))
        if "spbench.harness.plugins" not in text:
            named = re.search(r'"benchmark_dir"\s*:\s*"(.*?)"', text)
            return (folder / (named[1] if named else "benchmarks")).resolve()
    return None


def asv_folder_around(folder: Path) -> Path | None:
    named = filter(None, map(asv_folder, _upwards(folder)))
    return next(filter(folder.is_relative_to, named), None)


def has_benchmark_fixtures(conftest: Path) -> bool:
    """Through these, a test need not name `benchmark` itself."""
    return bool(re.search(rf"def \w+\([^)]*{_FIXTURE}", _text(conftest)))


def imported_by(path: Path) -> set[str]:
    """The top-level modules that a file names."""
    nodes = list(ast.walk(_parsed(path)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
    return {name.partition(".")[0] for name in names}


def _form(name: str, text: str) -> Form | None:
    if _USES_GOOGLE.search(text):
        return "google"
    if (name and is_test(name)) or _TAKES_FIXTURE.search(text):
        return "pytest"
    return "cases" if _DECLARES_CASES.search(text) else None


def _form_alone(path: Path) -> Form | None:
    """Of a file that is the whole suite. One that only defines things would time nothing."""
    text, acts = _text(path), _acts(_parsed(path))
    form = _form("", text)
    if form and (form != "cases" or "spbench" in text or not acts):  # A script may list `cases`.
        return form
    if _has_asv_benchmarks(text):
        return "asv"
    if _MAY_BE_A_TEST.search(text) and (is_test(path.name) or "pytest" in text or not acts):
        return "pytest"
    return "script" if acts else "cases"


def _has_asv_benchmarks(text: str) -> bool:
    """Unlike a helper of such a name, the file never calls it, and asv has its arguments."""
    return any(
        len(re.findall(rf"\b{name}\(", text)) == len(re.findall(rf"\bdef {name}\(", text))
        and (not argument or _ASV_ARGUMENTS.search(text))
        for name, argument in _ASV_FUNCTION.findall(text)
    )


def _asv_modules(folder: Path, texts: dict[str, str], is_asvs: bool) -> list[str]:
    """Of the files of one folder. In a package, a module may inherit its benchmarks."""
    found = [name for name, text in texts.items() if _has_asv_benchmarks(text)]
    if not (folder / "__init__.py").exists():
        return found
    modules = {name: folder / Path(name).name for name in texts if name not in found}
    for name, file in modules.items():
        is_heir = found and re.search(r"(?m)^class \w+\(", texts[name]) and not _acts(_parsed(file))
        if file.stem.isidentifier() and file.stem != "__init__" and (is_asvs or is_heir):
            found.append(name)
    return found


def _acts(module: ast.Module) -> bool:
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    steps = (step for step in module.body if not isinstance(step, definitions))
    return any(isinstance(node, ast.Call) for step in steps for node in ast.walk(step))


def _names_its_own_test_files(suite: Path) -> bool:
    files = (
        x for folder in _upwards(suite) for name in _PYTEST_SETTINGS for x in folder.glob(name)
    )
    return any("python_files" in _text(file) for file in files)


def _upwards(folder: Path) -> Iterator[Path]:
    for each in (folder, *folder.parents):
        yield each
        if (each / ".git").exists():
            break


def _python_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (path / "pyvenv.cfg").exists():
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _python_files(path)
        elif path.suffix == ".py" and path.name != "conftest.py" and path.is_file():
            yield path


def _parsed(path: Path) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # Importing it will say what is wrong.
        return ast.parse(path.read_bytes())
    return ast.Module([], [])


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")
