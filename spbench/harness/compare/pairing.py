"""The two sides of a comparison, and what is to be compared on them."""

import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from spbench_runner.case import Contender
from spbench_runner.profiles import Profile

from ...errors import Refused
from ...history.record import IMPORT
from ...history.regressions.accepted import Accepted
from ..project import Project, git, resolve
from ..run import only
from ..settings import current_profile
from ..sides.cache import Progress
from ..sides.checkout import uncommitted
from ..sides.side import Build, Side, build, files_in, has_other_benchmarks, side_of
from ..sides.survey import refuse_if_empty, survey

_MANUAL = re.compile(r"[^/]*\.(md|rst)|docs?/.*\.(md|rst|png|svg|jpg)")


class Watch(NamedTuple):
    """A change that is looked for: its size, and whether it shows on "one" core or on "all"."""

    ratio: float | None
    cores: str = ""
    tolerated: float = 0  # If given, the question is only whether it has changed by more.


@dataclass(frozen=True)
class Options:
    """Without `cases`, the project's short list. Without `impls`, those that can differ."""

    budget_seconds: float
    cases: str | None = None
    impls: Sequence[str] | None = None
    time_all: bool = False
    base_jax: str | None = None
    head_jax: str | None = None
    profile: str | None = None
    # In place of `cases` and `impls`: by case, implementation and metric, what to look for.
    only: Mapping[tuple[str, str, str], Watch] | None = None
    calm_seconds: float = math.inf  # Later, the budget is only for what looks slower.
    accepted: Sequence[Accepted] = ()

    def arguments(self, project: Project) -> list[str]:
        values = {
            "suite": project.named_suite or None,
            "profile": self.profile,
            "cases": self.cases,
            "impls": ",".join(self.impls) if self.impls else None,
            "base-jax": self.base_jax,
            "head-jax": self.head_jax,
            "budget": f"{self.budget_seconds:g}" if math.isinf(self.calm_seconds) else None,
        }
        given = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return ["--all"] * self.time_all + given


@dataclass(frozen=True)
class Pairing:
    """A commit's first side has the working tree's benchmarks, and a second one has its own.

    Where nothing that could run or be read differs, `base` is `head` itself.
    """

    commits: tuple[str, str]
    base: list[Side]
    head: list[Side]
    profile: Profile
    contenders: list[Contender]
    is_working_tree: bool = False  # Whether the head is, with the edits to its commit.

    @property
    def unbuilt(self) -> list[Side]:
        return [side for side in (self.base[0], self.head[0]) if side.failure]


def commits_of(project: Project, base: str, head: str | None) -> tuple[str, str]:
    """No head means the working tree, and an empty base that there are no commits at all."""
    if not base:
        return "", ""
    return resolve(project.root, base), resolve(project.root, head or "HEAD")


def pair(
    project: Project, base: str, head: str | None, options: Options, progress: Progress
) -> Pairing:
    commits, is_working_tree = commits_of(project, base, head), bool(base) and head is None
    profile = current_profile(options.profile)
    full = bool(options.only or project.short_list) and profile.name != "smoke"

    def built(position: int) -> Build:
        jax = (options.base_jax, options.head_jax)[position]
        edits = uncommitted(project.root, commits[1]) if position and is_working_tree else None
        return build(project, commits[position], progress, jax, edits)

    def sides_of(made: Build) -> list[Side]:
        versions = (False, True) if has_other_benchmarks(project, made) else (False,)
        return [side_of(project, made, own_benchmarks) for own_benchmarks in versions]

    changed = (
        uncommitted(project.root, commits[0]) if is_working_tree else _changed(project, *commits)
    )
    may_skip = not options.time_all and options.base_jax == options.head_jax
    if may_skip and all(map(_MANUAL.fullmatch, changed)):
        before = after = sides_of(last := built(1))
        if changed and _may_read(changed, last, after):
            before = sides_of(built(0))
        for side in after if before is after else ():  # If one is read after all, that fails.
            for name in changed:
                (side.root / name).unlink(missing_ok=True)
    else:
        with ThreadPoolExecutor() as pool:
            before, after = pool.map(lambda position: sides_of(built(position)), range(2))
    if before[0].failure and after[0].failure:
        raise Refused(f"Neither side can be measured. On the head, {after[0].failure}")

    # A TPU admits one process at a time.
    with ThreadPoolExecutor(1 if profile.platform == "tpu" else 2) as pool:
        list(pool.map(lambda side: survey(side, profile, full), dict.fromkeys(before + after)))
    refuse_if_empty(max(before + after, key=lambda side: len(side.contenders)))
    if any(project.root / name == project.suite for name in changed):
        progress(
            f"The commits differ in {project.suite.name}. Both run the working tree's version."
        )
    chosen = _chosen(_every(before, after), project, options, profile)
    other_jax = before[0].described.get("jax") != after[0].described.get("jax")
    if not (options.only or options.impls):
        chosen = [each for each in chosen if each.own or (other_jax and each.jit)]
    return Pairing(commits, before, after, profile, chosen, is_working_tree)


def _changed(project: Project, base: str, head: str) -> list[str]:
    options = ("--name-only", "--no-renames", "-z")
    return git(project.root, "diff", *options, base, head).split("\0")[:-1] if base else []


def _may_read(manual: Sequence[str], built: Build, sides: Sequence[Side]) -> bool:
    """Whether the package or the benchmarks name any such file, or a folder of them."""
    if not (built.checkout and built.checkout.wheel):
        return True
    endings = "|".join({name.rpartition(".")[2] for name in manual})
    mention = re.compile(rf"""\.({endings})["']|["'/]docs?["']|["']docs?/""".encode())
    files = (file for side in sides for path in side.benchmark_paths for file in files_in(path))
    with zipfile.ZipFile(built.checkout.wheel) as wheel:
        code = (wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name)
        return any(map(mention.search, chain(code, (file.read_bytes() for file in files))))


def _every(before: Sequence[Side], after: Sequence[Side]) -> list[Contender]:
    found: dict[tuple[str, str], Contender] = {}
    for side in (after[0], before[0], *after[1:], *before[1:]):
        # An older version of the suite adds its cases, and not its faults.
        is_usual = side in (after[0], before[0])
        for name, contender in side.contenders.items():
            if is_usual or contender.impl != IMPORT:
                found.setdefault(name, contender)
    # Where one side can import a file, the other side's fault is that of each case in it.
    known = {each.source for each in found.values() if each.impl != IMPORT}
    return [each for each in found.values() if each.impl != IMPORT or each.source not in known]


def _chosen(
    every: list[Contender], project: Project, options: Options, profile: Profile
) -> list[Contender]:
    if options.only:
        wanted = {name[:2] for name in options.only}
        if found := [each for each in every if each.name in wanted]:
            return found
        raise Refused("the suite no longer has it")
    # A file that no side can import may hold any case.
    unknown = [each for each in every if each.impl == IMPORT]
    cases = [each for each in every if each.impl != IMPORT]
    short = {c.case for c in cases if any(re.fullmatch(x, c.case) for x in project.short_list)}
    if short and options.cases is None:
        cases = [each for each in cases if each.case in short]
    usual = (each for each in cases if each.in_profile or each.case in short)
    matching = [each for each in usual if re.search(options.cases or "", each.case)]
    if not (matching or unknown):
        raise Refused(
            f"No case of the {profile.name} profile matches {options.cases!r}. "
            f"Names look like {every[0].case}."
        )
    return (only(matching, options.impls) if options.impls and matching else matching) + unknown
