"""`spbench bisect` over JAX's releases: the first at which something got worse."""

import math
import platform
import shlex
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ...errors import Refused
from ...history.comparison import Comparison, Verdict
from ...stats.paired import LOOKS
from ..project import Project
from ..sides.cache import BuildFailed, Progress, uv
from .bisection import Bisection, Probe, may_be_worse, worst_first
from .commits import judge_pairing
from .pairing import Options, Watch, pair

_CALM_SECONDS = 60  # The two ends need only show what to follow.


@dataclass(frozen=True)
class ReleaseBisection(Bisection):
    """`good`, `bad`, the `candidates` and each step's `commit` are releases."""

    last_good: str = ""
    system: str = ""
    command: str = ""

    @property
    def commit(self) -> None:
        return None

    @property
    def jax(self) -> str | None:
        """The other candidates could not be judged."""
        return self.candidates[-1] if self.candidates else None


def bisect_releases(
    project: Project, commit: str, options: Options, progress: Progress
) -> ReleaseBisection:
    """It follows the worst change between the ends. Half of that, in logarithms, counts as slow."""

    def compared(old: str | None, new: str | None, options: Options) -> Comparison:
        options = replace(options, base_jax=old, head_jax=new)
        pairing = pair(project, commit, commit, options, progress)
        for side in pairing.unbuilt:
            raise Refused(side.failure)
        return judge_pairing(pairing, options, progress)

    _check_order(options.base_jax, options.head_jax)
    progress("Comparing the two ends")
    calm = replace(options, calm_seconds=min(options.calm_seconds, _CALM_SECONDS))
    ends = compared(options.base_jax, options.head_jax, calm)
    if ends.failure:
        raise Refused(ends.failure)
    good, bad = options.base_jax or ends.base.jax, options.head_jax or ends.head.jax
    _check_order(good, bad)
    arguments = replace(calm, base_jax=good, head_jax=bad).arguments(project)
    system = [ends.device, f"{ends.threads} threads", ends.platform, platform.system()]
    system += [f"Python {platform.python_version()}"] * (
        not commit
    )  # A project may choose another.
    result = ReleaseBisection(
        good,
        bad,
        system=", ".join(system),
        command=shlex.join(["spbench", "bisect", *[commit[:12]] * 2 * bool(commit), *arguments]),
    )
    if not ends.regressions:
        return replace(result, undecided=list(filter(may_be_worse, ends.cases)))

    followed = found = worst_first(ends.regressions)[0]
    progress(f"Following the {followed.metric} of {followed.case}, which is {followed.verdict}")
    threshold = math.sqrt(followed.ratio or 1)

    def probe(old: str, new: str, tolerated: float) -> Verdict:
        metric = "" if followed.evidence == "status" else followed.metric
        watch = Watch(followed.ratio, followed.cores, tolerated)
        narrowed = replace(options, only={(followed.case, followed.impl, metric): watch})
        unchanged = replace(followed, verdict="unchanged", ratio=1.0, evidence="exact")
        return next(iter(compared(old, new, narrowed).cases), unchanged)

    untried, last_good, first_bad = releases_between(good, bad, project.root), good, bad
    steps = []
    while untried:
        release = untried.pop(middle := len(untried) // 2)
        progress(f"Trying jax {release}, with {len(untried)} more left")
        try:
            step = _judged(release, verdict := probe(good, release, threshold - 1), followed)
        except Refused as error:
            step = Probe(release, "skipped", str(error))
        progress(f"jax {release} is {step.outcome}: {step.reason}")
        steps.append(step)
        if step.outcome == "bad":
            first_bad, found, untried = release, verdict, untried[:middle]
        elif step.outcome == "good":
            last_good, untried = release, untried[middle:]

    if last_good != good or found.verdict == "inconclusive":
        # Against the release before it, the explanation holds that release's changes alone.
        progress(f"Checking jax {first_bad} against {last_good}")
        found = probe(last_good, first_bad, 0)
    steps.sort(key=lambda step: Version(step.commit))
    between = [
        x.commit for x in steps if Version(last_good) < Version(x.commit) < Version(first_bad)
    ]
    found_out = {"candidates": [*between, first_bad], "findings": [found], "steps": steps}
    return replace(result, last_good=last_good, **found_out)  # type: ignore[arg-type]


def releases_between(old: str, new: str, folder: Path) -> list[str]:
    """Oldest first, as uv finds them with its own settings. It passes over withdrawn ones."""
    found = [new]
    with tempfile.NamedTemporaryFile("w", suffix=".in") as file:
        while Version(found[-1]) > Version(old):
            Path(file.name).write_text(f"jax<{found[-1]}")
            options = ("--no-deps", "--no-header", "--no-annotate", "--python", sys.executable)
            try:
                found.append(uv("pip", "compile", *options, file.name, cwd=folder).split("==")[1])
            except BuildFailed as error:
                raise Refused(f"JAX's releases cannot be listed: {error}") from None
            found[-1] = found[-1].split()[0]
    return found[-2:0:-1]


def _check_order(*releases: str | None) -> None:
    try:
        versions: Sequence[Version] = [Version(name) for name in releases if name]
    except InvalidVersion as error:
        raise Refused(f"{error}. Name a JAX release, such as 0.10.2.") from None
    if versions[1:] and versions[0] >= versions[1]:
        raise Refused(
            f"jax {versions[0]} is not before {versions[1]}. --base-jax is the older one."
        )


def _judged(release: str, found: Verdict, followed: Verdict) -> Probe:
    """A release on which the benchmark does not run says nothing of its speed."""
    if followed.evidence == "status" and found.verdict != "not-compared":
        is_bad = found.evidence == "status"
        return Probe(release, "bad" if is_bad else "good", found.reason if is_bad else "it runs")
    if found.evidence == "status":
        return Probe(release, "skipped", found.reason)
    size, ratio = followed.ratio or 1, found.ratio or math.inf
    # Measuring ends sooner only where the pairs agree.
    if found.pairs >= LOOKS[1] and (found.low or 0) < 1 and (found.high or math.inf) > size:
        return Probe(release, "skipped", "the noise is too high to tell")
    return Probe(release, "bad" if ratio > math.sqrt(size) else "good", f"{ratio:.2f}x")
