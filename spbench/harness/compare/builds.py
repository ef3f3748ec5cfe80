"""Folders of packages for each side: a commit's wheel, and perhaps another JAX."""

import compileall
import hashlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from ...errors import Refused
from ..project import Project, git

_KEPT_BUILDS = 16
_PIP_SECONDS = 1800

Progress = Callable[[str], None]


class BuildFailed(Exception):
    pass


@dataclass(frozen=True)
class Build:
    """`packages` go first on a worker's import path. There are none if the build failed."""

    commit: str
    packages: tuple[Path, ...] = ()
    failure: str = ""


def repository() -> Path:
    refusal = "This folder is not in a git repository. Run it in a clone."
    return Path(git(Path.cwd(), "rev-parse", "--show-toplevel", refusal=refusal).rstrip("\n"))


def resolve(root: Path, name: str) -> str:
    command = ("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    return git(root, *command, refusal=f"There is no commit {name!r} here. Fetch it first.").strip()


def build(project: Project, commit: str, jax: str | None, progress: Progress) -> Build:
    """Builds from git's own objects, into the git-ignored `.asv/`, once for each source tree."""
    root = project.root
    other_jax = _other_jax(root, jax, progress) if jax else ()
    listing = git(root, "ls-tree", "-r", "-z", commit).split("\0")
    sources = [line for line in listing if not re.match(project.unbuilt, line.partition("\t")[2])]
    try:
        wheel = _cached(root, sources, lambda to: _unpack_wheel(root, commit, to, progress))
    except BuildFailed as error:
        progress(f"{commit[:8]} does not build: {error}")
        return Build(commit, failure=f"the commit does not build: {error}")
    return Build(commit, (wheel, *other_jax))


def _unpack_wheel(root: Path, commit: str, to: Path, progress: Progress) -> None:
    stamps = root.glob(f".asv/env/*/asv-build-cache/{commit}.timestamp")
    wheels = [wheel for stamp in stamps for wheel in stamp.with_suffix("").glob("*-py3-*.whl")]
    with tempfile.TemporaryDirectory(prefix="spbench-build-") as scratch:
        if not wheels:
            progress(f"Building {commit[:8]}")
            source = Path(scratch, "source")
            git(root, "clone", "--quiet", "--shared", "--no-checkout", ".", str(source))
            git(source, "checkout", "--quiet", "--detach", commit)
            _pip("wheel", "--no-deps", "--wheel-dir", scratch, str(source))
            wheels = list(Path(scratch).glob("*.whl"))
        with zipfile.ZipFile(wheels[0]) as wheel:
            wheel.extractall(to)
    compileall.compile_dir(to, quiet=2)


def _other_jax(root: Path, version: str, progress: Progress) -> tuple[Path, ...]:
    """JAX and its plug-ins alone, so that no other package's version differs between the sides."""
    if not re.fullmatch(r"\d[\w.]*", version):
        raise Refused(f"{version!r} is not a JAX version, such as 0.10.2.")
    if version == metadata.version("jax"):
        return ()
    installed = {(found.name or "").replace("_", "-") for found in metadata.distributions()}
    plugins = sorted(n for n in installed if re.fullmatch(r"jax-(cuda|rocm)\d+-(plugin|pjrt)", n))
    wanted = [f"{name}=={version}" for name in ("jax", "jaxlib", *plugins)]

    def install(to: Path) -> None:
        progress(f"Installing jax {version}")
        _pip("install", "--no-deps", "--only-binary", ":all:", "--target", str(to), *wanted)

    try:
        return (_cached(root, wanted, install),)
    except BuildFailed as error:
        raise Refused(f"jax {version} cannot be installed for this Python: {error}") from None


def _cached(root: Path, key: list[str], fill: Callable[[Path], None]) -> Path:
    cache = root / ".asv" / "compare"
    cache.mkdir(parents=True, exist_ok=True)
    (cache / ".gitignore").write_text("*\n")
    text = "\0".join([sys.implementation.cache_tag, sysconfig.get_platform(), *key])
    # Names of one length, because the size of a process's environment can change its speed.
    folder = cache / hashlib.sha256(text.encode()).hexdigest()[:16]
    with FileLock(cache / "lock"):
        if not folder.exists():
            partial = cache / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            fill(partial)
            partial.rename(folder)
        folder.touch()
        builds = sorted(filter(Path.is_dir, cache.iterdir()), key=lambda p: p.stat().st_mtime)
        for stale in builds[:-_KEPT_BUILDS]:
            shutil.rmtree(stale)
    return folder


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", *arguments]
    try:
        done = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_PIP_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"pip took over {_PIP_SECONDS} s") from None
    if done.returncode:
        lines = [line.strip() for line in done.stdout.splitlines() if line.strip()]
        # A compiler's or Python's own complaint says more than pip's summary of it.
        causes = [line for line in lines if re.search(r": (fatal )?error: |^\w+Error: ", line)]
        raise BuildFailed((causes or lines[-1:] or ["pip failed"])[0])
