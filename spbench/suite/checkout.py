"""Which commit a run measures."""

import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Revision:
    commit: str = ""
    committed: datetime | None = None
    dirty: bool = False


def revision(name: str, root: Path = ROOT) -> Revision:
    commit, seconds = git(root, "show", "--no-patch", "--format=%H %ct", name, "--").split()[-2:]
    return Revision(commit, datetime.fromtimestamp(int(seconds), UTC))


def working_tree(root: Path = ROOT) -> Revision:
    """HEAD, and whether anything differs from it. Code outside git counts as dirty."""
    if not (root / ".git").exists():
        return Revision(dirty=True)
    head = revision("HEAD", root)
    # A new source file can change a result. A stray log or a folder of matrices cannot.
    edited = git(root, "status", "--porcelain", "--untracked-files=no")
    added = git(root, "ls-files", "--others", "--exclude-standard", "--", "spbench")
    return Revision(head.commit, head.committed, dirty=bool(edited or added))


def git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
