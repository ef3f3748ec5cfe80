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
from dataclasses import dataclass
from datetime import date
from functools import partial
from importlib import metadata
from itertools import product
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

import spbench_runner
from spbench_runner.loaders.sources import find_sources

from ...history.groups import grouped
from ..project import HOME, Project
from . import requirements
from .cache import BuildFailed, Progress, cached, uv
from .checkout import Checkout


@dataclass(frozen=True)
class Virtualenv:
    python: Path
    versions: dict[str, str]  # Of all that the project needs, directly or not.


def environment_of(
    project: Project, checkout: Checkout, jax: str | None, progress: Progress
) -> Virtualenv:
    """With that release of `jax`, whatever the project asks for."""
    forms = sorted({x for form in find_sources(project.suite).values() for x in form.split("+")})
    groups, outer = requirements.wanted_groups(project, forms), _installed()
    needs = [_jax(outer), *(x for form in forms for x in requirements.FOR_FORMS.get(form, ()))]
    name = canonicalize_name(checkout.wheel.name.partition("-")[0]) if checkout.wheel else ""
    if is_in_place := checkout.root == project.root:
        groups = ()
    else:
        # Where the commit's own code is installed already, that copy is the working tree's.
        local = {key: path for key, info in outer.items() if (path := _folder_in(project, info))}
        outer = {key: info for key, info in outer.items() if key not in local and key != name}
        siblings = (checkout.root / path for path in local.values() if path != Path(project.folder))
        needs += map(str, filter(Path.exists, siblings))
    roots = [name] if name else requirements.imported_packages(project, outer)

    def make(to: Path, groups: tuple[str, ...], locked: bool, forced: bool) -> None:
        run, python = partial(uv, cwd=checkout.folder), ("--python", to / "env")
        run("venv", "--clear", "--no-project", "--python", checkout.python, to / "env")
        site = next(to.glob("env/lib/*/site-packages"))
        lent = outer.values() if checkout.python == sys.executable else ()
        for info in lent:
            shutil.copytree(info, site / info.name)
        own = roots
        if checkout.wheel:
            own = [f"{name}[{','.join(groups)}] @ {checkout.wheel.as_uri()}".replace("[]", "")]
        release = [f"{_jax(outer)}=={jax}", f"jaxlib<={jax}"] if jax else []
        (to / "forced.txt").write_text("\n".join([requirements.ASV_RUNNER, *release * forced]))
        options = ["--compile-bytecode", "--overrides", (to / "forced.txt").as_uri()]
        if locked:
            options += requirements.locked_versions(checkout, groups, to / "locked.txt", bool(jax))
        options += requirements.declared_needs(project, checkout, groups)
        apart = requirements.has_sources(checkout)
        run("pip", "install", *python, *options, "--", *own * (not apart), *needs, *release)
        if apart:
            run("pip", "install", *python, "--no-deps", "--", *own)
        tree = run("pip", "tree", *python, *(f"--package={each}" for each in (*roots, "jax")))
        versions = dict(re.findall(r"([\w.-]+) v(\S+)", tree))
        versions.pop(name, None)
        (to / "versions.json").write_text(json.dumps(versions, sort_keys=True))
        for info in lent:
            if filecmp.cmpfiles(info, site / info.name, ["RECORD"])[0]:  # uv has kept it.
                _link(_files_of(info), info.parent, site, to / "env")
        for package in (HOME, Path(spbench_runner.__path__[0])):  # A suite imports its `Case`.
            if not (site / package.name).exists():
                (site / package.name).symlink_to(package)

    def fill(to: Path) -> None:
        progress(f"Making an environment{f' with jax {jax}' if jax else ' for it'}")
        # For another JAX, the locked versions give way first, and then what the project rules out.
        locked = not is_in_place
        ways = [(locked, False), *[(False, False), (locked, True)] * bool(jax)]
        errors = []
        # The benchmarks may not need the group's package that fails.
        for names, way in product(dict.fromkeys([groups, ()]), dict.fromkeys(ways)):
            try:
                make(to, names, *way)
            except BuildFailed as error:
                errors.append(error)
                continue
            if names != groups:
                progress(f"Going on without the project's test dependencies: {errors[0]}")
            return
        raise errors[-1]

    stamps = [(str(info), (info / "RECORD").stat().st_mtime_ns) for info in outer.values()]
    declared = requirements.groups_in(project.root / project.folder)
    # With the day, what neither a lock file nor this environment decides is new on both sides.
    key = [checkout.root, jax, groups, roots, needs, declared, stamps, HOME, date.today()]
    folder = cached(project.root, key, fill)
    versions = json.loads((folder / "versions.json").read_text())
    return Virtualenv(folder / "env/bin/python", versions)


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
