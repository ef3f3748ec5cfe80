"""`spbench regressions --confirm`: paired runs of the steps that the history suspects."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

import msgspec

from spbench_runner.profiles import PROFILES
from spbench_runner.version import is_version

from ...errors import Refused
from ...history.comparison import Comparison, Verdict
from ...history.groups import grouped
from ...history.record import FOREIGN
from ...history.regressions import Finding, Scan, Step
from ...history.trials import Trial
from ..project import Project
from ..settings import named_platform
from ..sides.cache import Progress
from ..sides.survey import survey
from .bisection import bisect
from .commits import judge_pairing
from .pairing import Options, Pairing, Watch, pair

_FIRST_STEPS = 6  # Of each finding, before any gets more.
_MOST_SECONDS = 300  # For one comparison.

_Name = tuple[str, str, str]


@dataclass
class Confirmer:
    """Tests findings until the `deadline`, and hands each outcome to `keep` as it comes."""

    project_of: Callable[[Step], Project]
    deadline: float
    keep: Callable[[list[Trial]], object]
    progress: Progress
    _passed_over: set[object] = field(default_factory=set)

    def work_through(self, rescan: Callable[[], Scan]) -> Scan:
        """Worst first: each finding's worst steps, then the bisections, then everything else."""
        found = rescan()
        elsewhere = {step.key.platform for step in found.regressions if step.failing}
        for platform in sorted(elsewhere - {"", named_platform()}):
            self.progress(f"Steps on {platform} can be tested only with JAX_PLATFORMS={platform}.")
        while task := next(self._tasks(found), None):
            if monotonic() >= self.deadline:
                self.progress("The budget ran out. The next run goes on from here.")
                break
            act, steps = task
            self._passed_over |= {(act, step.key, step.index) for step in steps}
            try:
                self.keep(act(steps))
            except Refused as error:
                self.progress(f"{steps[0].key.case} could not be tested: {error}")
            found = rescan()
        return found

    def _tasks(self, found: Scan) -> Iterator[tuple[Callable[..., list[Trial]], list[Step]]]:
        failing = [finding for finding in found.findings if finding.failing]
        for finding in (finding for finding in failing if not finding.trial):
            if steps := self._untested(finding)[:_FIRST_STEPS]:
                yield self._test, steps
        for finding in failing:
            confirmed = [s for s in finding.regressions if s.trial and s.confirmed and s.failing]
            unplaced = [s for s in confirmed if s.trial and not s.trial.bisected]
            if steps := self._new(self._bisect, unplaced):
                yield self._bisect, [s for s in steps if _ends(s.trial) == _ends(steps[0].trial)]
        for finding in (*failing, *found.suspected):
            if steps := self._untested(finding):
                yield self._test, steps

    def _untested(self, finding: Finding) -> list[Step]:
        """For each measurement, the machine's step that has the narrowest range."""
        steps = [
            step
            for step in finding.regressions
            if step.failing and not step.trial and step.key.impl != FOREIGN
            if step.good and step.suspects and step.key.platform in ("", named_platform())
        ]
        tight = (
            min(of, key=lambda s: len(s.span.possible)) for of in grouped(steps, _name).values()
        )
        chosen = sorted(self._new(self._test, list(tight)), key=lambda s: s.key.metric != "time")
        # Those that need the same suite and JAX releases can share their processes.
        alike = grouped(chosen, lambda step: (step.suite, step.profile, _releases(step)))
        return next(iter(alike.values()), [])

    def _new(self, act: object, steps: list[Step]) -> list[Step]:
        return [step for step in steps if (act, step.key, step.index) not in self._passed_over]

    def _options(self, steps: Sequence[Step]) -> Options:
        return Options(
            budget_seconds=max(min(self.deadline - monotonic(), _MOST_SECONDS), 0),
            profile=steps[0].profile if steps[0].profile in PROFILES else None,
            only={_name(step): Watch(step.ratio) for step in steps},
        )

    def _test(self, steps: list[Step]) -> list[Trial]:
        first = min(steps, key=lambda step: step.span.possible[0])
        last = max(steps, key=lambda step: step.span.possible[-1])
        good, bad, (old_jax, new_jax) = first.good, last.suspects[-1], _releases(steps[0])
        what = f"{steps[0].key.case}{f' and {len(steps) - 1} more' * bool(steps[1:])}"
        releases = f", jax {old_jax} against {new_jax}" * bool(old_jax)
        self.progress(f"Testing {what}: {good[:8]} against {bad[:8]}{releases}")
        options = replace(self._options(steps), base_jax=old_jax, head_jax=new_jax)
        pairing = pair(self.project_of(steps[0]), good, bad, options, self.progress)
        for side in pairing.unbuilt:
            raise Refused(f"at {side.commit[:8]}, {side.failure}")
        result = judge_pairing(pairing, options, self.progress)
        ends = {"good": good, "since": first.since, "bad": bad, "until": last.until}
        today = _versions(pairing)
        return [trial for step in steps for trial in self._trial(step, result, ends, today)]

    def _trial(
        self,
        step: Step,
        result: Comparison,
        ends: dict[str, str],
        today: dict[tuple[str, str], str],
    ) -> Iterator[Trial]:
        """None for a step that another run might still decide."""
        found = next((each for each in result.cases if _named(each) == _name(step)), None)
        if found is None or found.evidence == "status":
            why = found.reason if found else "it did not run on both sides"
            self.progress(f"{step.key.case} could not be tested: {why}")
            return
        explanation = found.explanation
        confirmed = True if found.verdict == "slower" else None
        # Far below the step, even if it is not quite clear that nothing changed.
        smaller = found.pairs > 3 and (found.high or math.inf) < math.sqrt(step.ratio or 1)
        if not confirmed and (found.verdict in ("unchanged", "faster") or smaller):
            unpaired = (
                c for c in step.changes if c.is_dependency and c.what not in ("jax", "jaxlib")
            )
            if names := ", ".join(change.what for change in unpaired):
                explanation = f"A paired run clears the commits, but could not vary {names}."
            elif (
                is_version(old := step.key.case_version) and today.get(_name(step)[:2], old) != old
            ):
                explanation = "The case has been edited since, and as it is now it shows no step."
            else:
                confirmed = False
                explanation = "The commits differ in nothing that runs." * (
                    found.evidence == "identical"
                )
        elif not confirmed and self._options([step]).budget_seconds < _MOST_SECONDS / 10:
            self.progress(f"{step.key.case} is undecided: the budget ran out. Raise --budget.")
            return
        key, word = step.key, {True: "confirmed", False: "dismissed", None: "undecided"}[confirmed]
        self.progress(f"{key.case} {key.impl} {key.metric}: {word}")
        yield Trial(
            **{"platform": key.platform, "case": key.case, "impl": key.impl, "metric": key.metric},  # type: ignore[arg-type]
            **ends,  # type: ignore[arg-type]
            machine=result.machine,
            confirmed=confirmed,
            ratio=found.ratio,
            cores=found.cores,
            explanation=explanation,
        )

    def _bisect(self, steps: list[Step]) -> list[Trial]:
        """Until each step has its commit, since one night may hold several causes."""
        waiting = {_name(step): step.trial for step in steps if step.trial}
        good, bad = _ends(steps[0].trial)
        placed: list[Trial] = []
        if good == bad:
            return [_bisected(trial, ()) for trial in waiting.values()]
        # Where JAX changed too, the commits alone have yet to be shown to matter.
        known = None if _releases(steps[0])[0] else list(map(_as_verdict, waiting.values()))
        while waiting:
            options = self._options([step for step in steps if _name(step) in waiting])
            project = self.project_of(steps[0])
            found = bisect(project, good, bad, options, self.progress, known, self.deadline)
            if found.out_of_time or (found.undecided and not found.candidates):
                break
            if not found.candidates:
                return placed + [_bisected(trial, ()) for trial in waiting.values()]
            last = found.candidates[-1]
            for verdict in (each for each in found.findings if _named(each) in waiting):
                trial = waiting[_named(verdict)]
                if last == bad or (verdict.ratio or math.inf) ** 2 > (trial.ratio or 1):
                    explanation = verdict.explanation or trial.explanation
                    placed.append(_bisected(trial, found.candidates, explanation))
                    del waiting[_named(verdict)]
            if last == bad:
                return placed + [_bisected(trial, found.candidates) for trial in waiting.values()]
            good, known = last, None
        return placed


def _versions(pairing: Pairing) -> dict[tuple[str, str], str]:
    """Of the cases as the working tree has them."""
    pattern = "|".join(f"^{re.escape(each.case)}$" for each in pairing.contenders)
    side = survey(pairing.head[0], pairing.profile, full=True, versions=pattern)
    return {name: each.version for name, each in side.contenders.items()}


def _name(step: Step) -> _Name:
    return step.key.case, step.key.impl, step.key.metric


def _named(verdict: Verdict) -> _Name:
    return verdict.case, verdict.impl, verdict.metric


def _ends(trial: Trial | None) -> tuple[str, str]:
    return (trial.good, trial.bad) if trial else ("", "")


def _releases(step: Step) -> tuple[str | None, str | None]:
    changes = (c for c in step.changes if c.what == "jax" and c.before and c.after)
    return next(((change.before, change.after) for change in changes), (None, None))


def _as_verdict(trial: Trial) -> Verdict:
    name = {"case": trial.case, "impl": trial.impl, "metric": trial.metric}
    return Verdict(
        **name,  # type: ignore[arg-type]
        verdict="slower",
        evidence="paired",
        ratio=trial.ratio,
        cores=trial.cores,
        explanation=trial.explanation,
    )


def _bisected(trial: Trial, candidates: Sequence[str], explanation: str = "") -> Trial:
    explanation = explanation or trial.explanation
    return msgspec.structs.replace(
        trial, bisected=True, candidates=tuple(candidates), explanation=explanation
    )
