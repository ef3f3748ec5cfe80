"""Where a commit is measured: one run's copy of its checkout, with the benchmarks."""

import filecmp
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from spbench_runner.case import Contender
from spbench_runner.faults import Fault
from spbench_runner.loaders.sources import benchmark_files, find_sources

from ...errors import Refused
from ..project import Project
from .cache import BuildFailed, Progress
from .checkout import Checkout, check_out, replace_with
from .environment import Virtualenv, environment_of

_BENCHMARKS_FOLDER = re.compile(r"tests?|bench(marks?)?")


@dataclass(eq=False)
class Side:
    """As it is made, the working tree in this environment. `survey` fills in the second part."""

    project: Project
    root: Path
    suite: Path
    commit: str = ""
    python: Path = Path(sys.executable)
    import_path: Sequence[Path] = ()
    packages: Sequence[str] = ()
    benchmark_paths: Sequence[Path] = ()
    originals: dict[Path, Path] = field(default_factory=dict)  # Of the folders that are copies.
    versions: dict[str, str] = field(default_factory=dict)
    failure: str = ""  # Why it cannot run at all.

    sources: Sequence[str] = ()
    unimportable: dict[str, Fault] = field(default_factory=dict)
    contenders: dict[tuple[str, str], Contender] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def scratch(self) -> Path:
        """A folder that its workers share, one after another."""
        folder = Path(tempfile.mkdtemp(prefix="spbench-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @property
    def main_package(self) -> str:
        """The one whose import is timed."""
        named = re.sub(r"[-.]", "_", self.project.name).lower()
        public = [x for x in self.packages if not (x[0] == "_" or _BENCHMARKS_FOLDER.fullmatch(x))]
        return min(public, key=lambda name: name.lower() != named, default="")

    def fault_of(self, contender: Contender) -> Fault | None:
        """What is known to keep it from running here."""
        if self.failure:
            return Fault("failed", self.failure)
        if contender.source in self.unimportable or contender.name in self.contenders:
            return self.unimportable.get(contender.source)
        return Fault("unsupported", "the suite has no such case on this commit")


@dataclass(frozen=True)
class Build:
    """What the sides of one commit share. With a `failure`, there is nothing else."""

    commit: str
    checkout: Checkout | None = None
    environment: Virtualenv | None = None
    failure: str = ""


def build(
    project: Project,
    commit: str,
    progress: Progress,
    jax: str | None = None,
    edits: Sequence[str] | None = None,
) -> Build:
    """With neither a commit nor `edits`, an environment for the benchmarks where they lie."""
    if jax and not re.fullmatch(r"\d[\w.]*", jax):
        raise Refused(f"{jax!r} is not a JAX version, such as 0.10.2.")
    checkout = None
    try:
        if commit or edits is not None:
            checkout = check_out(project, commit, edits or (), progress)
        else:
            checkout = Checkout(project.root, project.root, None, sys.executable)
        return Build(commit, checkout, environment_of(project, checkout, jax, progress))
    except BuildFailed as error:
        if checkout and jax:
            raise Refused(f"jax {jax} cannot be installed: {error}") from None
        progress(f"{commit[:8] or 'The working tree'} does not build: {error}")
        return Build(commit, failure=f"the commit does not build: {error}")


def in_place(project: Project) -> Side:
    spec = find_spec(project.name.replace("-", "_").partition(".")[0])
    packages = [spec.name] if spec else []
    paths = _benchmark_paths(project, packages)
    return Side(project, project.root, project.suite, packages=packages, benchmark_paths=paths)


def is_imported_in_place(project: Project) -> bool:
    spec = find_spec(project.name.replace("-", "_").partition(".")[0])
    folder = project.root / project.folder
    homes = Path(spec.origin).parents[:2] if spec and spec.origin else ()
    return folder in homes or folder / "src" in homes


def side_of(project: Project, built: Build, own_benchmarks: bool = False) -> Side:
    """With the working tree's benchmarks, or else the commit's own."""
    if not (built.checkout and built.environment):
        return Side(project, project.root, project.suite, built.commit, failure=built.failure)
    if built.checkout.root == project.root:
        python, versions = built.environment.python, built.environment.versions
        return Side(project, project.root, project.suite, python=python, versions=versions)
    checkout, scratch = built.checkout, Path(tempfile.mkdtemp(prefix="spbench-")).resolve()
    side = Side(project, scratch / "tree", project.suite, built.commit, built.environment.python)
    weakref.finalize(side, shutil.rmtree, scratch, ignore_errors=True)
    shutil.copytree(checkout.root, side.root, symlinks=True)
    side.packages, side.versions = checkout.packages, built.environment.versions
    homes = dict.fromkeys(filter(None, map(checkout.home_of, side.packages)))
    side.import_path = [side.root / home.relative_to(checkout.root) for home in homes]
    side.originals = {side.root: project.root}
    if project.suite.is_dir() and not project.suite.is_relative_to(project.root):
        side.originals[scratch / "suite" / project.suite.name] = project.suite

    paths = _benchmark_paths(project, side.packages)
    side.suite, *side.benchmark_paths = (moved(side, path) for path in (project.suite, *paths))
    for path, copy in () if own_benchmarks else zip(paths, side.benchmark_paths, strict=True):
        if copy != path:
            replace_with(path, copy)
    for name in project.data:
        if not (link := side.root / project.folder / name).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(project.root / project.folder / name)
    return side


def moved(side: Side, path: Path) -> Path:
    """The side's copy of a path in the working tree."""
    for copy, original in side.originals.items():
        if path.is_relative_to(original):
            return copy / path.relative_to(original)
    return path


def has_other_benchmarks(project: Project, built: Build) -> bool:
    """Whether the commit has a version of the suite that is not the working tree's."""
    if not (built.checkout and project.suite.is_relative_to(project.root)):
        return False
    if built.checkout.root == project.root:
        return False
    root, paths = built.checkout.root, _benchmark_paths(project, built.checkout.packages)
    suite = root / project.suite.relative_to(project.root)
    sources = find_sources(suite) if suite.exists() else {}
    names = [str(file.relative_to(project.root)) for path in paths for file in files_in(path)]
    differs = any(filecmp.cmpfiles(root, project.root, names, shallow=False)[1:])
    return bool(sources) and (differs or sources != find_sources(project.suite))


def files_in(path: Path) -> list[Path]:
    found = path.rglob("*") if path.is_dir() else [path]
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]


def _benchmark_paths(project: Project, packages: Sequence[str]) -> list[Path]:
    """What is taken from the working tree. It must hold none of the code under test."""
    suite, folder = project.suite, project.root / project.folder
    if not suite.is_relative_to(project.root):
        return [suite]
    outermost_first = [path for path in (suite, *suite.parents) if not folder.is_relative_to(path)]
    outermost_first.reverse()
    # Helpers often lie beside a suite, as tests/fixtures does beside tests/benchmarks.
    named = [path for path in outermost_first if _BENCHMARKS_FOLDER.fullmatch(path.name)]
    is_apart = not any(
        path.name in packages or any(path.glob(f"{name}*"))
        for path in outermost_first
        for name in packages
    )
    if named or (outermost_first and is_apart):
        paths = named[:1] or [suite]
    else:
        paths = benchmark_files(suite)
    above = {x for path in paths for x in path.parents if x.is_relative_to(project.root)}
    return [*paths, *(x / "conftest.py" for x in sorted(above) if (x / "conftest.py").exists())]
