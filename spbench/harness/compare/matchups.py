"""Finding, for each contender, a version of its benchmark that runs rightly on each side."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spbench_runner.case import Contender
from spbench_runner.check import check_same
from spbench_runner.faults import Fault, Wrong

from ...history.groups import grouped
from ..scheduler import Entry, Round, Scheduler, Task
from ..sides.side import Side
from .pairing import Pairing


@dataclass(eq=False)
class Matchup:
    """One contender on the two sides. Where those are identical, `base` is `head`."""

    contender: Contender
    base: Entry
    head: Entry
    notes: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys((self.base, self.head)))

    @property
    def runs(self) -> bool:
        return not (self.base.fault or self.head.fault)


def in_rounds(
    tasks: Sequence[Task], pinned: bool = False, wanted: Callable[[Task], bool] = bool
) -> Iterator[Round]:
    """Those that can share processes do. A task that is no longer `wanted` is passed over."""

    def needs(task: Task) -> tuple[tuple[Side, ...], int]:
        devices = max(entry.contender.devices for entry in task.entries)
        return tuple(entry.side for entry in task.entries if not entry.fault), devices

    for (sides, devices), alike in grouped(tasks, needs).items():
        if sides and any(map(wanted, alike)):
            yield Round(sides, filter(wanted, alike), devices, pinned)


def inspect(
    pairing: Pairing, scheduler: Scheduler, first: Task, planted: Mapping[Contender, float]
) -> list[Matchup]:
    """Checks each contender on both sides, with the `first` task's timing while it is loaded."""

    def entry(contender: Contender, side: Side) -> Entry:
        share = planted.get(contender, 0) if side in pairing.head else 0
        own = side.contenders.get(contender.name, contender)
        return Entry(own, side, side.fault_of(contender), planted=share)

    def run(entries: Sequence[Sequence[Entry]], like: Task = first) -> None:
        scheduler.run(in_rounds([replace(like, entries=each) for each in entries]))

    found = []
    for contender in pairing.contenders:
        head = entry(contender, pairing.head[0])
        base = head if pairing.base is pairing.head else entry(contender, pairing.base[0])
        found.append(Matchup(contender, base, head))
    run([each.entries for each in found])

    # A benchmark that one commit cannot run may only be of another age than that commit.
    tried = {}
    for each in (each for each in found if not each.runs and not _is_skipped(each.head)):
        # Where it runs on the base and is newer than the base's own, the head has broken it.
        retry_head = each.head.fault and (each.base.fault or len(pairing.base) == 1)
        sides = pairing.base[-1 if each.base.fault else 0], pairing.head[-1 if retry_head else 0]
        if sides != (each.base.side, each.head.side):
            tried[each] = [entry(each.contender, side) for side in dict.fromkeys(sides)]
    run(list(tried.values()))
    for each, entries in tried.items():
        _take_what_runs(each, entries[0], entries[-1])

    unlike = [
        each for each in found if each.runs and each.base.loaded.as_is != each.head.loaded.as_is
    ]
    for each in unlike:
        each.base, each.head = (
            replace(entry(each.contender, x.side), as_is=True) for x in each.entries
        )
    run([each.entries for each in unlike])

    # Without a reference, the base's result stands for one, if the base can repeat it.
    unchecked = [x for x in found if x.runs and x.base is not x.head and not x.notes]
    unchecked = [x for x in unchecked if not x.contender.checks_itself]
    differing = {x: why for x in unchecked if (why := _difference(scheduler, x.head, x.base))}
    again = {x: replace(entry(x.contender, x.base.side), as_is=x.base.as_is) for x in differing}
    run([[each] for each in again.values()], replace(first, timed={}))
    for each, why in differing.items():
        if again[each].fault or not _difference(scheduler, again[each], each.base):
            each.head.fault = Fault("wrong", f"the result differs from the base's: {why}")
        else:
            each.notes.append("its result varies between runs, so it was not compared")
    return found


def _is_skipped(entry: Entry) -> bool:
    return bool(entry.fault and entry.fault.status == "skipped")


def _take_what_runs(matchup: Matchup, base: Entry, head: Entry) -> None:
    """Where a commit's own version fails too, the first fault is the one to show."""
    if head.fault:
        if matchup.head.fault and matchup.head.fault.status == "unsupported" and not base.fault:
            matchup.notes.append("the suite no longer has it")
        return
    sides = {"base": (matchup.base, base), "head": (matchup.head, head)}
    own = [name for name, (old, new) in sides.items() if old.side is not new.side and not new.fault]
    matchup.notes += [f"the {name} ran its own version of the benchmark" for name in own]
    matchup.base, matchup.head = matchup.base if base.fault else base, head


def _difference(scheduler: Scheduler, one: Entry, other: Entry) -> str:
    try:
        files = (Path(scheduler.evidence_of(entry)) for entry in (one, other))
        check_same(*(pickle.loads(file.read_bytes()) for file in files))
    except Wrong as error:
        return str(error)
    return ""
