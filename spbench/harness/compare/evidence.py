"""What can be settled without statistics, and the questions that are left."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from spbench_runner.case import COLD_METRICS
from spbench_runner.faults import Fault

from ...history.comparison import Verdict, Word
from ..run import number_name
from ..scheduler import Entry, Timing
from .matchups import Matchup
from .pairing import Watch

# Slow calls get as few as an eighth of the blocks, to stay near this time. Slower ones get four,
# and the slowest two or one, since more pairs then tell more than more blocks.
_SECONDS_A_SIDE, _SLOW_BLOCK_SECONDS = 0.03, 0.1
# A longer block hardly notices that the other side had the caches before it.
_WARM_SECONDS = 0.002
_FAR_APART = 8  # Nearer than this, unlike blocks would bias the ratio more than like ones do.
_FIRST_CALL_NOISE_SECONDS = 0.002
_LOOK_UP_SECONDS = 2e-6  # No call that does any work in JAX is this quick.


class Standard(NamedTuple):
    margin: float  # The change that `unchanged` rules out.
    most_pairs: int
    blocks: int = 8
    block_seconds: float = 0.001
    weight: int = 1  # In sharing out the false-alarm rate, and the time.
    screen: float = 0  # If it is only a screen, it ends once the change seems smaller than this.
    first_pairs: int = 1  # It gets these whatever the budget.
    floor: float = 0  # Lower readings count as this.
    eager_block_seconds: float = 0  # In place of `block_seconds`, for code that is not jitted.
    tolerated: float = 0  # A change that raises no alarm, however sure it is.

    def tolerating(self, change: float) -> "Standard":
        return self._replace(margin=max(self.margin, change), tolerated=change)

    def pace(self, seconds: Mapping[Entry, float]) -> dict[Entry, Timing]:
        """The same blocks on both sides, unless one is far quicker."""
        slowest, length = max(seconds.values()), self.block_seconds
        set_up = max(entry.loaded.set_up_seconds for entry in seconds)
        if not set_up and all(entry.contender.is_eager for entry in seconds):
            length = self.eager_block_seconds or length
        number = math.ceil(length / slowest)
        each = number * slowest + set_up
        fewest = 4 if each > _SECONDS_A_SIDE else max(self.blocks / 8, 4)
        count = 2 * round(min(max(_SECONDS_A_SIDE / each, fewest), self.blocks) / 2)
        if each > _SLOW_BLOCK_SECONDS:
            count = 1 if each > 4 * _SLOW_BLOCK_SECONDS else 2
        if set_up:  # Each block is one cold call, and another pair would have to compile again.
            compiling = min(entry.loaded.compile_seconds for entry in seconds)
            count = max(count, 2 * min(int(compiling / each / 4), self.blocks // 2))

        def blocks(own: float) -> Timing:
            if _FAR_APART * own >= slowest:
                return Timing(count, number, slowest < _WARM_SECONDS, slowest < _SECONDS_A_SIDE)
            # After the other side's long block its caches are cold, which a short block would show.
            calls = math.ceil(min(max(length, slowest), _SECONDS_A_SIDE) / own)
            return Timing(count, calls, own < _WARM_SECONDS, own < _SECONDS_A_SIDE)

        return {entry: blocks(seconds[entry]) for entry in seconds}


# Only the first is meant to be sensitive. The others are there for gross changes, such as a loss
# of threading, and would otherwise spend the whole budget on their noise.
# A shared machine changes speed within milliseconds, so many short blocks beat a few long ones.
_RUN_TIME = Standard(0.05, 48, blocks=96, block_seconds=0.00015, weight=10, first_pairs=2)
# Waiting for results that nobody kept takes some microseconds in each block.
_EAGER_RUN_TIME = _RUN_TIME._replace(blocks=48, block_seconds=0.0005)
# Python may do its slow work only now and then, which the median of short blocks would hide.
ALL_CORES = Standard(0.25, 24, blocks=20, screen=0.1, eager_block_seconds=0.15)
FIRST_CALL = Standard(0.30, 17, first_pairs=2)
_STANDARDS = {
    "prepare": Standard(0.15, 17),
    "compile": Standard(0.30, 17, floor=0.001),
    "trace": Standard(0.30, 17, floor=0.01),
    "import": Standard(0.30, 17, floor=0.05),
    "peak_bytes": Standard(0.25, 12, floor=2**20),  # Resident memory moves by some pages.
}


@dataclass(eq=False)
class Question:
    """One thing to measure in pairs, with what each pair has given so far."""

    matchup: Matchup
    metric: str
    pinned: bool
    standard: Standard
    of_first_call: bool = False
    only_if_slower: bool = False  # Otherwise it has no say in its metric's verdict.
    note: str = ""
    timer: str = ""  # On an accelerator.
    seconds: float = 1  # That its last pair took.
    is_measurable: bool = True
    log_ratios: list[float] = field(default_factory=list)
    readings: list[tuple[float, float]] = field(default_factory=list)


def placements(machine: Mapping[str, Any]) -> tuple[bool, ...]:
    """Whether run time is measured pinned to one core, on all cores, or both. Sensitive first."""
    if machine["platform"] != "cpu" or not hasattr(os, "sched_setaffinity"):
        return (False,)
    return (True, False) if machine["threads"] > 1 else (True,)


def by_status(matchup: Matchup) -> Verdict:
    """The verdict on an implementation that did not run rightly on both sides."""
    contender, base, head = matchup.contender, matchup.base.fault, matchup.head.fault
    verdict: Word = "not-compared"
    if head and not base:
        verdict = "removed" if head.status == "unsupported" else "broken"
    elif head and contender.is_at_fault(head.status):
        verdict = "broken"
    sides: dict[str, Fault | None] = {"head": head, "base": base}
    if head and base and (head.status, head.reason) == (base.status, base.reason):
        sides = {"both sides": head}
    reasons = [f"{x.status} on {side}: {x.reason}" for side, x in sides.items() if x]
    return Verdict(
        case=contender.case,
        impl=contender.impl,
        metric=contender.main_metric,
        verdict=verdict,
        evidence="status",
        reason="; ".join(matchup.notes if head and base and matchup.notes else reasons),
        trace=head.trace if head and head.status != "unsupported" else "",
    )


def settle(matchup: Matchup, metric: str, pinned: Sequence[bool]) -> Verdict | list[Question]:
    """`pinned` is from `placements`."""
    contender, base, head = matchup.contender, matchup.base.loaded, matchup.head.loaded
    finding = partial(Verdict, case=contender.case, impl=contender.impl, metric=metric)
    if metric == "temp_bytes":
        return finding(**_exactly(base.temp_bytes, head.temp_bytes))
    if metric == "compilations":
        return finding(reason=head.recompiles, **_exactly(base.compilations, head.compilations))
    if metric == "value":
        return []  # See `own_numbers`.
    if metric in COLD_METRICS and not (base.seconds(metric) or head.seconds(metric)):
        return []  # As when it runs nothing on JAX.
    if matchup.base is matchup.head:
        return finding(verdict="unchanged", evidence="identical", ratio=1.0, low=1.0, high=1.0)
    if metric != "time":
        return [Question(matchup, metric, pinned[0], _STANDARDS[metric])]
    standards = _EAGER_RUN_TIME if contender.is_eager else _RUN_TIME, ALL_CORES
    found = [Question(matchup, metric, *how) for how in zip(pinned, standards, strict=False)]
    first_call = Question(matchup, metric, pinned[0], FIRST_CALL, of_first_call=True)
    if contender.is_eager and _looks_cached(matchup):
        # Later calls only look a result up, which is no gain.
        note = "only the first call does the work, so that call is timed"
        return [*(replace(q, only_if_slower=True) for q in found), replace(first_call, note=note)]
    if contender.is_eager and _first_call_grew(matchup):
        found.append(replace(first_call, only_if_slower=True, note="this is its first call"))
    return found


def own_numbers(matchup: Matchup) -> Iterator[Verdict]:
    """Nothing says whether more is better, so a change is only shown."""
    old, new = matchup.base.loaded.numbers, matchup.head.loaded.numbers
    for name in new | old:
        base, head = old.get(name), new.get(name)
        ratio = head / base if base and head is not None else math.nan
        yield Verdict(
            case=matchup.contender.case,
            impl=number_name(matchup.contender, name),
            metric="value",
            verdict="unchanged" if base == head else "changed",
            evidence="exact",
            ratio=ratio if 0 <= ratio < math.inf else None,
            base=base,
            head=head,
        )


def _looks_cached(matchup: Matchup) -> bool:
    """A test may have filled the cache itself, and then even its first call is quick."""
    base, head = (entry.call_seconds["time", False] for entry in matchup.entries)
    repeats = any(entry.loaded.repeats_result for entry in matchup.entries)
    only_looks_up = min(base, head) < _LOOK_UP_SECONDS and (repeats or base > 1000 * head)
    return only_looks_up or any(entry.works_once for entry in matchup.entries)


def _first_call_grew(matchup: Matchup) -> bool:
    """As where a call fits a model or sorts a list, and leaves the next ones little to do."""
    base, head = (entry.loaded.first_call_seconds for entry in matchup.entries)
    later = matchup.head.call_seconds["time", False]
    return head > 2 * max(base, later) + _FIRST_CALL_NOISE_SECONDS


def aimed(questions: Sequence[Question], watch: Watch) -> list[Question]:
    """For a change of a known size. `unchanged` must rule it out, and need do no more."""
    found = []
    for question in questions:
        change, usual = (watch.ratio or math.inf) - 1, question.standard.margin
        if question.standard is ALL_CORES:
            margin = min(max(0.8 * change, _RUN_TIME.margin), usual)
        else:
            margin = min(max(0.6 * change, usual / 2), max(usual, 2 * _RUN_TIME.margin))
        elsewhere = watch.cores == ("all" if question.pinned else "one")
        if not (elsewhere and question.metric == "time" and len(questions) > 1):
            standard = question.standard._replace(margin=watch.tolerated or margin, screen=0)
            found.append(replace(question, standard=standard.tolerating(watch.tolerated)))
    return found


def _exactly(base: int, head: int) -> dict[str, Any]:
    ratio = 1.0 if base == head else head / base if base else None
    verdict = "unchanged" if base == head else "slower" if head > base else "faster"
    numbers = {"ratio": ratio, "low": ratio, "high": ratio, "base": base, "head": head}
    return {"verdict": verdict, "evidence": "exact", **numbers}
