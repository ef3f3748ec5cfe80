"""The project under test: its package, its suite and its commits."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ..errors import Refused


@dataclass(frozen=True)
class Revision:
    commit: str = ""
    committed: datetime | None = None
    dirty: bool = False


@dataclass(frozen=True)
class Project:
    """`suite` is a module with `cases(profile, **arguments)`, which only workers import.

    It may also have `PULL_REQUEST`, the names of the cases that are compared by default;
    `SETTINGS`, environment variables to record; `software()`, versions to record by name; and
    `set_up()`, which a worker calls first.
    """

    root: Path
    package: str  # As it is imported. Each commit brings its own.
    suite: Path
    arguments: Mapping[str, object] = field(default_factory=dict, hash=False)
    unbuilt: str = r"(?!)"  # Matches the paths in a commit that cannot change its wheel.

    def revision(self, name: str) -> Revision:
        shown = git(self.root, "show", "--no-patch", "--format=%H %ct", name, "--")
        commit, seconds = shown.split()[-2:]
        return Revision(commit, datetime.fromtimestamp(int(seconds), UTC))

    def working_tree(self) -> Revision:
        """HEAD, and whether anything differs from it. Code outside git counts as dirty."""
        if not (self.root / ".git").exists():
            return Revision(dirty=True)
        head = self.revision("HEAD")
        # A new source file can change a result. A stray log or a folder of data cannot.
        edited = git(self.root, "status", "--porcelain", "--untracked-files=no")
        sources = f":(glob)**/{self.package}/**"
        added = git(self.root, "ls-files", "--others", "--exclude-standard", "--", sources)
        return Revision(head.commit, head.committed, dirty=bool(edited or added))


def git(root: Path, *arguments: str, refusal: str = "") -> str:
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Refused(refusal or f"git {arguments[0]} failed in {root}: {done.stderr.strip()}")
    return done.stdout
