"""Finding a project from a folder in it, and reading its table in pyproject.toml."""

import math
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spbench_runner.profiles import PROFILES, Profile

from ..errors import Refused
from .credentials import without_home
from .project import HOME, Project

TABLE = f"[tool.{HOME.name}]"
_LARGEST_MARGIN = 4  # Or 15, meant as a percentage, would switch a benchmark off.


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_patterns(value: Any) -> bool:
    try:
        return _is_texts(value) and all(map(re.compile, value))
    except re.error:
        return False


def _is_margins(value: Any) -> bool:
    return (
        isinstance(value, dict) and _is_patterns([*value]) and all(map(_is_share, value.values()))
    )


def _is_share(value: Any) -> bool:
    return _is_seconds(value) and value <= _LARGEST_MARGIN


# By setting, its test and what it has to be. docs/your-project.md says what each one does.
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "suite": (lambda x: x and isinstance(x, str), 'a path in quotes, as in suite = "benchmarks"'),
    "timeout": (_is_seconds, "a positive number of seconds"),
    "calm-budget": (_is_seconds, "a positive number of seconds"),
    "short-list": (_is_patterns, "a list of regular expressions"),
    "data": (_is_texts, "a list of paths"),
    "build-env": (lambda x: isinstance(x, dict) and _is_texts([*x.values()]), "a table of texts"),
    "editable": (lambda x: isinstance(x, bool), "true or false"),
    "margins": (_is_margins, f'shares up to {_LARGEST_MARGIN}, as in {{ "REGEX" = 0.15 }} for 15%'),
    "ignore": (_is_patterns, "a list of regular expressions"),
    "pytest": (_is_texts, "a list of options"),
}
_PLATFORM_TABLES = ("accelerator", "cpu", "cuda", "rocm", "tpu")


def find_project(start: Path, suite: Path | None = None) -> Project | None:
    """The project around `start`, unless neither its settings nor the caller name a suite."""
    root, folder = locate(start)
    file, settings = folder / "pyproject.toml", _settings(folder)
    if suite is None and not settings:
        return None
    if not (usual := settings.pop("suite", None)) and suite is None:
        raise Refused(f"{file}: {TABLE} needs {_SETTINGS['suite'][1]}.")
    path = (suite or folder / Path(usual).expanduser()).resolve()
    if not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
        origin = "--suite" if suite else f"The suite in {file}"
        raise Refused(f"{origin} names {path}, which is not a folder or a Python file.")
    for name in settings.get("data", ()):
        if not Path(os.path.normpath(folder / name)).is_relative_to(root):
            raise Refused(f"{file}: data names {name!r}, which is outside the repository.")
    named = os.path.relpath(path, folder) if path.is_relative_to(root) else without_home(str(path))
    return Project(
        root=root,
        name=name_of(folder),
        suite=path,
        folder=str(folder.relative_to(root)),
        named_suite=named if suite else "",
        **{name.replace("-", "_"): value for name, value in settings.items()},
    )


def standalone(start: Path, suite: Path) -> Project:
    """Benchmarks with no package and no commits."""
    if not suite.exists():
        raise Refused(f"--suite names {suite}, which is not a folder or a Python file.")
    return Project(
        start.resolve(), suite.stem, suite.resolve(), named_suite=without_home(str(suite))
    )


def _settings(folder: Path) -> dict[str, Any]:
    """With those of the platform's own table in place of the general ones."""
    general = table(read_pyproject(folder), "tool", HOME.name)
    tables = {name: table(general, name) for name in _PLATFORM_TABLES}
    general = {name: value for name, value in general.items() if name not in tables}
    for name, value in (item for each in (general, *tables.values()) for item in each.items()):
        place = f"{folder / 'pyproject.toml'}: {TABLE}"
        if name not in _SETTINGS:
            raise Refused(f"{place} has no setting {name!r}. Use {', '.join(_SETTINGS)}.")
        if not _SETTINGS[name][0](value):
            raise Refused(f"{place} has {name} = {value!r}, and needs {_SETTINGS[name][1]}.")
    platform = named_platform()
    return general | (tables["accelerator"] if platform != "cpu" else {}) | tables.get(platform, {})


def named_platform() -> str:
    """The first in JAX_PLATFORMS. Cases are listed by processes that must not start JAX to ask."""
    name = os.environ.get("JAX_PLATFORMS", "").partition(",")[0].strip() or "cpu"
    return "cuda" if name == "gpu" else name


def forces_wall_clock() -> bool:
    """Whether an accelerator is to be timed without its profiler."""
    if (name := os.environ.get("SPBENCH_TIMER") or "device") not in ("device", "wall"):
        raise Refused(f"SPBENCH_TIMER is {name!r}. Use wall, or device, which is the default.")
    return name == "wall"


def current_profile(name: str | None = None) -> Profile:
    name = name or os.environ.get("SPBENCH_PROFILE") or "default"
    if name not in PROFILES:
        raise Refused(
            f"SPBENCH_PROFILE or --profile is {name!r}. Use one of {', '.join(PROFILES)}."
        )
    return PROFILES[name].on(named_platform())


def locate(start: Path) -> tuple[Path, Path]:
    """The repository's root, and the nearest folder in it that can be built."""
    above = [start.resolve(), *start.resolve().parents]
    root = next((folder for folder in above if (folder / ".git").exists()), None)
    above = above[: above.index(root) + 1] if root else above
    marks = ("pyproject.toml", "setup.py")
    built = (folder for folder in above if any((folder / mark).is_file() for mark in marks))
    folder = next(built, root or above[0])
    return root or folder, folder


def name_of(folder: Path) -> str:
    document = read_pyproject(folder)
    named = table(document, "project") or table(document, "tool", "poetry")
    return str(named.get("name") or folder.name)


def read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise Refused(f"{file} is not TOML in UTF-8: {error}") from None


def table(document: dict[str, Any], *path: str) -> dict[str, Any]:
    for key in path:
        if not isinstance(document := document.get(key, {}), dict):
            raise Refused(f"In pyproject.toml, {'.'.join(path)} has to be a table.")
    return document
