"""A checkout's own environment, made with uv.

It starts as the metadata alone of the environment that runs spbench. So uv keeps those versions
where it may, and fetches only what is missing or has to differ. The files of what it kept are
linked in afterwards, so uv never writes to them.
"""

import csv
import filecmp
import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

import spbench_runner
from spbench_runner.loaders.sources import find_sources, is_test

from ...history.groups import grouped
from ..project import HOME, Project
from ..settings import read_pyproject, table
from .cache import BuildFailed, Progress, cached, uv
from .checkout import Checkout

_BENCHMARK_GROUPS = ("bench", "benchmark", "benchmarks")
_TEST_GROUPS = ("test", "tests", "testing")
_FOR_TESTS = ("pytest>=8", "pytest-benchmark>=4", "greenlet")
_PLAIN_LOCKS = {"pylock.toml": "packages", "poetry.lock": "package", "pdm.lock": "package"}


@dataclass(frozen=True)
class Virtualenv:
    python: Path
    versions: dict[str, str]  # Of all that the project needs, directly or not.


def environment_of(
    project: Project, checkout: Checkout, jax: str | None, progress: Progress
) -> Virtualenv:
    """With that release of `jax`, whatever the project asks for."""
    has_tests = any(map(is_test, find_sources(project.suite)))
    groups = _BENCHMARK_GROUPS + _TEST_GROUPS * has_tests
    name, outer = checkout.wheel.name.partition("-")[0], _installed()
    # Where the commit's own code is installed already, that copy is the working tree's.
    local = {key: path for key, info in outer.items() if (path := _folder_in(project, info))}
    outer = {k: v for k, v in outer.items() if k not in local and k != canonicalize_name(name)}
    siblings = [checkout.root / path for path in local.values() if path != Path(project.folder)]
    needs = [_jax(outer), *_FOR_TESTS * has_tests, *map(str, filter(Path.exists, siblings))]

    def make(to: Path, groups: tuple[str, ...]) -> None:
        run, python = partial(uv, cwd=checkout.folder), ("--python", to / "env")
        run("venv", "--clear", "--no-project", "--python", checkout.python, to / "env")
        site = next(to.glob("env/lib/*/site-packages"))
        lent = outer.values() if checkout.python == sys.executable else ()
        for info in lent:
            shutil.copytree(info, site / info.name)
        own = f"{name}[{','.join(groups)}] @ {checkout.wheel.as_uri()}".replace("[]", "")
        options = [*_chosen_versions(project, checkout, groups, to)]
        if jax:
            (to / "jax.txt").write_text(f"{_jax(outer)}=={jax}\njaxlib<={jax}\n")
            options += ["--overrides", (to / "jax.txt").as_uri()]
        run("pip", "install", "--compile-bytecode", *python, *options, "--", own, *needs)
        tree = run("pip", "tree", *python, "--package", name, "--package", "jax")
        versions = dict(re.findall(r"([\w.-]+) v(\S+)", tree))
        versions.pop(canonicalize_name(name), None)
        (to / "versions.json").write_text(json.dumps(versions, sort_keys=True))
        for info in lent:
            if filecmp.cmpfiles(info, site / info.name, ["RECORD"])[0]:  # uv has kept it.
                _link(_files_of(info), info.parent, site, to / "env")
        for package in (HOME, Path(spbench_runner.__path__[0])):  # A suite imports its `Case`.
            if not (site / package.name).exists():
                (site / package.name).symlink_to(package)

    def fill(to: Path) -> None:
        progress(f"Making its environment{f', with jax {jax}' if jax else ''}")
        try:
            make(to, groups)
        except BuildFailed as error:  # The benchmarks may not need the one that failed.
            make(to, ())
            progress(f"Going on without the project's test dependencies: {error}")

    stamps = [(str(info), (info / "RECORD").stat().st_mtime_ns) for info in outer.values()]
    # With the day, what neither a lock file nor this environment decides is new on both sides.
    key = [checkout.root, jax, groups, needs, _groups(project.root / project.folder), stamps]
    folder = cached(project.root, [*key, HOME, date.today()], fill)
    versions = json.loads((folder / "versions.json").read_text())
    return Virtualenv(folder / "env/bin/python", versions)


def _chosen_versions(
    project: Project, checkout: Checkout, groups: tuple[str, ...], scratch: Path
) -> Iterator[str]:
    """uv's options for the lock file and the dependency groups. With a lock, nothing else stays."""
    folders = [
        checkout.folder,
        *(x for x in checkout.folder.parents if x.is_relative_to(checkout.root)),
    ]
    document, pins = read_pyproject(checkout.folder), scratch / "locked.txt"
    if any((folder / "uv.lock").exists() for folder in folders):
        extras = table(document, "project", "optional-dependencies")
        wanted = [f"--extra={name}" for name in groups if name in extras]
        wanted += [f"--group={name}" for name in groups if name in _groups(checkout.folder)]
        options = ("--frozen", "--no-hashes", "--no-emit-project", "--no-editable", "--no-dev")
        lines = uv("export", *options, "--emit-index-url", *wanted, cwd=checkout.folder)
        # Its paths start from the workspace's root.
        top = next(folder for folder in folders if (folder / "uv.lock").exists())
        pins.write_text(re.sub(r"(?m)^\.", f"{top.as_uri()}/.", lines))
        yield from ("--exact", "--requirements", str(pins))
        return
    for file, key in _PLAIN_LOCKS.items():
        if (checkout.folder / file).exists():
            locked = tomllib.loads((checkout.folder / file).read_text("utf-8-sig")).get(key, [])
            by_name = grouped((x for x in locked if "version" in x), lambda x: x["name"])
            # Several versions of one package are for different Pythons or platforms.
            alone = (found[0] for found in by_name.values() if len(found) == 1)
            pins.write_text("".join(f"{x['name']}=={x['version']}\n" for x in alone))
            yield from ("--exact", "--constraints", pins.as_uri())
            break
    if table(document, "tool", "uv", "sources"):  # A wheel does not say where these come from.
        yield from ("--requirements", "pyproject.toml")
    # As the benchmarks come from the working tree, so does what they need.
    folder = project.root / project.folder
    yield from (f"--group={folder}/pyproject.toml:{x}" for x in groups if x in _groups(folder))


def _groups(folder: Path) -> dict[str, object]:
    return table(read_pyproject(folder), "dependency-groups")


def _installed() -> dict[str, Path]:
    """The metadata folder of each package in this environment."""
    folders = (Path(entry) for entry in reversed(sys.path) if Path(entry).is_absolute())
    records = (record for folder in folders for record in sorted(folder.glob("*.dist-info/RECORD")))
    return {canonicalize_name(x.parent.name.partition("-")[0]): x.parent for x in records}


def _folder_in(project: Project, info: Path) -> Path | None:
    """The folder of the repository from which a package was installed, if it was."""
    origin = json.loads(metadata.PathDistribution(info).read_text("direct_url.json") or "{}")
    folder = Path(unquote(urlsplit(origin.get("url", "")).path)).resolve()
    is_ours = "dir_info" in origin and folder.is_relative_to(project.root)
    return folder.relative_to(project.root) if is_ours else None


def _jax(installed: dict[str, Path]) -> str:
    """With the extra that brings the accelerator's plug-in that is in use here."""
    for name in installed:
        if cuda := re.fullmatch(r"jax-cuda(\d+)-plugin", name):
            has_libraries = f"nvidia-cudnn-cu{cuda[1]}" in installed
            return f"jax[cuda{cuda[1]}{'' if has_libraries else '-local'}]"
    return "jax[tpu]" if "libtpu" in installed else "jax"


def _files_of(info: Path) -> list[list[str]]:
    """Less its commands, which would start the other Python, and bytecode that has no package."""
    with (info / "RECORD").open(encoding="utf-8", newline="") as file:
        paths = [row[0] for row in csv.reader(file) if row]
    return [path.split("/") for path in paths if not re.match(r"(\.\./)+bin/|__pycache__/|/", path)]


def _link(files: list[list[str]], source: Path, target: Path, environment: Path) -> None:
    """Whole folders, unless the environment has one of that name already."""
    for name, inside in grouped(filter(None, files), lambda parts: parts[0]).items():
        link = Path(os.path.normpath(target / name))
        if not link.is_relative_to(environment):
            continue
        if not os.path.lexists(link):
            link.symlink_to(source / name)
        elif link.is_dir() and not link.is_symlink():
            _link([parts[1:] for parts in inside], source / name, link, environment)
