"""Setting another project up: its setting, an example, asv's files and the workflows."""

import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from spbench_runner.loaders.sources import asv_folder_around, find_sources, scripts_in

from ...errors import Refused
from ..plugins.asv_benchmarks import SUITE_FILE
from ..project import HOME, git
from ..settings import TABLE, find_project, locate, name_of, read_pyproject, table
from .existing import existing_scripts, existing_suite

_DEFAULT_SUITE = "benchmarks"
_GIT_URL = re.compile(r"(https?|ssh|file)://[\w.~:/@%+-]+", re.ASCII)
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    # GitHub's expressions use the usual braces.
    variable_start_string="<<",
    variable_end_string=">>",
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


@dataclass(frozen=True)
class Scaffold:
    suite: Path
    url: str
    example: Path | None
    written: list[Path]
    kept: list[Path]
    other_scripts: list[Path]


def init(start: Path, suite: Path | None, url: str | None, label: str = "") -> Scaffold:
    """Adds to pyproject.toml, and otherwise writes only files that are not there."""
    root, folder = locate(start)
    if name_of(folder) == HOME.name:
        raise Refused(f"This is {HOME.name} itself, which has a suite. Run it in your project.")
    url = _checked(url) if url else _own_url()
    is_set = "suite" in table(read_pyproject(folder), "tool", HOME.name)
    if is_set:
        project = find_project(folder)
        assert project
        if suite and suite.resolve() != project.suite:
            raise Refused(f"pyproject.toml already names {project.suite}. Edit {TABLE} instead.")
        suite = project.suite
    suite, scripts = suite or existing_suite(folder), []
    if not suite:
        scripts = existing_scripts(folder)
    elif suite.is_dir() and not find_sources(suite):
        scripts = scripts_in(suite) if not is_set else []
    suite = (scripts[0] if scripts else suite or folder / _DEFAULT_SUITE).resolve()
    is_file = suite.suffix == ".py" and not suite.is_dir()
    if suite.is_file() and not is_file:
        raise Refused(f"{suite} is not a folder or a Python file. Name another with --suite.")
    has_sources = suite.exists() and (bool(find_sources(suite)) or bool(asv_folder_around(suite)))
    example = None if has_sources else suite if is_file else suite / "example.py"

    values = {
        "name": name_of(folder),
        "url": url,
        "action": _action_at(url),
        "label": _checked_label(label),
        "python": "{}.{}".format(*sys.version_info),
        "folder": folder.relative_to(root).as_posix(),
        "repo": os.path.relpath(root, folder),
        "plugin": f".{HOME.name}.harness.plugins.asv_project",
    }
    files = {
        path: TEMPLATES.get_template(name).render(values, file=path.name)
        for path, name in _plan(root, folder)
    }
    if example:
        files = {example: TEMPLATES.get_template("example.py.jinja").render(values)} | files
    uses_asv = has_sources and any("asv" in form for form in find_sources(suite).values())
    if uses_asv or any(folder.glob("asv.conf.json*")):
        files = {path: text for path, text in files.items() if not _is_new_for_asv(path)}
    settings = "" if is_set else _setting(folder, suite)

    written = [path for path, text in files.items() if _create(path, text)]
    if settings:
        with (folder / "pyproject.toml").open("a", encoding="utf-8", newline="") as file:
            file.write(settings)
    kept = [path for path in files if path not in written]
    return Scaffold(
        suite,
        url,
        example,
        [folder / "pyproject.toml"] * bool(settings) + written,
        kept,
        scripts[1:],
    )


def _plan(root: Path, folder: Path) -> Iterator[tuple[Path, str]]:
    yield folder / "asv.conf.json", "asv.conf.json.jinja"
    yield folder / "asv_benchmarks/__init__.py", "asv_init.py.jinja"
    yield folder / f"asv_benchmarks/{SUITE_FILE}.py", "asv_suite.py.jinja"
    for name in ("compare", "comment", "nightly"):
        yield root / f".github/workflows/{HOME.name}-{name}.yml", f"{name}.yml.jinja"


def _is_new_for_asv(path: Path) -> bool:
    return (
        path.parent.name == "asv_benchmarks" or path.name == "asv.conf.json"
    ) and not path.exists()


def _setting(folder: Path, suite: Path) -> str:
    """What to append, in the file's own line endings."""
    file = folder / "pyproject.toml"
    before = file.read_bytes().decode("utf-8-sig") if file.exists() else ""
    path = json.dumps(Path(os.path.relpath(suite, folder)).as_posix(), ensure_ascii=False)
    gap = "\n" * (0 if not before else 1 if before.endswith("\n") else 2)
    text = f"{gap}{TABLE}\nsuite = {path}\n".replace("\n", "\r\n" if "\r\n" in before else "\n")
    try:
        tomllib.loads(before + text)
    except tomllib.TOMLDecodeError:
        raise Refused(
            f"{TABLE} cannot be appended to {file}. Set suite = {path} there, and run this again."
        ) from None
    return text


def _create(path: Path, text: str) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def _checked(url: str) -> str:
    if not _GIT_URL.fullmatch(plain := url.removeprefix("git+")):
        raise Refused(f"{url[:80]!r} is not a git URL such as https://HOST/OWNER/REPO.git@TAG.")
    if urlsplit(plain).password:
        raise Refused("That URL holds a password, which would be committed. Leave it out.")
    return plain


def _action_at(url: str) -> tuple[str, str] | None:
    """The repository and the revision for `uses`, which takes only what GitHub itself holds."""
    found = re.fullmatch(r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?(?:@([\w./-]+))?", url)
    return (found[1], found[2] or "main") if found else None


def _checked_label(label: str) -> str:
    if not re.fullmatch(r"[\w ./-]{0,50}", label):
        raise Refused(f"The label {label[:60]!r} may have only letters, digits, spaces and ./-_")
    return label


def _own_url() -> str:
    """Where this copy came from, if a runner could fetch it from there."""
    with suppress(metadata.PackageNotFoundError, Refused):
        origin = json.loads(metadata.distribution(HOME.name).read_text("direct_url.json") or "{}")
        url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
        if "dir_info" in origin:
            url = git(Path(unquote(urlsplit(url).path)), "remote", "get-url", "origin").strip()
        parts = urlsplit(url)
        if parts.scheme == "https" and "archive_info" not in origin:
            public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            return _checked(f"{public}@{commit}" if commit else public)
    return ""
