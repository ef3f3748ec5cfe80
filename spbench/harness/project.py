"""The project under test: its settings and its commits."""

import math
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ..errors import Refused

HOME = Path(__file__).resolve().parents[1]  # The package that holds the harness.


@dataclass(frozen=True)
class Revision:
    commit: str = ""
    committed: datetime | None = None
    dirty: bool = False


@dataclass(frozen=True)
class Project:
    """Only workers import the `suite`, a folder or a file. `settings` describes the rest."""

    root: Path  # Of the repository.
    name: str
    suite: Path
    folder: str = "."  # Within the root, what is built.
    named_suite: str = ""  # As `--suite` has to give it, if the settings do not.
    arguments: Mapping[str, object] = field(default_factory=dict, hash=False)  # For `cases`.
    timeout: float = 120
    calm_budget: float = math.inf
    short_list: Sequence[str] = field(default=(), hash=False)
    build_env: Mapping[str, str] = field(default_factory=dict, hash=False)
    data: Sequence[str] = field(default=(), hash=False)
    editable: bool = False
    margins: Mapping[str, float] = field(default_factory=dict, hash=False)
    ignore: Sequence[str] = field(default=(), hash=False)
    pytest: Sequence[str] = field(default=(), hash=False)

    def margin_of(self, case: str) -> float:
        """The slowdown of its time that fails nothing."""
        return max(
            (x for pattern, x in self.margins.items() if re.search(pattern, case)), default=0
        )

    @property
    def label(self) -> str:
        """How stored results name the project."""
        return "" if self.name == HOME.name and not self.named_suite else self.name

    def revision(self, name: str) -> Revision:
        shown = git(self.root, "show", "--no-patch", "--format=%H %ct", name, "--")
        commit, seconds = shown.split()[-2:]
        return Revision(commit, datetime.fromtimestamp(int(seconds), UTC))

    def working_tree(self, modules: Sequence[str] = ()) -> Revision:
        """HEAD, and whether anything differs from it. Code outside git counts as dirty."""
        if not (self.root / ".git").exists() or not git(self.root, "rev-list", "--all", "-1"):
            return Revision(dirty=True)
        head = self.revision("HEAD")
        # A new source file can change a result. A stray log or a folder of data cannot.
        edited = git(self.root, "status", "--porcelain", "--untracked-files=no")
        paths = modules or [self.name]
        sources = [f":(glob)**/{path}{end}" for path in paths for end in ("/**", ".py")]
        others = ("ls-files", "--others", "--exclude-standard", "--exclude=*.pyc")
        added = git(self.root, *others, "--", *sources)
        return Revision(head.commit, head.committed, dirty=bool(edited or added))


def repository() -> Path:
    refusal = "This folder is not in a git repository. Run it in a clone."
    return Path(git(Path.cwd(), "rev-parse", "--show-toplevel", refusal=refusal).rstrip("\n"))


def resolve(root: Path, name: str) -> str:
    command = ("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    refusal = f"There is no commit {name!r} here. Check the name, or fetch it first."
    return git(root, *command, refusal=refusal).strip()


def git(root: Path, *arguments: str, refusal: str = "") -> str:
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    if done.returncode:
        raise Refused(refusal or f"git {arguments[0]} failed in {root}: {done.stderr.strip()}")
    return done.stdout
