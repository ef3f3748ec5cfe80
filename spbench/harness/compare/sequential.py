"""Spends rounds on the questions that are still open, and turns their readings into findings."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain

from spbench_runner.case import COLD_METRICS

from ...history import units
from ...history.comparison import VERDICTS, Verdict
from ...history.groups import grouped
from ...stats.paired import judge, looks_grossly_slower, may_have_doubled, outlook, pair_log_ratio
from ..scheduler import Entry, Round, Scheduler, Task
from ..sides.cache import Progress
from .evidence import Question
from .matchups import Matchup, in_rounds

_EQUAL_ROUNDS = 8  # Enough for a gross change to be called.
_LEAST_SUSPICION = 0.4  # In margins. Clearing a question is worth something too.
_WORTH_OVERTIME = 0.6  # In margins.
_WAIT_AFTER_ALARM = 1.4  # In calm budgets. The run's outcome is known by then.
_SAFETY = 1.15  # A round can take longer than the last one did.


class Questions:
    """All of a run's, which share its chance of a false alarm.

    The budget limits only their precision. Each gets its first pairs whatever the time, and as many
    more as it takes to tell whether the head is twice as slow.
    """

    def __init__(
        self,
        every: Sequence[Question],
        progress: Progress,
        is_accepted: Callable[[Verdict], object] = lambda _: False,
    ) -> None:
        self._every, self._progress, self._is_accepted = every, progress, is_accepted
        self._weights = sum(question.standard.weight for question in every)
        self._deadline = 0.0

    def measure(self, scheduler: Scheduler, budget_seconds: float, calm_seconds: float) -> None:
        """After `calm_seconds`, the rest of the budget is only for what looks slower."""
        start, rounds = time.monotonic(), 0
        # The check left a first pair on all cores.
        self._collect(
            [q for q in self._every if q.metric == "time" and not (q.pinned or q.of_first_call)]
        )
        while True:
            slower = self._slower()
            # Once a metric is slower in one placement, the other cannot change its verdict.
            waiting = [
                q for q in filter(self._is_open, self._every) if (q.matchup, q.metric) not in slower
            ]
            # Each planted slowdown stands for a commit of its own.
            alarmed = any(
                not (matchup.head.planted or self._is_accepted(found))
                for (matchup, _), found in slower.items()
            )
            needed = [q for q in waiting if _is_needed(q, alarmed)]
            # While one core may yet settle a time, all cores can wait.
            ahead = {q.matchup for q in needed if q.pinned and q.metric == "time"}
            needed = [q for q in needed if q.pinned or q.matchup not in ahead]
            seconds, wanted = min(calm_seconds, budget_seconds), waiting
            if time.monotonic() - start >= seconds:
                seconds = min(
                    budget_seconds, _WAIT_AFTER_ALARM * calm_seconds if alarmed else math.inf
                )
                wanted = list(filter(_looks_slower, waiting))
            self._deadline = start + seconds
            left = max(self._deadline - time.monotonic(), 0)
            if not (chosen := _worth_the_time(needed, wanted, left, scheduler.start_seconds)):
                return
            rounds += 1
            count = f"{len(waiting)} of {len(self._every)}"
            self._progress(f"Round {rounds}: {count} figures open, {left:.0f} s left")
            # After a start, the less sensitive unpinned questions get every other round.
            if rounds > _EQUAL_ROUNDS and rounds % 2 and any(q.pinned for q in chosen):
                chosen = [question for question in chosen if question.pinned]
            scheduler.run(self._rounds(chosen, set(needed)))

    def findings(self) -> list[Verdict]:
        """One for each metric of each contender that still runs."""
        found = []
        standing = (q for q in self._every if q.matchup.runs and not _is_screened_out(q))
        for asked in grouped(standing, lambda q: (q.matchup, q.metric)).values():
            judged = ((q, self._finding(q, last=True)) for q in asked)
            telling = [f for q, f in judged if not q.only_if_slower or f.verdict == "slower"]
            found.append(min(telling, key=_gravity))
        return found

    def unsettled(self) -> list[Question]:
        """The times that may have doubled, for all that is known."""
        slower = self._slower(last=True)
        timed = (q for q in self._every if q.metric != "peak_bytes" and q.matchup.runs)
        timed = (q for q in timed if (q.matchup, q.metric) not in slower)
        return [
            q for q in timed if self._verdict(q, last=True) == "inconclusive" and _may_be_twice(q)
        ]

    def _slower(self, last: bool = False) -> dict[tuple[Matchup, str], Verdict]:
        judged = ((q, self._finding(q, last)) for q in self._every)
        return {(q.matchup, q.metric): found for q, found in judged if found.verdict == "slower"}

    def _is_open(self, question: Question) -> bool:
        return (
            question.matchup.runs
            and question.is_measurable
            and len(question.log_ratios) < question.standard.most_pairs
            and not _is_screened_out(question)
            and self._verdict(question) == "inconclusive"
        )

    def _rounds(self, chosen: Sequence[Question], needed: set[Question]) -> Iterator[Round]:
        # A file's tests stay together, since they may share fixtures.
        by_source = grouped(
            random.sample(chosen, len(chosen)), lambda q: q.matchup.contender.source
        )
        # A first call needs a process in which no other case has filled its cache.
        apart = grouped(chain(*by_source.values()), lambda q: (q.pinned, q.of_first_call and q))
        for (pinned, _), asked in apart.items():
            by_task = {_task(each): each for each in grouped(asked, lambda q: q.matchup).values()}

            def wanted(task: Task, by_task: dict[Task, list[Question]] = by_task) -> bool:
                return time.monotonic() < self._deadline or not needed.isdisjoint(by_task[task])

            yield from in_rounds(list(by_task), pinned, wanted)
            self._collect([q for task in by_task if task.posed for q in by_task[task]])

    def _collect(self, asked: Sequence[Question]) -> None:
        """Moves what the last round read from the entries to their questions."""
        for matchup, own in grouped(asked, lambda question: question.matchup).items():
            for question in own if matchup.runs else ():
                self._add_pair(question, [_readings(question, each) for each in matchup.entries])
                for entry in matchup.entries:
                    _correct_estimate(entry, (question.metric, question.pinned))
                step = "compile" if question.metric in COLD_METRICS else question.metric
                # A process gives all the figures of a step, and the sides take some steps at once.
                sharing = sum(q.metric in COLD_METRICS for q in own) if step == "compile" else 1
                steps = (
                    x.spent[step] / sharing + x.spent["load"] / len(own) for x in matchup.entries
                )
                question.seconds = sum(steps) / (1 + (step in ("compile", "peak_bytes")))
            for entry in matchup.entries:
                entry.readings.clear()
                entry.spent.clear()

    def _add_pair(self, question: Question, sides: Sequence[Sequence[float]]) -> None:
        if not (count := min(map(len, sides))):
            question.is_measurable = False
            return
        base, head = ([max(x, question.standard.floor) for x in side[:count]] for side in sides)
        question.log_ratios.append(pair_log_ratio(base, head))
        question.readings.append((statistics.median(base), statistics.median(head)))
        # The first reading of each run time is news, and then each change as soon as it is sure.
        found = self._finding(question)
        is_first = found.pairs == 1 and question.standard.weight > 1
        if is_first or found.verdict in ("slower", "faster"):
            change = " -> ".join(
                units.of_metric(x or 0, found.metric) for x in (found.base, found.head)
            )
            what = f"{found.case} {found.impl} {found.metric} {change} ({found.ratio:.2f}x)"
            self._progress(f"{'first pair' if is_first else found.verdict}: {what}")

    def _verdict(self, question: Question, last: bool = False) -> str:
        return self._finding(question, last).verdict

    def _finding(self, question: Question, last: bool = False) -> Verdict:
        sides = [statistics.median(side) for side in zip(*question.readings, strict=True)]
        base, head = sides or (None, None)
        standard, is_time = question.standard, question.metric == "time"
        share, pairs = standard.weight / self._weights, len(question.log_ratios)
        steady = question.pinned and is_time
        judged = judge(
            question.log_ratios, standard.margin, share, last, steady, standard.tolerated
        )
        reasons = [*question.matchup.notes * is_time, *filter(None, [question.note])]
        if judged.verdict == "inconclusive" and (judged.low or 0) > 1 + standard.margin:
            reasons.append(f"probably slower, but {pairs} pairs are too few for an alarm")
        found = Verdict(
            case=question.matchup.contender.case,
            impl=question.matchup.contender.impl,
            **asdict(judged),
            metric=question.metric,
            evidence="paired",
            base=base,
            head=head,
            pairs=pairs,
            cores="one" if question.pinned else "all",
            margin=standard.margin,
            reason="; ".join(reasons) if sides else "this platform cannot measure it",
        )
        on_device = question.matchup.head.described.get("platform", "cpu") != "cpu"
        return replace(found, cores="", timer=question.timer) if on_device else found


def _task(asked: Sequence[Question]) -> Task:
    matchup, metrics = asked[0].matchup, {question.metric for question in asked}
    timed = [q for q in asked if q.metric in ("time", "prepare") and not q.of_first_call]
    is_new = not any(question.readings for question in asked)
    return Task(
        matchup.entries,
        {question.metric: question.standard.pace for question in timed},
        # One thread takes other paths than those that were checked on all cores.
        check=is_new and asked[0].pinned and not matchup.contender.is_eager,
        cold=not metrics.isdisjoint(COLD_METRICS),
        peak="peak_bytes" in metrics,
        traced=any(question.timer == "device" for question in timed),
    )


def _readings(question: Question, entry: Entry) -> Sequence[float]:
    """Of the last process. The first pair on an accelerator decides which clock is read."""
    entries = question.matchup.entries
    if question.of_first_call:
        # A test that warms its function up does the work there, before its first timed call.
        base, head, loaded = *(each.loaded for each in entries), entry.loads[-1]
        lead_in_growth = head.lead_in_seconds - base.lead_in_seconds
        is_warmed = lead_in_growth > head.first_call_seconds - base.first_call_seconds
        return [loaded.first_call_seconds + loaded.lead_in_seconds * is_warmed]
    if question.metric == "time" and not question.timer and entry.readings["device"]:
        question.timer = "device" if all(x.readings["device"][-1] for x in entries) else "wall"
    found = entry.readings["device" if question.timer == "device" else question.metric]
    return found[-1] if found else ()


def _correct_estimate(entry: Entry, key: tuple[str, bool]) -> None:
    """One that a stall has inflated would give the sides unlike blocks, and so bias every pair."""
    if key in entry.call_seconds and (found := entry.readings[key[0]]):
        entry.call_seconds[key] = min(entry.call_seconds[key], statistics.median(found[-1]))


def _may_be_twice(question: Question) -> bool:
    too_few = len(question.log_ratios) < question.standard.first_pairs
    return too_few or may_have_doubled(question.log_ratios)


def _is_needed(question: Question, alarmed: bool) -> bool:
    """Whatever the budget. Once there is an alarm, the run's outcome no longer hangs on it."""
    if alarmed and question.metric != "time":
        return len(question.log_ratios) < question.standard.first_pairs
    is_gross = looks_grossly_slower(question.log_ratios, question.standard.margin)
    return _may_be_twice(question) or (is_gross and not alarmed)


def _is_screened_out(question: Question) -> bool:
    change = abs(statistics.median(question.log_ratios or [math.inf]))
    return change < math.log1p(question.standard.screen)


def _looks_slower(question: Question) -> bool:
    change = statistics.median(question.log_ratios or [0])
    return change > _WORTH_OVERTIME * math.log1p(question.standard.margin)


def _worth_the_time(
    needed: Sequence[Question], wanted: Sequence[Question], seconds: float, start_seconds: float
) -> list[Question]:
    """Beside the `needed`, as many as could reach a verdict, the suspicious and the cheap first.

    Sharing the time evenly among too many would decide none.
    """
    outlooks = {q: outlook(q.log_ratios, q.standard.margin) for q in {*wanted} - {*needed}}

    def promise(question: Question) -> float:
        change, pairs = outlooks[question]
        worth = question.standard.weight * max(change, _LEAST_SUSPICION) ** 2
        return worth / (pairs * question.seconds + 1e-9)

    chosen, in_time = list(needed), seconds > 0
    seconds -= sum(question.seconds for question in needed)
    rounds = {True: 0, False: 0}  # Pinned questions need processes of their own.
    for question in sorted(outlooks, key=promise, reverse=True):
        pairs = outlooks[question][1]
        starts = max(pairs - rounds[question.pinned], 0)
        cost = _SAFETY * (pairs * question.seconds + starts * start_seconds)
        if cost <= seconds or (in_time and not chosen):
            seconds, rounds[question.pinned] = seconds - cost, rounds[question.pinned] + starts
            chosen.append(question)
    return chosen


def _gravity(finding: Verdict) -> tuple[int, float]:
    """Of the pinned and the unpinned time the worse news counts, and the pinned if they agree."""
    suspicion = (finding.low or 0) if finding.verdict == "inconclusive" else 0
    return VERDICTS.index(finding.verdict), -suspicion
