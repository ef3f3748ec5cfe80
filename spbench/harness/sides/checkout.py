"""A commit, or the working tree, as a checkout with its wheel. Both are kept between runs."""

import compileall
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ...errors import Refused
from ..project import Project, git
from ..settings import read_pyproject, table
from .cache import BuildFailed, Progress, cached, uv

_BUILD_TABLES = ("project", "build-system")
_RESULTS = re.compile(r"(^|/)(\.asv|\.git|results/(history|asv)|__pycache__)/")


@dataclass(frozen=True)
class Checkout:
    """`folder` is the project's, within `root`. `python` is a path, or a range for uv to meet."""

    root: Path
    folder: Path
    wheel: Path | None  # None if there is nothing to build.
    python: str

    @property
    def packages(self) -> list[str]:
        """The wheel's top-level modules."""
        if not self.wheel:
            return []
        with zipfile.ZipFile(self.wheel) as wheel:
            code = [name for name in wheel.namelist() if name.endswith((".py", ".so"))]
        names = {re.split(r"[/.]", name)[0] for name in code}
        return sorted(filter(str.isidentifier, names))

    def home_of(self, package: str) -> Path | None:
        """The folder from which it is imported. Without one, it comes from the environment."""
        for folder in (self.folder / "src", self.folder):
            if (folder / package).is_dir() or (folder / f"{package}.py").is_file():
                return folder
        return None


def check_out(project: Project, commit: str, edits: Sequence[str], progress: Progress) -> Checkout:
    """`edits` are the files to take from the working tree."""
    settings = {
        name: os.environ.get(name, value.replace("{prefix}", sys.prefix))
        for name, value in project.build_env.items()
    }

    def fill(to: Path) -> None:
        progress("Building the working tree" if edits else f"Building {commit[:8]}")
        _clone(project.root, commit, to / "tree")
        for name in edits:
            replace_with(project.root / name, to / "tree" / name)
        with tempfile.TemporaryDirectory() as scratch:  # A build leaves files behind.
            folder = shutil.copytree(to / "tree", Path(scratch, "tree"), True) / project.folder
            if not folder.is_dir():
                raise BuildFailed(f"it has no folder {project.folder}")
            python = _python(folder)  # It fails for settings that cannot be read.
            if not _is_package(folder):
                return
            options = ("--wheel", "--out-dir", to / "dist", "--python", python)
            uv("build", *options, cwd=folder, settings=settings)
        _add_built_files(opened(to))

    def opened(at: Path) -> Checkout:
        folder = at / "tree" / project.folder
        return Checkout(at / "tree", folder, next(at.glob("dist/*.whl"), None), _python(folder))

    stamps = [(name, *_stamps(project.root / name)) for name in edits]
    large_files = len([*_lfs_store(project.root).glob("objects/*/*/*")]) if commit else 0
    found = opened(
        cached(project.root, [project.folder, commit, stamps, settings, large_files], fill)
    )
    if commit and (missing := _lfs_pointers(found.root)):
        progress(
            f"Git LFS has not given {len(missing)} of the files of {commit[:8]}, such as "
            f"{missing[0]}. If the benchmarks read them, run 'git lfs fetch --all'."
        )
    return found


def uncommitted(root: Path, commit: str) -> list[str]:
    if commit:
        edited = git(root, "diff", "--name-only", "--no-renames", "-z", commit, "--").split("\0")
        new = git(root, "ls-files", "--others", "--exclude-standard", "-z").split("\0")
    else:
        edited, new = [], [str(p.relative_to(root)) for p in root.rglob("*") if p.is_file()]
    environments = tuple(n.removesuffix("pyvenv.cfg") for n in new if n.endswith("/pyvenv.cfg"))
    new = [name for name in new if not (name.startswith(environments) or _RESULTS.search(name))]
    return sorted({*edited, *new} - {""})


def replace_with(source: Path, target: Path) -> None:
    """Makes `target` what `source` is: a file, a link, a folder, or nothing."""
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        unwanted = shutil.ignore_patterns(".git", ".asv", ".venv*", "__pycache__")
        shutil.copytree(source, target, symlinks=True, ignore=unwanted)
    elif os.path.lexists(source):
        shutil.copy2(source, target, follow_symlinks=False)


def _clone(root: Path, commit: str, to: Path) -> None:
    """With the tags from which a version may be taken."""
    if not commit:
        return
    if "promisor" in git(root, "config", "--list"):
        # A partial clone fetches files as it needs them, but a clone of it cannot.
        empty_tree = git(root, "hash-object", "-t", "tree", os.devnull).strip()
        git(root, "diff", "--shortstat", empty_tree, commit)
    git(root, "clone", "--quiet", "--shared", "--no-checkout", ".", str(to))
    # Git LFS would look for its files in the wrong place, and fail for any that are missing.
    plain = [
        x for key in ("smudge=", "process=", "required=false") for x in ("-c", f"filter.lfs.{key}")
    ]
    git(to, *plain, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit)
    if _lfs_pointers(to):
        with suppress(Refused):
            git(to, "-c", f"lfs.storage={_lfs_store(root)}", "lfs", "checkout")
    if (to / ".gitmodules").exists():
        with suppress(Refused):  # A submodule's address may be relative to it.
            address = git(root, "remote", "get-url", "origin").strip()
            git(to, "remote", "set-url", "origin", re.sub(r"^(https?://)[^/]*@", r"\1", address))
        with suppress(Refused):  # The build says if it needed them.
            git(to, "submodule", "update", "--quiet", "--init", "--recursive")


def _lfs_store(root: Path) -> Path:
    return root / git(root, "rev-parse", "--git-common-dir").strip() / "lfs"


def _lfs_pointers(tree: Path) -> list[str]:
    """The files that hold only the note which Git LFS keeps in their place."""
    names = git(tree, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")
    small = (x for x in names if (tree / x).is_file() and (tree / x).stat().st_size < 1024)
    return [name for name in small if (tree / name).read_bytes().startswith(b"version https://")]


def _is_package(folder: Path) -> bool:
    return (folder / "setup.py").exists() or not read_pyproject(folder).keys().isdisjoint(
        _BUILD_TABLES
    )


def _python(folder: Path) -> str:
    try:
        wanted = table(read_pyproject(folder), "project").get("requires-python", "")
        suits = "{}.{}.{}".format(*sys.version_info) in SpecifierSet(wanted)
    except ValueError as error:
        raise BuildFailed(str(error).replace(f"{folder}/", "")) from None
    return sys.executable if suits else wanted


def _add_built_files(checkout: Checkout) -> None:
    """Libraries and generated modules, so that the package can be imported where it lies."""
    assert checkout.wheel
    if not checkout.packages:
        raise BuildFailed("its wheel holds no Python module")
    with zipfile.ZipFile(checkout.wheel) as wheel:
        for package in checkout.packages:
            if home := checkout.home_of(package):
                # Libraries that a package links to lie beside it, as in `package.libs`.
                own = re.compile(rf"{package}[/.]")
                for entry in (entry for entry in wheel.infolist() if own.match(entry.filename)):
                    Path(wheel.extract(entry, home)).chmod(
                        entry.external_attr >> 16 & 0o755 | 0o600
                    )
                compileall.compile_dir(home / package, quiet=2)


def _stamps(path: Path) -> Iterator[tuple[int, int]]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            yield file.stat().st_mtime_ns, file.stat().st_size
