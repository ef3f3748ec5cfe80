"""Entries of accepted-regressions.toml that came with the very change that they accept."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...errors import Refused
from ...history.regressions.accepted import DEFAULT_FILE, Accepted, parse_accepted, read_accepted
from ..project import Project, git

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")


def added_between(project: Project, base: str, head: str | None) -> list[Accepted]:
    """The head's entries, or the working tree's, less those for anything that the base has."""
    file = Path(project.folder, DEFAULT_FILE)
    if head is None:
        entries = read_accepted(path) if (path := project.root / file).exists() else ()
    else:
        entries = parse_accepted(_at(project.root, head, file), file)
    known = _at(project.root, base, file)
    new = (x for x in entries if _HASH.fullmatch(x.commit) and x.commit.encode() not in known)
    return [entry for entry in new if not _is_ancestor(project.root, entry.commit, base)]


def as_measured(entries: Iterable[Accepted], file: Path, measured: Sequence[str]) -> list[Accepted]:
    """Points an entry from `compare` at the first of the `measured` commits that has its change.

    The commit that it names was on a branch. A merge may have squashed or rebased it, and then the
    change came with the entry itself.
    """
    folder = file.resolve().parent

    def moved(entry: Accepted) -> Accepted:
        is_known = any(commit.startswith(entry.commit.lower()) for commit in measured)
        if is_known or not (entry.cases and _HASH.fullmatch(entry.commit)):
            return entry
        with suppress(Refused, StopIteration):  # Outside a clone, or before it is committed.
            origin = entry.commit
            if not _is_ancestor(folder, origin, "HEAD"):
                search = ("--first-parent", "--reverse", "--format=%H", "--no-patch", f"-S{origin}")
                origin = next(iter(git(folder, "log", *search, "--", file.name).split()))
            later = git(folder, "rev-list", "--ancestry-path", f"{origin}..HEAD").split()
            return replace(entry, commit=next(filter({origin, *later}.__contains__, measured)))
        return entry

    return list(map(moved, entries))


def _at(root: Path, commit: str, file: Path) -> bytes:
    with suppress(Refused):
        return git(root, "show", f"{commit}:{file.as_posix()}").encode(errors="surrogateescape")
    return b""


def _is_ancestor(root: Path, commit: str, of: str) -> bool:
    with suppress(Refused):
        git(root, "merge-base", "--is-ancestor", commit, of)
        return True
    return False
