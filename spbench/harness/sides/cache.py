"""Running uv, and keeping what it makes in the git-ignored `.asv/`."""

import hashlib
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from ..credentials import Scrubber, without_credentials

_KEPT_FOLDERS = 32
_UV_SECONDS = 1800
# uv needs these to reach a private index or repository.
_NEEDED = re.compile(r"UV_\w+|GIT_\w+|SSH_AUTH_SOCK|(?i:\w+_proxy)")

Progress = Callable[[str], None]


class BuildFailed(Exception):
    pass


def cached(root: Path, key: Sequence[object], fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` made for this key, now or earlier."""
    cache = root / ".asv" / "compare"
    cache.mkdir(parents=True, exist_ok=True)
    (cache / ".gitignore").write_text("*\n")
    text = ascii([sys.implementation.cache_tag, sysconfig.get_platform(), *key])
    # Names of one length, because the size of a process's environment can change its speed.
    folder = cache / hashlib.sha256(text.encode()).hexdigest()[:16]
    # A lock for each group of keys, so that two builds can run at once.
    with FileLock(cache / f"lock-{folder.name[:2]}"):
        # An environment cannot be moved, so it is made in its place and then marked.
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
        folder.touch()
    with FileLock(cache / "lock"):
        folders = filter(Path.is_dir, cache.iterdir())
        for stale in sorted(folders, key=lambda path: path.stat().st_mtime)[:-_KEPT_FOLDERS]:
            shutil.rmtree(stale)
    return folder


def uv(*arguments: str | Path, cwd: Path, settings: Mapping[str, str] = {}) -> str:
    """What it prints. It may run a commit's own build code."""
    from uv import find_uv_bin  # Measuring in place needs none.

    try:
        done = subprocess.run(
            [find_uv_bin(), "--color=never", *arguments],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_UV_SECONDS,
            env={**settings, **without_credentials(_NEEDED), "UV_NO_WRAP": "1"},
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"uv took over {_UV_SECONDS} s") from None
    if done.returncode:
        # A compiler's or Python's own complaint says more than uv's summary of it.
        cause = re.search(r".*: (fatal )?error: .*|^ *[\w.]+Error: .*", done.stderr, re.MULTILINE)
        summary = re.search(r"(?s)^ *(×|error:).*", done.stderr, re.MULTILINE)
        found = cause or summary
        raise BuildFailed(Scrubber([cwd]).reason(found[0] if found else done.stderr))
    return done.stdout
