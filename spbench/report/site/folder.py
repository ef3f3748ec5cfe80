"""Writing the site into a folder that may hold other people's files."""

import fcntl
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...errors import Refused
from ...history.files import replacing

INDEX = "index.html"
FILES = "spbench-report"
_MANIFEST = f"{FILES}/manifest.json"
_SIGNATURE = b'<meta name="generator" content="spbench report">'


def check_index(out: Path) -> None:
    """Refuses a folder whose front page is not an earlier report's."""
    if out.exists() and not out.is_dir():
        raise Refused(f"{out} is not a folder. Name another with --out.")
    index = out / INDEX
    if index.is_symlink() or (index.exists() and _SIGNATURE not in index.read_bytes()):
        raise _in_the_way(index)


def write(out: Path, page: bytes, files: Mapping[str, bytes | Path]) -> None:
    """Writes the page and its files, and removes only those that an earlier report listed."""
    check_index(out)
    out.mkdir(parents=True, exist_ok=True)
    # Two reports take turns. The lock is on the folder, so that the site holds no stray file.
    folder = os.open(out, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(folder, fcntl.LOCK_EX)
        _write(out, page, files)
    finally:
        os.close(folder)


def _write(out: Path, page: bytes, files: Mapping[str, bytes | Path]) -> None:
    earlier = _listed(out)
    root = out / FILES
    for name in files:
        if not _inside(out, name) or ((root / name).exists() and name not in earlier):
            raise _in_the_way(root / name)
    # Listed before they are written, so that a report that was cut short can be written again.
    _list(out, earlier | files.keys())
    for name, content in files.items():
        _put(root / name, content.read_bytes() if isinstance(content, Path) else content)
    _put(out / INDEX, page)
    for name in earlier - files.keys():
        if _inside(out, name) and (root / name).is_file():
            (root / name).unlink()
            with suppress(OSError):
                (root / name).parent.rmdir()  # Only if that was its last file.
    _list(out, files)


def _inside(out: Path, name: str) -> bool:
    """Whether the name leads to its own place: through no link, and with no `..`."""
    root = out.resolve() / FILES
    return (root / name).is_relative_to(root) and (root / name).resolve() == root / name


def _listed(out: Path) -> set[str]:
    path = out / _MANIFEST
    if not path.exists():
        return set()
    try:
        return set(map(str, json.loads(path.read_bytes())["spbench_report_files"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _in_the_way(path) from None


def _list(out: Path, names: Iterable[str]) -> None:
    _put(out / _MANIFEST, json.dumps({"spbench_report_files": sorted(names)}, indent=0).encode())


def _put(path: Path, content: bytes) -> None:
    """A full disk leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, path.with_name(".spbench-pending")) as file:
        file.write(content)


def _in_the_way(path: Path) -> Refused:
    return Refused(f"{path} is not from a report. Move it, or name another folder with --out.")
